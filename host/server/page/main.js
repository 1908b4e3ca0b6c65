// Starts the page, and shows the view that the address names: #status, #chat/ID, or a new chat.
import { find } from "./base/dom.js";
import { showChat } from "./chat/composer.js";
import { listModels } from "./chat/models.js";
import { closeDrawer } from "./chat/sidebar.js";
import { showStatus } from "./status/view.js";

function route() {
  const wantsStatus = location.hash === "#status";
  find("chat", HTMLElement).hidden = wantsStatus;
  find("to-chat", HTMLElement).ariaCurrent = wantsStatus ? null : "page";
  find("to-status", HTMLElement).ariaCurrent = wantsStatus ? "page" : null;

  closeDrawer();
  showStatus(wantsStatus);
  if (!wantsStatus) showChat(location.hash.replace(/^#(chat\/)?/, ""));
}

addEventListener("hashchange", route);
route();
listModels({ mayAskForKey: true });

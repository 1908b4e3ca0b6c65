// The API key, and the dialog that asks for it.
import { find } from "./dom.js";
import { browserStore, tabStore } from "./storage.js";

const dialog = find("key-dialog", HTMLDialogElement);
const field = find("key", HTMLInputElement);

let key = tabStore.readText("key") || browserStore.readText("key");

/** @returns {Record<string, string>} */
export function keyHeaders() {
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** @returns {Promise<boolean>} whether the user gave one */
export function askForKey() {
  if (!dialog.open) {
    find("key-refused", HTMLElement).hidden = !key;
    dialog.returnValue = "";
    dialog.showModal();
  }

  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "given"), { once: true });
  });
}

find("key-form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  key = field.value.trim();
  field.value = "";

  tabStore.write("key", key);
  browserStore.write("key", find("keep-key", HTMLInputElement).checked ? key : null);
  dialog.close("given");
});

find("cancel-key", HTMLButtonElement).addEventListener("click", () => dialog.close());

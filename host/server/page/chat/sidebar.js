// The list of chats, which on a narrow screen is a drawer.
import { element, find, patch, tool } from "../base/dom.js";
import { isComposing } from "../base/typing.js";
import { chatEvents, chats } from "./history.js";

/** @import { Chat } from "./history.js" */

const list = find("chats", HTMLElement);
const search = find("search", HTMLInputElement);
const menu = find("menu", HTMLButtonElement);
const newChat = find("new-chat", HTMLAnchorElement);

let openId = "";

/** @param {boolean} isOpen */
function setDrawer(isOpen) {
  if (document.body.classList.contains("drawer-open") === isOpen) return;

  document.body.classList.toggle("drawer-open", isOpen);
  find("main", HTMLElement).inert = isOpen;
  menu.ariaExpanded = String(isOpen);
  (isOpen ? newChat : menu).focus();
}

export function closeDrawer() {
  setDrawer(false);
}

/** @param {string} id */
export function markOpenChat(id) {
  openId = id;
  showList();
}

/** @param {Chat} chat */
function rename(chat) {
  const field = element("input", { className: "renaming", value: chat.title, maxLength: 200 });
  field.ariaLabel = "Name of the chat";

  const finish = (/** @type {string} */ title) => {
    field.onblur = null;
    field.remove();
    chat.title = title.trim() || chat.title;
    if (chats.has(chat.id)) chat.save();
    else showList();
  };
  field.onblur = () => finish(field.value);
  field.onkeydown = (event) => {
    if (isComposing(event) || !["Enter", "Escape"].includes(event.key)) return;

    event.preventDefault();
    event.stopPropagation();
    finish(event.key === "Enter" ? field.value : "");
    findRow(chat)?.querySelector("a")?.focus();
  };

  findRow(chat)?.replaceChildren(field);
  field.focus();
  field.select();
}

/** @param {Chat} chat */
function remove(chat) {
  if (!confirm(`Delete “${chat.title}”? This can’t be undone.`)) return;

  chat.remove();
  newChat.focus();
}

/** @param {Chat} chat */
function findRow(chat) {
  return document.getElementById(`row-${chat.id}`);
}

/** @param {Chat} chat */
function makeRow(chat) {
  const link = element("a", { href: `#chat/${chat.id}`, title: chat.title }, chat.title);
  link.dir = "auto";
  if (chat.id === openId) link.ariaCurrent = "true";
  if (chat.replying) link.className = "working";

  const renamer = tool("edit", "Rename chat", () => rename(chat));
  const remover = tool("delete", "Delete chat", () => remove(chat));
  return element("li", { id: `row-${chat.id}` }, link, renamer, remover);
}

/** @param {Chat} chat */
function matchesSearch(chat) {
  const wanted = search.value.trim().toLowerCase();
  if (!wanted) return true;

  const texts = [chat.title, ...[...chat.messages.values()].map(({ content }) => content)];
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

function showList() {
  if (list.querySelector(".renaming")) return;

  search.hidden = !chats.size;
  if (search.hidden) search.value = "";

  const found = [...chats.values()].filter(matchesSearch).sort((a, b) => b.updated - a.updated);
  const none = element("li", { className: "hint" }, chats.size ? "None found." : "No chats yet.");
  patch(list, found.length ? found.map(makeRow) : [none]);
}

chatEvents.addEventListener("change", showList);
search.addEventListener("input", showList);
showList();

menu.addEventListener("click", () => setDrawer(true));
find("scrim", HTMLElement).addEventListener("click", closeDrawer);
matchMedia("(width > 800px)").addEventListener("change", closeDrawer);

find("sidebar", HTMLElement).addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")) closeDrawer();
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !isComposing(event)) closeDrawer();
});

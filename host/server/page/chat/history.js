// The chats, each under its own key in the browser's storage. A chat is a tree of messages: editing
// or retrying adds a sibling, so nothing is overwritten and two tabs' changes can be merged.
import { notify } from "../base/dom.js";
import { browserStore, watchOtherTabs, withDefaults } from "../base/storage.js";

const KEY_PREFIX = "chat.";
const TITLE_LENGTH = 60;

const BLANK_MESSAGE = {
  id: "",
  parent: "", // the id of the message before it, if any
  role: "user",
  content: "",
  images: "", // data URLs, one on each line
  updated: 0,

  // Only replies have the rest.
  model: "",
  reasoning: "",
  reasoningSeconds: 0,
  ending: "", // "stop", "limit", "full", "stopped", "failed" or "unfinished"
  error: "",
  errorCode: "",
  tokens: 0,
  tokensPerSecond: 0,
  promptTokens: 0,
  cachedTokens: 0,
  promptSeconds: 0,
};

/** @typedef {typeof BLANK_MESSAGE} Message */

/** @type {Map<string, Chat>} */
export const chats = new Map();

/**
 * Has a "change" event when a chat is added, removed or changed, here or in another tab, and a
 * "growth" event for each piece of a reply.
 */
export const chatEvents = new EventTarget();

/** @type {Set<Chat>} those that didn't fit in the storage */
const unsaved = new Set();

function tellOfChange() {
  chatEvents.dispatchEvent(new Event("change"));
}

function makeId() {
  // crypto.randomUUID is missing over plain HTTP.
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

export class Chat {
  title = "";
  updated = 0;

  /** @type {Map<string, Message>} parents come before their children */
  messages = new Map();

  /** The id of the last message of the branch that is shown. */
  leaf = "";

  /** @type {{reply: Message, progress: string, stopper: AbortController} | null} */
  replying = null;

  constructor(id = makeId()) {
    this.id = id;
  }

  /** The messages from the first to the one with this id. */
  branch(id = this.leaf) {
    const found = [];
    for (let at = this.messages.get(id); at; at = this.messages.get(at.parent)) found.push(at);
    return found.reverse();
  }

  /** @param {string} parent */
  childrenOf(parent) {
    return [...this.messages.values()].filter((message) => message.parent === parent);
  }

  /** @param {string} id of a message to show, with the newest of those that follow it */
  turnTo(id) {
    this.leaf = id;
    for (const message of this.messages.values()) {
      if (this.branch(message.id).some((earlier) => earlier.id === id)) this.leaf = message.id;
    }
  }

  /** @param {Partial<Message>} fields with an id, it replaces that message */
  add(fields) {
    this.updated = Date.now();
    const message = { ...BLANK_MESSAGE, id: makeId(), updated: this.updated, ...fields };
    this.messages.set(message.id, message);
    this.leaf = message.id;

    const opening = message.content.trim().slice(0, 4 * TITLE_LENGTH);
    this.title ||= [...opening.replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
    if (message.images) this.title ||= "Image";
    return message;
  }

  /**
   * Takes the stored messages that are new or newer. Taking none before its parent keeps the tree
   * free of cycles, however damaged the storage is.
   * @param {unknown} stored
   */
  merge(stored) {
    const { messages } = Object(stored);
    for (const fields of Array.isArray(messages) ? messages : []) {
      const message = withDefaults(fields, BLANK_MESSAGE);
      const known = this.messages.get(message.id);
      if (!message.id || (message.parent && !this.messages.has(message.parent))) continue;

      if (!known) this.messages.set(message.id, message);
      else if (message.updated > known.updated && known !== this.replying?.reply)
        Object.assign(known, message, { parent: known.parent });
    }
  }

  save() {
    chats.set(this.id, this);
    write(this);
    reportUnsaved();
    tellOfChange();
  }

  remove() {
    this.replying?.stopper.abort();
    chats.delete(this.id);
    unsaved.delete(this);
    browserStore.write(KEY_PREFIX + this.id, null);

    // There may be room for the others now.
    [...unsaved].forEach(write);
    reportUnsaved();
    tellOfChange();
  }
}

/** @param {Chat} chat */
function write(chat) {
  const key = KEY_PREFIX + chat.id;
  chat.merge(browserStore.read(key));

  const { title, updated, leaf } = chat;
  const messages = [...chat.messages.values()];
  if (browserStore.write(key, { title, updated, leaf, messages })) unsaved.delete(chat);
  else unsaved.add(chat);
}

function reportUnsaved() {
  if (!unsaved.size) return notify("storage");

  notify(
    "storage",
    "This browser’s storage is full or turned off, so new messages last only while this tab is " +
      "open. Deleting old chats makes room.",
  );
}

/** @param {string} key */
function load(key) {
  if (!key.startsWith(KEY_PREFIX)) return;

  const id = key.slice(KEY_PREFIX.length);
  const chat = chats.get(id) ?? new Chat(id);
  const stored = browserStore.read(key);
  if (!stored) {
    if (!chat.replying) chats.delete(id);
    return;
  }

  chat.merge(stored);
  if (!chat.messages.size) return;

  const { title, updated, leaf } = withDefaults(stored, { title: "", updated: 0, leaf: "" });
  chat.title = title || "Untitled";
  chat.updated = updated;
  if (!chat.replying && !unsaved.has(chat))
    chat.leaf = chat.messages.has(leaf) ? leaf : ([...chat.messages.keys()].pop() ?? "");
  chats.set(id, chat);
}

browserStore.keys().forEach(load);

watchOtherTabs((key) => {
  load(key);
  tellOfChange();
});

// A phone may discard a hidden tab without another word, so replies are saved as far as they got.
document.addEventListener("visibilitychange", () => {
  for (const chat of chats.values()) if (chat.replying) write(chat);
});

addEventListener("beforeunload", (event) => {
  if (unsaved.size) event.preventDefault();
});

// The open chat, and the box in which the next message is written.
import { find } from "../base/dom.js";
import { tabStore } from "../base/storage.js";
import { fitToText, hasKeyboard, isComposing, submitOnEnter } from "../base/typing.js";
import { Chat, chatEvents, chats } from "./history.js";
import { attachedImages, attachmentEvents, setAttached } from "./images.js";
import { requestReply } from "./replying.js";
import { markOpenChat } from "./sidebar.js";
import { editLastQuestion, scrollToEnd, showGrowth, showThread } from "./thread.js";

// The browser may share its cores with the model, so a reply is drawn no more often than this.
const DRAWING_INTERVAL_MS = 50;

const draft = find("draft", HTMLTextAreaElement);
const send = find("send", HTMLButtonElement);
const stop = find("stop", HTMLButtonElement);

/** @type {Map<string, string>} what the tab's storage holds too, unless it is full */
const drafts = new Map();
let chat = new Chat();
let isDrawingDue = false;

function draftKey() {
  return chat.messages.size ? `draft.${chat.id}` : "draft";
}

/** @param {string} text */
function setDraft(text) {
  if (draft.value !== text) draft.value = text;
  drafts.set(draftKey(), text);
  tabStore.write(draftKey(), text);
  send.disabled = !text.trim() && !attachedImages();
  fitToText(draft);
}

function chatAddress() {
  return chat.messages.size ? `#chat/${chat.id}` : "#";
}

function refresh() {
  // Deleted, here or in another tab. What was being typed moves to a new chat.
  if (chat.messages.size && !chats.has(chat.id)) {
    chat = new Chat();
    setDraft(draft.value || (drafts.get(draftKey()) ?? ""));
  }

  showThread(chat);
  markOpenChat(chat.id);
  send.hidden = Boolean(chat.replying);
  stop.hidden = !chat.replying;

  document.title = chat.title ? `${chat.title} · Backplane` : "Backplane";
  find("to-chat", HTMLAnchorElement).href = chatAddress();
  if (location.hash !== "#status") history.replaceState(null, "", chatAddress());
}

function focusDraft() {
  // On a phone that would cover half of the screen with a keyboard.
  if (hasKeyboard()) draft.focus();
}

/** @param {string} id one that no chat has starts a new chat */
export function showChat(id) {
  chat = chats.get(id) ?? new Chat();
  setDraft(drafts.get(draftKey()) ?? tabStore.readText(draftKey()));
  refresh();
  scrollToEnd();
  focusDraft();
}

/** The id of the message that the next one follows. */
function findParent() {
  // One that didn't fit, or whose image was refused, would fail every later request. So the next
  // becomes a version of it.
  const [question, reply] = chat.branch().slice(-2);
  const hasBadImage = question?.images && /^image \d/.test(reply?.error ?? "");
  if (reply?.errorCode === "context_length_exceeded" || hasBadImage) return question.parent;
  return chat.leaf;
}

find("composer", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const content = draft.value;
  const images = attachedImages();
  if ((!content.trim() && !images) || chat.replying) return;

  setAttached([]);
  setDraft("");
  requestReply(chat, chat.add({ parent: findParent(), content, images }).id);
  focusDraft();
});

submitOnEnter(draft);
draft.addEventListener("input", () => setDraft(draft.value));
attachmentEvents.addEventListener("change", () => setDraft(draft.value));

draft.addEventListener("keydown", (event) => {
  if (event.key !== "ArrowUp" || draft.value || chat.replying || isComposing(event)) return;

  event.preventDefault();
  editLastQuestion();
});

stop.addEventListener("click", () => {
  chat.replying?.stopper.abort();
  focusDraft();
});

// It listens before the others, to see whether Escape is about to close something instead.
addEventListener(
  "keydown",
  (event) => {
    const closable = document.querySelector("dialog[open], .drawer-open, .editor, .renaming");
    if (event.key === "Escape" && !closable && !isComposing(event)) chat.replying?.stopper.abort();
  },
  { capture: true },
);

chatEvents.addEventListener("change", () => {
  const hadFocus = document.activeElement;
  refresh();

  // A reply's start disables the button that began it, and its end hides the one that stops it.
  const isInField = hadFocus?.matches("input, textarea, select, a");
  if (hadFocus === stop || (chat.replying && !isInField)) focusDraft();
});

chatEvents.addEventListener("growth", () => {
  if (isDrawingDue) return;

  isDrawingDue = true;
  setTimeout(() => {
    isDrawingDue = false;
    if (chat.replying) showGrowth();
  }, DRAWING_INTERVAL_MS);
});

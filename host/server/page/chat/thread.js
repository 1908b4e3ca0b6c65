// Shows a chat's messages, and follows a growing reply unless the reader has scrolled away.
import { find } from "../base/dom.js";
import { QuestionView, ReplyView } from "./message.js";

/** @import { Chat, Message } from "./history.js" */

// Nearer than this to the end, in pixels, counts as being there.
const END_MARGIN = 24;

const scroller = find("scroller", HTMLElement);
const thread = find("thread", HTMLElement);
const toEnd = find("to-end", HTMLButtonElement);

/** @type {(QuestionView | ReplyView)[]} */
let views = [];
let isFollowing = true;
let lastTop = 0;

function isAtEnd() {
  return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < END_MARGIN;
}

/** A scroll event comes a frame late, so this also runs before each change to the messages. */
function noteScrolling() {
  if (isAtEnd()) isFollowing = true;
  else if (scroller.scrollTop < lastTop) isFollowing = false;
  lastTop = scroller.scrollTop;
  toEnd.hidden = isFollowing || isAtEnd();
}

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  noteScrolling();
}

/**
 * @param {Chat} chat
 * @param {Message} message
 */
function makeView(chat, message) {
  return message.role === "user" ? new QuestionView(chat, message) : new ReplyView(chat, message);
}

/** @param {Chat} chat */
export function showThread(chat) {
  const branch = chat.branch();
  const focused = document.activeElement;
  const focusedIndex = views.findIndex(({ root }) => root.contains(focused));
  noteScrolling();

  let kept = 0;
  while (kept < views.length && views[kept].message === branch[kept]) kept++;
  for (const { root } of views.slice(kept)) root.remove();

  const added = branch.slice(kept).map((message) => makeView(chat, message));
  views = [...views.slice(0, kept), ...added];
  for (const view of views) view.update();
  thread.append(...added.map(({ root }) => root));
  find("welcome", HTMLElement).hidden = branch.length > 0;

  if (isFollowing || (added.length && chat.replying)) scrollToEnd();
  else noteScrolling();

  // The arrows between versions go with the message that they replace.
  if (focused?.closest(".versions") && !focused.isConnected) {
    const arrows = [...(views[focusedIndex]?.root.querySelectorAll("button") ?? [])];
    arrows.find((arrow) => arrow.matches(".versions :enabled"))?.focus();
  }
}

export function showGrowth() {
  noteScrolling();
  views.at(-1)?.update();
  if (isFollowing) scrollToEnd();
}

export function editLastQuestion() {
  views.findLast((view) => view instanceof QuestionView)?.edit();
}

scroller.addEventListener("scroll", noteScrolling);
toEnd.addEventListener("click", scrollToEnd);

// The view shrinks when the draft grows, or a phone shows its keyboard.
new ResizeObserver(() => isFollowing && scrollToEnd()).observe(scroller);

// Shows one message, with what can be done to it.
import { box, button, copyTool, element, patch, tool } from "../base/dom.js";
import { formatCount, formatNumber, formatTime, shortName } from "../base/format.js";
import { fitToText, isComposing, submitOnEnter } from "../base/typing.js";
import { listImages, showImage } from "./images.js";
import { MarkdownView } from "./markdown.js";
import { requestReply } from "./replying.js";

/** @import { Chat, Message } from "./history.js" */

/** @type {Record<string, string>} */
const ENDING_NOTES = {
  limit: "The reply was cut at “Max tokens”, which Settings can raise.",
  full: "The reply was cut because the chat has filled the model’s context.",
  stopped: "Stopped.",
  unfinished: "This reply was interrupted, or is still being written in another tab.",
};

const TOO_LONG = "This chat is too long for the model. Shorten your message, or start a new chat.";

/** @type {WeakMap<Message, string>} edits that aren't sent yet, kept while another chat is shown */
const edits = new WeakMap();

/**
 * The arrows that lead to a message's other versions, if it has any.
 * @param {Chat} chat
 * @param {Message} message
 */
function makeVersions(chat, message) {
  const versions = chat.childrenOf(message.parent);
  const index = versions.findIndex(({ id }) => id === message.id);
  if (versions.length < 2) return null;

  const arrow = (/** @type {string} */ name, /** @type {string} */ label, step = 0) => {
    const made = tool(name, label, () => {
      chat.turnTo(chat.childrenOf(message.parent)[index + step].id);
      chat.save();
    });
    made.disabled = !versions[index + step] || Boolean(chat.replying);
    return made;
  };
  const place = `${index + 1} / ${versions.length}`;
  const earlier = arrow("earlier", "Earlier version", -1);
  return box("versions", earlier, place, arrow("later", "Later version", 1));
}

/**
 * @param {HTMLElement} row
 * @param {(Node | null)[]} tools
 */
function showTools(row, tools) {
  const present = tools.filter((node) => node !== null);
  patch(row, present);
}

export class QuestionView {
  #tools = box("tools");

  /**
   * @param {Chat} chat
   * @param {Message} message
   */
  constructor(chat, message) {
    this.chat = chat;
    this.message = message;
    this.bubble = element("div", { className: "bubble plain", dir: "auto" }, message.content);
    this.bubble.hidden = !message.content;
    this.images = box("images", ...listImages(message.images).map(showImage));
    this.root = element("article", { className: "question", ariaLabel: "You" });
    this.root.append(this.images, this.bubble, this.#tools);
  }

  update() {
    const edit = tool("edit", "Edit", () => this.edit());
    edit.disabled = Boolean(this.chat.replying);
    const copy = copyTool("Copy", () => this.message.content);
    showTools(this.#tools, [makeVersions(this.chat, this.message), copy, edit]);
  }

  edit() {
    const { chat, message } = this;
    const value = edits.get(message) ?? message.content;
    const area = element("textarea", { value, dir: "auto", ariaLabel: "Edited message" });
    area.addEventListener("input", () => {
      edits.set(message, area.value);
      fitToText(area);
    });
    submitOnEnter(area);

    const cancel = () => {
      this.#closeEditor();
      [...this.#tools.querySelectorAll("button")].pop()?.focus();
    };
    const send = element("button", { className: "primary" }, "Send");
    const buttons = box("buttons", button("Cancel", cancel), send);
    const form = element("form", { className: "editor" }, area, buttons);

    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !isComposing(event)) cancel();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if ((!area.value.trim() && !message.images) || chat.replying) return;

      const { parent, images, content } = message;
      const isSame = area.value === content;
      const edited = isSame ? message : chat.add({ parent, images, content: area.value });
      this.#closeEditor();
      requestReply(chat, edited.id);
    });

    this.root.replaceChildren(this.images, form);
    fitToText(area);
    area.focus();
  }

  #closeEditor() {
    edits.delete(this.message);
    this.root.replaceChildren(this.images, this.bubble, this.#tools);
  }
}

/** @param {Message} reply */
function describeWork(reply) {
  const facts = [shortName(reply.model)];
  if (reply.tokens) facts.push(formatCount(reply.tokens, "token"));
  if (reply.tokensPerSecond) facts.push(`${formatNumber(reply.tokensPerSecond)} tokens/s`);
  if (reply.promptTokens) {
    const cached = reply.cachedTokens ? ` (${formatNumber(reply.cachedTokens)} cached)` : "";
    const time = formatTime(reply.promptSeconds);
    facts.push(`prompt of ${formatNumber(reply.promptTokens)}${cached} in ${time}`);
  }
  return element("span", { className: "facts" }, facts.filter(Boolean).join(" · "));
}

export class ReplyView {
  #summary = element("summary");
  #reasoning = new MarkdownView();
  #fold = element("details", {}, this.#summary, this.#reasoning.root);
  #content = new MarkdownView();
  #note = box("note");
  #tools = box("tools");

  /**
   * @param {Chat} chat
   * @param {Message} message
   */
  constructor(chat, message) {
    this.chat = chat;
    this.message = message;
    const parts = [this.#fold, this.#content.root, this.#note, this.#tools];
    this.root = element("article", { className: "reply", ariaLabel: "Reply" }, ...parts);
    this.#fold.addEventListener("toggle", () => this.update());
  }

  update() {
    const { chat, message } = this;
    const isLive = chat.replying?.reply === message;
    this.root.ariaBusy = String(isLive);
    this.#showReasoning(isLive);
    this.#content.show(message.content, !isLive);

    if (isLive) {
      const progress = chat.replying?.progress;
      return patch(this.#note, progress ? [box("working", progress)] : []);
    }

    patch(this.#note, this.#explainEnding());
    const retry = tool("retry", "Retry", () => this.#retry());
    retry.disabled = Boolean(chat.replying);
    const copy = copyTool("Copy", () => message.content);
    copy.hidden = !message.content;
    showTools(this.#tools, [makeVersions(chat, message), copy, retry, describeWork(message)]);
  }

  #retry() {
    if (!this.chat.replying) requestReply(this.chat, this.message.parent);
  }

  /** @param {boolean} isLive */
  #showReasoning(isLive) {
    const { reasoning, reasoningSeconds, content } = this.message;
    const isThinking = isLive && !content;
    const seconds = Math.round(reasoningSeconds);
    const label = (isThinking ? "Thinking" : "Thought") + (seconds ? ` for ${seconds} s` : "");

    this.#fold.hidden = !reasoning.trim();
    this.#summary.classList.toggle("working", isThinking);
    patch(this.#summary, [new Text(label)]);
    if (this.#fold.open) this.#reasoning.show(reasoning, !isThinking);
  }

  #explainEnding() {
    const { ending, error, errorCode, content } = this.message;
    if (errorCode === "context_length_exceeded")
      return [box("problem", element("div", {}, TOO_LONG, element("small", {}, error)))];

    if (ending === "failed") {
      const retry = button("Try again", () => this.#retry());
      return [box("problem", element("div", {}, error), retry)];
    }

    if (Object.hasOwn(ENDING_NOTES, ending)) return [new Text(ENDING_NOTES[ending])];
    return content.trim() ? [] : [new Text("The model gave no answer.")];
  }
}

// Asks the server for a reply, and writes it into a chat as it arrives.
import { announce } from "../base/dom.js";
import { formatNumber } from "../base/format.js";
import { asServerError, streamChat } from "../base/server.js";
import { chatEvents, chats } from "./history.js";
import { listImages } from "./images.js";
import { chosenModel, listModels } from "./models.js";
import { chatSettings } from "./settings.js";

/** @import { Chunk } from "../base/server.js" */
/** @import { Chat, Message } from "./history.js" */

/** @param {{role: string, content: string, images: string[]}} turn */
function writeMessage({ role, content, images }) {
  if (!images.length) return { role, content };

  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role, content: [...parts, { type: "text", text: content }] };
}

/**
 * Many templates insist that roles alternate, so the messages around an empty reply join.
 * @param {string} system
 * @param {Message[]} branch
 */
function writeMessages(system, branch) {
  const turns = system ? [{ role: "system", content: system, images: listImages("") }] : [];
  for (const { role, content, images } of branch) {
    if (!content && !images) continue;

    const last = turns.at(-1);
    if (last?.role === role) {
      last.content = [last.content, content].filter(Boolean).join("\n\n");
      last.images.push(...listImages(images));
    } else {
      turns.push({ role, content, images: listImages(images) });
    }
  }
  return turns.map(writeMessage);
}

/**
 * @param {Message} reply
 * @param {NonNullable<Chunk["timings"]>} timings
 */
function takeTimings(reply, timings) {
  reply.tokens = timings.predicted_n;
  reply.tokensPerSecond = timings.predicted_per_second;
  reply.promptTokens = timings.prompt_n + timings.cache_n;
  reply.cachedTokens = timings.cache_n;
  reply.promptSeconds = timings.prompt_ms / 1000;
}

/**
 * @param {NonNullable<Chat["replying"]>} replying
 * @param {Record<string, unknown>} order
 */
async function receive(replying, order) {
  const { reply, stopper } = replying;
  let firstTextTime = 0;

  for await (const chunk of streamChat(order, stopper.signal)) {
    const { delta = {}, finish_reason: reason } = chunk.choices[0] ?? {};
    reply.content += delta.content ?? "";
    reply.reasoning += delta.reasoning_content ?? "";
    reply.updated = Date.now();

    if (delta.content || delta.reasoning_content) {
      firstTextTime ||= reply.updated;
      replying.progress = "";
    } else if (chunk.prompt_progress && !firstTextTime) {
      const { processed, total } = chunk.prompt_progress;
      replying.progress = `Reading ${formatNumber(processed)} of ${formatNumber(total)} tokens`;
    }
    if (delta.reasoning_content) reply.reasoningSeconds = (reply.updated - firstTextTime) / 1000;

    // The API has one reason for both limits, and the count tells them apart.
    if (chunk.timings) takeTimings(reply, chunk.timings);
    if (reason === "length") reply.ending = reply.tokens === order.max_tokens ? "limit" : "full";
    else if (reason) reply.ending = "stop";
    chatEvents.dispatchEvent(new Event("growth"));
  }
}

/** @param {Message} reply */
function gaveNothing(reply) {
  return reply.ending !== "unfinished" && !reply.content && !reply.reasoning;
}

/**
 * Never fails: a failure becomes part of the reply.
 * @param {Chat} chat
 * @param {string} parent the id of the user's message
 */
export async function requestReply(chat, parent) {
  const model = chosenModel();
  const { system, sampling } = chatSettings();
  const messages = writeMessages(system, chat.branch(parent));

  // A try that gave nothing isn't worth keeping as a version.
  const empty = chat.childrenOf(parent).find(gaveNothing);
  const fields = { parent, model, role: "assistant", ending: "unfinished" };
  const reply = chat.add(empty ? { ...fields, id: empty.id } : fields);
  const stopper = new AbortController();
  chat.replying = { reply, stopper, progress: "Waiting for the model" };
  chat.save();

  try {
    await receive(chat.replying, { ...sampling, model: model || undefined, messages });
  } catch (error) {
    const { message, code } = asServerError(error);
    if (stopper.signal.aborted) reply.ending = "stopped";
    else Object.assign(reply, { ending: "failed", error: message, errorCode: code });
  }

  chat.replying = null;
  reply.updated = Date.now();
  if (chats.has(chat.id)) chat.save();
  announce(reply.error || reply.content);
  if (!model || reply.errorCode === "model_not_found") listModels();
}

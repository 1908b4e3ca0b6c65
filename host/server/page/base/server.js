// Requests to the server. Paths are relative, so that the page works below a proxy's prefix.
import { button, notify } from "./dom.js";
import { askForKey, keyHeaders } from "./key.js";

const UNREACHABLE = "The server can’t be reached. Is it still running?";
const BROKEN_OFF = "The connection to the server broke before the reply ended.";

export class ServerError extends Error {
  /**
   * @param {string} message
   * @param {string} code as in OpenAI's errors
   */
  constructor(message, code = "") {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error from fetch, or from this module */
export function asServerError(error) {
  return error instanceof ServerError ? error : new ServerError(UNREACHABLE);
}

/** @param {Response} response */
async function readRefusal(response) {
  if (response.status === 401) return new ServerError("The server needs a key.", "invalid_api_key");

  // A proxy's errors aren't JSON.
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  return new ServerError(message, body?.error?.code);
}

/**
 * @param {string} path
 * @param {RequestInit & {mayAskForKey?: boolean}} options
 */
async function request(path, { mayAskForKey, ...options }) {
  for (;;) {
    const headers = { ...options.headers, ...keyHeaders() };
    const response = await fetch(path, { ...options, headers, cache: "no-store" });
    if (response.ok) {
      notify("server");
      return response;
    }

    const refusal = await readRefusal(response);
    if (response.status !== 401 || !mayAskForKey || !(await askForKey())) throw refusal;
  }
}

/**
 * @param {string} path
 * @param {{mayAskForKey?: boolean}} options
 */
export async function getJson(path, options = {}) {
  const response = await request(path, options);
  return response.json();
}

/**
 * Says above the view why a request failed, until one succeeds.
 * @param {unknown} error
 * @param {() => void} retry
 */
export function reportFailure(error, retry) {
  const { message, code } = asServerError(error);
  const unlock = async () => (await askForKey()) && retry();
  const action = code === "invalid_api_key" ? button("Enter key", unlock) : button("Retry", retry);
  notify("server", message, action);
}

/**
 * @typedef {object} Chunk
 * @property {{delta: {content?: string, reasoning_content?: string},
 *             finish_reason?: string}[]} choices
 * @property {{total: number, processed: number}} [prompt_progress]
 * @property {{cache_n: number, prompt_n: number, prompt_ms: number, predicted_n: number,
 *             predicted_per_second: number}} [timings]
 */

/**
 * Streams a chat completion. It throws unless the server ends the stream properly.
 * @param {object} order
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(order, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...order, stream: true, return_progress: true }, mendText),
    signal,
    mayAskForKey: true,
  });

  for await (const line of readLines(response)) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;

    const chunk = JSON.parse(line.slice("data: ".length));
    if (chunk.error) throw new ServerError(chunk.error.message, chunk.error.code);
    yield chunk;
  }
  throw new ServerError(BROKEN_OFF);
}

/**
 * Half of a surrogate pair, as pasted text may have, would make the server refuse the whole chat.
 * @param {string} _key
 * @param {unknown} value
 */
function mendText(_key, value) {
  return typeof value === "string" ? value.toWellFormed() : value;
}

/** @param {Response} response whose lines simply end if the connection breaks */
async function* readLines(response) {
  if (!response.body) return;

  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) return;

    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines;
  }
}

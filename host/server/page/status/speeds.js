// What /status answers, and the speeds that follow from its totals.

/**
 * @typedef {Record<"waiting" | "reading" | "generating" | "used_tokens" | "remembered_tokens" |
 *   "read_tokens" | "cached_tokens" | "generated_tokens" | "busy_ns" | "set_aside" |
 *   "lost_devices", number>} Activity
 * @typedef {{device: string, weight_bytes: number, state_bytes: number, scratch_bytes: number,
 *   budget_bytes: number}} Usage
 * @typedef {{device: string, reason: string, first_node: number, node_count: number,
 *   bytes_in: number, bytes_out: number, streamed_bytes: number}} Partition
 * @typedef {{sequences: number, cache_tokens: number, status: Activity,
 *   layout: {devices: Usage[], partitions: Partition[]}}} Engine
 * @typedef {{id: string, state: string, architecture: string, weight_type: string,
 *   parameters: number, file_bytes: number, length: number, loads: number,
 *   engine: Engine | null}} Model
 * @typedef {{name: string, description: string, reason: string, preference: number,
 *   memory_bytes: number}} Device
 * @typedef {{version: string, uptime_ns: number, connections: number, devices: Device[],
 *   models: Model[]}} Status
 *
 * @typedef {{generated: number, read: number}} Speed in tokens a second
 */

export const KEPT_SPEEDS = 60;

// Across a longer gap, as when the view was closed, an average would pass for a present speed.
const MOST_GAP_SECONDS = 10;

/** @type {Map<string, Speed[]>} by model, the newest last */
let speeds = new Map();

/** @type {Status | undefined} */
let previous;

/** @param {Status} status */
export function recordSpeeds(status) {
  const seconds = (status.uptime_ns - (previous?.uptime_ns ?? Infinity)) / 1e9;
  const earlierModels = seconds > 0 && seconds < MOST_GAP_SECONDS ? previous?.models : [];
  const earlierSpeeds = speeds;
  speeds = new Map();
  previous = status;

  for (const { id, loads, engine } of status.models) {
    // A model's totals start again when it is loaded anew.
    const before = earlierModels?.find((model) => model.id === id && model.loads === loads)?.engine;
    if (!engine || !before) continue;

    const generated = (engine.status.generated_tokens - before.status.generated_tokens) / seconds;
    const read = (engine.status.read_tokens - before.status.read_tokens) / seconds;
    speeds.set(id, [...(earlierSpeeds.get(id) ?? []), { generated, read }].slice(-KEPT_SPEEDS));
  }
}

/** @param {Model} model */
export function speedsOf(model) {
  return speeds.get(model.id) ?? [];
}

// A card for each model, with what it is doing, and for each device, with what it holds and why.
import { box, element } from "../base/dom.js";
import { formatBytes, formatCount, formatNumber, formatTime } from "../base/format.js";
import { badge, bar, graph, table, tile } from "./figures.js";
import { speedsOf } from "./speeds.js";

/** @import { Child } from "../base/dom.js" */
/** @import { Device, Engine, Model, Partition, Speed } from "./speeds.js" */

const PREFERENCES = ["not used", "first choice", "second choice", "third choice"];

/**
 * @param {string} name
 * @param {Node} state
 * @param {string} about
 * @param {Child[]} parts
 */
function card(name, state, about, ...parts) {
  const heading = box("card-heading", element("h3", {}, name), state);
  return element("article", { className: "card" }, heading, box("hint", about), ...parts);
}

/**
 * @param {string} label
 * @param {number[]} speeds
 * @param {number} total
 */
function speedTile(label, speeds, total) {
  const now = speeds.length ? formatNumber(speeds[speeds.length - 1]) : "–";
  const about = `Peak ${formatNumber(Math.max(...speeds, 0))} · ${formatNumber(total)} in all`;
  return tile(label, now, "tokens/s", graph(speeds), box("hint", about));
}

/** @param {Engine} engine */
function queueTile({ status, sequences }) {
  const slots = bar({ Generating: status.generating, Reading: status.reading }, sequences, String);
  const busy = box("hint", `Busy for ${formatTime(status.busy_ns / 1e9)} in all`);
  return tile("Queue", formatNumber(status.waiting), "waiting", slots, busy);
}

/** @param {Engine} engine */
function cacheTile({ status, cache_tokens: capacity }) {
  const parts = { "In use": status.used_tokens, "Kept for reuse": status.remembered_tokens };
  const held = formatNumber(status.used_tokens + status.remembered_tokens);
  const reused = status.cached_tokens / (status.cached_tokens + status.read_tokens || 1);

  const meter = bar(parts, capacity, formatNumber);
  const saving = box("hint", `${Math.round(100 * reused)}% of prompt tokens came from it`);
  return tile("KV cache", held, `of ${formatNumber(capacity)} tokens`, meter, saving);
}

/** @param {Partition} partition */
function describePartition(partition) {
  const { device, reason, first_node: first, node_count: count } = partition;
  const copied = partition.bytes_in + partition.bytes_out + partition.streamed_bytes;
  return [device, `${first}–${first + count - 1}`, formatBytes(copied), reason];
}

/**
 * @param {Engine} engine
 * @param {Speed[]} speeds
 */
function describeEngine(engine, speeds) {
  const { generated_tokens, read_tokens, set_aside, lost_devices } = engine.status;
  const generated = speeds.map((speed) => speed.generated);
  const read = speeds.map((speed) => speed.read);
  const tiles = box(
    "tiles",
    speedTile("Generating", generated, generated_tokens),
    speedTile("Reading prompts", read, read_tokens),
    queueTile(engine),
    cacheTile(engine),
  );

  const pauses = `${formatCount(set_aside, "time")}, a reply had to wait for room in the cache.`;
  const partitions = engine.layout.partitions.map(describePartition);
  return [
    tiles,
    set_aside > 0 && box("hint", pauses),
    lost_devices > 0 && box("problem", `${formatCount(lost_devices, "device")} failed.`),
    element("h4", {}, "Where a step runs"),
    table(["Device", "Nodes", "Copied", "Why"], partitions),
  ];
}

/** @param {Model} model */
export function modelCard(model) {
  const parameters = model.parameters.toLocaleString("en", { notation: "compact" });
  const about = [
    model.architecture,
    `${parameters} parameters`,
    model.weight_type,
    formatBytes(model.file_bytes),
    `context of ${formatNumber(model.length)}`,
  ];

  const work = model.engine ? describeEngine(model.engine, speedsOf(model)) : [];
  return card(model.id, badge(model.state, Boolean(model.engine)), about.join(" · "), ...work);
}

/**
 * @param {Device} device
 * @param {Model[]} models
 */
function describeHoldings(device, models) {
  const totals = { Weights: 0, "KV cache": 0, Scratch: 0 };
  const rows = [];
  let budget = 0;

  for (const { id, engine } of models) {
    const usage = engine?.layout.devices.find((entry) => entry.device === device.name);
    if (!usage) continue;

    const amounts = [usage.weight_bytes, usage.state_bytes, usage.scratch_bytes];
    if (amounts.some(Boolean)) rows.push([id, ...amounts.map(formatBytes)]);
    totals.Weights += usage.weight_bytes;
    totals["KV cache"] += usage.state_bytes;
    totals.Scratch += usage.scratch_bytes;
    budget = Math.max(budget, usage.budget_bytes);
  }

  if (!rows.length) return [];
  return [bar(totals, budget, formatBytes), table(["Holds", ...Object.keys(totals)], rows)];
}

/**
 * @param {Device} device
 * @param {Model[]} models
 */
export function deviceCard(device, models) {
  const { preference } = device;
  const state = badge(PREFERENCES[preference] ?? `choice ${preference}`, preference > 0);
  const about = [device.description, formatBytes(device.memory_bytes), device.reason];
  const holdings = describeHoldings(device, models);
  return card(device.name, state, about.filter(Boolean).join(" · "), ...holdings);
}

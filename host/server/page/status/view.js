// The status view, which asks the server once a second while it can be seen.
import { box, element, find, patch } from "../base/dom.js";
import { formatCount, formatTime } from "../base/format.js";
import { getJson, reportFailure } from "../base/server.js";
import { deviceCard, modelCard } from "./cards.js";
import { recordSpeeds } from "./speeds.js";

/** @import { Status } from "./speeds.js" */

const INTERVAL_MS = 1000;

const view = find("status", HTMLElement);
let timer = 0;
let isAsking = false;

/** @param {Status} status */
function draw({ version, uptime_ns, connections, models, devices }) {
  const uptime = formatTime(uptime_ns / 1e9);
  const about = `Backplane ${version} · up ${uptime} · ${formatCount(connections, "connection")}`;
  const loaded = models.filter(({ state }) => state !== "unloaded");
  const unloaded = models.filter(({ state }) => state === "unloaded");

  const content = box(
    "status-content",
    element("h2", {}, "Loaded models"),
    !loaded.length && box("hint", "None. A model is loaded when a request first needs it."),
    ...loaded.map(modelCard),
    element("h2", {}, "Devices"),
    ...devices.map((device) => deviceCard(device, models)),
    unloaded.length > 0 && element("h2", {}, "Other models"),
    ...unloaded.map(modelCard),
    box("hint", about),
  );
  patch(view, [content]);
}

async function poll() {
  clearTimeout(timer);
  if (view.hidden || document.hidden || isAsking) return;

  isAsking = true;
  const status = await getJson("status").catch((error) => reportFailure(error, poll));
  isAsking = false;
  timer = setTimeout(poll, INTERVAL_MS);

  view.classList.toggle("stale", !status);
  if (!status) return;

  recordSpeeds(status);
  draw(status);
}

/** @param {boolean} isShown */
export function showStatus(isShown) {
  view.hidden = !isShown;
  poll();
}

document.addEventListener("visibilitychange", poll);

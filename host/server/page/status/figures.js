// The tiles, bars, graphs and tables of the status view.
import { box, element, shape } from "../base/dom.js";
import { KEPT_SPEEDS } from "./speeds.js";

/** @import { Child } from "../base/dom.js" */

/**
 * @param {string} label
 * @param {string} value
 * @param {string} unit
 * @param {Child[]} details
 */
export function tile(label, value, unit, ...details) {
  const figure = box("figure", element("strong", {}, value), ` ${unit}`);
  return box("tile", element("h4", {}, label), figure, ...details);
}

/**
 * @param {string} text
 * @param {boolean} isLit
 */
export function badge(text, isLit) {
  return element("span", { className: isLit ? "badge lit" : "badge" }, text);
}

/**
 * A bar of parts out of a whole, with a legend that says the same in words.
 * @param {Record<string, number>} parts by their labels
 * @param {number} whole
 * @param {(amount: number) => string} format
 */
export function bar(parts, whole, format) {
  const drawing = shape("svg", { class: "bar", "aria-hidden": "true" });
  const legend = element("ul", { className: "legend" });
  let taken = 0;

  Object.entries(parts).forEach(([label, amount], index) => {
    const percent = (/** @type {number} */ part) => `${(100 * part) / (whole || 1)}%`;
    const className = `series-${index}`;
    const place = { x: percent(taken), width: percent(amount), height: "100%" };
    drawing.append(shape("rect", { class: className, ...place }));
    legend.append(element("li", { className }, `${label} ${format(amount)}`));
    taken += amount;
  });

  legend.append(element("li", {}, `Free ${format(Math.max(whole - taken, 0))}`));
  return box("meter", drawing, legend);
}

/** @param {number[]} values the newest, which is last, is drawn at the right edge */
export function graph(values) {
  const most = Math.max(...values, 1);
  const right = KEPT_SPEEDS - 1;
  const left = KEPT_SPEEDS - values.length;
  const line = values.map((value, index) => `${left + index},${100 - (95 * value) / most}`);
  const area = [`${left},100`, ...line, `${right},100`];

  const frame = { viewBox: `0 0 ${right} 100`, preserveAspectRatio: "none" };
  return shape(
    "svg",
    { class: "graph", "aria-hidden": "true", ...frame },
    shape("polygon", { points: area.join(" ") }),
    shape("polyline", { points: line.join(" ") }),
  );
}

/**
 * @param {string[]} headings
 * @param {string[][]} rows
 */
export function table(headings, rows) {
  const makeRow = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ cells) =>
    element("tr", {}, ...cells.map((text) => element(tag, {}, text)));

  const head = element("thead", {}, makeRow("th", headings));
  const body = element("tbody", {}, ...rows.map((cells) => makeRow("td", cells)));
  return element("div", { className: "rows", tabIndex: 0 }, element("table", {}, head, body));
}

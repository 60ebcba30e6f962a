// The period that the chart shows: the whole run, or the part that the address names.

import { h } from "../../lib/dom.js";
import { span } from "../../lib/format.js";
import { go, linkHere, queried } from "../../lib/router.js";
import { iconButton } from "../../parts/basics.js";
import { placed } from "./rows.js";

/** @typedef {import("./rows.js").Period} Period */

const SHORTEST_PERIOD = 0.01;
const SMALLEST_GAP_SHOWN = 0.01; // of the period

/**
 * The stretches in which at least one try was under way. One that is not over ends at Infinity.
 * @param {Api["TimelineInstance"][]} instances
 */
export function busyTimes(instances) {
  /** @type {{start: number, end: number}[]} */
  const stretches = [];
  for (const { start, end } of instances.flatMap(({ tries }) => tries).sort((a, b) => a.start - b.start)) {
    const last = stretches.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end ?? Infinity);
    else stretches.push({ start, end: end ?? Infinity });
  }
  return stretches;
}

/**
 * @param {{start: number, end: number}[]} busy
 * @param {Period} period
 */
export function gaps(busy, period) {
  return busy.slice(1).flatMap(({ start }, index) => {
    const { end } = busy[index];
    const style = start - end > SMALLEST_GAP_SHOWN * (period.to - period.from) && placed(period, end, start);
    return style ? h(".gantt-gap", { style }, h("span", null, `idle ${span(start - end)}`)) : [];
  });
}

/**
 * @param {number} from
 * @param {number} to
 * @param {Period} whole
 */
export function zoomTo(from, to, whole) {
  const length = Math.max(to - from, SHORTEST_PERIOD);
  const start = Math.max(Math.min(from, whole.to - length), whole.from);
  const isAll = length >= whole.to - whole.from;
  go(
    linkHere(isAll ? { from: null, to: null } : { from: start.toFixed(3), to: (start + length).toFixed(3) }),
  );
}

/**
 * @param {Period} whole
 * @returns {Period}
 */
export function chosen(whole) {
  const [from, to] = [
    Math.max(Number(queried("from")), whole.from),
    Math.min(Number(queried("to")), whole.to),
  ];
  return to - from >= SHORTEST_PERIOD / 2 ? { ...whole, from, to } : whole;
}

/**
 * @param {Period} period
 * @param {Period} whole
 * @param {number} middle where to zoom in
 */
export function zoomButtons(period, whole, middle) {
  const { from, to } = period;
  const half = (to - from) / 2;
  const disabled = period === whole;
  const showing = (/** @type {number} */ start, /** @type {number} */ end) => () => zoomTo(start, end, whole);
  return h(
    ".row.tight",
    null,
    iconButton("left", "Earlier", { disabled, onclick: showing(from - half, to - half) }),
    iconButton("right", "Later", { disabled, onclick: showing(from + half, to + half) }),
    iconButton("plus", "Zoom in", { onclick: showing(middle - half / 2, middle + half / 2) }),
    iconButton("minus", "Zoom out", { disabled, onclick: showing(from - half, to + half) }),
    iconButton("fit", "Show the whole run", { disabled, onclick: showing(whole.from, whole.to) }),
  );
}

/**
 * From the first start to the last end, or to now while the run goes on.
 * @param {{start: number, end: number}[]} busy
 * @param {number | null} clock null once the run is over
 * @returns {Period}
 */
export function wholeOf(busy, clock) {
  const last = busy.at(-1);
  const latest = last ? (last.end === Infinity ? last.start : last.end) : 0;
  const now = Math.max(clock ?? 0, latest); // this clock may be behind the server's
  const from = busy[0]?.start ?? now;
  return { from, to: Math.max(now, from + SHORTEST_PERIOD), now };
}

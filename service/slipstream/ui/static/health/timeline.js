// The scheduler's heartbeats over a period, as three lanes that share one axis.

import { h } from "../lib/dom.js";
import { counted, figure, minute, span, stamp } from "../lib/format.js";

/** @typedef {Api["Heartbeat"]} Beat */
/** @typedef {{label: string, seconds: number, step: number, tick: number}} Period all in seconds */
/** @typedef {{start: number, end: number}} Stretch in milliseconds */

const WIDTH = 1000;
const HEIGHT = 100;
const NARROWEST_GAP = 2;

/**
 * Adds a beat to the peaks of each step, as the server would.
 * @param {Beat[]} peaks
 * @param {Beat} beat
 * @param {Period} period
 */
export function fold(peaks, beat, { step, seconds }) {
  const stepOf = (/** @type {Beat} */ { at }) => Math.floor(Date.parse(at) / 1000 / step);
  const last = peaks.at(-1);
  if (last && stepOf(last) >= stepOf(beat)) {
    last.at = beat.at;
    last.loop_lag_seconds = Math.max(last.loop_lag_seconds, beat.loop_lag_seconds);
    last.running_tasks = Math.max(last.running_tasks, beat.running_tasks);
  } else if (peaks.push({ ...beat }) > seconds / step + 1) {
    peaks.shift();
  }
}

/**
 * @param {{beats: Beat[], gaps: Stretch[], period: Period, now: number}} shown
 * @param {{share: number | null}} pointer where along the axis it is
 */
export function timeline({ beats, gaps, period, now }, pointer) {
  const [length, step] = [period.seconds * 1000, period.step * 1000];
  const start = now - length;
  const x = (/** @type {number} */ time) => (WIDTH * Math.min(Math.max(time - start, 0), length)) / length;
  const stepStart = (/** @type {number} */ time) => Math.floor(time / step) * step;
  const box = (/** @type {number} */ left, /** @type {number} */ right, height = HEIGHT) =>
    `M${left.toFixed(1)} ${HEIGHT}v${-height.toFixed(1)}H${right.toFixed(1)}V${HEIGHT}z`;
  const silences = gaps
    .map((gap) => box(Math.min(x(gap.start), x(gap.end) - NARROWEST_GAP), x(gap.end)))
    .join("");

  /**
   * @param {string} name
   * @param {string} hint
   * @param {(beat: Beat) => number} share of the lane's height
   */
  function lane(name, hint, share, look = "") {
    const bars = beats.map((beat) => {
      const from = stepStart(Date.parse(beat.at));
      return box(x(from), x(from + step), HEIGHT * share(beat));
    });
    const drawing = {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${name}: ${hint}`,
    };
    return h(
      ".health-lane",
      { class: look },
      h(".row.spread", { "aria-hidden": true }, h("span.strong", null, name), h("span.hint", null, hint)),
      h(
        "svg",
        drawing,
        h("path.health-bars", { d: bars.join("") }),
        h("path.health-gaps", { d: silences }),
        pointer.share !== null && h("path.health-pointer", { d: `M${WIDTH * pointer.share} 0V${HEIGHT}` }),
      ),
    );
  }

  function reading() {
    if (pointer.share === null)
      return `Each bar is the peak of ${span(period.step)}. Point at one for its figures.`;
    const time = start + pointer.share * length;
    const beat = beats.find(({ at }) => stepStart(Date.parse(at)) === stepStart(time));
    const gap = gaps.find((one) => one.start < stepStart(time) + step && one.end > stepStart(time));
    const figures = [
      beat
        ? `lag up to ${span(beat.loop_lag_seconds)}, up to ${counted(beat.running_tasks, "task")} running`
        : "no heartbeat",
      gap && `a gap of ${span((gap.end - gap.start) / 1000)}`,
    ];
    return `${stamp(stepStart(time))}: ${figures.filter(Boolean).join("; ")}`;
  }

  const tick = period.tick * 1000;
  const ticks = Array.from({ length: length / tick }, (_, back) => (Math.floor(now / tick) - back) * tick)
    .filter((time) => x(time) > 0.05 * WIDTH && x(time) < 0.9 * WIDTH)
    .map((time) => h("span", { style: { left: `${(100 * x(time)) / WIDTH}%` } }, minute(time).slice(-5)));
  const lag = Math.max(0, ...beats.map((beat) => beat.loop_lag_seconds));
  const running = Math.max(0, ...beats.map((beat) => beat.running_tasks));
  const point = (/** @type {PointerEvent & {currentTarget: Element}} */ { clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointer.share = (clientX - left) / width;
  };
  const onpointerleave = (/** @type {PointerEvent} */ { pointerType }) => {
    if (pointerType === "mouse") pointer.share = null;
  };
  return h(
    ".padded",
    null,
    h(
      ".stack.health-lanes",
      { onpointermove: point, onpointerdown: point, onpointerleave },
      lane(
        "Heartbeat",
        gaps.length ? `${counted(gaps.length, "gap")}, in red` : "no gaps",
        () => 1,
        "health-pulse",
      ),
      // A lag of a few milliseconds should look as small as it is.
      lane("Loop lag", `at most ${span(lag)}`, (beat) => beat.loop_lag_seconds / Math.max(lag, 0.1)),
      lane("Running tasks", `at most ${figure(running)}`, (beat) => beat.running_tasks / (running || 1)),
    ),
    h(".health-axis.hint", { "aria-hidden": true }, ticks, h("span", null, "now")),
    h("p.hint.health-reading", null, reading()),
  );
}

// One task instance's row: a bar for each try, and a line where it waited between two.

import { h } from "../../lib/dom.js";
import { span, stamp, stateName } from "../../lib/format.js";
import { linkOf } from "../../lib/router.js";
import { stateMark } from "../../parts/basics.js";
import { taskName } from "../../parts/runs.js";

/** @typedef {{from: number, to: number, now: number}} Period in seconds since 1970 */

export const ROW_HEIGHT = 28;

/**
 * Where a stretch of time lies in the period, or null if it lies outside.
 * @param {Period} period
 * @param {number} start
 * @param {number} end
 */
export function placed({ from, to }, start, end) {
  if (end < from || start > to) return null;
  const [left, right] = [Math.max(start, from), Math.min(end, to)].map(
    (at) => (100 * (at - from)) / (to - from),
  );
  return { left: `${left.toFixed(3)}%`, width: `${Math.max(right - left, 0).toFixed(3)}%` };
}

/**
 * @param {import("../../parts/runs.js").RunRef} run
 * @param {Api["TimelineInstance"]} instance
 * @param {number} index
 * @param {Period} period
 */
export function row(run, instance, index, period) {
  const { task_id, map_index, state, tries } = instance;
  const [task, name] = [{ ...run, task_id, map_index }, taskName(instance)];
  const endOf = (/** @type {Api["TimelineTry"]} */ one) => one.end ?? Math.max(period.now, one.start);

  const waits = tries.map((one, at) => {
    const until = tries[at + 1]?.start ?? (state === "up_for_retry" ? period.now : null);
    const style = until && placed(period, endOf(one), until);
    return style && h(".gantt-wait", { style, title: `Waited ${span(until - endOf(one))}` });
  });
  const bars = tries.map((one) => {
    const { try_number, start } = one;
    const style = placed(period, start, endOf(one));
    const title = `${name}, try ${try_number}: ${stateName(one.state)}, ${span(endOf(one) - start)} from ${stamp(1000 * start)}`;
    const props = {
      href: linkOf(task, "", { try_number }),
      "data-state": one.state,
      style,
      title,
      "aria-label": title,
    };
    return (
      style &&
      h("a.gantt-bar", props, h("span.mark"), tries.length > 1 && h("span", null, `Try ${try_number}`))
    );
  });
  const worked = tries.reduce((sum, one) => sum + endOf(one) - one.start, 0);

  return h(
    ".gantt-row",
    { key: `${task_id} ${map_index}`, role: "listitem", style: { top: `${index * ROW_HEIGHT}px` } },
    h(
      "a.gantt-name.plain",
      { href: linkOf(task), title: name },
      stateMark(state),
      h("span.clip", null, name),
    ),
    h(".gantt-took", null, tries.length > 0 && span(worked)),
    h(".gantt-track", null, waits, bars, !tries.length && h("span.hint", null, stateName(state))),
  );
}

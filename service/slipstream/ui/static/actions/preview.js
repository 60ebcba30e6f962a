// What an action would touch, as the server's dry run tells it.

import { ApiError } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { onChange } from "../lib/events.js";
import { counted, figure, period, sentence } from "../lib/format.js";
import { about, coalesced } from "../lib/live.js";
import { loading, notice, stateBadge, table, time } from "../parts/basics.js";
import { hasSubmitted } from "../parts/dialogs.js";
import { toggle } from "../parts/forms.js";
import { runName, taskName } from "../parts/runs.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/** A preview lists this many, and counts all. */
export const LISTED = 100;

/**
 * Asks again whenever the options differ, or a change that `concerns` it arrives.
 * @template O, T
 * @param {import("../lib/events.js").Owner} owner
 * @param {() => O | null} options null while they are incomplete
 * @param {(options: O) => Promise<T>} ask
 * @param {(change: import("../lib/events.js").Change) => boolean} concerns
 */
export function previewOf(owner, options, ask, concerns) {
  /** @type {{of?: string, data?: T, error?: ApiError}} */
  let last = {};
  let wanted = "";

  const refresh = coalesced(owner, async () => {
    if (await hasSubmitted()) return; // the action's own changes would have its dry run refused
    const given = options();
    const of = JSON.stringify(given);
    try {
      last = given === null ? { of } : { of, data: await ask(given) };
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      last = { of, error };
    }
    redraw();
  });
  onChange(owner, (change) => (!change || concerns(change)) && refresh());

  function isCurrent() {
    const now = JSON.stringify(options());
    if (now !== wanted) refresh();
    wanted = now;
    return last.of === now;
  }

  return {
    /** The answer for the options as they are now, which alone may be confirmed. */
    current: () => (isCurrent() ? last.data : undefined),
    refusal: () => (isCurrent() ? last.error : undefined),
    /** The last answer, which stays in view until the next one comes. */
    latest: () => last.data,
    /** @param {(data: T) => Child} show */
    draw(show) {
      const props = { role: "group", "aria-label": "Preview", "aria-busy": !isCurrent() };
      const { data, error } = last;
      const content = error ? notice("error", sentence(error.message)) : data ? show(data) : loading();
      return h(".stack.action-preview", props, content);
    },
  };
}

/**
 * @param {string} label
 * @param {Child} content
 * @param {number} unlisted how many more there are
 */
export function scrolling(label, content, unlisted) {
  const more = unlisted > 0 && h("p.hint", null, `and ${figure(unlisted)} more`);
  return h(".action-list", { tabindex: 0, role: "group", "aria-label": label }, content, more);
}

/**
 * @param {string} label
 * @param {Api["InstanceResponse"][]} instances
 * @param {number} total
 */
export function instanceList(label, instances, total) {
  const spansRuns = instances.some((task) => task.dag_run_id !== instances[0].dag_run_id);
  const rows = instances.map((task) =>
    h(
      "li",
      { key: task.id },
      h("span", null, taskName(task), spansRuns && h("span.muted", null, ` in ${runName(task.dag_run_id)}`)),
      stateBadge(task.state),
    ),
  );
  return total > 0 && scrolling(label, h("ul", null, rows), total - instances.length);
}

/**
 * @param {(Api["ComingRun"] & {action?: string})[]} runs
 * @param {number} total
 */
export function comingRuns(runs, total) {
  const rows = table(
    [
      { title: "Starts at", show: (run) => time(run.starts_at) },
      {
        title: "Covers",
        show: (run) => period(run.covers_from, run.covers_to) || h("span.muted", null, "No period"),
      },
      runs.some((run) => run.action) && {
        title: "Run",
        class: "muted",
        show: (run) => (run.action === "rerun" ? "again" : "new"),
      },
    ],
    runs,
    (run) => run.logical_date,
  );
  return total > 0 && scrolling("Runs", rows, total - runs.length);
}

/** @param {Api["InstanceResponse"][]} instances */
export const stopWarning = (instances) =>
  instances.some((task) => task.state === "running") && notice("warning", "Running tasks will be stopped.");

/**
 * @param {Api["ClearResponse"] | Api["Marking"]} affected
 * @param {string} advice
 */
export const cutShortWarning = ({ left_cut_short }, advice) =>
  left_cut_short > 0 &&
  notice(
    "warning",
    `The run cannot succeed without ${counted(left_cut_short, "other task")} that it cut short. ${advice}`,
  );

/** @param {{newest_code_problem: string | null}} preview */
export const newestCodeError = ({ newest_code_problem: problem }) =>
  problem &&
  notice("error", `The newest code cannot be used: ${problem}. Untick it to run the code that each run has.`);

/** @param {number} count */
export const tasks = (count) => counted(count, "task");

/** @param {import("../parts/runs.js").RunRef | import("../parts/runs.js").TaskRef} ref */
export const nameOf = (ref) => ("task_id" in ref ? taskName(ref) : runName(ref.dag_run_id));

export const noReach = () => ({
  include_upstream: false,
  include_downstream: false,
  include_past: false,
  include_future: false,
});

/**
 * For `previewOf`: changes to the run, or to any of the DAG's while the action reaches others.
 * @param {import("../parts/runs.js").RunRef} run
 * @param {ReturnType<typeof noReach>} reach
 */
export function withinReach({ dag_id, dag_run_id }, reach) {
  return (/** @type {import("../lib/events.js").Change} */ change) =>
    about(reach.include_past || reach.include_future ? { dag_id } : { dag_id, dag_run_id })(change);
}

/**
 * @param {ReturnType<typeof noReach>} reach
 * @param {boolean} isOfTask a whole run has no upstream or downstream
 */
export function reachToggles(reach, isOfTask) {
  return [
    isOfTask && [
      toggle("Upstream", reach, "include_upstream"),
      toggle("Downstream", reach, "include_downstream"),
    ],
    toggle("Past runs", reach, "include_past"),
    toggle("Future runs", reach, "include_future"),
  ];
}

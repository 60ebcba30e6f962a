// A DAG's backfills, newest first.

import {
  backfillDag,
  cancelBackfill,
  mayBackfill,
  REPROCESSING,
  setBackfillPaused,
} from "../actions/backfill.js";
import { single } from "../actions/direct.js";
import { component, h } from "../lib/dom.js";
import { counted, figure, sentence } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { may } from "../lib/session.js";
import { button, card, empty, loaded, notice, pager, paging, stateBadge, time } from "../parts/basics.js";

/** @typedef {Api["BackfillResponse"]} Backfill */

/**
 * @param {Backfill} backfill
 * @returns {[word: string, looksLike: string]}
 */
function standing({ is_cancelled, completed_at, is_paused, blocked, progress }) {
  if (is_cancelled) return ["cancelled", "removed"];
  if (completed_at) return progress.failed ? ["ended with failures", "failed"] : ["done", "success"];
  if (is_paused) return ["paused", "deferred"];
  return blocked ? ["blocked", "upstream_failed"] : ["running", "running"];
}

/** @param {Backfill} backfill */
function progressOf({ id, dag_id, completed_at, left_to_schedule, progress }) {
  const { total, succeeded, failed, running } = progress;
  const unstarted = completed_at ? total - succeeded - failed - left_to_schedule : 0;
  return h(
    ".backfill-progress",
    null,
    h("progress", { max: total || 1, value: succeeded + failed, "aria-label": `Progress of backfill ${id}` }),
    h(
      "p.hint",
      null,
      `${figure(succeeded)} of ${counted(total, "run")} succeeded`,
      failed > 0 && [
        ", ",
        h("a", { href: linkOf({ dag_id }, "runs", { state: "failed" }) }, `${failed} failed`),
      ],
      running > 0 && `, ${running} running`,
      left_to_schedule > 0 && `, ${figure(left_to_schedule)} left to the schedule`,
      unstarted > 0 && `, ${figure(unstarted)} did not start`,
    ),
  );
}

/** @param {Backfill} backfill */
function row(backfill) {
  const { id, task_ids, is_paused, blocked } = backfill;
  const [word, state] = standing(backfill);
  const isActive = !backfill.completed_at && !backfill.is_cancelled;
  const settings = [
    `${new Map(REPROCESSING).get(backfill.reprocess_behavior)} runs`,
    `${backfill.max_active_runs} at once`,
    backfill.run_backwards && "newest first",
    task_ids && `only ${task_ids.length > 3 ? counted(task_ids.length, "task") : task_ids.join(", ")}`,
  ];
  const tools = [
    button(is_paused ? "Resume" : "Pause", {
      class: "small",
      onclick: single(() => setBackfillPaused(id, !is_paused)),
    }),
    button("Cancel…", { class: "small", onclick: () => cancelBackfill(backfill) }),
  ];
  return h(
    "li.backfill",
    { key: id },
    h(
      "div",
      null,
      h(
        ".row",
        null,
        h("span.strong", null, `Backfill ${id}`),
        stateBadge(state, word),
        h("span", null, time(backfill.from_date), " → ", time(backfill.to_date)),
      ),
      h(
        "p.hint",
        null,
        settings.filter(Boolean).join(" · "),
        " · made ",
        time(backfill.created_at, "relative"),
      ),
    ),
    progressOf(backfill),
    h(".row", null, isActive && may("operator") && tools),
    isActive && blocked && notice("warning", sentence(blocked)),
  );
}

/** @param {Api["DagDetails"]} dag */
function none(dag) {
  if (!dag.is_backfillable)
    return empty("No backfills.", "Only a DAG with a repeating schedule can be backfilled.");
  return empty(
    "No backfills.",
    h("p", null, "A backfill makes the runs of past dates, or runs them again."),
    mayBackfill(dag) && button("Choose dates", { icon: "calendar", onclick: () => backfillDag(dag.dag_id) }),
  );
}

export const Backfills = component(
  (/** @type {import("../lib/dom.js").Self<{dag: Api["DagDetails"]}>} */ self) => {
    const { dag_id } = self.props.dag;
    const [ofRuns, ofTasks] = [about({ dag_id }, "backfill", "run"), about({ dag_id }, "task")];
    // A task's end can leave a backfill blocked.
    /** @type {() => boolean} */
    const isAnyActive = () => !!list.data?.backfills.some((backfill) => !backfill.completed_at);
    const list = watch(
      self,
      "/api/v2/backfills",
      () => ({ dag_id, order_by: "-id", ...paging() }),
      (change) => ofRuns(change) || (ofTasks(change) && isAnyActive()),
    );
    return () =>
      card(
        ["Backfills", h("span.count", null, list.data?.total_entries || "")],
        null,
        loaded(list, ({ backfills, total_entries }) => [
          backfills.length ? h("ul.backfills", null, backfills.map(row)) : none(self.props.dag),
          pager(total_entries),
        ]),
      );
  },
);

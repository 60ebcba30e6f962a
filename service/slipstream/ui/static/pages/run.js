// One run. If it has failed, it opens on the task that made it fail.

import { runOffers } from "../actions/offered.js";
import { RUN } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { sentence, took } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf, linkTo, setTitle } from "../lib/router.js";
import { may } from "../lib/session.js";
import {
  button,
  card,
  facts,
  loaded,
  notice,
  pageHeader,
  stateBadge,
  tabs,
  time,
  verbatim,
} from "../parts/basics.js";
import { Failure, retryButton } from "../parts/failure.js";
import { menu, menuItem } from "../parts/menus.js";
import { Questions } from "../parts/questions.js";
import { covers, runName } from "../parts/runs.js";
import { Why, whyButton } from "../parts/why.js";
import { Callbacks, FailedCallbacks } from "../views/callbacks.js";
import { Gantt } from "../views/gantt.js";
import { Graph } from "../views/graph.js";
import { Instances } from "../views/instances.js";

/** @typedef {import("../parts/runs.js").RunRef} RunRef */

/** @param {Api["RunResponse"]} run */
function details(run) {
  const [{ version_number }] = run.dag_versions;
  const pairs = facts(
    [
      ["Run id", h("code", null, run.dag_run_id)],
      ["Kind", run.run_type.replace("_", " ")],
      ["Logical date", time(run.logical_date, "second")],
      ["Queued", time(run.queued_at, "second")],
      ["Started", time(run.start_date, "second")],
      ["Ended", time(run.end_date, "second")],
      [
        "Code",
        h(
          "a",
          { href: linkOf({ dag_id: run.dag_id }, "code", { version: version_number }) },
          `Version ${version_number}`,
        ),
      ],
      ["Conf", verbatim(run.conf)],
    ],
    "details",
  );
  return card("Details", null, pairs);
}

/**
 * A reason that begins with a task's id keeps that id's case.
 * @param {Api["RunResponse"]} run
 */
function reasonOf({ reason, ending }) {
  const task = ending?.failed_tasks[0];
  return task && reason?.startsWith(task.task_id) ? reason : sentence(reason ?? "");
}

/**
 * @param {RunRef} ref
 * @param {Api["RunResponse"]} run
 */
function actions(ref, run) {
  const offers = runOffers(run);
  return [
    run.state === "running" && whyButton("is it not done", ref),
    offers.cancel && button("Cancel run", { icon: "stop", onclick: offers.cancel }),
    offers.clear && button("Clear", { icon: "retry", onclick: offers.clear }),
    may("operator") &&
      menu(
        "More",
        menuItem("Mark as success…", offers.markAs("success")),
        menuItem("Mark as failed…", offers.markAs("failed")),
        menuItem(run.note ? "Edit the note…" : "Add a note…", offers.note),
        menuItem("Trigger with this conf…", offers.trigger),
        menuItem("Delete this run…", offers.remove),
      ),
  ];
}

export const RunPage = component(
  (/** @type {import("../lib/dom.js").Self<{run: RunRef, tab: string}>} */ self) => {
    const ref = self.props.run;
    const watched = watch(self, RUN, () => ref, about(ref, "run", "dag", "note"));
    const failed = watch(
      self,
      `${RUN}/taskInstances`,
      () => {
        const { task_id, map_index } = watched.data?.ending ?? {};
        return {
          ...ref,
          state: "failed",
          order_by: "end_date",
          limit: 1,
          ...(task_id && { task_id, map_index }),
        };
      },
      about(ref, "task", "run"),
    );

    /** @type {Record<string, [label: string, show: (run: Api["RunResponse"]) => import("../lib/dom.js").Child]>} */
    const TABS = {
      "": ["Tasks", () => Instances({ of: ref })],
      graph: ["Graph", (run) => Graph({ ...ref, version_number: run.dag_versions[0].version_number })],
      gantt: ["Gantt", (run) => Gantt({ run })],
      callbacks: ["Callbacks", () => Callbacks({ of: ref })],
      details: ["Details", details],
    };

    /** @param {Api["RunResponse"]} run */
    function failure(run) {
      const task = failed.data?.task_instances[0];
      if (failed.data && !task && run.state === "failed")
        return h(
          ".row",
          null,
          h("span.muted", null, "No task failed: the run was ended before its tasks were done."),
          retryButton(runOffers(run).retry),
        );
      const count = run.ending?.task_id ? run.ending.failed_task_count : failed.data?.total_entries;
      return task && Failure({ key: `${task.id}/${task.try_number}`, task, others: (count ?? 1) - 1 });
    }

    return () => {
      const tab = Object.hasOwn(TABS, self.props.tab) ? self.props.tab : "";
      setTitle(runName(ref.dag_run_id), ref.dag_id);
      const content = loaded(watched, (run) => [
        pageHeader({
          trail: [
            ["DAGs", linkTo([])],
            [run.dag_display_name, linkOf({ dag_id: ref.dag_id })],
          ],
          title: runName(run.dag_run_id),
          beside: stateBadge(run.state),
          actions: actions(ref, run),
        }),
        facts([
          ["Starts at", time(run.run_after)],
          ["Covers", covers(run) || h("span.muted", null, "No period")],
          ["Duration", took(run)],
          [
            "Triggered by",
            run.triggering_user_name ??
              (run.triggered_by === "timetable" ? "its schedule" : run.triggered_by),
          ],
          ["Concurrency key", run.concurrency_key],
          ["Priority", run.priority || null],
        ]),
        h(
          ".stack.optional",
          null,
          run.note && notice("info", h("span.note", null, run.note)),
          run.state === "queued"
            ? Why({ subject: ref })
            : run.reason && !(run.ending?.task_id && !tab) && notice("warning", reasonOf(run)),
          !run.end_date && Questions({ of: ref }),
          !tab && failure(run),
          tab !== "callbacks" && FailedCallbacks({ of: ref }),
        ),
        tabs(
          "Views of this run",
          Object.entries(TABS).map(([name, [label]]) => [label, linkOf(ref, name), name === tab]),
        ),
        TABS[tab][1](run),
      ]);
      return h(".stack", null, content);
    };
  },
);

// One DAG, with a tab for each way to look at it.

import { dagOffers } from "../actions/offered.js";
import { pauseSwitch } from "../actions/pause.js";
import { DAG } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { period, sentence } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf, linkTo, setTitle } from "../lib/router.js";
import { button, facts, loaded, notice, pageHeader, tabs, time } from "../parts/basics.js";
import { importErrors } from "../parts/import-errors.js";
import { menu, menuItem } from "../parts/menus.js";
import { whyButton } from "../parts/why.js";
import { Backfills } from "../views/backfills.js";
import { Calendar } from "../views/calendar.js";
import { Code } from "../views/code.js";
import { Docs } from "../views/docs.js";
import { Durations } from "../views/durations.js";
import { Graph } from "../views/graph.js";
import { Grid } from "../views/grid.js";
import { Runs } from "../views/runs.js";

/** @typedef {import("../lib/dom.js").Self<{dag: Api["DagDetails"]}>} OfDag */

/** @type {Record<string, [label: string, show: (dag: Api["DagDetails"]) => import("../lib/dom.js").Child]>} */
export const DAG_TABS = {
  "": ["Grid", (dag) => Grid({ dag })],
  graph: ["Graph", ({ dag_id }) => Graph({ dag_id })],
  runs: ["Runs", (dag) => Runs({ dag })],
  calendar: ["Calendar", (dag) => Calendar({ dag })],
  durations: ["Durations", (dag) => Durations({ dag })],
  backfills: ["Backfills", (dag) => Backfills({ dag })],
  code: ["Code", (dag) => Code({ dag })],
  docs: ["Docs", (dag) => Docs({ dag })],
};

/** @param {Api["DagDetails"]} dag */
function actions(dag) {
  const { backfill, trigger, remove } = dagOffers(dag);
  return [
    whyButton("is it not running", { dag_id: dag.dag_id }),
    backfill && button("Backfill", { icon: "calendar", onclick: backfill }),
    trigger && button("Trigger", { icon: "play", class: "primary", onclick: trigger }),
    remove && menu("More", menuItem("Delete this DAG…", remove)),
  ];
}

/** @param {Api["DagDetails"]} dag */
function summary(dag) {
  const due = dag.next_dagrun_run_after;
  return facts([
    ["Schedule", dag.timetable_description],
    [
      "Next run starts at",
      due && [time(due), h("span.muted", null, " (", dag.is_paused ? "paused" : time(due, "relative"), ")")],
    ],
    ["It covers", period(dag.next_dagrun_data_interval_start, dag.next_dagrun_data_interval_end)],
    ["Owner", dag.owners.join(", "), "wide"],
    ["File", h("code", null, dag.relative_fileloc), "wide"],
    ["Dialect", h("span", { title: sentence(dag.dialect_reason) }, dag.dialect), "wide"],
  ]);
}

/** @param {Api["DagDetails"]} dag */
function troubles(dag) {
  return [
    dag.is_stale &&
      notice(
        "warning",
        `${dag.relative_fileloc} no longer defines this DAG. Its history stays until you delete it.`,
      ),
    dag.pause_reason && notice("warning", `It was paused because ${dag.pause_reason}.`),
    dag.schedule_error && notice("error", sentence(dag.schedule_error)),
    dag.warnings.map((warning) => notice("warning", sentence(warning))),
  ];
}

export const DagPage = component(
  (/** @type {import("../lib/dom.js").Self<{dag_id: string, tab: string}>} */ self) => {
    const { dag_id } = self.props;
    const concerns = about({ dag_id }, "dag", "run");
    const details = watch(
      self,
      `${DAG}/details`,
      () => ({ dag_id }),
      (change) => concerns(change) || ["import_error", "pool"].includes(change.type),
    );
    const ofFile = () =>
      details.data?.has_import_errors ? { filename: details.data.relative_fileloc } : null;
    const errors = watch(self, "/api/v2/importErrors", ofFile, (change) => change.type === "import_error");

    return () => {
      const tab = Object.hasOwn(DAG_TABS, self.props.tab) ? self.props.tab : "";
      setTitle(tab && DAG_TABS[tab][0], dag_id);
      const content = loaded(details, (dag) => [
        pageHeader({
          trail: [["DAGs", linkTo([])]],
          title: dag.dag_display_name,
          beside: [
            !dag.is_stale && pauseSwitch(dag),
            dag.tags.map(({ name }) => h("a.tag", { href: linkTo([], { tag: name }) }, name)),
          ],
          actions: actions(dag),
        }),
        dag.description && h("p.muted", null, dag.description),
        summary(dag),
        h(".stack.optional", null, troubles(dag), errors.data && importErrors(errors.data)),
        tabs(
          "Views of this DAG",
          Object.entries(DAG_TABS).map(([name, [label]]) => [label, linkOf({ dag_id }, name), name === tab]),
        ),
        DAG_TABS[tab][1](dag),
      ]);
      return h(".stack", null, content);
    };
  },
);

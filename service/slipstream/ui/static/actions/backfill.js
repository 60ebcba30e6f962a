// Making, or running again, the runs of a range of dates.

import { call, DAG, parseExactly } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, figure } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { may } from "../lib/session.js";
import { loaded, notice } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { bound, checkbox, field, select, toggle } from "../parts/forms.js";
import { paramsForm } from "../parts/params.js";
import { checkedField, problemIn } from "../parts/problems.js";
import { toast } from "../parts/toasts.js";
import { atOnce } from "./direct.js";
import { comingRuns, LISTED, newestCodeError, previewOf, scrolling } from "./preview.js";

/** @type {[Api["BackfillResponse"]["reprocess_behavior"], string][]} */
export const REPROCESSING = [
  ["none", "Missing"],
  ["failed", "Missing or failed"],
  ["completed", "All"],
];

/** @param {Api["DagResponse"]} dag */
export const mayBackfill = (dag) => may("operator") && dag.is_backfillable && !dag.is_stale;

/**
 * @param {string} dag_id
 * @param {{from?: string, to?: string}} [range] dates in the DAG's zone, or moments
 */
export function backfillDag(dag_id, { from = "", to = "" } = {}) {
  return atOnce(`backfill ${dag_id}`, async () => {
    const dag = await call("get", `${DAG}/details`, { dag_id }, undefined, parseExactly);
    openDialog(`Backfill ${dag.dag_display_name}`, (self) => backfillForm(self, dag, from, to), "wide");
  });
}

const TaskPicker = component(
  (/** @type {import("../lib/dom.js").Self<{dag_id: string, chosen: Set<string>}>} */ self) => {
    const { dag_id, chosen } = self.props;
    const all = watch(self, `${DAG}/tasks`, () => ({ dag_id }));
    const search = { text: "" };
    const box = (/** @type {string} */ id) =>
      h(
        "li",
        { key: id },
        checkbox(id, chosen.has(id), (checked) => (checked ? chosen.add(id) : chosen.delete(id))),
      );
    return () =>
      loaded(all, ({ tasks }) => {
        const found = tasks
          .map((task) => task.task_id)
          .filter((id) => id.toLowerCase().includes(search.text.toLowerCase()));
        return [
          field(
            "Find tasks",
            h("input", { type: "search", ...bound(search, "text") }),
            `${chosen.size} of ${tasks.length} chosen.`,
          ),
          found.length > 0 &&
            scrolling("Tasks", h("ul", null, found.slice(0, LISTED).map(box)), found.length - LISTED),
        ];
      });
  },
);

/**
 * @param {Api["BackfillPlan"]} plan
 * @param {boolean} hasConf
 */
function show({ backfills, total_entries, run_again, with_own_conf, left_as_they_are }, hasConf) {
  const withConf = counted(with_own_conf, "existing run");
  const parts = [
    total_entries > run_again && `Makes ${counted(total_entries - run_again, "new run")}. `,
    run_again > 0 && `Clears ${counted(run_again, "existing run")} to run again. `,
    with_own_conf > 0 &&
      (hasConf
        ? `This conf replaces that of ${withConf}. `
        : `${withConf} will run with the conf of before. `),
    left_as_they_are > 0 && `Leaves ${counted(left_as_they_are, "existing run")} alone. `,
    !total_entries && "There is nothing to run: choose other dates, or other runs.",
  ];
  return [h("p", null, parts), comingRuns(backfills, total_entries)];
}

/**
 * @param {import("../lib/events.js").Owner} self
 * @param {Api["DagDetails"]} dag
 * @param {string} from_date
 * @param {string} to_date
 * @returns {import("../parts/dialogs.js").Form}
 */
function backfillForm(self, dag, from_date, to_date) {
  const { dag_id } = dag;
  const texts = { from_date, to_date, max_active_runs: "", reprocess: REPROCESSING[0][0] };
  const flags = {
    run_backwards: false,
    run_on_latest_version: true,
    include_upstream: false,
    include_downstream: false,
  };
  const view = { hasTimes: `${from_date}${to_date}`.includes("T"), picksTasks: false, hasConf: false };
  /** @type {Set<string>} */
  const chosen = new Set();
  const form = paramsForm(dag.params, { label: "Conf", field: "dag_run_conf", withDefaults: true });
  form.insist();
  view.hasConf = !form.values();

  /** What keeps the order from being asked about. */
  function lack() {
    // A date control passes through the years 2, 20 and 202 as 2024 is typed.
    if ([texts.from_date, texts.to_date].some((date) => /^(00|0\d{3}-|$)/.test(date)))
      return "Choose the dates to see the runs.";
    if (!/^\d*$/.test(texts.max_active_runs)) return "Type a whole number of runs at once.";
    if (view.picksTasks && !chosen.size) return "Choose at least one task.";
    return view.hasConf && !form.values() ? "Complete the conf." : "";
  }

  const order = () => ({
    dag_id,
    from_date: texts.from_date,
    to_date: texts.to_date,
    reprocess_behavior: texts.reprocess,
    max_active_runs: texts.max_active_runs ? Number(texts.max_active_runs) : null,
    task_ids: view.picksTasks ? [...chosen] : null,
    dag_run_conf: view.hasConf ? form.values() : null,
    ...flags,
  });
  const dryRun = () => call("post", "/api/v2/backfills/dry_run", { limit: LISTED }, order());
  const preview = previewOf(
    self,
    () => (lack() ? null : order()),
    dryRun,
    (change) => change.type === "import_error" || about({ dag_id }, "run", "dag")(change),
  );

  /** @type {(label: string, name: keyof texts, props: import("../lib/dom.js").Props) => import("../lib/dom.js").Child} */
  const input = (label, name, props) =>
    checkedField(label, "input", { ...props, ...bound(texts, name) }, problemIn(preview.refusal(), name));

  /** @param {boolean} hasTimes */
  function setHasTimes(hasTimes) {
    view.hasTimes = hasTimes;
    for (const name of /** @type {const} */ (["from_date", "to_date"]))
      if (!hasTimes) texts[name] = /^\d{4}-\d\d-\d\d/.exec(texts[name])?.[0] ?? "";
  }

  function outcome() {
    const refusal = preview.refusal();
    const isShownAbove = refusal && (refusal.field in texts || (view.hasConf && form.concerns(refusal)));
    const advice = lack() || (isShownAbove && "Correct the field above to see the runs.");
    return advice
      ? h("p.muted", null, advice)
      : preview.draw((plan) => [newestCodeError(plan), show(plan, view.hasConf)]);
  }

  function body() {
    const date = view.hasTimes ? { type: "text", placeholder: "2024-03-01 14:30" } : { type: "date" };
    return [
      h(
        ".action-columns",
        null,
        input("From", "from_date", date),
        input("To", "to_date", date),
        field("Which runs", select(REPROCESSING, bound(texts, "reprocess"))),
        input("Runs at once", "max_active_runs", { inputmode: "numeric", placeholder: "Automatic" }),
      ),
      h("p.hint", null, `These are logical dates in ${dag.timezone}, and both are included.`),
      h(
        ".row.action-options",
        null,
        checkbox("With times of day", view.hasTimes, setHasTimes),
        toggle("Newest first", flags, "run_backwards"),
        toggle("Only some tasks", view, "picksTasks"),
        toggle("With a conf", view, "hasConf"),
        (texts.reprocess !== "none" || !!preview.latest()?.run_again) &&
          toggle("Rerun on the newest code", flags, "run_on_latest_version"),
      ),
      view.picksTasks &&
        h(
          ".stack.action-extras",
          null,
          TaskPicker({ dag_id, chosen }),
          h(
            ".row.action-options",
            null,
            toggle("Upstream too", flags, "include_upstream"),
            toggle("Downstream too", flags, "include_downstream"),
          ),
        ),
      view.hasConf && h(".action-extras", null, form.draw(preview.refusal())),
      h(".action-extras", null, outcome()),
    ];
  }

  return {
    body,
    confirm() {
      const plan = preview.latest();
      return plan ? `Backfill ${counted(plan.total_entries, "run")}` : "Backfill";
    },
    isHeld: () => !preview.current()?.total_entries || !!preview.current()?.newest_code_problem,
    async submit(leadTo) {
      const { progress } = await call("post", "/api/v2/backfills", {}, order());
      toast(`Started a backfill of ${counted(progress.total, "run")}.`);
      leadTo(linkOf({ dag_id }, "backfills"));
    },
  };
}

/**
 * @param {number} backfill_id
 * @param {boolean} isPaused
 */
export function setBackfillPaused(backfill_id, isPaused) {
  return atOnce(`backfill #${backfill_id}`, async () => {
    await call("put", `/api/v2/backfills/{backfill_id}/${isPaused ? "pause" : "unpause"}`, { backfill_id });
    toast(
      isPaused
        ? `Paused backfill ${backfill_id}. Runs that have started go on.`
        : `Resumed backfill ${backfill_id}.`,
    );
  });
}

/** @param {Api["CancelPreview"]} preview */
function showCancel({ will_not_start, left_to_schedule, going_on, is_dag_paused, stops_blocked_runs }) {
  const stopped = will_not_start + (is_dag_paused ? left_to_schedule : 0);
  const scheduled = is_dag_paused
    ? `Once the DAG is unpaused, its schedule runs ${figure(left_to_schedule)} of those dates, with no conf.`
    : `The schedule will run ${counted(left_to_schedule, "date")} anyway, with no conf. Pause the DAG to hold it.`;
  const unless = stops_blocked_runs ? ", unless waiting for an earlier run" : "";
  return [
    stopped > 0 &&
      h(
        "p",
        null,
        `${counted(stopped, "run")} will not start. Those that were to run again stay as they were.`,
      ),
    left_to_schedule > 0 && notice("warning", scheduled),
    going_on > 0 && h("p", null, `${counted(going_on, "run")} that started will go on${unless}.`),
  ];
}

/** @param {{id: number, dag_id: string}} backfill */
export function cancelBackfill({ id: backfill_id, dag_id }) {
  openDialog(`Cancel backfill ${backfill_id}`, (self) => {
    const dryRun = () => call("put", "/api/v2/backfills/{backfill_id}/cancel/dry_run", { backfill_id });
    const preview = previewOf(self, () => backfill_id, dryRun, about({ dag_id }, "run", "backfill", "dag"));
    return {
      body: () => preview.draw(showCancel),
      confirm: () => "Stop the backfill",
      isHeld: () => !preview.current(),
      isDangerous: true,
      async submit() {
        await call("put", "/api/v2/backfills/{backfill_id}/cancel", { backfill_id });
        toast(`Cancelled backfill ${backfill_id}.`);
      },
    };
  });
}

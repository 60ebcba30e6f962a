// Starting a run by hand.

import { ApiError, call, DAG, parseExactly, RUN } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { about } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { notice } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { bound, toggle } from "../parts/forms.js";
import { focusProblem, paramsForm } from "../parts/params.js";
import { checkedField, problemIn } from "../parts/problems.js";
import { runName } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { atOnce } from "./direct.js";
import { backlogOf, setPaused, showBacklog } from "./pause.js";
import { previewOf } from "./preview.js";

/** @typedef {{conf?: Record<string, unknown>, logical_date?: string}} Start */

/**
 * @param {string} dag_id
 * @param {Start} [start]
 */
export function triggerDag(dag_id, start = {}) {
  return atOnce(`trigger ${dag_id}`, async () => {
    const dag = await call("get", `${DAG}/details`, { dag_id }, undefined, parseExactly);
    const othersWouldStart = dag.is_paused && !(await backlogOf(dag_id)).isEmpty;
    openDialog(`Trigger ${dag.dag_display_name}`, (self) => triggerForm(self, dag, start, othersWouldStart));
  });
}

/**
 * Reads the run's conf anew, with its numbers as they were written.
 * @param {import("../parts/runs.js").RunRef} run
 */
export function triggerLike(run) {
  return atOnce(`read ${run.dag_run_id}`, async () => {
    const { conf } = await call("get", RUN, run, undefined, parseExactly);
    await triggerDag(run.dag_id, { conf });
  });
}

/**
 * @param {import("../lib/events.js").Owner} self
 * @param {Api["DagDetails"]} dag
 * @param {Start} start
 * @param {boolean} othersWouldStart
 * @returns {import("../parts/dialogs.js").Form}
 */
function triggerForm(self, dag, { conf, logical_date = "" }, othersWouldStart) {
  const { dag_id } = dag;
  // As in Airflow, the conf holds every param, since DAGs read them from `dag_run.conf` too.
  const form = paramsForm(dag.params, { label: "Conf", field: "conf", given: conf, withDefaults: true });
  const texts = { logical_date, dag_run_id: "", note: "", concurrency_key: "", priority: "" };
  const options = { unpause: dag.is_paused && !othersWouldStart, wait_for_next_tick: false };
  const backlog = previewOf(
    self,
    () => (options.unpause ? dag_id : null),
    backlogOf,
    about({ dag_id }, "dag", "run"),
  );
  /** @type {ApiError | undefined} */
  let refusal;

  /** @type {(label: string, name: keyof texts, placeholder: string | null, hint?: string) => import("../lib/dom.js").Child} */
  const optional = (label, name, placeholder, hint) =>
    checkedField(
      label,
      "input",
      { ...bound(texts, name), placeholder, autocomplete: "off" },
      problemIn(refusal, name),
      hint,
    );
  const oninput = () => {
    refusal = undefined;
  };

  const paused = () =>
    notice(
      "warning",
      h(
        ".stack.action-paused",
        null,
        h("p", null, "This DAG is paused, so the run waits until it is unpaused."),
        toggle("Unpause it too", options, "unpause"),
        options.unpause && backlog.draw((found) => showBacklog(found, options)),
      ),
    );

  /** @param {Record<string, unknown>} values */
  async function send(values) {
    const run = await call(
      "post",
      `${DAG}/dagRuns`,
      { dag_id },
      {
        conf: values,
        dag_run_id: texts.dag_run_id.trim() || undefined,
        logical_date: texts.logical_date.trim() || undefined,
        note: texts.note || undefined,
        concurrency_key: texts.concurrency_key.trim() || undefined,
        // What is no number is sent as it is, so that the server says what is wrong with it.
        priority: /** @type {number} */ (Number.isFinite(+texts.priority) ? +texts.priority : texts.priority),
      },
    );
    toast(`Triggered ${runName(run.dag_run_id)}.`);
    // Only now, so that a refused trigger changes nothing. The run exists, whatever becomes of this.
    const { unpause, wait_for_next_tick } = options;
    if (unpause) await atOnce(dag_id, () => setPaused(dag_id, { is_paused: false, wait_for_next_tick }));
    return run;
  }

  return {
    body: () =>
      h(
        ".stack",
        { oninput },
        dag.is_paused && paused(),
        form.draw(refusal),
        h(
          ".stack.action-extras",
          null,
          h(
            ".action-columns",
            null,
            optional("Logical date", "logical_date", "Now", `Such as 2024-03-01 14:30, in ${dag.timezone}.`),
            optional("Run id", "dag_run_id", "Made from the time"),
          ),
          h(
            ".action-columns",
            null,
            optional(
              "Concurrency key",
              "concurrency_key",
              "None",
              "Queued runs of different keys take turns.",
            ),
            optional("Priority", "priority", "0", "Higher goes first."),
          ),
          optional("Note", "note", null),
        ),
      ),
    confirm: () => (options.unpause ? "Trigger and unpause" : "Trigger"),
    isHeld: () => options.unpause && !backlog.current(),
    confirmsOnEnter: !Object.keys(dag.params).length,
    async submit(leadTo) {
      form.insist();
      const values = form.values();
      try {
        if (values) return leadTo(linkOf(await send(values)));
      } catch (error) {
        if (!(error instanceof ApiError && (form.concerns(error) || error.field in texts))) throw error;
        refusal = error;
      }
      focusProblem();
      return false;
    },
  };
}

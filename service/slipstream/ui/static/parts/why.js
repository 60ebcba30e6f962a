// Why a DAG, a run or a task is not running: the chain to the root cause, and what would free it.

import { backfillDag, setBackfillPaused } from "../actions/backfill.js";
import { cancelRun } from "../actions/cancel.js";
import { clear } from "../actions/clear.js";
import { single } from "../actions/direct.js";
import { mark } from "../actions/mark.js";
import { unpauseDag } from "../actions/pause.js";
import { triggerDag } from "../actions/trigger.js";
import { DAG, RUN, TASK } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { onChange } from "../lib/events.js";
import { zoneName } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { may } from "../lib/session.js";
import { button, card, loaded, time } from "./basics.js";
import { copyButton } from "./copy.js";
import { openDialog } from "./dialogs.js";
import { runName, taskName } from "./runs.js";

/** @typedef {{dag_id: string, dag_run_id?: string, task_id?: string, map_index?: number, date?: string}} Subject */
/** @typedef {import("../lib/dom.js").Child} Child */

// The server rebuilds whole runs to answer.
const REST_MS = 1500;
// In a run's id, a T stands where this has a space.
const MOMENT = /(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?[+-]\d\d:\d\d)/;

/**
 * @param {import("../lib/events.js").Owner} owner
 * @param {Subject} subject
 */
function explanationOf(owner, { dag_id, dag_run_id, task_id, map_index, date }) {
  const route = task_id ? TASK : dag_run_id ? RUN : DAG;
  const values = { dag_id, dag_run_id, task_id, map_index: task_id ? map_index : null, date };
  const answer = watch(owner, `${route}/why`, () => values);
  let timer = 0;
  onChange(owner, (change) => {
    const steps = answer.data?.steps ?? [];
    const isOnChain =
      !change?.dag_id || change.dag_id === dag_id || steps.some((step) => step.dag_id === change.dag_id);
    if (timer || !isOnChain) return;
    timer = setTimeout(
      () => {
        timer = 0;
        answer.reload();
      },
      change?.type === "task" || change?.type === "xcom" ? REST_MS : 0,
    );
  });
  owner.onRemove(() => clearTimeout(timer));
  return answer;
}

/** @param {string} text */
function inChosenZone(text) {
  const moment = (/** @type {string} */ part) => [time(part.replace(" ", "T"), "second"), ` ${zoneName()}`];
  return text
    .split(MOMENT)
    .map((part, index) => (index % 2 && Date.parse(part.replace(" ", "T")) ? moment(part) : part));
}

/**
 * @param {Api["Step"]} step
 * @param {number} index
 * @param {Api["Step"][]} steps
 */
function stepOf(step, index, steps) {
  const { dag_id, dag_run_id, task_id, map_index } = step;
  const href = linkOf(step);
  const name = task_id
    ? taskName({ task_id, map_index: map_index ?? -1 })
    : dag_run_id
      ? runName(dag_run_id)
      : dag_id;
  const leadsOn = href !== location.pathname && (!index || href !== linkOf(steps[index - 1]));
  return h(
    "li",
    null,
    h(
      "p",
      null,
      h("span", { class: index && index === steps.length - 1 ? "strong" : null }, inChosenZone(step.text)),
      " ",
      leadsOn && h("a", { href }, `Open ${name}`),
    ),
  );
}

/**
 * @param {Api["Action"]} action
 * @returns {[label: string, act: () => unknown] | undefined}
 */
function changeFor({ kind, target }) {
  const { dag_id = "", dag_run_id = "", task_id = "", map_index = -1, logical_date } = target;
  const [run, task] = [
    { dag_id, dag_run_id },
    { dag_id, dag_run_id, task_id, map_index },
  ];
  const reach = { downstream: target.include_downstream, onlyFailed: target.only_failed };
  /** @type {Partial<Record<typeof kind, [string, () => unknown]>>} */
  const changes = {
    unpause_dag: ["Unpause", () => unpauseDag(dag_id)],
    trigger_dag: ["Trigger…", () => triggerDag(dag_id, { logical_date })],
    backfill: ["Backfill…", () => backfillDag(dag_id, { from: target.from_date, to: target.to_date })],
    resume_backfill: ["Resume", () => setBackfillPaused(Number(target.backfill_id), false)],
    cancel_run: ["Cancel run…", () => cancelRun(run)],
    clear_run: ["Clear…", () => clear(run, reach)],
    clear_task: ["Clear…", () => clear(task, reach)],
    mark_success: ["Mark…", () => mark(task, "success")],
  };
  return changes[kind];
}

/** @param {string} command */
function copyable(command) {
  return h(
    ".row.nowrap.why-command",
    null,
    h("code", null, command),
    copyButton("the command", () => command),
  );
}

/** @param {Api["Action"]} action */
function remedyOf(action) {
  const {
    kind,
    text,
    command,
    target: { dag_id = "", logical_date: date, ...rest },
  } = action;
  const item = (/** @type {Child} */ means) => h("li", null, h("span", null, inChosenZone(text)), means);
  if (kind === "read_log" || (kind === "answer" && may("operator"))) {
    const href = linkOf({ dag_id, ...rest });
    return (
      href !== location.pathname &&
      item(h("a.button.small", { href }, kind === "answer" ? "Open the question" : "Open the log"))
    );
  }
  if (kind === "list_callbacks")
    return item(
      h("a.button.small", { href: linkOf({ dag_id, ...rest }, "callbacks") }, "Open the callbacks"),
    );
  if (kind === "ask_why")
    return item(button("Ask why", { class: "small", onclick: () => askWhy({ dag_id, date, ...rest }) }));
  const change = changeFor(action);
  if (change && !may("operator")) return item(h("span.hint", null, "Ask an operator."));
  return item(
    change ? button(change[0], { class: "small", onclick: single(change[1]) }) : command && copyable(command),
  );
}

/** @param {Api["Explanation"]} explanation */
function show({ steps, actions }) {
  const remedies = actions.map(remedyOf).filter(Boolean);
  return [
    h("ol.why-steps", null, steps.map(stepOf)),
    remedies.length > 0 &&
      h(".why-remedies", null, h("h3", null, "What would help"), h("ul", null, remedies)),
  ];
}

export const Why = component((/** @type {import("../lib/dom.js").Self<{subject: Subject}>} */ self) => {
  const answer = explanationOf(self, self.props.subject);
  return () => card("Why", null, h(".stack.padded", null, loaded(answer, show)));
});

/**
 * @param {string} rest what follows "Why", where there is room
 * @param {Subject} subject
 */
export function whyButton(rest, subject) {
  const label = h("span", null, "Why", h("span.wide", null, ` ${rest}`), "?");
  return button(label, { class: "quiet", onclick: () => askWhy(subject) });
}

/** @param {Subject} subject */
export function askWhy(subject) {
  const { dag_id, dag_run_id, task_id } = subject;
  const title = `What holds up ${task_id ?? (dag_run_id ? runName(dag_run_id) : dag_id)}?`;
  openDialog(
    title,
    (self, close) => {
      const answer = explanationOf(self, subject);
      const onclick = (/** @type {{target: Element}} */ { target }) => target.closest("a") && close();
      return {
        body: () => h(".stack", { onclick }, loaded(answer, show)),
      };
    },
    "wide",
  );
}

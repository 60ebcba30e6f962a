// What a DAG and its tasks say about themselves.

import { DAG } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { period, sentence, span } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { card, empty, facts, loaded, table, time, verbatim } from "../parts/basics.js";
import { Markdown } from "../parts/markdown.js";
import { plain } from "../parts/param-kinds.js";

/** @typedef {Api["DagDetails"]} Dag */
/** @typedef {{value: unknown, description: string | null, required?: boolean, schema: Record<string, unknown> | null}} Param */

const SHORT_VALUE = 80;

/** @param {string} text */
const prose = (text) => h(".padded", null, Markdown({ text }));

/** @param {unknown} value */
function literal(value) {
  const text = JSON.stringify(value);
  return text.length > SHORT_VALUE ? verbatim(value) : h("code", null, text);
}

/** @param {Param} param */
function described({ value, description, required, schema }) {
  const { description_md, title, ...rules } = schema ?? {};
  const text = typeof description_md === "string" ? description_md : description;
  const limits = Object.entries(rules).map(([rule, limit]) => `${rule}: ${plain(limit)}`);
  return h(
    ".docs-param",
    null,
    h("div", null, required ? h("span.tag", null, "required") : literal(value)),
    typeof title === "string" && h("p.strong", null, title),
    text && Markdown({ text }),
    limits.length > 0 && h("p.hint", null, limits.join(" · ")),
  );
}

/** @param {Dag} dag */
function params(dag) {
  const declared = Object.entries(/** @type {Record<string, Param>} */ (dag.params));
  const pairs = facts(
    declared.map(([name, param]) => [name, described(param)]),
    "details",
  );
  return declared.length > 0 && card("Params", null, pairs);
}

/** @param {string} duration as ISO 8601 writes it, in days and seconds */
function seconds(duration) {
  const [, days = 0, rest = 0] = /^P(?:(\d+)D)?(?:T([\d.]+)S)?$/.exec(duration) ?? [];
  return 86_400 * Number(days) + Number(rest);
}

/** @param {Dag} dag */
function settings(dag) {
  const { max_consecutive_failed_dag_runs: failures, run_rate_limit: rate } = dag;
  const pairs = facts(
    [
      ["DAG id", h("code", null, dag.dag_id)],
      ["Schedule", dag.timetable_summary && h("code", null, dag.timetable_summary)],
      ["Time zone", dag.timezone],
      ["Start date", time(dag.start_date)],
      ["End date", time(dag.end_date)],
      ["Catches up", dag.catchup ? "Yes" : "No"],
      ["Runs at once", dag.max_active_runs],
      ["Runs at once for each key", dag.max_active_runs_per_key],
      ["Runs may start", rate && `${rate.starts} within ${span(rate.seconds)}`],
      ["Tasks at once", dag.max_active_tasks],
      ["A run times out after", dag.dag_run_timeout && span(seconds(dag.dag_run_timeout))],
      ["Pauses after", failures > 0 && `${failures} failed in a row`],
      ["Templates give", dag.render_template_as_native_obj && "Python objects"],
      ["Templates are also in", dag.template_search_path?.join(", ")],
      ["Default arguments", Object.keys(dag.default_args).length > 0 && literal(dag.default_args)],
      ["Dialect", [dag.dialect, h("p.hint", null, sentence(dag.dialect_reason))]],
      ["Last read", [time(dag.last_parsed, "second"), `, in ${span(dag.last_parse_duration)}`]],
    ],
    "details",
  );
  return card("Settings", null, pairs);
}

/** @param {Api["ScheduleResponse"]} schedule */
function nextRuns({ next_runs, description }) {
  if (!next_runs.length) return empty("No run is scheduled.", description);
  return table(
    [
      { title: "Starts at", show: (run) => time(run.starts_at) },
      { title: "Covers", show: (run) => period(run.covers_from, run.covers_to) || "No period" },
    ],
    next_runs,
    (run) => run.dag_run_id,
  );
}

export const Docs = component((/** @type {import("../lib/dom.js").Self<{dag: Dag}>} */ self) => {
  const { dag_id } = self.props.dag;
  const schedule = watch(self, `${DAG}/schedule`, () => ({ dag_id }), about({ dag_id }, "dag", "run"));
  return () => {
    const { dag } = self.props;
    const none = empty("This DAG has no docs.", "Give it a doc_md, in Markdown, and that will show here.");
    return h(
      ".docs-columns",
      null,
      h(".stack", null, card("Docs", null, dag.doc_md ? prose(dag.doc_md) : none), params(dag)),
      h(
        ".stack",
        null,
        settings(dag),
        card("Next runs", dag.is_paused && h("span.tag", null, "once unpaused"), loaded(schedule, nextRuns)),
      ),
    );
  };
});

export const TaskDocs = component(
  (/** @type {import("../lib/dom.js").Self<{dag_id: string, task_id: string}>} */ self) => {
    const found = watch(self, `${DAG}/taskDocs`, () => self.props, about(self.props, "dag"));
    return () => {
      const [text] = Object.values(found.data?.docs ?? {});
      return text && card("Docs", null, prose(text));
    };
  },
);

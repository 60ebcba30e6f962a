// What needs attention, and then every DAG.

import { pauseSwitch } from "../actions/pause.js";
import { triggerDag } from "../actions/trigger.js";
import { component, h } from "../lib/dom.js";
import { counted, elapsed, figure, minute, relative, stateName, took } from "../lib/format.js";
import { ofType, watch } from "../lib/live.js";
import { linkHere, linkOf, linkTo, queried, setTitle } from "../lib/router.js";
import { may } from "../lib/session.js";
import {
  breakable,
  card,
  empty,
  iconButton,
  loaded,
  notice,
  pager,
  paging,
  stateMark,
  table,
  time,
  verbatim,
} from "../parts/basics.js";
import { searched, searchFilter, segmentFilter, selectFilter } from "../parts/filters.js";
import { importErrors } from "../parts/import-errors.js";
import { runName, taskName } from "../parts/runs.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/** @type {Record<string, [label: string, filters: import("../lib/api.js").Values]>} */
const SHOWN = {
  "": ["All", {}],
  failed: ["Failed", { last_dag_run_state: "failed" }],
  running: ["Running", { dag_run_state: "running" }],
  active: ["Active", { paused: false }],
  paused: ["Paused", { paused: true }],
};
const FIRST_DAG = `from airflow.sdk import dag, task

@dag
def hello():
    @task
    def greet():
        print("Hello")

    greet()

hello()`;

export const Home = component((self) => {
  const overview = watch(self, "/api/v2/overview", () => ({}), ofType("run", "task", "dag", "answer"));
  const errors = watch(self, "/api/v2/importErrors", () => ({ limit: 100 }), ofType("import_error", "dag"));
  const tags = watch(self, "/api/v2/dagTags", () => ({ limit: 1000 }), ofType("dag"));
  const filters = () => ({
    search: searched(),
    tags: queried("tag") || null,
    ...SHOWN[queried("show")]?.[1],
    ...paging(),
  });
  const dags = watch(self, "/api/v2/overview/dags", filters, ofType("run", "dag", "import_error"));

  // Work becomes late by nothing happening, so no event tells of it.
  let alarm = 0;
  self.onRemove(() => clearTimeout(alarm));
  /** @type {Api["Overview"] | undefined} */
  let seen;
  function setAlarm(/** @type {Api["Overview"]} */ latest) {
    if (latest === seen) return;
    seen = latest;
    clearTimeout(alarm);
    if (latest.seconds_until_late)
      alarm = setTimeout(overview.reload, 1000 * Math.min(latest.seconds_until_late, 86_400));
  }

  function dagList(/** @type {Api["Overview"]} */ { dag_count }) {
    const tools = [
      searchFilter("Search DAGs"),
      !!tags.data?.tags.length &&
        selectFilter("Tag", "tag", [
          ["", "All tags"],
          ...tags.data.tags.map((tag) => /** @type {[string, string]} */ ([tag, tag])),
        ]),
      segmentFilter(
        "Show",
        "show",
        Object.entries(SHOWN).map(([show, [label]]) => [show, label]),
      ),
    ];
    const list = loaded(dags, (page) => (page.dags.length ? dagTable(page.dags) : empty("No DAG matches.")));
    return card(
      ["DAGs", h("span.count", null, dag_count)],
      tools,
      list,
      pager(dags.data?.total_entries ?? 0),
    );
  }

  return () => {
    const failing = overview.data?.failing.total;
    setTitle(failing ? `${failing} failing` : undefined);
    return h(
      ".stack",
      null,
      h("h1.unseen", null, "DAGs"),
      loaded(overview, (data) => {
        setAlarm(data);
        return [
          data.scheduler_is_down &&
            notice(
              "error",
              "The scheduler is not running, so nothing starts. ",
              h("a", { href: linkTo(["status"]) }, "See its health"),
            ),
          errors.data && importErrors(errors.data),
          data.dag_count ? [attention(data), dagList(data)] : welcome(data.dags_folder),
        ];
      }),
    );
  };
});

/** @param {string} folder */
function welcome(folder) {
  return h(
    "section.card.padded.stack.welcome",
    null,
    h("h2", null, "No DAGs yet"),
    h(
      "p",
      null,
      "Put your Airflow DAG files, unchanged, in ",
      h("code", null, folder),
      ". They appear here as soon as they are saved.",
    ),
    h("p", null, "Or start with this one, as ", h("code", null, "hello.py"), ":"),
    verbatim(FIRST_DAG),
    h(
      "p.muted",
      null,
      "A file is loaded only if it mentions both airflow and dag. ",
      h("code", null, "slipstream check"),
      " tries a folder with no server.",
    ),
  );
}

/**
 * @param {string} title
 * @param {string} state its look, while it has anything
 * @param {number} total
 * @param {Child[]} items
 * @param {string} [all] where the rest are
 */
function panel(title, state, total, items, all) {
  const more = total - items.length;
  const rest =
    more > 0 && h("li.more", null, h(all ? "a" : "span", { href: all }, `and ${figure(more)} more`));
  const content = total
    ? h("ul.happenings", null, items, rest)
    : h("p.calm", null, `Nothing is ${title.toLowerCase()}.`);
  return card([title, h("span.count", { "data-state": total ? state : null }, total)], null, content);
}

/**
 * @param {{dag_id: string, dag_display_name: string, dag_run_id: string | null}} subject
 * @param {{state: string, link?: string, aside: Child, below: Child}} parts
 */
function happening(subject, { state, link = linkOf(subject), aside, below }) {
  const name = h("span.strong.clip", null, subject.dag_display_name);
  return h(
    "li",
    { key: link },
    h(
      "a",
      { href: link },
      stateMark(state),
      name,
      h("span.muted.nowrap", null, aside),
      h(".below", null, below),
    ),
  );
}

/** @param {Api["Overview"]} overview */
function attention({ failing, running, late, questions }) {
  const failures = failing.first.map((run) =>
    happening(run, {
      state: "failed",
      aside: relative(run.end_date),
      below: h(
        ".clip",
        null,
        run.task_id && `${taskName({ task_id: run.task_id, map_index: run.map_index ?? -1 })}: `,
        h("span.exception", null, run.reason),
      ),
    }),
  );
  const runs = running.first.map((run) =>
    happening(run, {
      state: "running",
      aside: took({ start_date: run.start_date, end_date: null }),
      below: [
        h("span.clip", null, runName(run.dag_run_id)),
        h("progress", { max: run.tasks || 1, value: run.finished, "aria-hidden": true }),
        h("span.nowrap", null, `${run.finished} of ${run.tasks}`),
      ],
    }),
  );
  const overdue = late.first.map((run) =>
    happening(run, {
      state: "up_for_retry",
      aside: `due ${relative(run.due_at)}`,
      below: h(
        ".clip",
        null,
        run.dag_run_id ? `${runName(run.dag_run_id)} is still queued` : "Its scheduled run has not been made",
      ),
    }),
  );
  const asked = questions.first.map((task) =>
    happening(task, {
      state: "deferred",
      aside: relative(task.asked_at),
      below: h(".clip", null, task.subject),
    }),
  );
  return h(
    ".attention",
    null,
    panel("Failing", "failed", failing.total, failures, linkHere({ show: "failed", page: null })),
    panel("Running", "running", running.total, runs, linkHere({ show: "running", page: null })),
    h(
      ".stack",
      null,
      panel("Late", "up_for_retry", late.total, overdue),
      questions.total > 0 && panel("Waiting for an answer", "deferred", questions.total, asked),
    ),
  );
}

/** @param {Api["DagSummary"]} dag */
function recentRuns({ dag_id, recent_runs }) {
  const longest = Math.max(...recent_runs.map((run) => elapsed(run) ?? 0), 0.001);
  const bars = recent_runs.map((run) => {
    const label = [runName(run.dag_run_id), stateName(run.state), took(run)].filter(Boolean).join(", ");
    const style = { "--share": (elapsed(run) ?? 0) / longest };
    const href = linkOf({ dag_id, dag_run_id: run.dag_run_id });
    return h("a", {
      key: run.dag_run_id,
      href,
      tabindex: -1,
      "data-state": run.state,
      title: label,
      "aria-label": label,
      style,
    });
  });
  return h(".run-bars", null, bars);
}

/** @param {Api["DagSummary"]} dag */
function nameCell(dag) {
  const tags = dag.tags.map(({ name }) =>
    h("a.tag.wide", { href: linkHere({ tag: name, page: null }) }, name),
  );
  const trouble = dag.has_import_errors
    ? "import error"
    : dag.schedule_error
      ? "schedule error"
      : dag.warnings.length > 0 && counted(dag.warnings.length, "warning");
  const name = h("a.strong", { href: linkOf(dag), title: dag.description }, breakable(dag.dag_display_name));
  return h(
    ".row.tight",
    null,
    name,
    trouble && h("span.tag.trouble", { title: dag.schedule_error ?? dag.warnings.join("\n") }, trouble),
    tags,
  );
}

/** @param {Api["DagSummary"]} dag */
function nextRun({ is_paused, next_dagrun_run_after: due }) {
  if (is_paused) return h("span.muted", null, "Paused");
  return (
    due &&
    h("time", { datetime: due, title: minute(due) }, Date.parse(due) < Date.now() ? "Due now" : relative(due))
  );
}

/** @param {Api["DagSummary"]} dag */
function lastRun({ dag_id, recent_runs }) {
  const run = recent_runs.at(-1);
  if (!run) return h("span.muted", null, "Never");
  return h(
    "a.row.tight.nowrap.plain",
    { href: linkOf({ dag_id, dag_run_id: run.dag_run_id }) },
    stateMark(run.state),
    time(run.start_date ?? run.run_after, "relative"),
  );
}

/** @param {Api["DagSummary"][]} dags */
function dagTable(dags) {
  return table(
    [
      { title: "Active", class: "tools", show: pauseSwitch },
      { title: "DAG", class: "name", show: nameCell },
      {
        title: "Schedule",
        class: "wide fill muted",
        show: (dag) => h(".clip", { title: dag.timetable_description }, dag.timetable_description),
      },
      { title: "Next run", class: "wide nowrap", show: nextRun },
      { title: "Last run", show: lastRun },
      { title: "Recent runs", class: "wide", show: recentRuns },
      may("operator") && {
        title: "Actions",
        class: "tools",
        show: (dag) =>
          iconButton("play", `Trigger ${dag.dag_display_name}`, { onclick: () => triggerDag(dag.dag_id) }),
      },
    ],
    dags,
    (dag) => dag.dag_id,
  );
}

// One task of one run: its tries and their logs, what it was given, and what it left.

import { taskOffers } from "../actions/offered.js";
import { RUN, TASK } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { sentence, took } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf, linkTo, queried, setTitle } from "../lib/router.js";
import { may } from "../lib/session.js";
import {
  button,
  card,
  empty,
  facts,
  loaded,
  notice,
  pageHeader,
  stateBadge,
  stateMark,
  tabs,
  time,
  verbatim,
} from "../parts/basics.js";
import { retryButton } from "../parts/failure.js";
import { menu, menuItem } from "../parts/menus.js";
import { Questions } from "../parts/questions.js";
import { runName, taskName } from "../parts/runs.js";
import { Why } from "../parts/why.js";
import { Callbacks, FailedCallbacks } from "../views/callbacks.js";
import { TaskDocs } from "../views/docs.js";
import { Instances } from "../views/instances.js";
import { Log } from "../views/log.js";
import { XComs } from "../views/xcoms.js";

/** @typedef {import("../parts/runs.js").TaskRef} TaskRef */
/** @typedef {Api["InstanceResponse"]} Instance */

const SELF_EVIDENT = ["running", "success", "failed"];
const PID_POLL_MS = 2000;

/** @param {Instance} task */
function rendered({ rendered_fields }) {
  const fields = Object.entries(rendered_fields).map(
    ([name, value]) => /** @type {[string, import("../lib/dom.js").Child]} */ ([name, verbatim(value)]),
  );
  return card(
    "Rendered fields",
    null,
    fields.length
      ? facts(fields, "details")
      : empty("No rendered fields.", "They appear when a task that has templates starts."),
  );
}

/** @param {Instance} task */
function details(task) {
  const version = task.dag_version.version_number;
  const pairs = facts(
    [
      ["Task id", h("code", null, task.task_id)],
      ["Operator", task.operator_name],
      ["Pool", `${task.pool}, ${task.pool_slots === 1 ? "1 slot" : `${task.pool_slots} slots`}`],
      ["Queue", task.queue],
      ["Priority", task.priority_weight],
      ["Tries allowed", task.max_tries + 1],
      ["Logical date", time(task.logical_date, "second")],
      ["Code", h("a", { href: linkOf({ dag_id: task.dag_id }, "code", { version }) }, `Version ${version}`)],
    ],
    "details",
  );
  return [card("Details", null, pairs), TaskDocs({ dag_id: task.dag_id, task_id: task.task_id })];
}

/**
 * @param {TaskRef} ref
 * @param {Instance | null} task null for all the instances of a mapped task
 */
function actions(ref, task) {
  const offers = taskOffers(ref, task);
  return [
    retryButton(offers.retry),
    offers.clear && button("Clear", { icon: "retry", onclick: offers.clear }),
    may("operator") &&
      menu(
        "More",
        menuItem("Mark as success…", offers.markAs("success")),
        menuItem("Mark as failed…", offers.markAs("failed")),
        menuItem("Mark as skipped…", offers.markAs("skipped")),
        menuItem(task?.note ? "Edit the note…" : "Add a note…", offers.note),
      ),
  ];
}

export const TaskPage = component(
  (/** @type {import("../lib/dom.js").Self<{task: TaskRef, tab: string}>} */ self) => {
    const ref = self.props.task;
    const { dag_id, dag_run_id, task_id, map_index } = ref;
    // As a list, since a task that has no index here may turn out to be mapped.
    const which = {
      dag_id,
      dag_run_id,
      task_id,
      map_index: map_index < 0 ? null : map_index,
      order_by: "-map_index",
      limit: 1,
    };
    const found = watch(self, `${RUN}/taskInstances`, () => which, about(ref));
    const isSingle = () => found.data?.task_instances[0]?.map_index === map_index;
    const tries = watch(self, `${TASK}/tries`, () => (isSingle() ? ref : null), about(ref, "task"));
    // No event tells when a running task's pid has been stored.
    const polling = setInterval(() => {
      const task = found.data?.task_instances[0];
      if (isSingle() && task?.state === "running" && !task.pid) found.reload();
    }, PID_POLL_MS);
    self.onRemove(() => clearInterval(polling));

    /**
     * @param {Instance} any
     * @param {Instance | null} task
     */
    function header(any, task) {
      /** @type {[string, string][]} */
      const trail = [
        ["DAGs", linkTo([])],
        [any.dag_display_name, linkOf({ dag_id })],
        [runName(dag_run_id), linkOf({ dag_id, dag_run_id })],
      ];
      if (map_index >= 0) trail.push([any.task_display_name, linkOf({ dag_id, dag_run_id, task_id })]);
      const title = task ? taskName(task) : any.task_display_name;
      return pageHeader({
        trail,
        title,
        beside: task ? stateBadge(task.state) : h("span.tag", null, "mapped"),
        actions: actions(ref, task),
      });
    }

    /** @param {Instance} task */
    function single(task) {
      const all = tries.data?.task_instances ?? [];
      const asked = Number(queried("try_number"));
      const earlier = asked < task.try_number ? all.find((one) => one.try_number === asked) : undefined;
      const shown = earlier ?? task;
      const try_number = asked >= 1 && asked < task.try_number ? asked : Math.max(task.try_number, 1);
      const chooser =
        all.length > 1 &&
        tabs(
          "Tries",
          all.map((one) => [
            [stateMark(one.state), `Try ${one.try_number}`],
            linkOf(ref, "", { try_number: one.try_number < task.try_number ? one.try_number : null }),
            one.try_number === try_number,
          ]),
          "segments",
        );
      /** @type {Record<string, [label: string, show: () => import("../lib/dom.js").Child]>} */
      const TABS = {
        "": ["Log", () => Log({ key: try_number, task: ref, try_number, chooser })],
        rendered: ["Rendered fields", () => rendered(task)],
        xcoms: ["XComs", () => XComs({ task: ref })],
        callbacks: ["Callbacks", () => Callbacks({ of: ref })],
        details: ["Details", () => details(task)],
      };
      const tab = Object.hasOwn(TABS, self.props.tab) ? self.props.tab : "";
      const hasRun = shown.try_number > 0 && shown.start_date;
      return [
        header(task, task),
        facts([
          ["Operator", task.operator_name],
          ["Try", hasRun && `${shown.try_number} of ${Math.max(task.max_tries + 1, task.try_number)}`],
          ["Started", hasRun && time(shown.start_date, "second")],
          ["Duration", hasRun && took(shown)],
          ["Worker", shown.worker],
          ["Host", shown.hostname],
          ["Pid", shown.pid],
        ]),
        h(
          ".stack.optional",
          null,
          task.note && notice("info", h("span.note", null, task.note)),
          shown.reason &&
            (earlier || SELF_EVIDENT.includes(task.state ?? "")) &&
            notice(
              shown.state === "success" ? "info" : "error",
              h("span.exception", null, sentence(shown.reason)),
            ),
          !SELF_EVIDENT.includes(task.state ?? "") && Why({ subject: ref }),
          task.state === "deferred" && Questions({ of: ref }),
          tab !== "callbacks" && FailedCallbacks({ of: ref }),
        ),
        tabs(
          "Views of this task",
          Object.entries(TABS).map(([name, [label]]) => [label, linkOf(ref, name), name === tab]),
        ),
        TABS[tab][1](),
      ];
    }

    return () => {
      setTitle(taskName(ref), dag_id);
      const content = loaded(found, ({ task_instances: [first] }) => {
        if (!first) return notice("error", `The run ${dag_run_id} has no task ${taskName(ref)}.`);
        return isSingle()
          ? single(first)
          : [header(first, null), Instances({ of: { dag_id, dag_run_id, task_id } })];
      });
      return h(".stack", null, content);
    };
  },
);

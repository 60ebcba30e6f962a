// The approvals and other questions that tasks are waiting on, answered in place.

import { single } from "../actions/direct.js";
import { ApiError, call, parseExactly, RUN, TASK } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, sentence } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { may, session } from "../lib/session.js";
import { button, facts, notice, stateMark, time } from "./basics.js";
import { checkbox } from "./forms.js";
import { Markdown } from "./markdown.js";
import { plain } from "./param-kinds.js";
import { focusProblem, paramsForm } from "./params.js";
import { refOf, taskName } from "./runs.js";
import { toast } from "./toasts.js";

/** @typedef {Api["QuestionResponse"]} Asked */

const SHOWN = 20;

/** @param {Asked} question */
function readOnly({ options, params, assigned_users }) {
  const who = assigned_users.length
    ? `Only ${assigned_users.map((user) => user.name).join(", ")}`
    : "An operator or an admin";
  const described = /** @type {Record<string, import("./param-kinds.js").Param>} */ (params);
  const fields = Object.entries(described).map(([name, { schema }]) => plain(schema.title ?? name));
  return [
    facts([
      ["Options", options.join(", ")],
      ["It also asks for", fields.join(", ")],
    ]),
    h("p.hint", null, `${who} may answer this.`),
  ];
}

/** @param {string} text JSON, or else plain text */
function linkedValue(text) {
  try {
    return parseExactly(text);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    return text;
  }
}

/**
 * The options and values that a question starts from. A link from `generate_link_to_ui` may suggest them.
 * @param {Asked} question
 * @param {string} search the link's query
 */
function startOf({ options, multiple, defaults, params }, search) {
  const query = new URLSearchParams(search);
  const suggested = query.getAll("_options").filter((option) => options.includes(option));
  query.delete("map_index"); // it names the instance, even if a param has that name
  const values = [...query].filter(([name]) => Object.hasOwn(params, name));
  return {
    chosen: suggested.length ? suggested.slice(0, multiple ? undefined : 1) : defaults,
    given: Object.fromEntries(values.map(([name, text]) => [name, linkedValue(text)])),
  };
}

/** @typedef {{question: Asked, search: string}} Props */

const Question = component((/** @type {import("../lib/dom.js").Self<Props>} */ self) => {
  const {
    subject,
    body,
    options,
    multiple,
    params,
    assigned_users,
    created_at,
    task_instance: task,
  } = self.props.question;
  const isAssigned =
    !assigned_users.length || assigned_users.some((user) => user.name === session.user?.username);
  const { chosen, given } = startOf(self.props.question, self.props.search);
  const form = paramsForm(params, { label: "Values", field: "params_input", given });
  const ticked = new Set(chosen);
  let isSent = false;
  /** @type {ApiError | undefined} */
  let refusal;

  /** @param {string[]} chosen_options */
  async function answer(chosen_options) {
    form.insist();
    const params_input = form.values();
    if (!params_input) return focusProblem(".question");
    if (isSent) return;
    [isSent, refusal] = [true, undefined];
    try {
      await call("patch", `${TASK}/{map_index}/hitlDetails`, refOf(task), { chosen_options, params_input });
      toast(`Answered ${taskName(task)}: ${chosen_options.join(", ")}.`);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      [isSent, refusal] = [false, error];
      focusProblem(".question");
    }
  }

  /** @type {(label: string, chosen: string[], isPrimary: boolean) => import("../lib/dom.js").Child} */
  const sender = (label, chosen, isPrimary) =>
    button(label, {
      class: isPrimary ? "primary" : null,
      disabled: !chosen.length,
      "aria-busy": isSent,
      onclick: single(() => answer(chosen)),
    });
  const box = (/** @type {string} */ option) =>
    checkbox(option, ticked.has(option), (checked) => (checked ? ticked.add(option) : ticked.delete(option)));
  const oninput = () => {
    refusal = undefined;
  };

  const controls = () => [
    Object.keys(params).length > 0 && form.draw(refusal),
    refusal && !form.concerns(refusal) && notice("error", sentence(refusal.message)),
    multiple && h(".row.action-options", { role: "group", "aria-label": "Options" }, options.map(box)),
    h(
      ".row",
      null,
      multiple
        ? sender(
            "Send the answer",
            options.filter((option) => ticked.has(option)),
            true,
          )
        : options.map((option) => sender(option, [option], ticked.has(option))),
    ),
  ];

  return () =>
    h(
      "section.card.question",
      null,
      h(
        "header",
        null,
        h("h2", null, stateMark("deferred"), subject),
        h(
          "p.hint",
          null,
          h("a", { href: linkOf(task) }, taskName(task)),
          " asked ",
          time(created_at, "relative"),
        ),
      ),
      h(
        ".stack.padded",
        { oninput },
        body && Markdown({ text: body }),
        may("operator") && isAssigned ? controls() : readOnly(self.props.question),
      ),
    );
});

export const Questions = component(
  (
    /** @type {import("../lib/dom.js").Self<{of: import("./runs.js").RunRef & {task_id?: string, map_index?: number}}>} */ self,
  ) => {
    const { dag_id, dag_run_id, task_id, map_index } = self.props.of;
    const isAbout = about(self.props.of, "task", "run", "answer");
    /** @type {(change: import("../lib/events.js").Change) => boolean} */
    const concerns = (change) =>
      isAbout(change) &&
      (change.type !== "task" ||
        change.state === "deferred" ||
        !!open.data?.hitl_details.some((one) => one.task_instance.task_id === change.task_id));
    const filters = { dag_id, dag_run_id, task_id, map_index, state: "deferred", response_received: false };
    const open = watch(self, `${RUN}/hitlDetails`, () => ({ ...filters, limit: SHOWN }), concerns);

    return () => {
      if (!open.data?.total_entries) return "";
      const { hitl_details, total_entries } = open.data;
      const search = task_id ? location.search : ""; // a link is for one task, and not for all of a run's
      return h(
        ".stack",
        null,
        hitl_details.map((question) =>
          Question({ key: `${question.task_instance.id} ${question.created_at}`, question, search }),
        ),
        total_entries > SHOWN &&
          h("p.muted", null, `Answer these to see ${counted(total_entries - SHOWN, "more question")}.`),
      );
    };
  },
);

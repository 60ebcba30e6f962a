// An entry of the audit log as a sentence, with links to what it names.

import { h } from "../lib/dom.js";
import { stateName } from "../lib/format.js";
import { linkOf, linkTo } from "../lib/router.js";
import { runName, taskName } from "../parts/runs.js";

/** @typedef {Api["EventLog"]} Entry */

/** `*` stands for the thing. An entry that is not here reads as its verb, its kind and the thing. */
const PHRASES = new Map(
  Object.entries({
    trigger_dag_run: "Triggered the run *",
    run_marked_queued: "Queued the run * again",
    run_marked_running: "Set the run * running",
    run_running: "Started the run *",
    run_success: "The run * succeeded",
    run_failed: "The run * failed",
    running: "Started the task *",
    success: "The task * succeeded",
    failed: "The task * failed",
    cleared: "Cleared the task *",
    alert_sla: "An SLA was missed by *",
    alert_deadline: "A deadline was missed by *",
    answer_given: "Answered the question of *",
    note_changed: "Changed the note of *",
    parse_requested: "Asked for * to be parsed again",
    import_error_found: "Found an import error in *",
    import_error_mended: "Found that * loads again",
    asset_delivered: "Queued asset events for *",
    asset_dequeued: "Took events of the asset * out of the queue",
    variable_exported: "Read the real value of the variable *",
    connection_exported: "Read the secrets of the connection *",
    secret_remembered: "Noted secrets to keep masked*",
    secret_forgotten: "Stopped masking former secrets*",
    secret_not_forgotten: "Asked to forget a secret that is current or unknown*",
    worker_joined: "The worker * joined",
    worker_draining: "The worker * began to drain",
    worker_left: "The worker * left",
    worker_lost: "The worker * was lost",
    worker_troubled: "No task can be sent to *",
    worker_mended: "Tasks can be sent to * again",
    webhook_secret_rotated: "Rotated the secret of the webhook *",
    webhook_redelivered: "Redelivered for the webhook *",
    webhook_gone: "The receiver of the webhook * answered 410 Gone",
    user_logged_in: "Logged in as *",
    user_logged_out: "Logged out as *",
    user_login_failed: "Failed to log in as *",
    user_password_reset: "Reset the password of *",
    user_password_changed: "Changed the password of *",
    user_made_viewer: "Made * a viewer",
    user_made_operator: "Made * an operator",
    user_made_admin: "Made * an admin",
  }),
);
const NOUNS = new Map(
  Object.entries({
    dag: "the DAG",
    xcom: "the XCom",
    backfill: "a backfill of",
    attempt: "a try of",
    callback: "a callback of",
  }),
);
const KINDS =
  /^(run|task|dag|backfill|attempt|callback|pool|asset|variable|connection|user|token|webhook|xcom)(?:_(.+))?$/;
/** @type {Record<string, string>} */
const LISTS = {
  variable: "variables",
  connection: "connections",
  pool: "pools",
  user: "users",
  asset: "assets",
};

/** @param {string} event */
function phraseOf(event) {
  const [, kind, verb = "changed"] = KINDS.exec(event) ?? [];
  const known = PHRASES.get(event);
  if (known) return known;
  if (!kind) return `The task * is now ${stateName(event)}`;
  const noun = NOUNS.get(kind) ?? `the ${kind}`;
  if (verb.startsWith("marked_")) return `Marked ${noun} * as ${stateName(verb.replace("marked_", ""))}`;
  if (kind === "attempt" || kind === "callback") return `Recorded ${noun} *: ${stateName(verb)}`;
  return `${verb[0].toUpperCase()}${stateName(verb.slice(1))} ${noun} *`;
}

/**
 * What the entry names, the most particular first.
 * @param {Entry} entry
 * @returns {[name: string, link: string | undefined][]}
 */
function things({ event, subject, dag_id, dag_display_name, run_id: dag_run_id, task_id, map_index }) {
  const kind = event.split("_")[0];
  /** @type {ReturnType<typeof things>} */
  const named = subject ? [[subject, LISTS[kind] && linkTo([LISTS[kind]], { q: subject })]] : [];
  if (!dag_id) return named;
  const exists = dag_display_name !== null;
  const link = (/** @type {object} */ more, tab = "") =>
    exists ? linkOf({ dag_id, ...more }, tab) : undefined;
  if (task_id)
    named.push([taskName({ task_id, map_index: map_index ?? -1 }), link({ dag_run_id, task_id, map_index })]);
  if (dag_run_id) named.push([runName(dag_run_id), link({ dag_run_id })]);
  return [...named, [dag_display_name ?? dag_id, link({}, kind === "backfill" ? "backfills" : "")]];
}

/** @param {Entry} entry */
export function inWords(entry) {
  const [before, after] = phraseOf(entry.event).split("*");
  const [thing, ...owners] = things(entry).map(([name, href], place) =>
    href && (place || !entry.event.endsWith("_deleted"))
      ? h("a", { href }, name)
      : h("span.strong", null, name),
  );
  return h(
    "p.admin-entry",
    null,
    before,
    thing,
    after,
    owners.map((owner, place) => [
      h("span.muted", null, place < owners.length - 1 ? " in the run " : place ? " of " : " in "),
      owner,
    ]),
  );
}

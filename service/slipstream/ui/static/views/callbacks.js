// The callbacks of a run or of one task, with the end of each one's log.

import { RUN } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, took } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import {
  button,
  card,
  empty,
  loaded,
  notice,
  pager,
  paging,
  stateBadge,
  table,
  time,
} from "../parts/basics.js";
import { taskName } from "../parts/runs.js";
import { logLines } from "./log-lines.js";

/** @typedef {import("../parts/runs.js").RunRef & {task_id?: string, map_index?: number}} Owner */
/** @typedef {import("../lib/dom.js").Self<{of: Owner}>} Self */

const CALLBACKS = /** @type {const} */ (`${RUN}/callbacks`);
const LOG = /** @type {const} */ (`${CALLBACKS}/logs/{log_id}`);
const TAIL_BYTES = 131072;

/** @param {Api["CallbackResponse"]} callback */
function ownerOf({ dag_id, dag_run_id, task_id, map_index, try_number }) {
  if (!task_id) return "The run";
  const task = { dag_id, dag_run_id, task_id, map_index: map_index ?? -1 };
  return [h("a", { href: linkOf(task) }, taskName(task)), try_number && `, try ${try_number}`];
}

export const Callbacks = component((/** @type {Self} */ self) => {
  const { of } = self.props;
  /** @type {string | null} */
  let log_id = null;
  const concerns = about(of, "callback", "run", "task", "alert");
  const listed = watch(self, CALLBACKS, () => ({ ...of, ...paging() }), concerns);
  const tail = { dag_id: of.dag_id, dag_run_id: of.dag_run_id, tail_bytes: TAIL_BYTES };
  const log = watch(self, LOG, () => (log_id ? { ...tail, log_id } : null), concerns);

  /** @param {Api["CallbackResponse"]} callback */
  function logButton(callback) {
    const onclick = () => {
      log_id = callback.log_id;
    };
    return callback.log_id && button("Log", { class: "small", onclick });
  }

  /** @param {Api["CallbackResponse"][]} callbacks */
  const rows = (callbacks) =>
    table(
      [
        { title: "State", show: ({ state }) => stateBadge(state === "pending" ? "queued" : state, state) },
        { title: "Of", class: "nowrap", show: ownerOf },
        { title: "Kind", show: (callback) => callback.kind },
        { title: "Callback", show: (callback) => callback.name },
        { title: "Started", class: "wide", show: (callback) => time(callback.start_date, "second") },
        { title: "Duration", class: "wide number", show: took },
        { title: "Error", class: "fill muted", show: ({ error }) => h(".clip", { title: error }, error) },
        { title: "Log", show: logButton },
      ],
      callbacks,
      (callback) => String(callbacks.indexOf(callback)),
    );

  return () =>
    h(
      ".stack",
      null,
      card(
        "Callbacks",
        null,
        loaded(listed, ({ callbacks, total_entries }) =>
          total_entries ? [rows(callbacks), pager(total_entries)] : empty("No callback has been called."),
        ),
      ),
      log_id &&
        card(
          "The end of the log",
          null,
          loaded(log, ({ content }) => logLines(content.map((line, offset) => ({ ...line, offset })))),
        ),
    );
});

export const FailedCallbacks = component((/** @type {Self} */ self) => {
  const { of } = self.props;
  const wanted = { ...of, state: "failed", order_by: "-id", limit: 1 };
  const failed = watch(self, CALLBACKS, () => wanted, about(of, "callback", "run"));
  return () => {
    const [last] = failed.data?.callbacks ?? [];
    const count = counted(failed.data?.total_entries ?? 0, "callback");
    return (
      last &&
      notice(
        "warning",
        h("span", null, h("a", { href: linkOf(of, "callbacks") }, `${count} failed`), `: ${last.error}`),
      )
    );
  };
});

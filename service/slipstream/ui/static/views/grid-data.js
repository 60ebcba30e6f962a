// The grid's answer, kept fresh by reading again only the runs that changed.

import { ApiError, call, DAG } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { onChange } from "../lib/events.js";
import { coalesced, retryAfter } from "../lib/live.js";

/** @typedef {Api["GridRun"] & {dag_id: string, cells: string}} Run */
/** @typedef {Omit<Api["Grid"], "rows" | "runs"> & {rows: Api["GridRow"][], runs: Run[]}} GridData */

const LONGEST_QUERY = 4000;

/**
 * @param {import("../lib/events.js").Owner} owner
 * @param {string} dag_id
 * @param {() => import("../lib/api.js").Values} values
 * @returns {() => {data: GridData | undefined, error: ApiError | undefined}}
 */
export function watchGrid(owner, dag_id, values) {
  /** @type {GridData | undefined} */
  let data;
  /** @type {ApiError | undefined} */
  let error;
  /** @type {Set<string> | null} null if any run may have */
  let changed = null;
  let asked = "";
  let requests = 0;

  /** @param {Api["Grid"]} answer */
  function take(answer) {
    const known = new Map(data?.runs.map((run) => [run.dag_run_id, run.cells]));
    const runs = answer.runs.map((run) => {
      const cells = run.cells ?? known.get(run.dag_run_id);
      if (cells === undefined) note(run.dag_run_id); // it has moved into view
      return { ...run, dag_id, cells: cells ?? "" };
    });
    data = { ...answer, rows: answer.rows ?? data?.rows ?? [], runs };
    error = undefined;
  }

  async function read() {
    const ids = [...(changed ?? [])]; // with none named, all are read
    const areFew = encodeURIComponent(ids.join("&changed=")).length < LONGEST_QUERY;
    const request = ++requests;
    changed = new Set();
    try {
      const since = { layout: data?.layout, changed: areFew ? ids : null };
      const answer = await call("get", `${DAG}/grid`, { dag_id, ...values(), ...since });
      if (request === requests) take(answer);
      else note(null); // what it said of changes is not in the answer that overtook it
    } catch (failure) {
      if (!(failure instanceof ApiError)) throw failure;
      [error, changed] = [failure, null];
      if (!failure.mayPass) data = undefined;
      retryAfter(failure, reload);
    }
    redraw();
  }

  const reload = coalesced(owner, read);

  /** @param {string | null} run_id null for all */
  function note(run_id) {
    if (run_id) changed?.add(run_id);
    else changed = null;
    reload();
  }

  onChange(owner, (change) => {
    if (!change) note(null);
    else if (change.dag_id === dag_id && ["dag", "run", "task"].includes(change.type)) note(change.run_id);
  });

  return () => {
    const wanted = JSON.stringify(values());
    if (wanted !== asked) {
      [asked, changed] = [wanted, null];
      read();
    }
    return { data, error };
  };
}

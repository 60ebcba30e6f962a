// Answers that are kept fresh, by reading them again when a change concerns them.

import { ApiError, call, urlOf } from "./api.js";
import { redraw } from "./dom.js";
import { onChange } from "./events.js";

/** @typedef {import("./events.js").Change} Change */
/** @typedef {import("./events.js").Owner} Owner */

const RETRY_MS = 4000;
const REST_MS = 100;

/**
 * Returns a function that asks for `work` to be done. However often it is called, one runs at a time, with a
 * rest that grows with its cost, and none while the tab is hidden. So a busy server is not made busier.
 * @param {Owner} owner
 * @param {() => Promise<unknown>} work
 */
export function coalesced(owner, work) {
  let isWanted = false;
  let isBusy = false;
  let isGone = false;

  async function catchUp() {
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted && !isGone && !document.hidden) {
        isWanted = false;
        const began = performance.now();
        await work();
        await new Promise((resume) =>
          setTimeout(resume, REST_MS + 4 * Math.min(performance.now() - began, 1000)),
        );
      }
    } finally {
      isBusy = false;
    }
  }

  document.addEventListener("visibilitychange", catchUp);
  owner.onRemove(() => {
    isGone = true;
    document.removeEventListener("visibilitychange", catchUp);
  });
  return () => {
    isWanted = true;
    catchUp();
  };
}

/**
 * The socket may never notice a short outage, so no change would lead to another read.
 * @param {ApiError} error
 * @param {() => void} reload
 */
export function retryAfter(error, reload) {
  if (error.mayPass) setTimeout(reload, RETRY_MS);
}

/**
 * @template T
 * @typedef {{data: T | undefined, error: ApiError | undefined, reload: () => void}} Resource
 */

/**
 * A route's answer, read again whenever its values differ or a change that `concerns` it arrives. The last
 * answer stays in view meanwhile. While the values are null, nothing is asked.
 * @template {keyof Routes} R
 * @param {Owner} owner
 * @param {R} route
 * @param {() => import("./api.js").Values | null} values
 * @param {(change: Change) => boolean} [concerns]
 * @returns {Resource<Answer<R, "get">>}
 */
export function watch(owner, route, values, concerns) {
  /** @type {{data?: Answer<R, "get">, error?: ApiError}} */
  let last = {};
  let asked = "";
  let requests = 0;

  async function read() {
    const given = values();
    const request = ++requests;
    asked = given ? urlOf(route, given) : "";
    /** @type {typeof last} */
    let outcome = {};
    try {
      if (given) outcome = { data: await call("get", route, given) };
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      outcome = { data: error.mayPass ? last.data : undefined, error };
      retryAfter(error, reload);
    }
    if (request === requests) last = outcome;
    redraw();
  }

  function current() {
    const given = values();
    if ((given ? urlOf(route, given) : "") !== asked) read();
    return last;
  }

  const reload = coalesced(owner, read);
  onChange(owner, (change) => (!change || concerns?.(change)) && reload());
  current();
  return {
    get data() {
      return current().data;
    },
    get error() {
      return current().error;
    },
    reload,
  };
}

/**
 * For `watch`: changes of these types.
 * @param {string[]} types
 */
export function ofType(...types) {
  return (/** @type {Change} */ change) => types.includes(change.type);
}

/**
 * For `watch`: changes to a DAG, or to a run of it, or to a task of that. They include those of its owners.
 * @param {{dag_id: string, dag_run_id?: string, task_id?: string}} subject
 * @param {string[]} types any, if none is named
 */
export function about({ dag_id, dag_run_id, task_id }, ...types) {
  return (/** @type {Change} */ change) =>
    change.dag_id === dag_id &&
    (!types.length || types.includes(change.type)) &&
    (!dag_run_id || !change.run_id || change.run_id === dag_run_id) &&
    (!task_id || !change.task_id || change.task_id === task_id);
}

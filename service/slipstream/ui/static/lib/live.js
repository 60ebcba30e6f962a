// The one socket through which every change arrives, and the answers that are kept fresh by it.

import { ApiError, call, KEEPALIVE_SECONDS, SILENCE_MS, socketTo, urlOf } from "./api.js";
import { redraw } from "./dom.js";
import { may, session } from "./session.js";

/**
 * @typedef {object} Change
 * @property {string} type
 * @property {string | null} dag_id
 * @property {string | null} run_id
 * @property {string | null} task_id
 * @property {number | null} map_index
 * @property {number | null} try_number
 * @property {string | null} state
 * @property {string | null} [subject]
 */
/**
 * @typedef {object} Health
 * @property {string} at
 * @property {"healthy" | "starting" | "silent" | "no_database" | "no_supervisor" | "disk_full"} condition
 * @property {Api["Heartbeat"] | null} heartbeat
 */
/** @typedef {import("./dom.js").Self<any>} Owner */

const LONGEST_PAUSE_MS = 4000;
const RETRY_MS = 4000;
const REST_MS = 100;

/** @type {Set<(change: Change | null) => void>} */
const listeners = new Set();
/** @type {{isLost: boolean, health?: Health}} */
export const connection = { isLost: false };
/** @type {Set<(health: Health) => void>} */
export const healthListeners = new Set();

function typesAllowed() {
  return [
    ...["run", "task", "dag", "alert", "backfill", "pool", "asset", "answer", "note", "xcom", "import_error"],
    "worker",
    ...(may("operator") ? ["variable"] : []),
    ...(may("admin") ? ["connection", "user", "token"] : []),
  ];
}

export function connect(after = session.lastEvent, pause = 250) {
  const socket = socketTo("/api/v2/events", {
    type: typesAllowed(),
    after,
    keepalive: KEEPALIVE_SECONDS,
    health: true,
  });
  let watchdog = setTimeout(giveUp, SILENCE_MS);

  function giveUp() {
    clearTimeout(watchdog);
    socket.onclose = socket.onmessage = null;
    socket.close();
    connection.isLost = true;
    redraw();
    setTimeout(async () => {
      const me = await call("get", "/api/v2/me").catch(() => {}); // a login that has ended leads to the form
      if (me && me.role !== session.user?.role) location.reload();
      connect(null, Math.min(2 * pause, LONGEST_PAUSE_MS));
    }, pause);
  }

  socket.onclose = giveUp;
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(giveUp, SILENCE_MS);
    const change = JSON.parse(data);
    if (connection.isLost) {
      connection.isLost = false;
      pause = 250;
      for (const listener of listeners) listener(null);
      redraw();
    }
    if (change.type === "health") noteHealth(change);
    else if (change.type !== "keepalive") for (const listener of listeners) listener(change);
  };
}

/**
 * It comes each second. When the condition is a new one, every answer is read again.
 * @param {Health} health
 */
function noteHealth(health) {
  const isNews = health.condition !== (connection.health?.condition ?? "healthy");
  connection.health = health;
  for (const listener of healthListeners) listener(health);
  if (isNews && health.condition !== "no_database") for (const listener of listeners) listener(null);
}

/**
 * Hears of each change while `owner` is shown. Null means that some were missed.
 * @param {Owner} owner
 * @param {(change: Change | null) => void} listener
 */
export function onChange(owner, listener) {
  listeners.add(listener);
  owner.onRemove(() => listeners.delete(listener));
}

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

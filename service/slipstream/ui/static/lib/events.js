// The one socket through which every change arrives.

import { call, KEEPALIVE_SECONDS, SILENCE_MS, socketTo } from "./api.js";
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
 * @property {"healthy" | "starting" | "stopping" | "silent" | "no_database" | "no_supervisor" | "disk_full"} condition
 * @property {Api["Heartbeat"] | null} heartbeat
 */
/** @typedef {import("./dom.js").Self<any>} Owner */

const LONGEST_PAUSE_MS = 4000;

/** @type {Set<(change: Change | null) => void>} */
const listeners = new Set();
/** @type {{isLost: boolean, health?: Health}} */
export const connection = { isLost: false };
/** @type {Set<(health: Health) => void>} */
const healthListeners = new Set();

function typesAllowed() {
  return [
    ...["run", "task", "dag", "alert", "backfill", "pool", "asset", "answer", "note", "xcom", "import_error"],
    ...["worker", "callback"],
    ...(may("operator") ? ["variable"] : []),
    ...(may("admin") ? ["connection", "user", "token", "webhook"] : []),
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
 * Hears of each report of health while `owner` is shown.
 * @param {Owner} owner
 * @param {(health: Health) => void} listener
 */
export function onHealth(owner, listener) {
  healthListeners.add(listener);
  owner.onRemove(() => healthListeners.delete(listener));
}

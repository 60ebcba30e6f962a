// The address is the state of the view: its path picks the page, and its query holds filters and the like.

import { afterDraw, redraw } from "./dom.js";
import { session } from "./session.js";

/** @typedef {Record<string, string | number | null | undefined>} Query */
/** @typedef {{dag_id: string, dag_run_id?: string, task_id?: string, map_index?: number}} Place */

/** The parts of the path below the root, decoded. */
export function segments() {
  const parts = location.pathname.slice(session.root.length).split("/").filter(Boolean);
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return parts;
  }
}

/** @param {string} name */
export const queried = (name) => new URLSearchParams(location.search).get(name) ?? "";

/**
 * @param {Query} changes an empty value removes its name
 * @param {string} search
 */
function searchWith(changes, search = "") {
  const query = new URLSearchParams(search);
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "") query.delete(name);
    else query.set(name, String(value));
  }
  return query.size ? `?${query}` : "";
}

/**
 * @param {(string | number)[]} parts
 * @param {Query} query
 */
export function linkTo(parts, query = {}) {
  const path = parts.filter((part) => part !== "").map(encodeURIComponent);
  return `${session.root}/${path.join("/")}${searchWith(query)}`;
}

/**
 * This page, with another query.
 * @param {Query} changes
 */
export const linkHere = (changes) => location.pathname + searchWith(changes, location.search);

/**
 * The page of a DAG, a run or a task, whichever `subject` names.
 * @param {{dag_id: string, dag_run_id?: string | null, task_id?: string | null, map_index?: number | null}} subject
 * @param {string} tab
 * @param {Query} query
 */
export function linkOf({ dag_id, dag_run_id, task_id, map_index }, tab = "", query = {}) {
  const index = map_index != null && map_index >= 0 ? ["mapped", map_index] : [];
  const task = task_id ? ["tasks", task_id, ...index] : [];
  return linkTo(["dags", dag_id, ...(dag_run_id ? ["runs", dag_run_id, ...task] : []), tab], query);
}

/**
 * What the address names, if that is a DAG, a run or a task: the reverse of `linkOf`.
 * @returns {{place: Place, tab: string} | undefined}
 */
export function inView() {
  const [section, dag_id, runs = "", dag_run_id, tasks = "", task_id, ...rest] = segments();
  if (section !== "dags" || !dag_id) return;
  if (runs !== "runs" || !dag_run_id) return { place: { dag_id }, tab: runs };
  if (tasks !== "tasks" || !task_id) return { place: { dag_id, dag_run_id }, tab: tasks };
  const [map_index, tab = ""] = rest[0] === "mapped" ? [Number(rest[1]), rest[2]] : [-1, rest[0]];
  return { place: { dag_id, dag_run_id, task_id, map_index }, tab };
}

/** @param {string} link */
export function go(link) {
  const from = location.pathname;
  if (link !== from + location.search) history.pushState(null, "", link);
  if (location.pathname !== from) afterDraw(arrive);
  redraw();
}

function arrive() {
  scrollTo(0, 0);
  if (document.activeElement === document.body)
    document.querySelector("main")?.focus({ preventScroll: true });
}

/**
 * Changes the query with no new entry in the history, as when typing a search.
 * @param {Query} changes
 */
export function setQuery(changes) {
  history.replaceState(null, "", linkHere(changes));
  redraw();
}

export function followLinks() {
  addEventListener("popstate", redraw);
  addEventListener("click", (event) => {
    const target = event.target instanceof Element ? event.target : null;
    const href = target?.closest("a[href]:not([download], [target])")?.getAttribute("href") ?? "";
    const isPlain = !(
      event.defaultPrevented ||
      event.metaKey ||
      event.ctrlKey ||
      event.shiftKey ||
      event.altKey
    );
    if (isPlain && href.startsWith(`${session.root}/`)) {
      event.preventDefault();
      go(href);
    }
  });
}

/** @param {(string | undefined)[]} parts the most particular first */
export function setTitle(...parts) {
  const title = [...parts, "Slipstream"].filter(Boolean).join(" · ");
  if (document.title !== title) document.title = title;
}

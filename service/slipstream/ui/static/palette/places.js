// The DAG, run or task that is in view, and those that were lately.

import { linkOf, segments } from "../lib/router.js";
import { session } from "../lib/session.js";

/** @typedef {{dag_id: string, dag_run_id?: string, task_id?: string, map_index?: number}} Place */

const REMEMBERED = 8;
const KEY = `slipstream recent ${session.root} ${session.user?.username}`;

/** @returns {Place | undefined} */
export function placeInView() {
  const [section, dag_id, runs, dag_run_id, tasks, task_id, mapped, index] = segments();
  if (section !== "dags" || !dag_id) return;
  if (runs !== "runs" || !dag_run_id) return { dag_id };
  if (tasks !== "tasks" || !task_id) return { dag_id, dag_run_id };
  return { dag_id, dag_run_id, task_id, map_index: mapped === "mapped" ? Number(index) : -1 };
}

/**
 * The newest first, without the one in view.
 * @returns {Place[]}
 */
export function recentPlaces() {
  const here = placeInView();
  /** @type {Place[]} */
  const places = JSON.parse(localStorage.getItem(KEY) ?? "[]");
  return places.filter((place) => !here || linkOf(place) !== linkOf(here));
}

/** Each page sets its title, however it was reached. */
export function rememberPlaces() {
  const remember = () => {
    const here = placeInView();
    if (here) localStorage.setItem(KEY, JSON.stringify([here, ...recentPlaces()].slice(0, REMEMBERED)));
  };
  new MutationObserver(remember).observe(document.head, { childList: true, subtree: true });
}

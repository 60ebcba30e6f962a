// The DAGs, runs and tasks that were in view lately.

import { inView, linkOf } from "../lib/router.js";
import { session } from "../lib/session.js";

/** @typedef {import("../lib/router.js").Place} Place */

const REMEMBERED = 8;
const KEY = `slipstream recent ${session.root} ${session.user?.username}`;

/**
 * The newest first, without the one in view.
 * @returns {Place[]}
 */
export function recentPlaces() {
  const here = inView()?.place;
  /** @type {Place[]} */
  const places = JSON.parse(localStorage.getItem(KEY) ?? "[]");
  return places.filter((place) => !here || linkOf(place) !== linkOf(here));
}

/** Each page sets its title, however it was reached. */
export function rememberPlaces() {
  const remember = () => {
    const here = inView()?.place;
    if (here) localStorage.setItem(KEY, JSON.stringify([here, ...recentPlaces()].slice(0, REMEMBERED)));
  };
  new MutationObserver(remember).observe(document.head, { childList: true, subtree: true });
}

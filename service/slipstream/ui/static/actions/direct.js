// Changes that are made with no dialog.

import { ApiError } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { toast } from "../parts/toasts.js";

/** @type {Set<string>} */
const underWay = new Set();

/**
 * Makes one change to a subject at a time, and shows a refusal.
 * @param {string} subject
 * @param {() => Promise<unknown>} act
 */
export async function atOnce(subject, act) {
  if (underWay.has(subject)) return;
  underWay.add(subject);
  try {
    await act();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast(sentence(error.message), "error");
  } finally {
    underWay.delete(subject);
  }
}

/**
 * A click handler that ignores a double click's second half, which could undo what the first has just done.
 * @param {() => unknown} act
 */
export const single = (act) => (/** @type {MouseEvent} */ event) => event.detail < 2 && act();

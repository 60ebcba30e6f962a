// Which of the grid's rows are shown, given the search and the folded groups in the address.

import { queried, setQuery } from "../lib/router.js";

/** @typedef {Api["GridRow"] & {key: string, position: number, depth: number, isOpen: boolean}} Row */

const exceptions = () => new Set(queried("except").split(",").filter(Boolean));

export const startsFolded = () => queried("groups") === "folded";

/** @param {boolean} folded */
export const foldAll = (folded) => setQuery({ groups: folded ? "folded" : null, except: null });

/** @param {string} id */
export function toggleGroup(id) {
  const ids = exceptions();
  if (!ids.delete(id)) ids.add(id);
  setQuery({ except: [...ids].join(",") });
}

/**
 * A search shows what matches, with the groups around it and all that is within it.
 * @param {Api["GridRow"][]} all
 * @returns {Row[]}
 */
export function shownRows(all) {
  const search = queried("q").trim().toLowerCase();
  const [toggled, isFolded] = [exceptions(), startsFolded() && !search];
  const matches = all.map(({ id, name }) => `${id}\n${name}`.toLowerCase().includes(search));
  for (const [at, { parent }] of all.entries()) matches[at] ||= parent !== null && matches[parent];
  for (let at = all.length - 1; at >= 0; at--) {
    const { parent } = all[at];
    if (parent !== null) matches[parent] ||= matches[at];
  }
  /** @type {Map<number, Row>} */
  const shown = new Map();
  for (const [position, row] of all.entries()) {
    const group = row.parent === null ? null : shown.get(row.parent);
    if (!matches[position] || (group !== null && !group?.isOpen)) continue;
    const isOpen = row.kind === "group" && (Boolean(search) || toggled.has(row.id) === isFolded);
    const depth = group ? group.depth + 1 : 0;
    shown.set(position, { ...row, key: `${row.kind === "group"} ${row.id}`, position, depth, isOpen });
  }
  return [...shown.values()];
}

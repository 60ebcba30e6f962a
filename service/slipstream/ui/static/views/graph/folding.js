// Which groups are open. The address says how they all start, in `groups`, and which differ, in `toggle`.

import { linkHere, queried } from "../../lib/router.js";

const MOST_TASKS_UNFOLDED = 60;

/** @param {Api["Structure"]} structure */
export function foldingOf({ tasks }) {
  const areOpen = queried("groups") ? queried("groups") === "open" : tasks.length <= MOST_TASKS_UNFOLDED;
  const toggled = new Set(queried("toggle").split(",").filter(Boolean));
  return {
    isOpen: (/** @type {string} */ group_id) => areOpen !== toggled.has(group_id),
    linkToggling: (/** @type {string[]} */ ids) =>
      linkHere({
        toggle: [...new Set([...toggled, ...ids])]
          .filter((id) => toggled.has(id) !== ids.includes(id))
          .join(","),
      }),
  };
}

/** @param {"open" | "folded"} groups */
export const linkWithAll = (groups) => linkHere({ groups, toggle: null });

// How tasks, groups and labels look.

import { h } from "../../lib/dom.js";
import { counted, figure, stateName, took } from "../../lib/format.js";
import { linkOf } from "../../lib/router.js";
import { stateMark } from "../../parts/basics.js";
import { icon } from "../../parts/icons.js";

/** @typedef {import("./shapes.js").Shape} Shape */
/** @typedef {import("../../lib/dom.js").Props} Props */
/** @typedef {Api["TaskProgress"] | undefined} Progress */

/** @param {Shape} shape */
export const placed = ({ x, y, width, height }) => ({
  left: `${x}px`,
  top: `${y}px`,
  width: `${width}px`,
  height: `${height}px`,
});

/** @param {Progress} progress */
function countsOf(progress) {
  return Object.entries(progress?.counts ?? {}).sort(
    ([a], [b]) => Number(b === progress?.state) - Number(a === progress?.state) || a.localeCompare(b),
  );
}

/** @param {Progress} progress */
const inWords = (progress) =>
  countsOf(progress)
    .map(([state, count]) => `${figure(count)} ${stateName(state)}`)
    .join(", ");

/** @param {Progress} progress */
const tally = (progress) =>
  countsOf(progress).map(([state, count]) => h("span.graph-count", null, stateMark(state), count));

/**
 * @param {Progress} progress
 * @param {import("../../lib/dom.js").Child} name
 * @param {import("../../lib/dom.js").Child} about
 */
function contents(progress, name, about) {
  return [
    h("span.graph-name", null, progress && stateMark(progress.state), name),
    h("span.graph-about", null, about, h("span.graph-took", null, progress && took(progress))),
  ];
}

/**
 * With no instance to lead to, it is no link.
 * @param {Api["StructureTask"]} task
 * @param {Progress} progress
 * @param {import("../../parts/runs.js").RunRef | null} run
 * @param {Props} props
 */
export function taskNode({ task_id, name, operator, is_mapped, role }, progress, run, props) {
  const mapped = progress?.mapped;
  const state = progress
    ? mapped
      ? inWords(progress)
      : stateName(progress.state)
    : run && "not in this run";
  const all = {
    ...props,
    ...(run && progress ? { href: linkOf({ ...run, task_id }) } : { tabindex: 0, role: "group" }),
    "data-task": task_id,
    "data-state": progress?.state ?? "none",
    "data-stacked": is_mapped,
    "aria-label": [task_id, state, role].filter(Boolean).join(", "),
    title: [task_id, operator, state].filter(Boolean).join("\n"),
  };
  return h(
    "a.graph-node",
    all,
    contents(
      progress,
      [h("span.clip", null, name), is_mapped && h("span.count", null, `[${mapped || " "}]`)],
      [role && h("span.tag", null, role), mapped ? tally(progress) : h("span.clip", null, operator)],
    ),
  );
}

/**
 * @param {Api["StructureGroup"]} group
 * @param {Progress} progress
 * @param {boolean} isOpen
 */
function groupProps({ group_id, tooltip }, progress, isOpen) {
  return {
    type: "button",
    "data-group": group_id,
    "data-state": progress?.state ?? "none",
    "aria-expanded": isOpen,
    "aria-label": [`Group ${group_id}`, inWords(progress)].filter(Boolean).join(", "),
    title: [group_id, tooltip, inWords(progress)].filter(Boolean).join("\n"),
  };
}

/**
 * @param {Api["StructureGroup"]} group
 * @param {Progress} progress
 * @param {number} size
 * @param {Props} props
 */
export function foldedNode(group, progress, size, props) {
  return h(
    "button.graph-node",
    { ...props, ...groupProps(group, progress, false), "data-stacked": true },
    contents(
      progress,
      [h("span.clip", null, group.name), icon("right")],
      progress ? tally(progress) : counted(size, "task"),
    ),
  );
}

/**
 * @param {Api["StructureGroup"]} group
 * @param {Progress} progress
 * @param {Props} props
 */
export function groupHeading(group, progress, props) {
  return h(
    "button.graph-heading",
    { ...props, ...groupProps(group, progress, true) },
    icon("down"),
    h("span.clip", null, group.name),
    progress && stateMark(progress.state),
  );
}

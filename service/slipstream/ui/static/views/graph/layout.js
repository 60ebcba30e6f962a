// From a DAG's structure to shapes with places. Each open group is laid out alone, the innermost first, and is
// then one box in the group around it. Lines merge only where that implies no edge that the DAG lacks.

import { layOutColumns } from "./columns.js";
import { isPort, isWithin, join, newShape, part, reach } from "./shapes.js";

/** @typedef {import("./shapes.js").Shape} Shape */
/**
 * @typedef {object} Layout
 * @property {Shape} whole
 * @property {Shape[]} shapes each after the group that holds it
 * @property {Map<string, Shape>} ofTask its own shape, or that of the folded group that hides it
 * @property {Map<string, Shape>} ofGroup
 */
/** @typedef {(text: string) => number} Measure */

const NODE_HEIGHT = 48;
const MOST_BENDS = 30_000;

/**
 * Sorts things into those that have the same others.
 * @template T
 */
class Bundles {
  /** @type {Map<string, {ends: T[], others: T[], label: string}>} */
  found = new Map();
  /** @type {Map<T, number>} */
  numbers = new Map();

  /**
   * @param {T} end
   * @param {T[]} others
   */
  add(end, others, label = "") {
    if (!others.length) return;
    for (const other of others) if (!this.numbers.has(other)) this.numbers.set(other, this.numbers.size);
    const key = `${others.map((other) => this.numbers.get(other)).sort()} ${label}`;
    const bundle = this.found.get(key) ?? { ends: [], others, label };
    bundle.ends.push(end);
    this.found.set(key, bundle);
  }
}

/**
 * Where many tasks each lead to the same many, their lines meet in one junction. A label is a junction too.
 * @param {Api["StructureTask"][]} tasks
 * @param {Layout} layout
 * @param {Measure} measure
 */
function addEdges(tasks, { whole, ofTask }, measure) {
  /** @type {Map<Shape, Map<string, Set<Shape>>>} */
  const edges = new Map();
  for (const { task_id, downstream, edge_labels } of tasks) {
    const from = ofTask.get(task_id) ?? whole;
    const byLabel = edges.get(from) ?? new Map();
    edges.set(from, byLabel);
    for (const id of downstream) {
      const [to, label] = [ofTask.get(id), Object.hasOwn(edge_labels, id) ? edge_labels[id] : ""];
      if (to && to !== from) byLabel.set(label, (byLabel.get(label) ?? new Set()).add(to));
    }
  }
  /** @type {Bundles<Shape>} */
  const bundles = new Bundles();
  for (const [from, byLabel] of edges)
    for (const [label, targets] of byLabel) bundles.add(from, [...targets], label);

  for (const { ends, others, label } of bundles.found.values()) {
    if (!label && ends.length * others.length <= ends.length + others.length) {
      for (const from of ends) for (const to of others) join(from, to);
      continue;
    }
    let group = ends[0].parent ?? whole;
    for (const shape of [...ends, ...others]) while (!isWithin(shape, group)) group = group.parent ?? whole;
    const middle = label
      ? newShape("label", group, label, Math.min(measure(label) + 12, 180), 20)
      : newShape("junction", group);
    for (const from of ends) join(from, middle);
    for (const to of others) join(middle, to);
  }
}

/** @param {Shape} group */
const membersOf = (group) =>
  group.children.flatMap((shape) => (shape.kind === "group" ? shape.children.filter(isPort) : shape));

/**
 * Leads the lines that cross a group's border through ports on it.
 * @param {Shape} group
 * @param {"entry" | "exit"} kind
 */
function addPorts(group, kind) {
  /** @type {Bundles<Shape>} */
  const bundles = new Bundles();
  for (const member of membersOf(group).filter(
    (shape) => shape.kind !== (kind === "exit" ? "entry" : "exit"),
  )) {
    const others = [...(kind === "exit" ? member.targets : member.sources)];
    bundles.add(
      member,
      others.filter((other) => !isWithin(other, group)),
    );
  }
  /** @type {(act: typeof join, inner: Shape, outer: Shape) => void} */
  const outwards = (act, inner, outer) => (kind === "exit" ? act(inner, outer) : act(outer, inner));
  for (const { ends, others } of bundles.found.values()) {
    const port = newShape(kind, group);
    for (const end of ends) {
      for (const other of others) outwards(part, end, other);
      outwards(join, end, port);
    }
    for (const other of others) outwards(join, port, other);
  }
}

/**
 * @param {Api["Structure"]} structure
 * @param {(group_id: string) => boolean} isOpen
 * @param {Measure} measure
 * @returns {Layout}
 */
export function layOut({ tasks, groups }, isOpen, measure) {
  const whole = newShape("group", null);
  /** @type {Layout} */
  const layout = { whole, shapes: [], ofTask: new Map(), ofGroup: new Map() };
  const specs = new Map(groups.map((group) => [group.group_id, group]));
  const widthFor = (/** @type {number} */ text) => Math.min(Math.max(text + 50, 150), 300);

  /**
   * Made when its first task is met, so shapes keep the DAG's order and an empty group has none.
   * @param {string | null} id
   * @returns {Shape}
   */
  function holder(id) {
    const spec = specs.get(id ?? "");
    if (!spec) return whole;
    let shape = layout.ofGroup.get(spec.group_id) ?? holder(spec.parent);
    if (shape.kind === "group" && !layout.ofGroup.has(spec.group_id)) {
      const kind = isOpen(spec.group_id) ? "group" : "folded";
      shape = newShape(kind, shape, spec.group_id, widthFor(measure(spec.name) + 30), NODE_HEIGHT);
    }
    layout.ofGroup.set(spec.group_id, shape);
    return shape;
  }

  for (const { task_id, name, operator, group_id, is_mapped, role } of tasks) {
    const group = holder(group_id);
    const width = widthFor(
      Math.max(measure(name) + (is_mapped ? 40 : 0), 0.8 * measure(operator) + (role ? 110 : 55)),
    );
    layout.ofTask.set(
      task_id,
      group.kind === "group" ? newShape("task", group, task_id, width, NODE_HEIGHT) : group,
    );
  }
  addEdges(tasks, layout, measure);

  const open = [...reach([whole], (group) => group.children.filter(({ kind }) => kind === "group"))];
  const budget = { bends: MOST_BENDS };
  for (const group of open.toReversed()) {
    addPorts(group, "entry");
    addPorts(group, "exit");
  }
  for (const group of open.toReversed()) layOutColumns(group, membersOf(group), budget);
  for (const group of open) {
    for (const shape of group.children) {
      shape.x += group.x;
      shape.y += group.y;
      if (shape.kind === "exit") shape.overhang = group.overhang;
      layout.shapes.push(shape);
    }
  }
  return layout;
}

// A laid-out DAG, and the questions that are asked of it.

import { layOut } from "./layout.js";
import { isNode, reach } from "./shapes.js";

/** @typedef {import("./shapes.js").Shape} Shape */

const pen = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

export class Model {
  /**
   * @param {Api["Structure"]} structure
   * @param {(group_id: string) => boolean} isOpen
   */
  constructor(structure, isOpen) {
    pen.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
    this.layout = layOut(structure, isOpen, (text) => Math.ceil(pen.measureText(text).width));
    this.nodes = this.layout.shapes.filter(isNode);
    this.tasks = new Map(structure.tasks.map((task) => [task.task_id, task]));
    this.groups = new Map(structure.groups.map((group) => [group.group_id, group]));
    this.tasksOf = Map.groupBy(this.tasks.keys(), (id) => this.shapeOf(id));
    /** @type {Map<string, string[]>} */
    this.upstream = new Map(structure.tasks.map(({ task_id }) => [task_id, []]));
    for (const task of structure.tasks)
      for (const id of task.downstream) this.upstream.get(id)?.push(task.task_id);
  }

  /** @param {string} task_id */
  shapeOf(task_id) {
    return this.layout.ofTask.get(task_id) ?? this.layout.whole;
  }

  /** @param {string} task_id */
  groupsAround(task_id) {
    const some = (/** @type {string | null | undefined} */ id) => (id ? [id] : []);
    return reach(some(this.tasks.get(task_id)?.group_id), (id) => some(this.groups.get(id)?.parent));
  }

  /**
   * The tasks whose id or name holds the text, an exact match first.
   * @param {string} text
   */
  find(text) {
    const wanted = text.trim().toLowerCase();
    const names = (/** @type {Api["StructureTask"]} */ task) => [
      task.task_id.toLowerCase(),
      task.name.toLowerCase(),
    ];
    return [...this.tasks.values()]
      .filter((task) => wanted && names(task).some((name) => name.includes(wanted)))
      .sort((a, b) => Number(names(b).includes(wanted)) - Number(names(a).includes(wanted)))
      .map((task) => task.task_id);
  }

  /**
   * The shapes on the way to a node or from it. It follows the tasks' own edges, since what enters a folded
   * group need not lead to all that leaves it.
   * @param {Shape} node
   * @param {"sources" | "targets"} side
   */
  lineage(node, side) {
    const next = (/** @type {string} */ id) =>
      (side === "sources" ? this.upstream.get(id) : this.tasks.get(id)?.downstream) ?? [];
    const nodes = new Set([...reach(this.tasksOf.get(node) ?? [], next)].map((id) => this.shapeOf(id)));
    const between = (/** @type {"sources" | "targets"} */ way) =>
      reach(nodes, (shape) => [...shape[way]].filter((other) => !isNode(other)));
    const onwards = between("targets");
    return new Set([...between("sources")].filter((shape) => onwards.has(shape)));
  }

  /**
   * Where an arrow key leads: along an edge if there is one, and else to the nearest node on that side.
   * @param {Shape} node
   * @param {[x: number, y: number]} direction
   */
  neighbour(node, [right, down]) {
    const side = right > 0 ? "targets" : "sources";
    const joined = right
      ? [...reach(node[side], (shape) => (isNode(shape) ? [] : shape[side]))].filter(isNode)
      : [];
    const ahead = (/** @type {Shape} */ { x, y }) => (x - node.x) * right + (y - node.y) * down;
    const aside = (/** @type {Shape} */ { x, y }) => Math.abs((x - node.x) * down + (y - node.y) * right);
    const distance = (/** @type {Shape} */ shape) => Math.abs(ahead(shape)) + 3 * aside(shape);
    const candidates = joined.length ? joined : this.nodes.filter((shape) => ahead(shape) > 0);
    return candidates.sort((a, b) => distance(a) - distance(b)).at(0);
  }
}

// What a graph is drawn from: shapes, joined by lines. Only tasks and folded groups stand for something;
// the other shapes are where lines meet, bend, or pass the border of an open group.

/**
 * @typedef {object} Shape
 * @property {"task" | "folded" | "group" | "label" | "junction" | "entry" | "exit" | "bend" | "return"} kind
 * @property {string} id a task's or a group's id, or a label's text
 * @property {Shape | null} parent
 * @property {Shape[]} children
 * @property {Set<Shape>} sources
 * @property {Set<Shape>} targets
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {number} overhang how much further its column reaches; lines keep straight until there
 */

/**
 * @param {Shape["kind"]} kind
 * @param {Shape | null} parent
 * @returns {Shape}
 */
export function newShape(kind, parent, id = "", width = 0, height = 0) {
  const [sources, targets] = [new Set(), new Set()];
  const shape = { kind, id, parent, children: [], sources, targets, x: 0, y: 0, width, height, overhang: 0 };
  parent?.children.push(shape);
  return shape;
}

/** @param {Shape} shape */
export const isNode = ({ kind }) => kind === "task" || kind === "folded";

/** @param {Shape} shape */
export const isPort = ({ kind }) => kind === "entry" || kind === "exit";

/**
 * @param {Shape} from
 * @param {Shape} to
 */
export function join(from, to) {
  from.targets.add(to);
  to.sources.add(from);
}

/**
 * @param {Shape} from
 * @param {Shape} to
 */
export function part(from, to) {
  from.targets.delete(to);
  to.sources.delete(from);
}

/**
 * @param {Shape} shape
 * @param {Shape} group
 */
export function isWithin(shape, group) {
  let outer = shape.parent;
  while (outer && outer !== group) outer = outer.parent;
  return outer === group;
}

/**
 * All that can be reached, with the starts.
 * @template T
 * @param {Iterable<T>} starts
 * @param {(from: T) => Iterable<T>} next
 */
export function reach(starts, next) {
  const found = new Set(starts);
  for (const one of found) for (const other of next(one)) found.add(other);
  return found;
}

// Lays out what one group holds, in columns from left to right. Its inner groups have their sizes by now.

import { straighten, untangled } from "./order.js";
import { isNode, isPort, join, newShape, part } from "./shapes.js";

/** @typedef {import("./shapes.js").Shape} Shape */
/** @typedef {import("./order.js").Slot & {shape: Shape, rank: number, up: Item[], down: Item[]}} Item */
/** @typedef {{from: Shape, to: Shape, tail: Item, head: Item}} Edge */

const GROUP_HEADER = 34;
const GROUP_FOOTER = 14;
const MOST_LOOSE_IN_A_COLUMN = 10;

/**
 * Upstream first, as far as can be: a group may both feed a task and wait for it.
 * @param {Item[]} items
 */
function inOrder(items) {
  const waiting = new Map(items.map((item) => [item, item.up.length]));
  const ready = items.filter((item) => !item.up.length).reverse();
  /** @type {Set<Item>} */
  const done = new Set();
  for (let first = 0; done.size < items.length; ) {
    const item = ready.pop() ?? items[first++];
    if (done.has(item)) continue;
    done.add(item);
    for (const next of item.down.toReversed()) {
      waiting.set(next, (waiting.get(next) ?? 0) - 1);
      if (!waiting.get(next)) ready.push(next);
    }
  }
  return [...done];
}

/**
 * Gives each item its column, and returns how many there are.
 * @param {Item[]} items upstream first
 */
function rank(items) {
  const first = items.some(({ shape }) => shape.kind === "entry") ? 1 : 0;
  const inner = items.filter(({ shape }) => !isPort(shape));
  for (const item of inner) item.rank = item.up.reduce((most, up) => Math.max(most, up.rank + 1), first);
  // Tasks with no edges would make one long column.
  const loose = inner.filter(({ up, down }) => !up.length && !down.length);
  const across = loose.length > MOST_LOOSE_IN_A_COLUMN ? Math.ceil(Math.sqrt(loose.length) / 2) : 1;
  loose.forEach((item, index) => {
    item.rank += index % across;
  });
  const end = inner.reduce((most, item) => Math.max(most, item.rank + 1), first);
  const exits = items.filter(({ shape }) => shape.kind === "exit");
  for (const exit of exits) exit.rank = end;
  for (const item of inner.toReversed()) {
    if (item.down.length <= item.up.length) continue;
    const nearest = item.down.reduce((least, down) => Math.min(least, down.rank), end);
    item.rank = Math.max(item.rank, nearest - 1);
  }
  return exits.length ? end + 1 : end;
}

/**
 * @param {Shape} shape
 * @returns {Item}
 */
function itemFor(shape, rank = 0) {
  const { height } = shape;
  const [margin, weight] = height ? [8, 1] : [6, 2];
  return { shape, rank, height, margin, weight, y: 0, index: 0, up: [], down: [], before: [], after: [] };
}

/** @param {Edge} edge from one column to the next */
function link({ from, to, tail, head }) {
  const level = (/** @type {Shape} */ end, /** @type {Item} */ item) =>
    end === item.shape ? end.height / 2 : end.y;
  const [here, there] = [level(from, tail), level(to, head)];
  tail.after.push({ slot: head, here, there });
  head.before.push({ slot: tail, here: there, there: here });
}

/**
 * Gives a long edge a bend in each column that it passes. Edges from one shape share their bends, or else
 * those to one shape do. One that leads backwards also passes the columns of its ends.
 * @param {Shape} group
 * @param {Edge[]} edges
 * @param {{bends: number}} budget once it is spent, the longest edges go straight, behind the tasks
 */
function bend(group, edges, budget) {
  /** @type {Item[]} */
  const bends = [];
  /** @type {Record<"from" | "to", Map<Shape, Item[]>>} */
  const trunks = { from: new Map(), to: new Map() };
  const add = (/** @type {"bend" | "return"} */ kind, /** @type {number} */ column) => {
    budget.bends--;
    return bends[bends.push(itemFor(newShape(kind, group), column)) - 1];
  };
  const step = (/** @type {Edge} */ edge) => {
    join(edge.from, edge.to);
    link(edge);
  };
  const length = (/** @type {Edge} */ { tail, head }) => head.rank - tail.rank;

  for (const edge of edges.toSorted((a, b) => Math.abs(length(a)) - Math.abs(length(b)))) {
    const { from, to, tail, head } = edge;
    if (length(edge) === 1) link(edge);
    if (length(edge) === 1 || budget.bends <= 0) continue;
    part(from, to);
    if (length(edge) < 1) {
      let [last, right] = [from, /** @type {Item | null} */ (null)];
      for (let column = tail.rank; column >= head.rank; column--) {
        const item = add("return", column);
        join(last, item.shape);
        if (right) link({ from: item.shape, to: last, tail: item, head: right });
        if (column === tail.rank - 1) link({ from: item.shape, to: from, tail: item, head: tail });
        [last, right] = [item.shape, item];
      }
      join(last, to);
    } else if (head.up.length >= tail.down.length) {
      const trunk = trunks.to.get(to) ?? [];
      trunks.to.set(to, trunk);
      const onward = () => ({ to: trunk.at(-1)?.shape ?? to, head: trunk.at(-1) ?? head });
      while (trunk.length < length(edge) - 1) {
        const item = add("bend", head.rank - trunk.length - 1);
        step({ from: item.shape, tail: item, ...onward() });
        trunk.push(item);
      }
      step({ from, tail, ...onward() });
    } else {
      const trunk = trunks.from.get(from) ?? [];
      trunks.from.set(from, trunk);
      const sofar = () => ({ from: trunk.at(-1)?.shape ?? from, tail: trunk.at(-1) ?? tail });
      while (trunk.length < length(edge) - 1) {
        const item = add("bend", tail.rank + trunk.length + 1);
        step({ to: item.shape, head: item, ...sofar() });
        trunk.push(item);
      }
      step({ to, head, ...sofar() });
    }
  }
  return bends;
}

/**
 * The steeper the lines into a column, the more room they get.
 * @param {Item[]} left
 * @param {Item[]} right
 */
function gapBetween(left, right) {
  let rise = 0;
  for (const { y, before } of right) {
    for (const { slot, here, there } of before) rise = Math.max(rise, Math.abs(y + here - slot.y - there));
  }
  const isSlight = [left, right].some(
    (column) => !column.some(({ shape }) => isNode(shape) || shape.children.length),
  );
  return Math.round((isSlight ? 20 : 36) + Math.min(rise / 6, 160));
}

/**
 * Sets the group's size, and its children's places within it.
 * @param {Shape} group
 * @param {Shape[]} members its children, with each inner group's ports in place of that group
 * @param {{bends: number}} budget
 */
export function layOutColumns(group, members, budget) {
  const items = new Map(group.children.map((shape) => [shape, itemFor(shape)]));
  const itemOf = (/** @type {Shape} */ shape) =>
    items.get(shape) ?? (isPort(shape) && shape.parent ? items.get(shape.parent) : undefined);
  /** @type {Edge[]} */
  const edges = [];
  for (const from of members) {
    for (const to of from.targets) {
      const [tail, head] = [itemOf(from), itemOf(to)];
      if (!tail || !head || tail === head) continue;
      edges.push({ from, to, tail, head });
      tail.down.push(head);
      head.up.push(tail);
    }
  }
  const ordered = inOrder([...items.values()]);
  const place = new Map(ordered.map((item, index) => [item, index]));
  for (const [item, index] of place) {
    item.up = item.up.filter((up) => (place.get(up) ?? 0) < index);
    item.down = item.down.filter((down) => (place.get(down) ?? 0) > index);
  }
  const tangled = Array.from({ length: rank(ordered) }, () => /** @type {Item[]} */ ([]));
  const all = [...ordered, ...bend(group, edges, budget)];
  for (const item of all) tangled[item.rank].push(item);
  const columns = /** @type {Item[][]} */ (untangled(tangled));
  straighten(columns);

  const top = all.reduce((least, { y }) => Math.min(least, y), Infinity) - GROUP_HEADER;
  const inset = (/** @type {Item[] | undefined} */ column) =>
    column?.some(({ shape }) => isPort(shape)) ? 0 : 18;
  let x = inset(columns[0]);
  columns.forEach((column, index) => {
    if (index) x += gapBetween(columns[index - 1], column);
    const widest = (/** @type {Item[]} */ some) =>
      some.reduce((most, { shape }) => Math.max(most, shape.width), 0);
    const [width, nodeWidth] = [widest(column), widest(column.filter(({ shape }) => isNode(shape)))];
    for (const { shape, y } of column) {
      if (isNode(shape)) shape.width = nodeWidth;
      Object.assign(shape, { x, y: y - top, overhang: width - shape.width });
      group.height = Math.max(group.height, shape.y + shape.height + GROUP_FOOTER);
    }
    x += width;
  });
  group.width = Math.max(group.width, x + inset(columns.at(-1)));
  for (const shape of group.children) if (shape.kind === "exit") shape.x = group.width;
}

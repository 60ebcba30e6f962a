// The lines in view, as a few long paths. From afar, the tasks are drawn in that way too.

import { h } from "../../lib/dom.js";
import { isNode } from "./shapes.js";

/** @typedef {import("./shapes.js").Shape} Shape */
/** @typedef {import("./camera.js").Camera} Camera */

const MOST_LINES = 3000; // more would be a grey mass, and slow to paint
const ARROWS_FROM_SCALE = 0.35;
const SMALLEST_BLOCK = 3;

/**
 * @param {Shape} from
 * @param {Shape} to
 * @param {Camera} camera
 */
function path(from, to, { x, y, scale }) {
  const across = (/** @type {number} */ at) => Math.round(10 * (at * scale + x)) / 10;
  const level = (/** @type {Shape} */ shape) => Math.round((shape.y + shape.height / 2) * scale + y) + 0.5;
  const [y1, y2] = [level(from), level(to)];
  const [start, end] = [across(from.x + from.width), across(to.x)];
  // A line that returns runs from right to left, and loops round at each end.
  const [leavesLeft, arrivesLeft] = [from.kind === "return", to.kind === "return"];
  const x1 = leavesLeft ? start : across(from.x + from.width + from.overhang);
  const x2 = arrivesLeft ? across(to.x + to.overhang) : end - (isNode(to) ? 6 * scale : 0);
  const pull = leavesLeft === arrivesLeft ? Math.abs(x2 - x1) / 2 : 24 * scale;
  const [c1, c2] = [leavesLeft ? x1 - pull : x1 + pull, arrivesLeft ? x2 + pull : x2 - pull];
  const tip = 4 * scale;
  const arrow =
    isNode(to) && scale >= ARROWS_FROM_SCALE ? `m${-tip - 1} ${-tip}l${tip} ${tip}l${-tip} ${tip}` : "";
  return `M${start} ${y1}H${x1}C${c1} ${y1} ${c2} ${y2} ${x2} ${y2}H${end}${arrow}`;
}

/**
 * @param {Shape[]} shapes
 * @param {Camera} camera
 * @param {(from: Shape, to: Shape) => boolean} isLit
 */
export function lines(shapes, camera, isLit) {
  /** @type {Record<"plain" | "lit", [Shape, Shape][]>} */
  const seen = { plain: [], lit: [] };
  for (const from of shapes) {
    for (const to of from.targets) {
      const [x, y] = [Math.min(from.x, to.x), Math.min(from.y, to.y)];
      const width = Math.max(from.x + from.overhang, to.x + to.overhang) - x;
      const height = Math.max(from.y + from.height, to.y + to.height) - y;
      if (camera.sees({ x, y, width, height }, 30)) seen[isLit(from, to) ? "lit" : "plain"].push([from, to]);
    }
  }
  const isComplete = Object.values(seen).every((pairs) => pairs.length <= MOST_LINES);
  const paths = Object.entries(seen).map(([look, pairs]) => {
    // Where there are too many, those that only pass through are left out first.
    const some =
      pairs.length > MOST_LINES ? pairs.filter((ends) => ends.every((end) => camera.sees(end, 300))) : pairs;
    const d = some.length > MOST_LINES ? "" : some.map(([from, to]) => path(from, to, camera)).join("");
    return h("path.graph-lines", { class: look, d });
  });
  return { paths, isComplete };
}

/**
 * A failure gets a cross, of a size that shows at any distance.
 * @param {Shape[]} nodes
 * @param {Camera} camera
 * @param {(node: Shape) => string} stateOf
 */
export function blocks(nodes, { x, y, scale }, stateOf) {
  /** @type {Map<string, Set<string>>} */
  const byState = new Map();
  const crosses = new Set();
  for (const node of nodes) {
    const [left, top] = [Math.round(node.x * scale + x), Math.round(node.y * scale + y)];
    const [width, height] = [node.width, node.height].map((size) =>
      Math.max(Math.round(size * scale), SMALLEST_BLOCK),
    );
    const state = stateOf(node);
    byState.set(
      state,
      (byState.get(state) ?? new Set()).add(`M${left} ${top}h${width}v${height}h${-width}z`),
    );
    if (state === "failed") crosses.add(`M${left + width / 2 - 4} ${top + height / 2 - 4}l8 8m0-8l-8 8`);
  }
  return [
    [...byState].map(([state, all]) => h("path.graph-blocks", { "data-state": state, d: [...all].join("") })),
    h("path.graph-crosses", { d: [...crosses].join("") }),
  ];
}

// The order of the items in each column, and their heights on the page. Both work by sweeps across the columns.

/**
 * A place in a column.
 * @typedef {object} Slot
 * @property {number} height
 * @property {number} margin the room that it needs above and below
 * @property {number} weight how much it matters that its links are straight
 * @property {number} y
 * @property {number} index in its column
 * @property {Link[]} before to the column on the left
 * @property {Link[]} after
 */
/** @typedef {{slot: Slot, here: number, there: number}} Link `here` and `there` are measured from each top */
/** @typedef {"before" | "after"} Side */

const MOST_SWEEPS = 24;
const SWEEP_BUDGET = 100_000; // slots sorted in all, so a huge graph gets fewer sweeps
const BALANCING_ROUNDS = 4;

/** @param {Slot[]} column */
function number(column) {
  column.forEach((slot, index) => {
    slot.index = index;
  });
}

/**
 * Where in its column a link arrives. The fraction tells a group's ports apart.
 * @param {Link} link
 */
const arrival = ({ slot, there }) => slot.index + (there + 1) / (slot.height + 2);

/**
 * Counts inversions with a Fenwick tree.
 * @param {Slot[][]} columns
 */
function crossings(columns) {
  let count = 0;
  for (const column of columns) {
    const inOrder = (/** @type {Link} */ a, /** @type {Link} */ b) =>
      a.here - b.here || arrival(a) - arrival(b);
    const ends = column.flatMap(({ after }) => after.sort(inOrder)).map(arrival);
    const fromBottom = new Map(
      [...Float64Array.from(new Set(ends)).sort().reverse()].map((end, i) => [end, i]),
    );
    const tree = new Int32Array(fromBottom.size + 1);
    for (const end of ends) {
      const below = fromBottom.get(end) ?? 0;
      for (let i = below; i > 0; i -= i & -i) count += tree[i];
      for (let i = below + 1; i < tree.length; i += i & -i) tree[i]++;
    }
  }
  return count;
}

/**
 * Sorts by the mean place of each slot's neighbours. One that has none stays where it is.
 * @param {Slot[]} column
 * @param {Side} side
 * @param {boolean} swapsTies which gets a sweep out of a rut
 */
function sortByNeighbours(column, side, swapsTies) {
  const mean = (/** @type {Link[]} */ links) =>
    links.reduce((sum, link) => sum + arrival(link), 0) / links.length;
  const linked = column
    .filter((slot) => slot[side].length)
    .map((slot) => ({ slot, place: mean(slot[side]) }));
  if (swapsTies) linked.reverse();
  linked.sort((a, b) => a.place - b.place);
  let next = 0;
  column.forEach((slot, index) => {
    if (slot[side].length) column[index] = linked[next++].slot;
  });
  number(column);
}

/**
 * The columns in the order with the fewest crossings that was found.
 * @param {Slot[][]} columns
 */
export function untangled(columns) {
  columns.forEach(number);
  let [best, fewest] = [columns.map((column) => [...column]), crossings(columns)];
  const sweeps = Math.min(MOST_SWEEPS, Math.max(2, SWEEP_BUDGET / columns.flat().length));
  for (let sweep = 0; sweep < sweeps && fewest; sweep++) {
    const side = sweep % 2 ? "after" : "before";
    for (const column of sweep % 2 ? columns.toReversed() : columns)
      sortByNeighbours(column, side, sweep % 4 > 1);
    const count = crossings(columns);
    if (count < fewest) [best, fewest] = [columns.map((column) => [...column]), count];
  }
  return best;
}

/**
 * Puts each slot as near to the median of its neighbours as the order allows. Slots that would overlap are
 * pooled into a block, which goes where they wish on average: isotonic regression.
 * @param {Slot[]} column
 * @param {(slot: Slot) => Link[]} linksOf
 */
function align(column, linksOf) {
  /** @type {{size: number, weight: number, top: number}[]} */
  const blocks = [];
  let stacked = 0;
  const offsets = column.map((slot) => {
    const offset = stacked + slot.margin;
    stacked = offset + slot.height + slot.margin;
    const wishes = linksOf(slot).map((link) => link.slot.y + link.there - link.here);
    wishes.sort((a, b) => a - b);
    const wish = wishes.length ? (wishes[wishes.length >> 1] + wishes[(wishes.length - 1) >> 1]) / 2 : slot.y;
    const block = { size: 1, weight: wishes.length ? slot.weight : 0.001, top: wish - offset };
    for (let above = blocks.at(-1); above && above.top > block.top; above = blocks.at(-1)) {
      block.top = (block.top * block.weight + above.top * above.weight) / (block.weight + above.weight);
      block.weight += above.weight;
      block.size += above.size;
      blocks.pop();
    }
    blocks.push(block);
    return offset;
  });
  let at = 0;
  for (const { size, top } of blocks) {
    for (const end = at + size; at < end; at++) column[at].y = Math.round(top) + offsets[at];
  }
}

/**
 * Sets each slot's `y`, so that links are short and chains are straight.
 * @param {Slot[][]} columns
 */
export function straighten(columns) {
  const backwards = columns.toReversed();
  for (const column of columns) align(column, (slot) => slot.before);
  for (let round = 0; round < BALANCING_ROUNDS; round++) {
    for (const column of backwards) align(column, ({ before, after }) => (after.length ? after : before));
    for (const column of columns) align(column, ({ before, after }) => (before.length ? before : after));
  }
}

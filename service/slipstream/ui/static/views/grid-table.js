// The grid itself: it draws only the rows in view, and follows the pointer and the arrow keys.

import { afterDraw, component, h } from "../lib/dom.js";
import { remembered } from "../lib/remembered.js";
import { preferences } from "../lib/session.js";
import { columnWidth, gridHeader, gridRow, NAMES, stateAt } from "./grid-parts.js";
import { gridLegend, SpotStatus } from "./grid-status.js";

/** @typedef {import("./grid-rows.js").Row} Row */
/** @typedef {{dag_id: string, data: import("./grid-data.js").GridData, rows: Row[], count: number}} Props */
/**
 * By ids, so that it stays put as runs arrive. No row is the header, and no run the names.
 * @typedef {{row?: string, run?: string}} Place
 */

const ROW_HEIGHT = 22;
const SPARE_ROWS = 8;
const HEADER = -1;
const PAGE = 15;
/** @type {Record<string, [down: number, right: number] | undefined>} */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-PAGE, 0],
  PageDown: [PAGE, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

export const GridTable = component((/** @type {import("../lib/dom.js").Self<Props>} */ self) => {
  /** @type {HTMLElement | undefined} */
  let scroller;
  /** @type {Place | null} */
  let focused = null;
  /** @type {Place | null} */
  let pointed = null;
  let followsNewest = true;
  let columnsDrawn = "";
  /** @type {Map<string, {look: string, row: Row, tree: import("../lib/dom.js").Tree}>} */
  let drawn = new Map();

  /** @type {(row: number, column: number) => Place} */
  const placeAt = (row, column) => ({
    row: self.props.rows[row]?.key,
    run: self.props.data.runs[column]?.dag_run_id,
  });

  /** @param {Place} place */
  function find(place) {
    const { rows, data } = self.props;
    const row = place.row ? rows.findIndex(({ key }) => key === place.row) : HEADER;
    return [row, data.runs.findIndex((run) => run.dag_run_id === place.run)];
  }

  /** @param {Event} event */
  function placeOf({ target }) {
    const [row, column] = ["row", "column"].map((name) =>
      /** @type {Element} */ (target).closest(`[data-${name}]`)?.getAttribute(`data-${name}`),
    );
    return row && column ? placeAt(Number(row), Number(column)) : null;
  }

  /** The row and column that Tab leads to. The header has nothing above the names. */
  function tabStop() {
    const last = self.props.data.runs.length - 1;
    const [row, column] = focused ? find(focused) : [HEADER, last];
    return row === HEADER && column === NAMES ? (last < 0 ? [0, NAMES] : [HEADER, last]) : [row, column];
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const move = MOVES[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [row, column] = tabStop();
    const [down, right] = event.ctrlKey && !Number.isFinite(move[1]) ? [move[1], 0] : move;
    const { rows, data } = self.props;
    const toColumn = Math.min(Math.max(column + right, row === HEADER ? 0 : NAMES), data.runs.length - 1);
    const toRow = Math.min(Math.max(row + down, toColumn === NAMES ? 0 : HEADER), rows.length - 1);
    focused = placeAt(toRow, toColumn);
    afterDraw(() => {
      const element = /** @type {HTMLElement | null | undefined} */ (
        scroller?.querySelector("[tabindex='0']")
      );
      element?.focus({ preventScroll: true });
      element?.scrollIntoView({ block: "nearest", inline: "nearest" });
    });
  }

  const handlers = {
    onkeydown,
    onfocusin(/** @type {Event} */ event) {
      focused = pointed = placeOf(event);
    },
    onpointermove(/** @type {Event} */ event) {
      pointed = placeOf(event);
    },
    onpointerleave() {
      pointed = scroller?.contains(document.activeElement) ? focused : null;
    },
    onscroll() {
      if (scroller) followsNewest = scroller.scrollLeft + scroller.clientWidth >= scroller.scrollWidth - 2;
    },
    ref(/** @type {HTMLElement} */ element) {
      scroller = element;
      element.scrollLeft = element.scrollWidth;
    },
  };

  /**
   * The rows in view, and the one with the focus. Each is drawn again only if it looks different.
   * @param {string} columns
   * @param {number[]} stop
   */
  function body(columns, [stopRow, stopColumn]) {
    const { dag_id, data, rows } = self.props;
    const height = Math.ceil(innerHeight / ROW_HEIGHT);
    const top = Math.min(Math.floor((scroller?.scrollTop ?? 0) / ROW_HEIGHT), rows.length - height);
    const first = Math.max(top - SPARE_ROWS, 0);
    const indexes = new Set(rows.slice(first, first + height + SPARE_ROWS).map((_, at) => first + at));
    if (rows[stopRow]) indexes.add(stopRow);
    const before = columns === columnsDrawn ? drawn : null;
    drawn = new Map();
    for (const index of [...indexes].sort((a, b) => a - b)) {
      const [row, stop] = [rows[index], index === stopRow ? stopColumn : null];
      const look = `${stop} ${data.runs.map((run) => run.cells[row.position]).join()}`;
      const old = before?.get(row.key);
      const isSame = old?.look === look && old.row === row;
      drawn.set(row.key, isSame ? old : { look, row, tree: gridRow(dag_id, data, row, index, stop) });
    }
    return [...drawn.values()].map(({ tree }) => tree);
  }

  const head = remembered((/** @type {number | null} */ stop, /** @type {unknown[]} */ ..._inputs) =>
    gridHeader(self.props.data, columnWidth(self.props.count), stop),
  );

  /** @param {number | null} stop */
  function header(stop) {
    const { data, count } = self.props;
    const second = data.runs.some((run) => run.state === "running") && Math.floor(Date.now() / 1000);
    return head(stop, data, count, second, preferences.zone);
  }

  return () => {
    const { data, rows, count } = self.props;
    const stop = tabStop();
    const columns = data.runs.map((run) => `${run.dag_run_id} ${run.version_number}`).join();
    const content = [
      data.runs.length > 0 && header(stop[0] === HEADER ? stop[1] : null),
      h(".grid-body", { key: "body", role: "rowgroup" }, body(columns, stop)),
    ];
    if (columns !== columnsDrawn && followsNewest)
      afterDraw(() => scroller?.scrollTo(scroller.scrollWidth, scroller.scrollTop));
    columnsDrawn = columns;

    const [atRow, atColumn] = pointed ? find(pointed) : [HEADER, NAMES];
    const [row, run] = [rows[atRow], data.runs[atColumn]];
    const style = {
      "--cell": `${columnWidth(count)}px`,
      "--line-height": `${ROW_HEIGHT}px`,
      "--rows": String(rows.length),
      "--columns": String(data.runs.length),
    };
    const grid = { role: "grid", "aria-label": "Tasks by runs", "aria-rowcount": rows.length + 1, style };
    const guide = run && h(".grid-guide", { style: { "--column": String(atColumn) } });
    const status = run
      ? SpotStatus({ key: `${run.dag_run_id} ${row?.key}`, run, row, state: row && stateAt(data, run, row) })
      : gridLegend();
    return [
      h(".grid-scroller", handlers, h(".grid-table", grid, content, guide)),
      data.runs.length > 0 && h(".grid-status", null, status),
    ];
  };
});

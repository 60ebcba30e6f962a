// When each task instance of a run was at work. Only the rows in view are drawn.

import { RUN } from "../lib/api.js";
import { component, h, redraw } from "../lib/dom.js";
import { counted, stamp, zoneName } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { remembered } from "../lib/remembered.js";
import { queried } from "../lib/router.js";
import { card, empty, loaded, notice } from "../parts/basics.js";
import { searchFilter } from "../parts/filters.js";
import { ticks } from "./gantt/axis.js";
import { busyTimes, chosen, gaps, wholeOf, zoomButtons, zoomTo } from "./gantt/period.js";
import { placed, ROW_HEIGHT, row } from "./gantt/rows.js";

/** @typedef {import("./gantt/rows.js").Period} Period */
/** @typedef {Api["TimelineInstance"][]} Instances */

const SPARE_ROWS = 8;
const TICK_WIDTH = 110;
const SHORTEST_DRAG = 6;

export const Gantt = component(
  (/** @type {import("../lib/dom.js").Self<{run: Api["RunResponse"]}>} */ self) => {
    const { dag_id, dag_run_id } = self.props.run;
    const ref = { dag_id, dag_run_id };
    const timeline = watch(
      self,
      `${RUN}/timeline`,
      () => ({ ...ref, search: queried("q").trim() }),
      about(ref, "task", "run"),
    );
    const busyOf = remembered(busyTimes);
    let scrolled = 0;
    /** @type {HTMLElement | undefined} */
    let axis;
    let axisWidth = 0;
    /** @type {{start: number, end: number} | null} a drag across the chart, in the window's pixels */
    let drag = null;

    const observer = new ResizeObserver(([{ contentRect }]) => {
      axisWidth = contentRect.width;
      redraw();
    });
    self.onRemove(() => observer.disconnect());

    /**
     * Dragging with a mouse picks the period to zoom in on.
     * @param {Period} period
     * @param {Period} whole
     */
    function picking({ from, to }, whole) {
      const left = () => axis?.getBoundingClientRect().left ?? 0;
      const picked = () =>
        drag && Math.abs(drag.end - drag.start) >= SHORTEST_DRAG
          ? [drag.start, drag.end]
              .map((x) => from + ((x - left()) / axisWidth) * (to - from))
              .sort((a, b) => a - b)
          : null;
      const props = {
        ondragstart: (/** @type {Event} */ event) => event.preventDefault(),
        onpointerdown: (/** @type {PointerEvent} */ { x, button, pointerType }) => {
          drag = pointerType === "mouse" && !button && x >= left() ? { start: x, end: x } : null;
        },
        onpointermove: (/** @type {PointerEvent} */ { x, buttons, pointerId, currentTarget }) => {
          drag = drag && buttons ? { ...drag, end: x } : null;
          // So that no link is clicked.
          if (picked()) /** @type {Element} */ (currentTarget).setPointerCapture(pointerId);
        },
        onpointerup: () => {
          const times = picked();
          if (times) zoomTo(Math.max(times[0], from), Math.min(times[1], to), whole);
          drag = null;
        },
      };
      return { props, times: picked() };
    }

    const parts = remembered(
      (
        /** @type {Instances} */ instances,
        /** @type {number | null} */ clock,
        /** @type {number} */ first,
        /** @type {unknown[]} */ ..._inputs
      ) => {
        const busy = busyOf(instances);
        const whole = wholeOf(busy, clock);
        const period = chosen(whole);
        const shown = instances.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
        const marks = busy.length ? ticks(period.from, period.to, Math.max(axisWidth / TICK_WIDTH, 2)) : [];
        const pick = picking(period, whole);
        const starts = shown
          .flatMap(({ tries }) => tries.map((one) => one.start))
          .filter((at) => at >= period.from && at <= period.to);
        const measure = (/** @type {HTMLElement} */ element) => {
          axis = element;
          observer.observe(element);
        };
        const chart = h(
          "div",
          pick.props,
          h(
            ".gantt-head",
            null,
            h(
              ".gantt-name",
              null,
              busy.length > 0 && `${stamp(1000 * period.from).slice(0, 10)} ${zoneName()}`,
            ),
            h(".gantt-took", null, "Duration"),
            h(
              ".gantt-track",
              { ref: measure },
              marks.map(({ at, label }) => h("span", { style: placed(period, at, at) }, label)),
            ),
          ),
          h(
            ".gantt-body",
            { style: { height: `${instances.length * ROW_HEIGHT}px` } },
            h(
              ".gantt-backdrop",
              null,
              gaps(busy, period),
              marks.map(({ at }) => h(".gantt-tick", { style: placed(period, at, at) })),
              pick.times && h(".gantt-picked", { style: placed(period, pick.times[0], pick.times[1]) }),
            ),
            h(
              "div",
              { role: "list" },
              shown.map((instance, index) => row(ref, instance, first + index, period)),
            ),
          ),
        );
        const middle = starts[starts.length >> 1] ?? (period.from + period.to) / 2;
        return { chart, tools: busy.length > 0 && zoomButtons(period, whole, middle) };
      },
    );

    /** @param {{target: Element}} event */
    function onscroll({ target }) {
      scrolled = target.scrollTop;
    }

    return () => {
      const { data } = timeline;
      const instances = data?.task_instances ?? [];
      const isOver = self.props.run.end_date && busyOf(instances).at(-1)?.end !== Infinity;
      const clock = isOver ? null : Math.floor(Date.now() / 250) / 4;
      const first = Math.max(
        Math.min(Math.floor(scrolled / ROW_HEIGHT), instances.length - 1) - SPARE_ROWS,
        0,
      );
      const made = instances.length
        ? parts(instances, clock, first, location.search, zoneName(), axisWidth, innerHeight, drag)
        : null;
      if (!made) scrolled = 0;
      return card(
        ["Gantt", h("span.count", null, data && counted(data.total_entries, "task"))],
        [searchFilter("Search tasks"), made?.tools],
        loaded(timeline, ({ total_entries }) => [
          total_entries > instances.length &&
            notice(
              "info",
              `These are the first ${counted(instances.length, "task")} to start. Search to see others.`,
            ),
          made
            ? h(".gantt", { onscroll }, made.chart)
            : empty(queried("q") ? "No task matches." : "This run has no tasks."),
        ]),
      );
    };
  },
);

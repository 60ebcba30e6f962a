// The part of the graph that is in view, and what it shows of the node under the pointer or in focus.

import { afterDraw, component, h } from "../../lib/dom.js";
import { remembered } from "../../lib/remembered.js";
import { iconButton } from "../../parts/basics.js";
import { ARROWS, ZOOM_STEP } from "./camera.js";
import { blocks, lines } from "./lines.js";
import { foldedNode, groupHeading, placed, taskNode } from "./nodes.js";
import { isNode } from "./shapes.js";

/** @typedef {import("./shapes.js").Shape} Shape */
/** @typedef {import("./model.js").Model} Model */
/**
 * @typedef {object} Props
 * @property {Model} model
 * @property {import("./camera.js").Camera} camera
 * @property {import("../../parts/runs.js").RunRef | null} run
 * @property {(shape: Shape) => Api["TaskProgress"] | undefined} progressOf
 * @property {Set<Shape> | null} found
 * @property {(group: Shape) => void} toggle
 */

const WORDS_FROM_SCALE = 0.3;
const NEAR = 120; // what is this far out of view is drawn too, so that Tab can reach it
const HELP = "Drag or scroll to move. Pinch, or scroll with Ctrl, to zoom. Keys: arrows, +, - and 0.";

/** @param {Shape} shape */
const keyOf = ({ kind, id }) => `${kind === "task" ? "task" : "group"} ${id}`;

export const Stage = component((/** @type {import("../../lib/dom.js").Self<Props>} */ self) => {
  const { camera } = self.props;
  const controls = camera.controls(self);
  /** @type {Shape | null} */
  let pointed = null;
  /** @type {Shape | null} */
  let focused = null;

  const lineageOf = remembered((/** @type {Model} */ model, /** @type {Shape | null} */ node) =>
    node && model.tasksOf.has(node) ? [model.lineage(node, "sources"), model.lineage(node, "targets")] : null,
  );

  /**
   * @param {Shape} shape
   * @param {KeyboardEvent} event
   */
  function walk(shape, event) {
    if (!(event.key in ARROWS) || event.altKey || event.metaKey || event.ctrlKey) return;
    event.preventDefault();
    const next = self.props.model.neighbour(shape, ARROWS[event.key]);
    const world = /** @type {Element} */ (event.currentTarget).parentElement;
    if (!next) return;
    camera.include(next);
    const selector = `[data-${next.kind === "task" ? "task" : "group"}="${CSS.escape(next.id)}"]`;
    afterDraw(() => /** @type {HTMLElement | null | undefined} */ (world?.querySelector(selector))?.focus());
  }

  /** @param {Shape} shape */
  const handlers = (shape) => ({
    key: keyOf(shape),
    onpointerenter: (/** @type {PointerEvent} */ { pointerType }) => {
      if (pointerType !== "touch") pointed = shape;
    },
    onpointerleave: () => {
      pointed = null;
    },
    onfocus: (/** @type {{target: Element}} */ { target }) => {
      if (!target.matches(":focus-visible") && target.matches("[href], button")) return;
      [focused, pointed] = [shape, null];
      camera.include(isNode(shape) ? shape : { ...shape, width: 150, height: 30 });
    },
    onblur: () => {
      focused = null;
    },
    onkeydown: (/** @type {KeyboardEvent} */ event) => walk(shape, event),
  });

  /**
   * @param {Shape} shape
   * @param {string | false} look
   */
  function element(shape, look) {
    const { model, run, progressOf, toggle } = self.props;
    const [task, group, style] = [model.tasks.get(shape.id), model.groups.get(shape.id), placed(shape)];
    if (shape.kind === "label")
      return h(".graph-label.clip", { class: look, style, title: shape.id }, shape.id);
    const props = { ...handlers(shape), style, class: look };
    if (shape.kind === "task") return task && taskNode(task, progressOf(shape), run, props);
    const onclick = () => toggle(shape);
    if (shape.kind === "folded") {
      return (
        group &&
        foldedNode(group, progressOf(shape), model.tasksOf.get(shape)?.length ?? 0, { ...props, onclick })
      );
    }
    const corner = { left: style.left, top: style.top, "max-width": style.width };
    return group && groupHeading(group, progressOf(shape), { ...handlers(shape), style: corner, onclick });
  }

  const picture = remembered(
    (/** @type {Set<Shape>[] | null} */ lineage, /** @type {unknown[]} */ ..._inputs) => {
      const { model, progressOf, found } = self.props;
      const { x, y, scale } = camera;
      const ways = lineage ?? [];
      const seen = model.layout.shapes.filter(
        (shape) => shape.width && (camera.sees(shape, NEAR) || shape === focused),
      );
      const { paths, isComplete } = lines(model.layout.shapes, camera, (from, to) =>
        ways.some((way) => way.has(from) && way.has(to)),
      );
      const look = (/** @type {Shape} */ shape) =>
        lineage
          ? !ways.some((way) => way.has(shape)) && "aside"
          : !!found && (found.has(shape) ? "found" : "aside");
      const frames = seen
        .filter(({ kind }) => kind === "group")
        .map(({ x: left, y: top, width, height }) =>
          h("rect.graph-frame", {
            x: left * scale + x,
            y: top * scale + y,
            width: width * scale,
            height: height * scale,
            rx: 10 * scale,
          }),
        );
      const isFar = scale < WORDS_FROM_SCALE;
      const stateOf = (/** @type {Shape} */ node) => progressOf(node)?.state ?? "none";
      return h(
        ".graph-picture",
        null,
        h(
          "svg",
          { "aria-hidden": true },
          h("g", null, frames),
          paths,
          isFar && blocks(seen.filter(isNode), camera, stateOf),
        ),
        h(
          ".graph-world",
          { style: { transform: `translate(${x}px, ${y}px) scale(${scale})` } },
          !isFar && seen.map((shape) => element(shape, look(shape))),
        ),
        (isFar || !isComplete) &&
          h("p.graph-hint", null, isFar ? "Click to look closer" : "Too many lines: some are left out"),
      );
    },
  );

  /** @param {MouseEvent} event */
  function lookCloser(event) {
    if (camera.scale < WORDS_FROM_SCALE && !camera.wasDragged) camera.zoomAt(0.8 / camera.scale, event);
  }

  return () => {
    const { model, progressOf, found } = self.props;
    const { x, y, scale, width, height } = camera;
    const second = Math.floor(Date.now() / 1000); // durations grow
    const lineage = scale < WORDS_FROM_SCALE ? null : lineageOf(model, pointed ?? focused);
    return h(
      ".graph-stage",
      null,
      h(
        ".graph-view",
        { ...controls, onclick: lookCloser, tabindex: 0, role: "group", "aria-label": `Graph. ${HELP}` },
        width > 0 && picture(lineage, model, progressOf, found, x, y, scale, width, height, second),
      ),
      h(
        ".graph-zoom",
        null,
        iconButton("plus", "Zoom in", { onclick: () => camera.zoom(ZOOM_STEP) }),
        iconButton("minus", "Zoom out", { onclick: () => camera.zoom(1 / ZOOM_STEP) }),
        iconButton("fit", "Show it all", { onclick: () => camera.zoomToFit() }),
      ),
    );
  };
});

// Which part of a large drawing is in view, and the gestures that move it.

import { redraw } from "../../lib/dom.js";

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const CLOSEST = 2;
const CLOSEST_FIT = 1.1;
const MARGIN = 24;
const KEPT_IN_VIEW = 80;
const DRAG_THRESHOLD = 5;
export const ZOOM_STEP = 1.4;
/** @type {Record<string, [x: number, y: number]>} */
export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** A point of the drawing is shown at `scale` times its place, plus `x` and `y`. */
export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  width = 0;
  height = 0;
  drawing = { width: 1, height: 1 };
  /** Whether it is where somebody put it. */
  isSteered = false;
  /** @type {Map<number, {x: number, y: number}>} */
  #pointers = new Map();
  wasDragged = false;

  get fittingScale() {
    const { width, height } = this.drawing;
    return Math.min((this.width - MARGIN) / width, (this.height - MARGIN) / height, CLOSEST_FIT);
  }

  /** @param {Box} box */
  sees({ x, y, width, height }, margin = 0) {
    const [left, top] = [x * this.scale + this.x, y * this.scale + this.y];
    return (
      left < this.width + margin &&
      top < this.height + margin &&
      left + width * this.scale > -margin &&
      top + height * this.scale > -margin
    );
  }

  /**
   * As near to the middle as leaves no needless blank at the sides.
   * @param {Box} box
   * @param {number} scale
   */
  show(box, scale) {
    const offset = (/** @type {"x" | "y"} */ axis, /** @type {"width" | "height"} */ size) => {
      const spare = this[size] - this.drawing[size] * scale;
      const wanted =
        this[size] / 2 - box[axis] * scale - Math.min(box[size] * scale, this[size] - MARGIN) / 2;
      return Math.round(spare > 0 ? spare / 2 : clamp(wanted, spare, 0));
    };
    [this.x, this.y, this.scale] = [offset("x", "width"), offset("y", "height"), scale];
  }

  fit() {
    this.show({ x: 0, y: 0, ...this.drawing }, this.fittingScale);
  }

  /**
   * Moves no further than it must.
   * @param {Box} box
   */
  include(box) {
    const shift = (/** @type {"x" | "y"} */ axis, /** @type {"width" | "height"} */ size) => {
      const start = box[axis] * this.scale + this[axis];
      return Math.max(Math.min(0, this[size] - MARGIN - start - box[size] * this.scale), MARGIN - start);
    };
    this.pan(shift("x", "width"), shift("y", "height"));
  }

  /**
   * @param {number} right
   * @param {number} down
   */
  pan(right, down) {
    const { width, height } = this.drawing;
    this.x = clamp(this.x + right, KEPT_IN_VIEW - width * this.scale, this.width - KEPT_IN_VIEW);
    this.y = clamp(this.y + down, KEPT_IN_VIEW - height * this.scale, this.height - KEPT_IN_VIEW);
    this.isSteered = true;
  }

  /** @param {number} factor */
  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const before = this.scale;
    this.scale = clamp(before * factor, Math.min(this.fittingScale, 0.5, before), CLOSEST);
    const shrunk = 1 - this.scale / before;
    this.pan((x - this.x) * shrunk, (y - this.y) * shrunk);
  }

  /**
   * @param {number} factor
   * @param {MouseEvent} event
   */
  zoomAt(factor, event, { x, y } = /** @type {{x: number, y: number}} */ (event)) {
    const { left, top } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    this.zoom(factor, x - left, y - top);
  }

  /** @param {PointerEvent} event */
  #drag(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    if (!event.buttons) return void this.#pointers.delete(event.pointerId); // it was released outside
    const { x, y } = event;
    if (!this.wasDragged && Math.hypot(x - last.x, y - last.y) < DRAG_THRESHOLD) return;
    this.wasDragged = true;
    /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId); // so no link is clicked
    const other = [...this.#pointers.values()].find((pointer) => pointer !== last);
    this.pan((x - last.x) / this.#pointers.size, (y - last.y) / this.#pointers.size);
    if (other) {
      const factor =
        Math.hypot(x - other.x, y - other.y) / (Math.hypot(last.x - other.x, last.y - other.y) || 1);
      this.zoomAt(factor, event, { x: (x + other.x) / 2, y: (y + other.y) / 2 });
    }
    this.#pointers.set(event.pointerId, { x, y });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    const { key } = event;
    if (key in ARROWS) this.pan(-KEPT_IN_VIEW * ARROWS[key][0], -KEPT_IN_VIEW * ARROWS[key][1]);
    else if (key === "+" || key === "=") this.zoom(ZOOM_STEP);
    else if (key === "-") this.zoom(1 / ZOOM_STEP);
    else if (key === "0") this.zoomToFit();
    else return;
    event.preventDefault();
  }

  zoomToFit() {
    this.fit();
    this.isSteered = true;
  }

  /**
   * The props of the element that it looks through.
   * @param {import("../../lib/events.js").Owner} owner
   */
  controls(owner) {
    const observer = new ResizeObserver(([{ contentRect }]) => {
      [this.width, this.height] = [contentRect.width, contentRect.height];
      redraw();
    });
    owner.onRemove(() => observer.disconnect());
    const release = (/** @type {PointerEvent} */ event) => this.#pointers.delete(event.pointerId);
    return {
      ref: (/** @type {Element} */ element) => observer.observe(element),
      onpointerdown: (/** @type {PointerEvent} */ { pointerId, button, x, y }) => {
        if (!this.#pointers.size) this.wasDragged = false;
        if (!button) this.#pointers.set(pointerId, { x, y });
      },
      onpointermove: (/** @type {PointerEvent} */ event) => this.#drag(event),
      onpointerup: release,
      onpointercancel: release,
      ondragstart: (/** @type {Event} */ event) => event.preventDefault(),
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#press(event),
      onwheel: (/** @type {WheelEvent} */ event) => {
        event.preventDefault();
        // A pinch on a trackpad arrives as the wheel with Ctrl.
        if (event.ctrlKey || event.metaKey) this.zoomAt(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event);
        else if (event.shiftKey) this.pan(-event.deltaX - event.deltaY, 0);
        else this.pan(-event.deltaX, -event.deltaY);
      },
    };
  }
}

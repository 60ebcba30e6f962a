// The scrolling part of the log viewer. It keeps the reader's place while lines come and go around it.

import { afterDraw, h, redraw } from "../lib/dom.js";
import { zoneName } from "../lib/format.js";
import { button } from "../parts/basics.js";
import { entriesOf, logRow } from "./log-lines.js";

const AT_BOTTOM_PX = 6;
const PAGE_AHEAD_PX = 1500;

export class LogPane {
  /** @type {HTMLElement | undefined} */
  #element;
  #top = 0;
  /** @type {Map<number, boolean>} */
  #folded = new Map();
  #toggles = 0;
  /** @type {number | null} */
  #toReveal = null;
  /** @type {unknown[]} */
  #inputs = [];
  #tree = h("div");

  /**
   * @param {import("./log-window.js").LogWindow} log
   * @param {(offset: number) => string} linkTo
   */
  constructor(log, linkTo) {
    this.log = log;
    this.linkTo = linkTo;
  }

  /** @param {number} offset */
  async reveal(offset) {
    if (!(await this.log.moveTo(offset))) return;
    this.#toReveal = offset;
    this.#inputs = []; // it may be in a folded group
    redraw();
  }

  /**
   * @param {{chosen: number | null, sought: RegExp | null, wraps: boolean, hasTimes: boolean}} options
   */
  draw({ chosen, sought, wraps, hasTimes }) {
    const { log } = this;
    const inputs = [
      log.lines,
      log.start,
      log.isAtEnd,
      chosen,
      sought,
      wraps,
      hasTimes,
      zoneName(),
      this.#toggles,
    ];
    const isSame = inputs.every((input, at) => input === this.#inputs[at]);
    const anchor = isSame ? undefined : this.#rowInView();
    const was = anchor && this.#placeOf(anchor);
    afterDraw(() => this.#settle(anchor, was));
    if (isSame) return this.#tree;
    this.#inputs = inputs;
    const more = (/** @type {string} */ label, /** @type {"earlier" | "later"} */ way) =>
      button(label, { key: way, class: "quiet small log-more", onclick: () => this.#page(way) });
    this.#tree = h(
      ".log-lines.log-pane",
      {
        class: `${wraps ? "" : "is-unwrapped"} ${hasTimes ? "" : "is-timeless"}`,
        role: "region",
        "aria-label": "Lines of the log",
        tabindex: 0,
        ref: (element) => {
          this.#element = element;
          this.#settle();
        },
        onscroll: () => this.#scrolled(),
      },
      h(
        ".log-rows",
        null,
        log.start > 0 && more("Earlier lines", "earlier"),
        this.#rows(chosen, sought),
        !log.isAtEnd && more("Later lines", "later"),
      ),
    );
    return this.#tree;
  }

  /**
   * @param {number | null} chosen
   * @param {RegExp | null} sought
   */
  #rows(chosen, sought) {
    const rows = [];
    const folded = new Map();
    let hiddenUntil = -1;
    for (const entry of entriesOf(this.log.lines)) {
      const { group, line } = entry;
      if (group) {
        const wanted = this.#toReveal ?? -1;
        const isFolded = this.#folded.get(line.offset) ?? (group.isClosed && !group.hasTrouble);
        folded.set(line.offset, isFolded && !(line.offset < wanted && wanted <= group.last));
      }
      if (line.offset <= hiddenUntil) continue;
      const isFolded = folded.get(line.offset);
      if (group && isFolded) hiddenUntil = group.last;
      const isChosen = line.offset === chosen;
      rows.push(logRow(entry, { sought, isChosen, isFolded, linkTo: this.linkTo, toggle: this.#toggle }));
    }
    this.#folded = folded;
    return rows;
  }

  #toggle = (/** @type {number} */ offset) => {
    this.#folded.set(offset, !this.#folded.get(offset));
    this.#toggles++;
    this.log.isFollowing &&= !this.log.outcome && !!this.#folded.get(offset);
  };

  /** @param {"earlier" | "later"} way */
  #page(way) {
    this.log.isFollowing = false;
    return this.log.page(way);
  }

  #allRows() {
    return [.../** @type {NodeListOf<HTMLElement>} */ (this.#element?.querySelectorAll(".log-line") ?? [])];
  }

  #rowInView() {
    const top = this.#element?.scrollTop ?? 0;
    if (this.log.isFollowing) return undefined;
    return this.#allRows().find((row) => row.offsetTop + row.offsetHeight > top);
  }

  /** @param {HTMLElement} row */
  #placeOf(row) {
    return row.offsetTop - (this.#element?.scrollTop ?? 0);
  }

  /**
   * @param {HTMLElement} [anchor] a row that was in view before the drawing
   * @param {number} was its place then
   */
  #settle(anchor, was = 0) {
    const [pane, wanted] = [this.#element, this.#toReveal];
    if (!pane?.isConnected) return;
    pane.style.setProperty("--above", `${Math.round(pane.getBoundingClientRect().top + scrollY)}px`);
    if (wanted !== null) {
      this.#toReveal = null;
      const row = this.#allRows().findLast((one) => Number(one.dataset.offset) <= wanted);
      const place = row ? this.#placeOf(row) : -1;
      if (place < 0 || place > pane.clientHeight - 20)
        pane.scrollTop = (row?.offsetTop ?? 0) - pane.clientHeight / 3;
      row?.querySelector("mark")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    } else if (this.log.isFollowing) pane.scrollTop = pane.scrollHeight;
    else if (anchor?.isConnected && this.#placeOf(anchor) !== was) pane.scrollTop = anchor.offsetTop - was;
    else return;
    this.#top = pane.scrollTop;
  }

  #scrolled() {
    if (!this.#element) return;
    const { scrollTop, scrollHeight, clientHeight } = this.#element;
    const [moved, below] = [scrollTop - this.#top, scrollHeight - clientHeight - scrollTop];
    this.#top = scrollTop;
    if (!moved) return;
    if (moved > 0 || below > AT_BOTTOM_PX) this.log.isFollowing = this.log.isAtEnd && below <= AT_BOTTOM_PX;
    if (this.log.isFollowing) return;
    if ((moved < 0 ? scrollTop : below) < PAGE_AHEAD_PX)
      return this.log.page(moved < 0 ? "earlier" : "later");
  }
}

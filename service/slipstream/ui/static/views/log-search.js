// One search through a whole log, which the server makes piece by piece.

import { ApiError, call, LOG } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { figure } from "../lib/format.js";

export const LONGEST_SEARCH = 200;
const MATCHES_AHEAD = 5000;

export class LogSearch {
  /** @type {number[]} Where the matching lines begin, in order. */
  offsets = [];
  isComplete = false;
  problem = "";
  #next = 0;
  #wanted = MATCHES_AHEAD;
  #isDropped = false;
  /** @type {Promise<void> | null} */
  #running = null;

  /**
   * @param {import("./log-window.js").TryRef} which
   * @param {string} text
   * @param {boolean} matchCase
   * @param {(offset: number) => void} onFirstMatch
   */
  constructor(which, text, matchCase, onFirstMatch) {
    this.query = { ...which, text, match_case: matchCase, limit: 1000 };
    this.pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), matchCase ? "gu" : "giu");
    this.onFirstMatch = onFirstMatch;
  }

  drop() {
    this.#isDropped = true;
  }

  /** Goes on from where it stopped, as when the log has grown. */
  advance() {
    this.#running ??= this.#scan().finally(() => {
      this.#running = null;
      redraw();
    });
    return this.#running;
  }

  async #scan() {
    this.problem = "";
    try {
      while (!this.#isDropped && this.offsets.length < this.#wanted) {
        const found = await call("get", `${LOG}/search`, { ...this.query, offset: this.#next });
        if (this.#isDropped) return;
        const isFirst = !this.offsets.length && found.matches.length > 0;
        this.offsets.push(...found.matches.map((line) => line.offset));
        this.#next = found.next_offset ?? found.size;
        this.isComplete = found.next_offset === null;
        if (isFirst) this.onFirstMatch(this.offsets[0]);
        if (this.isComplete) return;
        redraw();
      }
      this.isComplete = false;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.problem = error.message;
    }
  }

  /**
   * The match after `offset`, or else the first. None if the search was dropped meanwhile.
   * @param {number} offset
   * @returns {Promise<number | undefined>}
   */
  async after(offset) {
    const next = () => this.offsets.find((one) => one > offset);
    if (next() === undefined) {
      this.#wanted = this.offsets.length + MATCHES_AHEAD;
      await this.advance();
    }
    return this.#isDropped ? undefined : (next() ?? this.offsets[0]);
  }

  /**
   * The match before `offset`, or else the last that is known.
   * @param {number} offset
   */
  before(offset) {
    return this.offsets.findLast((one) => one < offset) ?? this.offsets.at(-1);
  }

  /** @param {number | null} chosen */
  summary(chosen) {
    if (this.problem) return `The search failed: ${this.problem}`;
    if (!this.offsets.length) return this.isComplete ? "No matches" : "Searching…";
    const count = figure(this.offsets.length) + (this.isComplete ? "" : "+");
    const place = this.offsets.indexOf(chosen ?? -1) + 1;
    return place ? `${figure(place)} of ${count}` : `${count} found`;
  }
}

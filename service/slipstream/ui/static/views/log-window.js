// An unbroken stretch of a log, of bounded size, that can be moved through it or follow its end.

import { call, KEEPALIVE_SECONDS, LOG, SILENCE_MS, socketTo } from "../lib/api.js";
import { redraw } from "../lib/dom.js";

/** @typedef {import("../parts/runs.js").TaskRef & {try_number: number}} TryRef */
/** @typedef {{content: Api["LogLine"][], start: number, end: number}} Piece */
/** @typedef {({type: "lines"} & Piece) | {type: "end", state: string | null} | {type: "keepalive"}} Message */

const MOST_LINES = 2000;
const FOLLOWED_LINES = 600;
const MOST_BYTES = 400_000;
const PAGE_BYTES = 20_000;
const TAIL_BYTES = 66_000; // more than the longest line, so that a tail is never empty
const BURST_BYTES = 150_000;
const REST_MS = 400;
const RETRY_MS = 1000;

export class LogWindow {
  /** @type {Api["LogLine"][]} A new array after each change. */
  lines = [];
  start = 0;
  end = 0;
  /** The least that the log's size can be. */
  size = 0;
  /** Nothing is known to follow the last line. */
  isAtEnd = false;
  /** The reader is at the bottom, so lines may be dropped from the top. */
  isFollowing = false;
  isLost = false;
  /** @type {{state: string | null} | null} */
  outcome = null;
  /** @type {WebSocket | undefined} */
  #socket;
  #timer = 0;
  #moves = 0;
  #isPaging = false;
  #isClosed = false;

  /**
   * @param {TryRef} which
   * @param {() => void} onGrowth
   */
  constructor(which, onGrowth) {
    this.which = which;
    this.onGrowth = onGrowth;
  }

  close() {
    this.#isClosed = true;
    this.#moves++;
    this.#hangUp();
  }

  toEnd() {
    this.#moves++;
    this.isAtEnd = this.isFollowing = true;
    this.listen();
  }

  /**
   * Brings the line at `offset` into the window. False if another move overtook this one.
   * @param {number} offset
   */
  async moveTo(offset) {
    const move = ++this.#moves;
    this.isFollowing = false;
    if (this.start <= offset && offset < this.end) return true;
    const [before, after] = await Promise.all([
      this.#read({ before: offset }),
      this.#read({ after: offset }),
    ]);
    if (move !== this.#moves) return false;
    this.#moves++; // a page that was asked for meanwhile belongs elsewhere
    this.isFollowing = false;
    this.#replace(before);
    this.#take(after);
    return true;
  }

  /** @param {"earlier" | "later"} way */
  async page(way) {
    const { start, end } = this;
    if (this.#isPaging || (way === "earlier" ? !start : this.isAtEnd)) return;
    const move = this.#moves;
    this.#isPaging = true;
    try {
      const piece = await this.#read(way === "earlier" ? { before: start } : { after: end });
      if (move !== this.#moves) return;
      if (way === "earlier" && start === this.start) this.#prepend(piece);
      if (way === "later" && end === this.end) this.#take(piece);
    } finally {
      this.#isPaging = false;
    }
  }

  /** Asks for what follows the last line, if that is the log's last. */
  listen() {
    this.#hangUp();
    if (!this.isAtEnd || this.#isClosed) return;
    // A follower that has fallen far behind skips ahead. What it skipped is read when it scrolls up.
    const from = { offset: this.end, tail_bytes: this.isFollowing ? TAIL_BYTES : null };
    const socket = socketTo(`${LOG}/follow`, { ...this.which, ...from, keepalive: KEEPALIVE_SECONDS });
    let heard = 0;
    const lose = () => {
      this.isLost = true;
      this.#listenIn(RETRY_MS);
      redraw();
    };
    this.#socket = socket;
    this.#timer = setTimeout(lose, SILENCE_MS);
    socket.onclose = lose;
    socket.onmessage = ({ data }) => {
      /** @type {Message} */
      const message = JSON.parse(data);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(lose, SILENCE_MS);
      this.isLost = false;
      if (message.type === "end") {
        this.outcome = message;
        this.#hangUp();
      } else if (message.type === "lines") {
        this.#hear(message);
        heard += message.end - message.start;
        // Starting anew after each burst bounds both the work and the lag, however fast the task prints.
        if (heard > BURST_BYTES) this.#listenIn(REST_MS);
      }
      redraw();
    };
  }

  /** @param {number} pause */
  #listenIn(pause) {
    this.#hangUp();
    this.#timer = setTimeout(() => this.listen(), pause);
  }

  #hangUp() {
    const socket = this.#socket;
    clearTimeout(this.#timer);
    this.#socket = undefined;
    if (!socket) return;
    socket.onmessage = socket.onclose = null;
    socket.onopen = () => socket.close(); // closing it sooner is reported as an error
    if (socket.readyState === WebSocket.OPEN) socket.close();
  }

  /** @param {Piece} piece */
  #hear(piece) {
    this.size = Math.max(this.size, piece.end);
    this.onGrowth();
    const fits =
      piece.start === this.end &&
      !isTooMuch(this.lines.length + piece.content.length, piece.end - this.start);
    if (!(fits || this.isFollowing)) return this.#leaveEnd();
    if (piece.start !== this.end) this.#replace({ content: [], start: piece.start, end: piece.start });
    this.#append(piece);
  }

  #leaveEnd() {
    this.isAtEnd = this.isFollowing = this.isLost = false;
    this.#hangUp();
  }

  /** @param {{before: number} | {after: number}} where */
  async #read(where) {
    const piece = await call("get", `${LOG}/range`, { ...this.which, ...where, size: PAGE_BYTES });
    this.size = Math.max(this.size, piece.size);
    return piece;
  }

  /** @param {Api["LogRange"]} piece which follows the last line */
  #take(piece) {
    if (piece.start === this.end) this.#append(piece);
    else this.#replace(piece);
    this.#leaveEnd();
    this.isAtEnd = piece.end >= piece.size || !piece.content.length;
    this.listen();
  }

  /** @param {Piece} piece */
  #replace({ content, start, end }) {
    [this.lines, this.start, this.end] = [content, start, end];
  }

  /** @param {Piece} piece */
  #append({ content, end }) {
    const lines = this.lines.concat(content);
    const least = this.isFollowing ? lines.length - FOLLOWED_LINES : 0;
    const first = lines.findIndex(
      (line, at) => at >= least && !isTooMuch(lines.length - at, end - line.offset),
    );
    this.#replace({ content: lines.slice(first), start: lines[first]?.offset ?? end, end });
  }

  /** @param {Piece} piece */
  #prepend({ content, start, end }) {
    if (end !== this.start) {
      this.start = 0; // the file is gone, so there is nothing earlier to ask for
      return;
    }
    const lines = content.concat(this.lines);
    const past = lines.findIndex((line, at) => isTooMuch(at + 1, line.offset - start));
    if (past < 0) return this.#replace({ content: lines, start, end: this.end });
    this.#replace({ content: lines.slice(0, past), start, end: lines[past].offset });
    this.#leaveEnd();
  }
}

/**
 * @param {number} lines
 * @param {number} bytes
 */
function isTooMuch(lines, bytes) {
  return lines > MOST_LINES || bytes > MOST_BYTES;
}

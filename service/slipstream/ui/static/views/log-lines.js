// Lines of a log, with their times, levels, tracebacks and groups.

import { h } from "../lib/dom.js";
import { stamp, zoneName } from "../lib/format.js";
import { icon } from "../parts/icons.js";
import { plainText, richText } from "./log-text.js";

/** @typedef {Api["LogLine"]} Line */
/** @typedef {"" | "warning" | "error" | "trace"} Tone */
/**
 * @typedef {object} Entry
 * @property {Line} line
 * @property {Tone} tone
 * @property {number} depth how many groups it is in
 * @property {Group} [group] the one that it opens
 */
/** @typedef {{title: string, last: number, isClosed: boolean, hasTrouble: boolean}} Group */
/**
 * @typedef {object} Look
 * @property {RegExp | null} [sought]
 * @property {boolean} [isChosen]
 * @property {boolean} [isFolded]
 * @property {(offset: number) => string} [linkTo]
 * @property {(offset: number) => void} [toggle]
 */

const LEVEL = /\b(?:(ERROR|CRITICAL|FATAL)|WARN(?:ING)?|(INFO|DEBUG))\b|\b[A-Z]\w*Warning: /;
const LEVEL_WITHIN = 120;
const TRACE = /Traceback \(most recent call last\):$|^[ |]+File ".*", line \d+/;
const MARKER = /^(?:[A-Z]+ \S+: )?(?:::|##\[)(end)?group(?:::|\])(.*)/;
const DEEPEST = 6;
/** @type {WeakMap<Line, {made: string, tree: import("../lib/dom.js").ElementTree}>} */
const rows = new WeakMap();
let lastStamp = { of: "", text: "" };

/**
 * @param {string} text
 * @param {Tone} before
 * @returns {Tone}
 */
function toneOf(text, before) {
  if (TRACE.test(text) || (before === "trace" && /^\s/.test(text))) return "trace";
  if (before === "trace") return "error"; // the exception itself
  const [level, isError, isQuiet] = LEVEL.exec(text.slice(0, LEVEL_WITHIN)) ?? [];
  return !level || isQuiet ? "" : isError ? "error" : "warning";
}

/** @param {Line[]} lines */
export function entriesOf(lines) {
  /** @type {Entry[]} */
  const entries = [];
  /** @type {Group[]} */
  const open = [];
  for (const line of lines) {
    const text = plainText(line.event);
    const [marker, isEnd, title] = MARKER.exec(text) ?? [];
    const tone = marker ? "" : toneOf(text, entries.at(-1)?.tone ?? "");
    for (const group of open) {
      group.last = line.offset;
      group.hasTrouble ||= !!tone;
    }
    if (isEnd) {
      const ended = open.pop();
      if (ended) ended.isClosed = true;
      continue;
    }
    const group = marker ? { title, last: line.offset, isClosed: false, hasTrouble: false } : undefined;
    entries.push({ line, tone, depth: Math.min(open.length, DEEPEST), group });
    if (group) open.push(group);
  }
  return entries;
}

/** @param {string} timestamp */
function clock(timestamp) {
  const of = timestamp.slice(0, 19) + zoneName();
  if (lastStamp.of !== of) lastStamp = { of, text: Date.parse(timestamp) ? stamp(timestamp) : "" };
  const title = `${lastStamp.text}${timestamp.slice(19, 23)} ${zoneName()}`;
  return h("time", { datetime: timestamp, title }, lastStamp.text.slice(11) || "?");
}

/**
 * The same tree for as long as it would look the same.
 * @param {Entry} entry
 * @param {Look} look
 */
export function logRow({ line, tone, depth, group }, { sought = null, isChosen, isFolded, linkTo, toggle }) {
  const made = [zoneName(), tone, depth, sought, isChosen, isFolded].join();
  const known = rows.get(line);
  if (known?.made === made) return known.tree;
  const { offset, timestamp } = line;
  const text = richText(group ? group.title || "Group" : line.event, sought);
  const fold = { type: "button", "aria-expanded": !isFolded, onclick: () => toggle?.(offset) };
  const tree = h(
    ".log-line",
    { key: offset, class: tone && `is-${tone}`, "data-offset": offset, "aria-current": isChosen || null },
    h(
      linkTo ? "a.log-time" : "span.log-time",
      linkTo && { href: linkTo(offset), tabindex: -1 },
      clock(timestamp),
    ),
    h(
      "span.log-text",
      { style: depth ? { "margin-left": `${2 * depth}ch` } : undefined },
      !group
        ? text
        : h(
            toggle ? "button.log-group" : "span.log-group",
            toggle && fold,
            icon(isFolded ? "right" : "down"),
            text,
          ),
    ),
  );
  rows.set(line, { made, tree });
  return tree;
}

/** @param {Line[]} lines */
export function logLines(lines) {
  return h(
    ".log-lines",
    null,
    entriesOf(lines).map((entry) => logRow(entry, {})),
  );
}

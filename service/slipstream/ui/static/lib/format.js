// Times, durations and counts in words.

import { preferences } from "./session.js";

/** @typedef {string | number | Date} When */
/** @type {Map<string, Intl.DateTimeFormat>} */
const formats = new Map();
const LOCAL_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export const zoneName = () => (preferences.zone === "UTC" ? "UTC" : LOCAL_ZONE);

/**
 * As "2024-03-01 14:30:05". Slice it for less.
 * @param {When} when
 */
export function stamp(when, timeZone = zoneName()) {
  const format =
    formats.get(timeZone) ??
    new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  formats.set(timeZone, format);
  return format.format(new Date(when));
}

/** @param {When} when */
export const minute = (when) => stamp(when).slice(0, -3);

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  const [size, unit, part, partUnit] =
    whole < 3600 ? [60, "min", 1, "s"] : whole < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((whole % size) / part);
  return `${Math.floor(whole / size)} ${unit}${rest ? ` ${rest} ${partUnit}` : ""}`;
}

/**
 * How long a run or a try took, or has taken so far, in seconds.
 * @param {{start_date: string | null, end_date: string | null}} times
 */
export function elapsed({ start_date, end_date }) {
  return start_date ? ((end_date ? Date.parse(end_date) : Date.now()) - Date.parse(start_date)) / 1000 : null;
}

/** @param {{start_date: string | null, end_date: string | null}} times */
export function took(times) {
  const seconds = elapsed(times);
  return seconds === null
    ? ""
    : span(times.end_date ? seconds : Math.floor(seconds)).replace(/^0 ms$|\.0(?= s)/, (zero) =>
        zero === ".0" ? "" : "0 s",
      );
}

const RELATIVE = new Intl.RelativeTimeFormat("en");
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["year", 31_557_600],
  ["month", 2_629_800],
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

/**
 * As "5 minutes ago" or "in 3 hours".
 * @param {When} when
 */
export function relative(when) {
  const seconds = (new Date(when).getTime() - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= 1.5 * size) ?? ["minute", 60];
  if (Math.abs(seconds) < 60) return seconds > 1 ? `in ${Math.round(seconds)} s` : "just now";
  return RELATIVE.format(Math.round(seconds / size), unit);
}

/**
 * The period that a run covers, or "" if it has no width.
 * @param {When | null} from
 * @param {When | null} to
 */
export function period(from, to) {
  if (!from || !to || +new Date(from) === +new Date(to)) return "";
  const [first, last] = [minute(from), minute(to)];
  if (first.endsWith("00:00") && last.endsWith("00:00"))
    return `${first.slice(0, 10)} → ${last.slice(0, 10)}`;
  return `${first} → ${first.slice(0, 10) === last.slice(0, 10) ? last.slice(11) : last}`;
}

/** @param {number} count */
export const figure = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun, plural = `${noun}s`) {
  return `${figure(count)} ${count === 1 ? noun : plural}`;
}

const NAME_FIRST = /^(?!(it|there|this|that|nothing) )\w+ (has|is|was|does|cannot) /;

/**
 * The API's messages begin in lower case, to follow a command's name. A name, as in "orders has no run", stays so.
 * @param {string} text
 */
export const sentence = (text) =>
  /^[a-z]+ /.test(text) && !NAME_FIRST.test(text) ? text[0].toUpperCase() + text.slice(1) : text;

/** @param {string | null | undefined} state in filters and counts, the API calls no state "none" */
export const stateName = (state) => (!state || state === "none" ? "not started" : state.replaceAll("_", " "));

/** @param {number} count */
export function bytes(count) {
  const power = [999.5, 999_500, 999_500_000].filter((least) => count >= least).length;
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {unknown} value text stays as it is, and all else becomes JSON */
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

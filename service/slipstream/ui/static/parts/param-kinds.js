// Which control a param's JSON Schema calls for, and how that control's text becomes a value and back.

import { parseExactly } from "../lib/api.js";
import { stamp } from "../lib/format.js";

/**
 * @typedef {object} Schema
 * @property {string | string[]} [type]
 * @property {string} [format]
 * @property {string} [title]
 * @property {string} [description]
 * @property {string} [description_md]
 * @property {string} [section]
 * @property {unknown} [const]
 * @property {unknown[]} [enum]
 * @property {unknown[]} [examples]
 * @property {Record<string, unknown>} [values_display]
 * @property {Schema} [items]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {number} [exclusiveMinimum]
 * @property {number} [exclusiveMaximum]
 * @property {number} [minLength]
 * @property {number} [maxLength]
 */
/** @typedef {{value: unknown, description: string | null, schema: Schema, required?: boolean}} Param */
/**
 * @typedef {object} Kind
 * @property {"text" | "long" | "number" | "date" | "moment" | "flag" | "choice" | "choices" | "lines" | "json"} control
 * @property {(value: unknown) => string} write
 * @property {(text: string) => unknown} read throws a SyntaxError that says what to type
 * @property {unknown} [blank] what an empty control means, if it can mean anything but null
 * @property {string} [advice]
 * @property {unknown[]} [options]
 */

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

export const json = (/** @type {unknown} */ value) => JSON.stringify(value);
export const plain = (/** @type {unknown} */ value) => (typeof value === "string" ? value : json(value));

/**
 * Goes by the JSON text, since a number that is kept as written is an object.
 * @param {unknown} value
 */
export function typeOf(value) {
  /** @type {Record<string, string>} */
  const byStart = { '"': "string", "[": "array", "{": "object", t: "boolean", f: "boolean", n: "null" };
  return byStart[json(value)[0]] ?? "number";
}

export const typesOf = (/** @type {Schema} */ schema) => [schema.type ?? []].flat();

/** @param {string} text */
function readNumber(text) {
  if (!NUMBER.test(text.trim())) throw new SyntaxError("Type a number, such as 12 or 0.5.");
  return parseExactly(text);
}

/** @type {Kind} */
const TEXT = { control: "text", write: String, read: (text) => text, blank: "" };
/** @type {Kind} */
const ANY = {
  control: "json",
  write: (value) => JSON.stringify(value, null, 2),
  read: parseExactly,
  advice: "As JSON.",
};
/** @type {Kind} */
const LINES = {
  control: "lines",
  write: (value) => [value].flat().join("\n"),
  read: (text) => text.split("\n").filter(Boolean),
  blank: [],
  advice: "One on each line.",
};
/** @type {Kind} */
const MOMENT = {
  control: "moment",
  write: (value) => stamp(String(value), "UTC").replace(" ", "T").replace(/:00$/, ""),
  read: (text) => `${text.length > 16 ? text : `${text}:00`}+00:00`,
  advice: "In UTC.",
};

/**
 * @param {"flag" | "choice" | "choices"} control
 * @param {unknown[]} offered
 * @param {unknown[]} chosen shown even if they are not on offer
 * @returns {Kind}
 */
function among(control, offered, chosen) {
  const options = [...new Map([...offered, ...chosen].map((one) => [json(one), one])).values()];
  return { control, options: options.filter((one) => one !== null), write: json, read: parseExactly };
}

/**
 * @param {Schema} schema
 * @param {string} text
 * @returns {Kind}
 */
function kindOfString({ format }, text) {
  if (format === "date" && /^(\d{4}-\d\d-\d\d)?$/.test(text))
    return { ...TEXT, control: "date", blank: undefined };
  if (format === "date-time" && (!text || (/(Z|[+-]\d\d:\d\d)$/.test(text) && Date.parse(text))))
    return MOMENT;
  if (format === "multiline" || text.includes("\n")) return { ...TEXT, control: "long" };
  return format === "time" ? { ...TEXT, advice: "Such as 14:30:00." } : TEXT;
}

/**
 * @param {Schema} schema
 * @param {unknown[]} items
 * @returns {Kind}
 */
function kindOfArray(schema, items) {
  const offered =
    schema.items?.enum ?? [schema.examples ?? []].flat().filter((one) => typeOf(one) !== "array");
  if (offered.length) return { ...among("choices", offered, items), blank: [] };
  const holdsText = schema.items ? schema.items.type === "string" : schema.type || items.length;
  return holdsText && items.every((item) => typeof item === "string" && /^.+$/.test(item)) ? LINES : ANY;
}

/**
 * A value that the schema's own control could not hold whole is edited as JSON.
 * @param {Schema} schema
 * @param {unknown} value null if there is none
 * @returns {Kind}
 */
export function kindOf(schema, value) {
  if (Array.isArray(schema.enum)) return among("choice", schema.enum, [value]);
  const declared = new Set(typesOf(schema).map((type) => (type === "integer" ? "number" : type)));
  const isNullable = declared.delete("null");
  const isOpen = ["anyOf", "oneOf", "allOf", "$ref"].some((keyword) => keyword in schema);
  if (value !== null) declared.add(typeOf(value));
  const [type = "string", other] = declared;
  if (other || isOpen || type === "object") return ANY;
  if (type === "boolean") return among(isNullable || value === null ? "choice" : "flag", [true, false], []);
  if (type === "number") return { control: "number", write: json, read: readNumber };
  if (type === "array") return kindOfArray(schema, Array.isArray(value) ? value : []);
  return kindOfString(schema, String(value ?? ""));
}

// A form made from params, with JSON as its other view. Triggers, backfills and approvals use it.

import { MASK, parseExactly } from "../lib/api.js";
import { afterDraw, h, redraw } from "../lib/dom.js";
import { bound } from "./forms.js";
import { paramField } from "./param-field.js";
import { json, kindOf, plain, typeOf, typesOf } from "./param-kinds.js";
import { checkedField, complaint, MASKED, problemIn } from "./problems.js";

/** @typedef {import("./param-kinds.js").Param} Param */
/** @typedef {import("../lib/api.js").ApiError} ApiError */
/** @typedef {Record<string, unknown>} Values */
/** @typedef {ReturnType<typeof draftOf>} Draft */

const UNSTORABLE = /^"<\w+>"$/; // how the API shows a default that JSON cannot hold
let drafts = 0;

/**
 * @param {string} name
 * @param {Param} param
 * @param {Values} given
 */
function draftOf(name, param, given) {
  const { schema } = param;
  const isGiven = Object.hasOwn(given, name);
  const usual = "const" in schema ? schema.const : param.value;
  const isDefaultHidden = json([name, usual]).includes(MASK) || UNSTORABLE.test(json(usual));
  const value = isGiven && !("const" in schema) ? given[name] : isDefaultHidden ? null : usual;
  const kind = kindOf(schema, value);
  const types = typesOf(schema);
  const allowsNull = Array.isArray(schema.enum) ? schema.enum.includes(null) : types.includes("null");
  const isNullable = allowsNull || (!types.length && param.value === null && !param.required);
  const text = value === null ? "" : kind.write(value);
  const id = `param-${++drafts}`;
  return { id, name, param, kind, value, text, initial: text, isGiven, isDefaultHidden, isNullable };
}

/**
 * No value means that the default is left to the server.
 * @param {Draft} draft
 * @returns {{value?: unknown, problem?: string, isMissing?: boolean}}
 */
function read({ text, initial, value, kind, param, isGiven, isDefaultHidden, isNullable }) {
  if (text === initial && (value !== null || (isGiven && isNullable))) return { value };
  if (text === "") {
    if (isDefaultHidden) return {};
    if (isNullable) return { value: null };
    if (kind.blank !== undefined && !param.required && param.value !== null) return { value: kind.blank };
    return { problem: "A value is required.", isMissing: true };
  }
  try {
    return { value: kind.read(text) };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    return { problem: error.message };
  }
}

/**
 * @param {string} text
 * @returns {{values?: Values, problem?: string}}
 */
function readObject(text) {
  try {
    const values = parseExactly(text.trim() || "{}");
    return typeOf(values) === "object"
      ? { values }
      : { problem: 'It must be an object, such as {"name": 1}.' };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    return { problem: error.message };
  }
}

/**
 * Moves to the first field that is wrong, once it shows so.
 * @param {string} [within] a selector
 */
export function focusProblem(within = "dialog") {
  afterDraw(() =>
    /** @type {HTMLElement | null} */ (document.querySelector(`${within} [aria-invalid]`))?.focus(),
  );
  redraw();
}

/**
 * @param {Record<string, unknown>} described params, as the API shows them
 * @param {object} how
 * @param {string} how.label
 * @param {string} how.field the request's name for the values
 * @param {Values} [how.given] values to start from, as the API showed them
 * @param {boolean} [how.withDefaults] to send also the values that were left as they are
 */
export function paramsForm(described, { label, field, given = {}, withDefaults = false }) {
  const params = Object.entries(/** @type {Record<string, Param>} */ (described));
  const showsMasks = json([
    given,
    params.map(([, { schema }]) => [schema.enum, schema.examples, schema.items]),
  ]).includes(MASK);
  const isMasked = (/** @type {unknown} */ value) => showsMasks && json([value]).includes(MASK);
  const source = { text: "" };
  let [isJson, isInsistent] = [false, false];
  /** @type {Draft[]} */
  let fields = [];
  /** @type {[string, unknown][]} */
  let others = [];

  /** @param {Values} values */
  function fill(values) {
    fields = params.map(([name, param]) => draftOf(name, param, values));
    others = Object.entries(values).filter(([name]) => !Object.hasOwn(described, name));
  }

  /** The fields that can be read, and the values that have none. */
  function gathered() {
    const entries = fields.flatMap((draft) => {
      const { value } = read(draft);
      const isWanted = withDefaults || draft.isGiven || json(value) !== json(draft.param.value);
      return value !== undefined && isWanted ? [[draft.name, value]] : [];
    });
    return /** @type {Values} */ (Object.fromEntries([...entries, ...others]));
  }

  function toJson() {
    if (isJson) return;
    const wouldLoseText = fields.map(read).some(({ problem, isMissing }) => problem && !isMissing);
    source.text = JSON.stringify(gathered(), null, 2);
    [isJson, isInsistent] = [!wouldLoseText, wouldLoseText];
  }

  function toFields() {
    if (!isJson) return;
    const { values } = readObject(source.text);
    if (values) fill(values);
    [isJson, isInsistent] = [!values, !values];
  }

  /** @param {Draft} draft */
  function problemOf(draft) {
    const { value, problem } = read(draft);
    return isMasked(value) ? MASKED : isInsistent ? (problem ?? "") : "";
  }

  /** @param {ApiError | undefined} refusal */
  const concerns = (refusal) => !!refusal && `${refusal.field}.`.startsWith(`${field}.`);

  /** @param {ApiError | undefined} refusal */
  function drawFields(refusal) {
    const sections = Map.groupBy(fields, ({ param }) => plain(param.schema.section ?? ""));
    const draw = (/** @type {Draft} */ draft) =>
      paramField(draft, problemOf(draft) || problemIn(refusal, `${field}.${draft.name}`));
    const problem = isMasked(others) ? MASKED : problemIn(refusal, field);
    return [
      sections.get("")?.map(draw),
      [...sections].map(
        ([title, members]) =>
          title &&
          h(
            "fieldset.param-section",
            { key: `section ${title}` },
            h("legend", null, title),
            h(".stack", null, members.map(draw)),
          ),
      ),
      others.length > 0 &&
        h("p.hint", null, `Also sent, and shown in JSON: ${others.map(([name]) => name).join(", ")}.`),
      complaint(problem),
    ];
  }

  /** @param {ApiError | undefined} refusal */
  function drawJson(refusal) {
    const own = isMasked(source.text) ? MASKED : isInsistent && readObject(source.text).problem;
    const rows = Math.min(Math.max(source.text.split("\n").length, 3), 16);
    const props = { ...bound(source, "text"), rows, spellcheck: "false" };
    return checkedField(
      `${label} as JSON`,
      "textarea.code",
      props,
      own || (concerns(refusal) && refusal?.message) || "",
    );
  }

  fill(given);
  if (!params.length || isMasked(others)) toJson();

  return {
    concerns,
    /** From now on, show what is missing or cannot be read. */
    insist() {
      isInsistent = true;
    },
    /** Null while anything is wrong. */
    values() {
      const isWhole = isJson || !fields.some((draft) => read(draft).problem);
      const values = isJson ? readObject(source.text).values : gathered();
      return values && isWhole && !isMasked(values) ? values : null;
    },
    /** @param {ApiError} [refusal] the server's, for the values as they are */
    draw(refusal) {
      const view = (
        /** @type {string} */ name,
        /** @type {boolean} */ isOn,
        /** @type {() => void} */ onclick,
      ) => h("button", { type: "button", "aria-pressed": isOn, onclick }, name);
      const views = h(".segments", null, view("Form", !isJson, toFields), view("JSON", isJson, toJson));
      return h(
        ".stack.params",
        null,
        params.length > 0 && h(".row.spread", null, h("h3", null, label), views),
        isJson ? drawJson(refusal) : drawFields(refusal),
      );
    },
  };
}

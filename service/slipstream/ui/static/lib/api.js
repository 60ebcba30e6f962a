// Calls to the API. A route is named as the OpenAPI document names it, which gives each answer its type.

import { session } from "./session.js";

export const DAG = "/api/v2/dags/{dag_id}";
export const RUN = /** @type {const} */ (`${DAG}/dagRuns/{dag_run_id}`);
export const TASK = /** @type {const} */ (`${RUN}/taskInstances/{task_id}`);
export const LOG = /** @type {const} */ (`${TASK}/logs/{try_number}`);

/** What the API shows in place of a secret. */
export const MASK = "***";

/** @typedef {Record<string, string | number | boolean | null | undefined | (string | number)[]>} Values */

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {Api["Refusal"]["detail"]} detail
   */
  constructor(status, detail) {
    const text = typeof detail === "string" ? detail : detail.map((mistake) => mistake.msg).join("; ");
    super(text);
    this.status = status;
    /** The part of the request that was wrong, such as "conf.size", if the answer names one. */
    this.field = typeof detail === "string" ? "" : (detail[0]?.loc.slice(1).join(".") ?? "");
    /** Whether the same request may be answered later: the server, its database or a proxy is away. */
    this.mayPass = status === 0 || status > 500;
  }
}

/**
 * `values` fill the route's variables, and the rest make the query, less those that are null or undefined.
 * @param {keyof Routes} route
 * @param {Values} values
 */
export function urlOf(route, values = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    if (value == null || route.includes(`{${name}}`)) continue;
    for (const one of [value].flat()) query.append(name, String(one));
  }
  const path = route.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(String(values[name])));
  return session.root + path + (query.size ? `?${query}` : "");
}

/**
 * Text for one of the API's patterns, in which _ and % would be wildcards.
 * @param {string} text
 */
export const literally = (text) => text.replace(/[\\%_]/g, "\\$&");

// A socket asks for keep-alives, and counts as lost after missing two.
export const KEEPALIVE_SECONDS = 5;
export const SILENCE_MS = 12_000;

/**
 * @param {keyof Routes} route
 * @param {Values} values
 */
export function socketTo(route, values) {
  return new WebSocket(location.origin.replace(/^http/, "ws") + urlOf(route, values));
}

/** The browser's own JSON would round a number such as a 64-bit id in a conf. */
const exactly = /** @type {{rawJSON?: (text: string) => unknown}} */ (/** @type {unknown} */ (JSON)).rawJSON;
const LONG_NUMBER = /[:,[]\s*-?\d{16,}\s*[,}\]]/;

/**
 * The numbers that are kept stay as they were written, for `JSON.stringify` to write again.
 * @param {string} text
 * @param {(value: number, source: string) => boolean} isKept
 */
function parseKeeping(text, isKept) {
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) =>
    exactly && context && typeof value === "number" && isKept(value, context.source)
      ? exactly(context.source)
      : value;
  return JSON.parse(text, keep);
}

/**
 * Keeps huge whole numbers.
 * @param {string} text
 */
function parseJson(text) {
  if (!LONG_NUMBER.test(`[${text}]`)) return JSON.parse(text);
  return parseKeeping(text, (value) => Number.isInteger(value) && !Number.isSafeInteger(value));
}

/**
 * Keeps every number, for values that go to a task: to Python, 1.0 is not 1.
 * @param {string} text
 */
export const parseExactly = (text) => parseKeeping(text, (value, source) => String(value) !== source);

/**
 * @template {keyof Routes} R
 * @template {"get" | "post" | "put" | "patch" | "delete"} M
 * @param {M} method
 * @param {R} route
 * @param {Values} [values]
 * @param {Sent<R, M>} [body]
 * @returns {Promise<Answer<R, M>>}
 */
export async function call(method, route, values, body, parse = parseJson) {
  return (await callTagged(method, route, values, body, { parse })).value;
}

/**
 * @template T
 * @typedef {{value: T, etag: string | null}} Tagged
 */

/**
 * Like `call`, and also gives the answer's ETag. With `ifMatch`, a change to an outdated value gives 412.
 * @template {keyof Routes} R
 * @template {"get" | "post" | "put" | "patch" | "delete"} M
 * @param {M} method
 * @param {R} route
 * @param {Values} [values]
 * @param {Sent<R, M>} [body]
 * @param {{ifMatch?: string | null, parse?: typeof parseJson}} options
 * @returns {Promise<Tagged<Answer<R, M>>>}
 */
export async function callTagged(method, route, values, body, { ifMatch, parse = parseJson } = {}) {
  // A browser reads these as folders however they are escaped, and so would call another route.
  const dots = [...route.matchAll(/\{(\w+)\}/g)].some(([, name]) => /^\.\.?$/.test(String(values?.[name])));
  if (dots) throw new ApiError(422, "a browser cannot ask for the name . or ..; use the command line");
  let response, text;
  try {
    response = await fetch(urlOf(route, values), {
      method: method.toUpperCase(),
      headers: {
        Accept: "application/json",
        "Content-Type": "application/json",
        ...(ifMatch && { "If-Match": ifMatch }),
      },
      body: body && JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "the server is not answering");
  }
  if (response.status === 401 && session.user) location.reload(); // which shows the login form, at this URL
  const answer = response.headers.get("Content-Type")?.startsWith("application/json") ? parse(text) : null;
  if (!response.ok)
    throw new ApiError(response.status, answer?.detail ?? `the answer was ${response.status}`);
  return { value: answer, etag: response.headers.get("ETag") };
}

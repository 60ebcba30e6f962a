// Editing something that another person may change meanwhile.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { notice, verbatim } from "./basics.js";
import { toast } from "./toasts.js";

/** @template T */
export class Edit {
  /** @type {T | null} what somebody else has saved since */
  #theirs = null;
  #read;
  #etag;

  /**
   * @param {() => Promise<import("../lib/api.js").Tagged<T>>} read
   * @param {import("../lib/api.js").Tagged<T>} first
   */
  constructor(read, { value, etag }) {
    this.#read = read;
    this.#etag = etag;
    this.old = value;
  }

  /** The label of the button that saves. */
  confirm(usual = "Save") {
    return this.#theirs ? "Overwrite" : usual;
  }

  /**
   * False if somebody else was first. Their version is then shown, and the next save replaces that.
   * @param {(condition: {ifMatch: string | null}) => Promise<unknown>} send
   */
  async save(send) {
    try {
      await send({ ifMatch: this.#etag });
      return true;
    } catch (error) {
      if (!(error instanceof ApiError) || error.status !== 412) throw error;
      ({ value: this.#theirs, etag: this.#etag } = await this.#read());
      return false;
    }
  }

  /** @param {Partial<Record<keyof T, string>>} labels the fields that may be shown */
  conflict(labels) {
    const theirs = this.#theirs;
    if (!theirs) return null;
    const names = /** @type {(keyof T)[]} */ (Object.keys(labels));
    const changes = names.filter((name) => theirs[name] !== this.old[name]);
    const ref = (/** @type {Element} */ element) => element.scrollIntoView({ block: "nearest" });
    return notice(
      "error",
      h(
        ".stack",
        { ref, key: this.#etag ?? "" },
        h("p", null, "Somebody else changed this while you were editing, so nothing of yours was saved."),
        changes.map((name) => [
          h("p.strong", null, `${labels[name]} is now:`),
          verbatim(String(theirs[name] ?? "(empty)")),
        ]),
        !changes.length && h("p", null, "What they changed is secret."),
        h("p", null, "Take over what you want to keep. Overwrite saves the fields that you have edited."),
      ),
    );
  }
}

/**
 * Reads the thing afresh, since a list may be out of date and has no ETags.
 * @template T
 * @param {() => Promise<import("../lib/api.js").Tagged<T>>} read
 * @param {(edit: Edit<T>) => void} open
 */
export const startEditing = (read, open) => read().then((first) => open(new Edit(read, first)), tellRefusal);

/** @param {unknown} error */
export function tellRefusal(error) {
  if (!(error instanceof ApiError)) throw error;
  toast(sentence(error.message), "error");
}

/**
 * A textarea gives every line break as LF. A text that had CRLF throughout gets that back.
 * @param {string} typed
 * @param {string} before
 */
export const withBreaksOf = (typed, before) =>
  before.includes("\r\n") && !/(?<!\r)\n/.test(before) ? typed.replace(/\r?\n/g, "\r\n") : typed;

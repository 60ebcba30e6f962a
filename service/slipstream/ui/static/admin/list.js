// What the lists of settings share: their card, their rows' buttons, and the question before a deletion.

import { MASK } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { queried } from "../lib/router.js";
import { button, card, empty, iconButton, loaded, notice, pager, titleCount } from "../parts/basics.js";
import { copy } from "../parts/copy.js";
import { openDialog } from "../parts/dialogs.js";
import { field, toggle } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";

/** @typedef {import("../lib/dom.js").Child} Child */

const CLIPPED_LENGTH = 200;

/**
 * @template {{total_entries: number}} T
 * @param {string} title a plural
 * @param {import("../lib/live.js").Resource<T>} resource
 * @param {{tools: Child, advice: Child, show: (page: T) => Child}} parts `advice` is for an empty list
 */
export function listCard(title, resource, { tools, advice, show }) {
  const things = title.toLowerCase();
  const nothing = () => (queried("q") ? empty(`No ${things} match.`) : empty(`No ${things}.`, advice));
  return card(
    [title, titleCount(resource.data?.total_entries)],
    tools,
    loaded(resource, (page) => [page.total_entries ? show(page) : nothing(), pager(page.total_entries)]),
  );
}

/** @param {string | null} text */
export const clipped = (text) =>
  h(".clip", { title: text?.slice(0, CLIPPED_LENGTH) }, text?.slice(0, CLIPPED_LENGTH));

/**
 * @param {string} name
 * @param {() => void} edit
 * @param {(() => void) | false} remove
 */
export function rowButtons(name, edit, remove) {
  return h(
    ".row.tight.nowrap",
    null,
    iconButton("edit", `Edit ${name}`, { onclick: edit }),
    remove && iconButton("trash", `Delete ${name}`, { onclick: remove }),
  );
}

/**
 * @param {{verb?: string, kind: string, name: string, effect: Child, act: () => Promise<unknown>}} removal
 */
export function confirmRemoval({ verb = "Delete", kind, name, effect, act }) {
  openDialog(`${verb} this ${kind}?`, () => ({
    body: () => [h("p.strong", null, name), h("p", null, effect)],
    confirm: () => verb,
    isDangerous: true,
    submit: () => act().then(() => toast(`${verb}d ${name}.`)),
  }));
}

/**
 * @param {string} title
 * @param {string} label
 * @param {string} secret
 * @param {Child} hint how to use it
 */
export function showOnce(title, label, secret, hint) {
  let isCopied = false;
  async function onclick() {
    isCopied = await copy(secret);
  }
  openDialog(title, () => ({
    body: () => [
      notice("warning", "Copy it now. It cannot be shown again."),
      h(
        ".row.admin-token",
        null,
        field(label, h("input", { value: secret, readonly: true })),
        button(isCopied ? "Copied" : "Copy", {
          icon: isCopied ? "check" : "copy",
          class: "primary",
          onclick,
        }),
      ),
      h("p.hint", null, hint),
    ],
  }));
}

/**
 * The fields that differ. Sending only these keeps the others to the letter.
 * @template {object} T
 * @param {T} before
 * @param {T} after
 */
export function changed(before, after) {
  const entries = Object.entries(after).filter(([name, value]) => value !== Reflect.get(before, name));
  return /** @type {Partial<T>} */ (Object.fromEntries(entries));
}

/**
 * Stars in a value may be meant, or may have been copied from where a secret is masked.
 * @param {{verbatim: boolean}} options
 * @param {string[]} texts
 */
export const starsChoice = (options, ...texts) =>
  texts.some((text) => text.includes(MASK)) &&
  toggle(`Store ${MASK} as typed: it stands for no secret`, options, "verbatim");

export const AUDITED = "Secrets are shown as they are. The audit log records that you have read them.";

/** For a field that holds a name, which a phone must not correct. */
export const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

// The one modal dialog, and the form that asks before an action.

import { ApiError } from "../lib/api.js";
import { component, h, redraw } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { go } from "../lib/router.js";
import { button, iconButton, notice } from "./basics.js";
import { toast } from "./toasts.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Self<any>} Self */

/** @type {{id: number, draw: (props: {key: number}) => Child} | null} */
let shown = null;
let ids = 0;
/** @type {Promise<boolean> | null} */
let submission = null;

/** Waits while the dialog's action is under way. True if that has been done, and the dialog closes. */
export const hasSubmitted = async () => !!(await submission);

/**
 * Shows a modal dialog, in place of any other. `setUp` is as a component's.
 * @param {string} label
 * @param {(self: Self, close: () => void) => () => Child} setUp
 */
export function openModal(label, setUp, look = "") {
  const id = ++ids;
  submission = null;
  const draw = component((self) => {
    /** @type {HTMLDialogElement} */
    let element;
    const close = () => element.close();
    const render = setUp(self, close);
    addEventListener("popstate", close);
    self.onRemove(() => removeEventListener("popstate", close));
    const ref = (/** @type {HTMLDialogElement} */ made) => {
      element = made;
      element.showModal();
    };
    const onclose = () => {
      if (shown?.id === id) shown = null;
    };
    return () => h("dialog", { class: look, "aria-label": label, ref, onclose }, render());
  });
  shown = { id, draw };
  redraw();
}

/** @typedef {(link: string) => void} LeadTo goes to a page, unless the dialog has been dismissed meanwhile */
/**
 * @typedef {object} Form
 * @property {() => Child} body
 * @property {() => string} [confirm] the button's label; a dialog that only tells has none
 * @property {(leadTo: LeadTo) => Promise<unknown>} [submit] the dialog closes unless this gives false, or throws an error to show
 * @property {() => boolean} [isHeld] while true, the button keeps its place and its focus but does nothing
 * @property {boolean} [isDangerous]
 * @property {boolean} [confirmsOnEnter] the button has the focus at first
 */

/**
 * A dialog that asks before it acts.
 * @param {string} title
 * @param {(self: Self, close: () => void) => Form} setUp
 * @param {"" | "wide"} look
 */
export function openDialog(title, setUp, look = "") {
  openModal(
    title,
    (self, close) => {
      const form = setUp(self, close);
      let isBusy = false;
      let problem = "";
      let isShown = true;
      self.onRemove(() => {
        isShown = false;
      });

      function onsubmit(/** @type {Event} */ event) {
        event.preventDefault();
        if (isBusy || !form.submit || form.isHeld?.()) return;
        [isBusy, problem] = [true, ""];
        submission = submit();
      }

      /** @type {LeadTo} */
      function leadTo(link) {
        if (isShown) go(link);
      }

      async function submit() {
        try {
          const isDone = (await form.submit?.(leadTo)) !== false;
          if (isDone) close();
          return isDone;
        } catch (error) {
          if (!(error instanceof ApiError)) throw error;
          problem = sentence(error.message);
          if (!isShown) toast(problem, "error");
          return false;
        } finally {
          isBusy = false;
          redraw();
        }
      }

      return () => {
        const label = form.confirm?.();
        return h(
          "form",
          { onsubmit },
          h("h2", null, title),
          h(".stack.body", null, form.body()),
          problem && notice("error", problem),
          h(
            ".row.choices",
            null,
            button(label ? "Cancel" : "Close", { onclick: close }),
            label &&
              button(label, {
                type: "submit",
                class: form.isDangerous ? "danger" : "primary",
                "aria-busy": isBusy,
                "aria-disabled": form.isHeld?.(),
                autofocus: form.confirmsOnEnter,
              }),
          ),
          iconButton("close", "Close the dialog", { class: "dismiss", onclick: close, tabindex: -1 }),
        );
      };
    },
    look,
  );
}

export const dialogInView = () => shown?.draw({ key: shown.id });

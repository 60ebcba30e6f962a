// Going anywhere, and acting, from the keyboard: a combobox in a dialog.

import { afterDraw, h, redraw } from "../lib/dom.js";
import { counted, sentence } from "../lib/format.js";
import { inView } from "../lib/router.js";
import { iconButton, stateMark } from "../parts/basics.js";
import { openModal } from "../parts/dialogs.js";
import { icon } from "../parts/icons.js";
import { asPattern } from "./matching.js";
import { rememberPlaces } from "./places.js";
import { groups, search, surroundingsOf } from "./sources.js";

/** @typedef {import("./choices.js").Choice} Choice */

const LABEL = "Go to or do";
const INPUT_METHOD_KEY = 229; // all that marks Safari's Enter which ends a composition

/** @type {Parameters<typeof openModal>[1]} */
function palette(self, close) {
  const place = inView()?.place;
  let [typed, pattern, activeId] = ["", "", ""];
  let [isComposing, isOpen] = [false, true];
  /** @type {import("./sources.js").Surroundings} */
  let near = { actions: [], tasks: [] };
  /** @type {import("./sources.js").Found} */
  let found = { pattern, dags: [], runs: [] };
  /** @type {ReturnType<typeof groups>} */
  let shown = [];
  self.onRemove(() => {
    isOpen = false;
  });

  function arrange() {
    shown = groups(typed.trim(), { place, near, found, isFresh: found.pattern === pattern && !isComposing });
    redraw();
  }

  /** One search at a time, until the answer is for what is typed now. */
  async function catchUp() {
    do {
      found = await search(pattern, place);
      arrange();
    } while (found.pattern !== pattern && isOpen);
    searching = null;
  }

  /** @type {Promise<void> | null} */
  let searching = catchUp();
  const surveying =
    place &&
    surroundingsOf(place).then((surroundings) => {
      near = surroundings;
      arrange();
    });
  arrange();

  const choices = () => shown.flatMap((group) => group.choices);
  const active = () => choices().find(({ id }) => id === activeId) ?? choices().at(0);
  const elementId = (/** @type {Choice} */ choice) => `palette-${choices().indexOf(choice)}`;
  const reveal = () =>
    afterDraw(() =>
      document.querySelector(".palette [aria-selected=true]")?.scrollIntoView({ block: "nearest" }),
    );

  function oninput(/** @type {InputEvent & {target: HTMLInputElement}} */ event) {
    isComposing = !!event.isComposing;
    [typed, pattern, activeId] = [event.target.value, asPattern(event.target.value, isComposing), ""];
    if (found.pattern !== pattern) searching ??= catchUp();
    arrange();
    reveal();
  }

  function choose(/** @type {Choice | undefined} */ choice) {
    if (!choice || !isOpen) return;
    isOpen = false;
    close();
    return choice.act();
  }

  async function onkeydown(/** @type {KeyboardEvent} */ event) {
    if (event.isComposing || event.keyCode === INPUT_METHOD_KEY) return;
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) {
      event.preventDefault();
      const all = choices();
      activeId = all.at((all.indexOf(active() ?? all[0]) + move) % all.length)?.id ?? "";
      reveal();
    } else if (event.key === "Enter") {
      event.preventDefault();
      if (!activeId && typed) await Promise.all([searching, surveying]); // fingers can be faster than the server
      await choose(active());
    }
  }

  function option(/** @type {Choice} */ choice) {
    const onpointermove = () => {
      activeId = choice.id;
    };
    return h(
      ".palette-option",
      {
        key: choice.id,
        id: elementId(choice),
        role: "option",
        "aria-selected": choice === active(),
        onclick: () => choose(choice),
        onpointermove,
      },
      choice.state && stateMark(choice.state),
      h("span.clip", null, choice.label),
      h("span.clip.hint", null, choice.aside),
    );
  }

  function outcome() {
    if (found.problem) return `DAGs could not be searched. ${sentence(found.problem)}.`;
    return shown.length
      ? counted(choices().length, "choice")
      : searching
        ? "Searching…"
        : "Nothing matches. Try a part of a DAG's name, a tag or an owner.";
  }

  // A click on the backdrop has the dialog itself as its target.
  const ref = (/** @type {HTMLElement} */ { parentElement: dialog }) =>
    dialog?.addEventListener("click", ({ target }) => target === dialog && close());

  return () => {
    const current = active();
    const input = h("input", {
      role: "combobox",
      "aria-label": LABEL,
      "aria-controls": "palette-choices",
      "aria-expanded": !!current,
      "aria-autocomplete": "list",
      "aria-activedescendant": current && elementId(current),
      placeholder: place ? "A DAG, run, task, page or action" : "A DAG or a page",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      enterkeyhint: "go",
      autofocus: true,
      oninput,
      oncompositionend: oninput,
      onkeydown,
    });
    const lists = shown.map((group) =>
      h(
        "div",
        { key: group.title, role: "group", "aria-label": group.title },
        h(".palette-title.hint", { "aria-hidden": true }, group.title),
        group.choices.map(option),
      ),
    );
    const keepFocus = (/** @type {Event} */ event) => event.preventDefault();
    return h(
      "div",
      { ref },
      h(".palette-field", null, icon("search"), input, iconButton("close", "Close", { onclick: close })),
      h(
        ".palette-choices",
        {
          id: "palette-choices",
          role: "listbox",
          "aria-label": "Choices",
          hidden: !current,
          onmousedown: keepFocus,
        },
        lists,
      ),
      h(
        ".palette-foot.hint",
        null,
        h("span", { role: "status" }, outcome()),
        h("span.wide.nowrap", null, "↑ ↓ to move · Enter to choose · Esc to close"),
      ),
    );
  };
}

export function openPalette() {
  openModal(LABEL, palette, "palette");
}

export function listenForPalette() {
  rememberPlaces();
  addEventListener("keydown", (event) => {
    const { key, code, target } = event;
    // With Hangul or Cyrillic switched on, the key has another letter.
    const isK = /^[ -~]$/.test(key) ? key.toLowerCase() === "k" : code === "KeyK";
    const isCommand = event.ctrlKey || event.metaKey;
    const isTyping = target instanceof Element && target.matches("input, textarea, select");
    const isCalled = isCommand ? isK && !event.shiftKey && !event.altKey : key === "/" && !isTyping;
    if (!isCalled || event.defaultPrevented) return;
    event.preventDefault();
    const dialog = document.querySelector("dialog");
    if (!dialog?.open)
      openPalette(); // it would take the place of a form that is half filled in
    else if (isCommand && dialog.matches(".palette")) dialog.close();
  });
}

// The viewer of one try's log. The address holds the search, as `q` and `case`, and the chosen line, as `at`.

import { call, LOG, TASK, urlOf } from "../lib/api.js";
import { component, h, redraw } from "../lib/dom.js";
import { onChange } from "../lib/events.js";
import { bytes } from "../lib/format.js";
import { about, coalesced, watch } from "../lib/live.js";
import { linkHere, queried, setQuery } from "../lib/router.js";
import { prefer, preferences } from "../lib/session.js";
import { button, downloadLink, empty, iconButton, loaded, loading, stateMark } from "../parts/basics.js";
import { copyButton } from "../parts/copy.js";
import { searchFilter } from "../parts/filters.js";
import { icon } from "../parts/icons.js";
import { refOf } from "../parts/runs.js";
import { LogPane } from "./log-pane.js";
import { LONGEST_SEARCH, LogSearch } from "./log-search.js";
import { plainText } from "./log-text.js";
import { LogWindow } from "./log-window.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {{task: import("../parts/runs.js").TaskRef, try_number: number, chooser: Child}} Props */

const TYPING_MS = 200;
const COPY_BYTES = 1 << 20;

const chosenLine = () => (/^\d{1,15}$/.test(queried("at")) ? Number(queried("at")) : null);
const isOn = (/** @type {string} */ preference) => preferences[preference] !== false;

/**
 * @param {string} label
 * @param {boolean} isPressed
 * @param {() => void} onclick
 */
function toggle(label, isPressed, onclick, more = {}) {
  return button(label, { class: "quiet small", "aria-pressed": isPressed, onclick, ...more });
}

/** @param {LogWindow} log */
function copier(log) {
  const isSmall = log.size <= COPY_BYTES;
  return copyButton(isSmall ? "the log" : "this part of the log", async () => {
    const whole = { ...log.which, after: 0, size: COPY_BYTES };
    const lines = isSmall ? (await call("get", `${LOG}/range`, whole)).content : log.lines;
    const hasTimes = isOn("logTimes");
    return lines.map((line) => `${hasTimes ? `${line.timestamp} ` : ""}${plainText(line.event)}\n`).join("");
  });
}

/** Why there are no lines. */
const Blank = component((/** @type {import("../lib/dom.js").Self<{log: LogWindow}>} */ self) => {
  const { log } = self.props;
  const task = refOf(log.which);
  const tries = watch(self, `${TASK}/tries`, () => task, about(task, "task"));
  const file = watch(self, `${LOG}/range`, () => (log.outcome?.state ? { ...log.which, size: 1 } : null));
  return () => {
    if (log.outcome?.state) {
      return loaded(file, ({ has_process }) =>
        has_process
          ? empty("There is no log.", "Its file has been removed, or is not on this server's disk.")
          : empty("There is no log.", "This try needed no process."),
      );
    }
    if (log.outcome) return empty("There is no log.", "The task finished without running this try.");
    return loaded(tries, ({ task_instances }) => {
      const made = task_instances.find((one) => one.try_number === log.which.try_number);
      if (!made) return empty("This try has not started.", "Its log will appear here when it does.");
      return made.end_date
        ? loading()
        : empty("Nothing has been printed yet.", "Lines appear here as they come.");
    });
  };
});

/** @param {LogWindow} log */
function status({ isLost, outcome, isFollowing, isAtEnd, size, end, lines }) {
  if (isLost) return [icon("warning"), "Reconnecting…"];
  if (!lines.length) return "";
  if (!isAtEnd) return `${Math.floor((100 * end) / size)}% of ${bytes(size)}`;
  if (outcome) return bytes(size);
  return [isFollowing ? [stateMark("running"), "Following"] : "Not following", `, ${bytes(size)}`];
}

export const Log = component((/** @type {import("../lib/dom.js").Self<Props>} */ self) => {
  const { task, try_number } = self.props;
  const which = { ...refOf(task), try_number };
  /** @type {LogSearch | null} */
  let search = null;
  let sought = "";
  let typing = 0;
  /** @type {number | null | undefined} */
  let chosen;
  let isLarge = false;

  const searchNewLines = coalesced(self, async () => search?.advance());
  const log = new LogWindow(which, searchNewLines);
  const pane = new LogPane(log, (at) => linkHere({ try_number, at }));
  const concerns = about(task, "task");
  // A task that ended without this try may be cleared, and then make it.
  onChange(self, (change) => {
    if (!log.outcome || log.lines.length || (change && !concerns(change))) return;
    log.outcome = null;
    log.toEnd();
  });
  // The page moves on to a new try, in whose log the chosen place would mean nothing.
  onChange(self, (change) => {
    const isNewTry = change && concerns(change) && (change.try_number ?? 0) > try_number;
    if (isNewTry && change.map_index === task.map_index && !queried("try_number")) setQuery({ at: null });
  });
  self.onRemove(() => {
    log.close();
    search?.drop();
    clearTimeout(typing);
  });

  /** @param {number | undefined} at */
  function choose(at) {
    if (at === undefined) return;
    chosen = at;
    setQuery({ at });
    return pane.reveal(at);
  }

  function followAddress() {
    if (chosen !== chosenLine()) {
      const isFirst = chosen === undefined;
      chosen = chosenLine();
      // If that line cannot be read, the viewer still has to open somewhere.
      if (chosen !== null) pane.reveal(chosen).catch(() => log.toEnd());
      else if (isFirst) log.toEnd();
    }
    const [text, matchCase] = [queried("q").slice(0, LONGEST_SEARCH).toWellFormed(), !!queried("case")];
    const wanted = text && log.size ? `${matchCase} ${text}` : "";
    if (wanted === sought) return;
    sought = wanted;
    search?.drop();
    clearTimeout(typing);
    search = wanted ? new LogSearch(which, text, matchCase, (at) => chosen ?? choose(at)) : null;
    typing = setTimeout(() => search?.advance(), TYPING_MS);
  }

  const next = async () => choose(await search?.after(chosen ?? -1));
  const previous = () => choose(search?.before(chosen ?? Infinity));

  function finder() {
    const box = searchFilter("Search the log", {
      maxlength: LONGEST_SEARCH,
      oninput: (/** @type {{target: HTMLInputElement}} */ { target }) =>
        setQuery({ q: target.value, at: null }),
      onkeydown: (/** @type {KeyboardEvent} */ { key, shiftKey, isComposing }) =>
        key === "Enter" && !isComposing && (shiftKey ? previous() : next()),
    });
    const disabled = !search?.offsets.length;
    const switchCase = () => setQuery({ case: queried("case") ? null : 1, at: null });
    return h(
      ".row.tight.log-finder",
      { role: "search" },
      box,
      search && [
        toggle("Match case", !!queried("case"), switchCase),
        iconButton("up", "Previous match", { disabled, onclick: previous }),
        iconButton("down", "Next match", { disabled, onclick: next }),
      ],
      h("span.hint", { role: "status" }, search?.summary(chosen ?? null)),
    );
  }

  function toEnd() {
    setQuery({ at: null });
    log.toEnd();
  }

  function tools() {
    const switched = (/** @type {string} */ label, /** @type {string} */ name) =>
      toggle(label, isOn(name), () => prefer({ [name]: !isOn(name) }));
    return h(
      ".row.tight",
      null,
      button("Start", { class: "quiet small", title: "Go to the start", onclick: () => pane.reveal(0) }),
      button("End", { class: "quiet small", title: "Go to the end, and follow it", onclick: toEnd }),
      switched("Wrap", "logWraps"),
      switched("Times", "logTimes"),
      copier(log),
      downloadLink("Download the log", urlOf(`${LOG}/download`, which)),
      iconButton("fit", "Fill the window", { "aria-pressed": isLarge, onclick: () => resize(!isLarge) }),
    );
  }

  /** @param {boolean} large */
  function resize(large) {
    isLarge = large;
    redraw();
  }

  return () => {
    followAddress();
    const look = {
      chosen: chosen ?? null,
      sought: search?.pattern ?? null,
      wraps: isOn("logWraps"),
      hasTimes: isOn("logTimes"),
    };
    const onkeydown = (/** @type {KeyboardEvent} */ { key }) => key === "Escape" && resize(false);
    return h(
      "section.card.log",
      { "aria-label": "Log", class: isLarge && "is-large", onkeydown },
      h(
        "header",
        null,
        self.props.chooser,
        log.size > 0 && finder(),
        h("span.row.tight.hint.log-status", null, status(log)),
        log.size > 0 && tools(),
      ),
      log.size > 0 ? pane.draw(look) : Blank({ log }),
    );
  };
});

// Months of days, from which a range is chosen by pointer, touch or keyboard.

import { afterDraw, component, h } from "../lib/dom.js";
import { figure } from "../lib/format.js";
import { remembered } from "../lib/remembered.js";
import { queried, setQuery } from "../lib/router.js";

/** @typedef {Api["CalendarDay"]} Day */
/** @typedef {[look: string, name: string, count: (day: Day) => number | undefined]} Kind */

/** @type {Kind[]} A day looks as the first that it has. */
export const KINDS = [
  ["failed", "failed", (day) => day.runs.failed],
  ["missing", "missing", (day) => day.missing],
  ["running", "running", (day) => day.runs.running],
  ["queued", "queued", (day) => day.runs.queued],
  ["success", "succeeded", (day) => day.runs.success],
  ["pruned", "pruned", (day) => day.pruned],
  ["planned", "planned", (day) => day.planned],
];
const WEEKDAYS = ["Mo", "Tu", "We", "Th", "Fr", "Sa", "Su"];
const MONTH = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });
/** @type {Record<string, number | undefined>} */
const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -7, ArrowDown: 7 };

/**
 * The kinds that these days have, each with its total.
 * @param {Day[]} days
 */
export function tally(days) {
  return KINDS.map(([look, name, countOf]) => {
    const count = days.reduce((sum, day) => sum + (countOf(day) ?? 0), 0);
    return { look, name, count, text: `${figure(count)} ${name}` };
  }).filter(({ count }) => count);
}

/** The range in the address. */
export function chosenRange() {
  const dates = [queried("from"), queried("to")].filter((date) => /^\d{4}-\d\d-\d\d$/.test(date)).sort();
  return dates.length ? { from: dates[0], to: dates[dates.length - 1] } : null;
}

/**
 * @param {Day} day
 * @param {import("../lib/dom.js").Props} props
 */
function dayButton(day, props) {
  const kinds = tally([day]);
  const words = [...kinds.map(({ text }) => text), ...day.reasons];
  if (!day.is_checked) words.push("choose it to look for missing runs");
  const label = `${day.date}: ${words.join(", ") || "no runs"}`;
  const [first] = kinds;
  const hasMore = first && (first.count > 1 || kinds.length > 1);
  return h(
    "button.calendar-day",
    {
      ...props,
      type: "button",
      "aria-label": label,
      title: label,
      "data-state": first?.look,
      "data-date": day.date,
    },
    h("span", null, Number(day.date.slice(8)), !day.is_checked && " ?"),
    first && h("span.calendar-count", null, h("span.mark"), hasMore && COMPACT.format(first.count)),
  );
}

export const Months = component(
  (/** @type {import("../lib/dom.js").Self<{calendar: Api["Calendar"]}>} */ self) => {
    let [anchor, focused, pointerType] = ["", "", ""];
    let isDragging = false;

    /** @param {Event} event */
    const dateOf = ({ target }) =>
      /** @type {Element} */ (target).closest("[data-date]")?.getAttribute("data-date") ?? "";

    /**
     * @param {string} date
     * @param {boolean} extending
     */
    function choose(date, extending) {
      const range = chosenRange();
      if (!extending || !range) anchor = date;
      else if (anchor !== range.to) anchor = range.from;
      const [from, to] = [anchor, date].sort();
      setQuery({ from, to: to === from ? null : to, page: null });
    }

    const handlers = {
      onpointerdown(/** @type {PointerEvent} */ event) {
        pointerType = event.pointerType;
        isDragging = pointerType === "mouse" && event.button === 0 && Boolean(dateOf(event));
        if (isDragging) choose(dateOf(event), event.shiftKey);
      },
      onpointerover(/** @type {PointerEvent} */ event) {
        isDragging &&= event.buttons === 1;
        if (isDragging && dateOf(event)) choose(dateOf(event), true);
      },
      // A finger that drags scrolls the page, so there a second tap ends the range.
      onclick(/** @type {MouseEvent} */ event) {
        const [date, range, isKey] = [dateOf(event), chosenRange(), event.detail === 0];
        if (!date || (!isKey && pointerType === "mouse")) return;
        choose(date, isKey ? event.shiftKey : range?.from === range?.to);
      },
      onfocusin(/** @type {Event} */ event) {
        focused = dateOf(event);
      },
      onkeydown(/** @type {KeyboardEvent} */ event) {
        const [step, { days }] = [STEPS[event.key], self.props.calendar];
        const next = step && !event.altKey && days[days.findIndex(({ date }) => date === focused) + step];
        if (!next) return;
        event.preventDefault();
        if (event.shiftKey) {
          const range = chosenRange();
          if (focused !== range?.from && focused !== range?.to) choose(focused, false);
          choose(next.date, true);
        }
        focused = next.date;
        const months = /** @type {Element} */ (event.currentTarget);
        afterDraw(() => /** @type {HTMLElement | null} */ (months.querySelector("[tabindex='0']"))?.focus());
      },
    };

    function draw() {
      const [{ days, today }, range] = [self.props.calendar, chosenRange()];
      const stop = [focused, range?.from, today].find((one) => days.some(({ date }) => date === one));
      const months = [...Map.groupBy(days, ({ date }) => date.slice(0, 7))].map(([month, own]) => {
        const first = new Date(own[0].date);
        const buttons = own.map((day, at) =>
          dayButton(day, {
            tabindex: day.date === (stop ?? days[0].date) ? 0 : -1,
            "aria-pressed": range !== null && range.from <= day.date && day.date <= range.to,
            "aria-current": day.date === today ? "date" : null,
            style: { "grid-column": at ? "" : String(first.getUTCDay() || 7) },
          }),
        );
        const names = WEEKDAYS.map((name) => h("span.hint", { "aria-hidden": true }, name));
        return h(
          "div",
          { key: month },
          h("h3", null, MONTH.format(first)),
          h(".calendar-days", null, names, buttons),
        );
      });
      return h(".calendar-months", handlers, months);
    }

    const drawn = remembered((/** @type {unknown[]} */ ..._inputs) => draw());
    return () => drawn(self.props.calendar, location.search, focused);
  },
);

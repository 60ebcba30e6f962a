// A DAG's runs by logical date, with the intervals that have none, and a way to backfill those.

import { backfillDag, mayBackfill } from "../actions/backfill.js";
import { DAG } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { linkHere, queried, setQuery } from "../lib/router.js";
import {
  button,
  card,
  empty,
  iconButton,
  loaded,
  notice,
  pager,
  paging,
  stateBadge,
  tabs,
} from "../parts/basics.js";
import { icon } from "../parts/icons.js";
import { runTable } from "../parts/runs.js";
import { chosenRange, KINDS, Months, tally } from "./calendar-months.js";

/** @typedef {import("./calendar-months.js").Day} Day */

const monthCount = () => (queried("months") === "12" ? 12 : 3);

/** @param {Day[]} days */
function navigation(days) {
  const [year, month] = days[days.length - 1].date.split("-").map(Number);
  const shifted = (/** @type {number} */ by) =>
    linkHere({ until: new Date(Date.UTC(year, month + by, 0)).toISOString().slice(0, 10) });
  return [
    queried("until") && h("a.button.quiet", { href: linkHere({ until: null }) }, "Latest"),
    h("a.button", { href: shifted(-monthCount()) }, icon("left"), "Earlier"),
    h("a.button", { href: shifted(monthCount()) }, "Later", icon("right")),
    tabs(
      "Number of months",
      [3, 12].map((months) => [`${months} months`, linkHere({ months }), months === monthCount()]),
      "segments",
    ),
  ];
}

/** @param {Day[]} days */
function legend(days) {
  return h(
    ".row.calendar-legend",
    null,
    KINDS.filter(([look]) => look !== "pruned" || days.some((day) => day.pruned)).map(([look, name]) =>
      stateBadge(look, name),
    ),
    days.some((day) => !day.is_checked) &&
      h("span.muted", null, "? Choose the day to look for missing runs."),
  );
}

/**
 * What the chosen days hold, and what can be done with them. It stays in view.
 * @param {Api["DagDetails"]} dag
 * @param {{from: string, to: string}} range
 * @param {Day[]} days
 */
function choice(dag, range, days) {
  const reasons = [...new Set(days.flatMap((day) => day.reasons))];
  return [
    h(
      ".row",
      { role: "status" },
      h("span.strong", null, range.from === range.to ? range.from : `${range.from} to ${range.to}`),
      tally(days).map(({ look, text }) => stateBadge(look, text)),
      reasons.length > 0 && h("span.muted", null, `Why missing: ${reasons.join("; ")}.`),
      days.some((day) => !day.is_checked) &&
        h("span.muted", null, "Choose fewer days to count all that are missing."),
    ),
    h(
      ".row",
      null,
      mayBackfill(dag) &&
        button(range.from === range.to ? "Backfill this day" : "Backfill these days", {
          class: "primary",
          onclick: () => backfillDag(dag.dag_id, range),
        }),
      iconButton("close", "Choose no days", {
        onclick: () => setQuery({ from: null, to: null, page: null }),
      }),
    ),
  ];
}

const advice = () =>
  h(
    "span.muted",
    null,
    "Choose a day to see its runs. For a range, drag, hold Shift, or tap its first and last days.",
  );

export const Calendar = component((/** @type {import("../pages/dag.js").OfDag} */ self) => {
  const { dag_id } = self.props.dag;
  const concerns = about({ dag_id }, "run", "dag");
  const inView = () => ({ dag_id, to_date: queried("until") || null, months: monthCount() });
  const calendar = watch(self, `${DAG}/calendar`, inView, concerns);

  /** @param {Api["Calendar"] | undefined} answer */
  function chosenIn(answer) {
    const range = chosenRange();
    return answer?.days.filter(({ date }) => range && range.from <= date && date <= range.to) ?? [];
  }

  /** The chosen range, if the months in view do not tell all about it. */
  function unknownRange() {
    const [range, days] = [chosenRange(), chosenIn(calendar.data)];
    const isKnown =
      days[0]?.date === range?.from && days.at(-1)?.date === range?.to && days.every((day) => day.is_checked);
    return range && calendar.data && !isKnown ? { dag_id, from_date: range.from, to_date: range.to } : null;
  }

  const closer = watch(self, `${DAG}/calendar`, unknownRange, concerns);
  const chosenDays = () => chosenIn(unknownRange() ? closer.data : calendar.data);

  function runFilters() {
    const days = chosenDays();
    const dates = { date_gte: days[0]?.start, date_lt: days.at(-1)?.end };
    return days.length ? { dag_id, ...dates, order_by: "logical_date", ...paging() } : null;
  }

  const runs = watch(self, `${DAG}/dagRuns`, runFilters, about({ dag_id }, "run", "note"));

  return () =>
    loaded(calendar, (data) => {
      const range = chosenRange();
      const listed = runFilters() && [
        loaded(runs, (page) => [
          page.dag_runs.length ? runTable(page.dag_runs) : empty("No run has a date in this range."),
          pager(page.total_entries),
        ]),
      ];
      return h(
        ".stack",
        null,
        card(
          ["Calendar", h("span.count", null, `logical dates in ${data.timezone}`)],
          navigation(data.days),
          data.schedule_error && notice("error", sentence(data.schedule_error)),
          legend(data.days),
          Months({ calendar: data }),
          h(
            ".row.spread.calendar-choice",
            null,
            range ? choice(self.props.dag, range, chosenDays()) : advice(),
          ),
        ),
        closer.error && notice("warning", sentence(closer.error.message)),
        listed && card("Runs of the chosen days", null, listed),
      );
    });
});

import { component, h } from "../lib/dom.js";
import { zoneName } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { linkHere, linkTo, queried } from "../lib/router.js";
import { preferences } from "../lib/session.js";
import { card, empty, loaded, PAGE_SIZE, table, time } from "../parts/basics.js";
import { filtering, searched, segmentFilter } from "../parts/filters.js";
import { select } from "../parts/forms.js";
import { inWords } from "./audit-words.js";

/** @type {[prefixes: string, label: string][]} */
const KINDS = [
  ["", "Any change"],
  ["dag", "DAGs"],
  ["run_|trigger", "Runs"],
  ["task|answer|note|xcom|running|success|failed|skipped|up|deferred|scheduled|cleared", "Tasks"],
  ["backfill", "Backfills"],
  ["asset", "Assets"],
  ["variable", "Variables"],
  ["connection", "Connections"],
  ["pool", "Pools"],
  ["user", "Users and logins"],
  ["token", "Tokens"],
  ["webhook", "Webhooks"],
];

/** The end of the day in the address, in the zone that is shown. */
function endOfDay() {
  const end = new Date(`${queried("until")}T23:59:59.999${preferences.zone === "UTC" ? "Z" : ""}`);
  return /^\d{4}-\d\d-\d\d$/.test(queried("until")) && !Number.isNaN(+end) ? end.toISOString() : null;
}

const filters = () => ({
  by_people: queried("show") !== "all",
  owner_pattern: searched("who"),
  dag_id_pattern: searched("dag"),
  event_prefix_pattern: KINDS.find(([, label]) => label === queried("kind"))?.[0] || null,
  before: endOfDay(),
  order_by: "-when",
  cursor: queried("cursor"),
  limit: PAGE_SIZE,
});

function tools() {
  return h(
    ".row.admin-filters",
    null,
    h("input", { ...filtering("User", "who"), type: "search", placeholder: "User" }),
    h("input", { ...filtering("DAG id", "dag"), type: "search", placeholder: "DAG id" }),
    select(
      KINDS.map(([prefixes, label]) => [prefixes && label, label]),
      filtering("Kind of change", "kind"),
    ),
    h(
      "label.row.nowrap",
      null,
      h("span.muted", null, "Up to"),
      h("input", { ...filtering(`Up to this day, in ${zoneName()}`, "until"), type: "date" }),
    ),
    segmentFilter("Show", "show", [
      ["", "People"],
      ["all", "Everything"],
    ]),
  );
}

/** @param {Api["EventLogList"]} page */
function entries({ event_logs, next_cursor, previous_cursor }) {
  const step = (/** @type {string} */ label, /** @type {string | null} */ cursor) =>
    h("a.button.small", { href: linkHere({ cursor }), onclick: () => scrollTo(0, 0) }, label);
  const who = (/** @type {Api["EventLog"]} */ { owner }) =>
    h("a.strong", { href: linkHere({ who: owner, cursor: null }) }, owner);
  if (!event_logs.length)
    return empty("No change matches.", h("a", { href: linkTo(["audit"]) }, "Clear the filters"));
  return [
    table(
      [
        { title: "When", class: "muted admin-when", show: (entry) => time(entry.when, "second") },
        { title: "Who", class: "admin-who", show: who },
        { title: "What", show: inWords },
      ],
      event_logs,
      (entry) => entry.event_log_id,
    ),
    (next_cursor || queried("cursor")) &&
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        queried("cursor") && step("Newest", null),
        previous_cursor && step("Newer", previous_cursor),
        next_cursor && step("Older", next_cursor),
      ),
  ];
}

export const Audit = component((self) => {
  const log = watch(self, "/api/v2/eventLogs", filters, () => !queried("cursor") && !queried("until"));
  return () => card("Audit log", tools(), loaded(log, entries));
});

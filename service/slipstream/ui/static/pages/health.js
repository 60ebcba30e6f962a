// Whether the scheduler runs, and whether it has.

import { fold, timeline } from "../health/timeline.js";
import { Workers } from "../health/workers.js";
import { component, h } from "../lib/dom.js";
import { connection, onHealth } from "../lib/events.js";
import { bytes, counted, span } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { queried, setTitle } from "../lib/router.js";
import {
  card,
  facts,
  loaded,
  loading,
  pageHeader,
  stateMark,
  table,
  time,
  titleCount,
} from "../parts/basics.js";
import { segmentFilter } from "../parts/filters.js";

/** @typedef {import("../lib/events.js").Health} Report */
/** @typedef {import("../health/timeline.js").Stretch & {isOpen: boolean}} Gap */

const GAP_MS = 3000;
const GAPS_LISTED = 50;
/** @type {Record<string, import("../health/timeline.js").Period>} */
const PERIODS = {
  "": { label: "Last hour", seconds: 3600, step: 10, tick: 600 },
  day: { label: "Last day", seconds: 86_400, step: 240, tick: 14_400 },
};
const period = () => PERIODS[queried("period") === "day" ? "day" : ""];

/** @param {Report} report */
const silenceOf = ({ at, heartbeat }) => (heartbeat ? Date.parse(at) - Date.parse(heartbeat.at) : 0);

/**
 * @param {Report | undefined} report
 * @returns {[state: string, headline: string, advice: string] | undefined}
 */
function verdict(report) {
  if (connection.isLost)
    return [
      "up_for_retry",
      "This page has lost the server",
      "The server, its database or your network is down. The page keeps trying.",
    ];
  if (!report) return;
  const silence = span(silenceOf(report) / 1000);
  switch (report.condition) {
    case "stopping":
      return [
        "up_for_retry",
        "The server is stopping",
        "It starts nothing new. Runs go on once a server is back.",
      ];
    case "disk_full":
      return [
        "failed",
        "The disk is full",
        "Tasks' output is being dropped. Make room on the disk that holds the home.",
      ];
    case "no_supervisor":
      return [
        "failed",
        "The task supervisor is not answering",
        "No task can start. The server's log says why.",
      ];
    case "no_database":
      return [
        "failed",
        "The database is not answering",
        "The server is up, but starts nothing meanwhile. It carries on by itself once Postgres is back.",
      ];
    case "silent":
      return [
        "failed",
        "The scheduler is not running",
        `It has been silent for ${silence}, so nothing starts. Look at the server's log, its CPU and the database's locks.`,
      ];
    case "starting":
      return ["running", "The scheduler is starting", "Runs begin once it has made its first heartbeat."];
    default:
      return silenceOf(report) > GAP_MS
        ? [
            "up_for_retry",
            "The scheduler is late",
            `It has been silent for ${silence}. It may be busy, or handing over to another server.`,
          ]
        : ["success", "The scheduler is well", "It is running, and the database answers."];
  }
}

/** @param {Api["VersionInfo"] | undefined} version */
function status(version) {
  const words = verdict(connection.health);
  if (!words) return loading();
  const [state, headline, advice] = words;
  const beat = connection.health?.heartbeat;
  const present = state === "success" ? beat : null;
  return h(
    "section.card.padded.stack.health-status",
    { class: state === "failed" && "alarming" },
    h(
      "div",
      null,
      h("h2", { "aria-live": "polite" }, h("span.mark", { "data-state": state }), headline),
      h("p.muted", null, advice),
    ),
    facts([
      ["Last heartbeat", time(beat?.at, "second")],
      ["Loop lag", present && span(present.loop_lag_seconds)],
      ["Running tasks", present?.running_tasks],
      ["Slipstream", version?.slipstream_version],
      ["API of Airflow", version?.version],
    ]),
  );
}

/** @param {Gap[]} gaps */
function gapCard(gaps) {
  const moment = (/** @type {number} */ when) => time(new Date(when).toISOString(), "second");
  const list = table(
    [
      { title: "Silent from", show: (gap) => h(".row.nowrap", null, stateMark("failed"), moment(gap.start)) },
      { title: "Until", class: "wide", show: (gap) => (gap.isOpen ? "Now" : moment(gap.end)) },
      {
        title: "For",
        class: "number",
        show: (gap) => span((gap.end - gap.start) / 1000) + (gap.isOpen ? " so far" : ""),
      },
    ],
    gaps.slice(-GAPS_LISTED).reverse(),
    (gap) => gap.start,
  );
  return card(
    ["Gaps", titleCount(gaps.length)],
    gaps.length > GAPS_LISTED && h("span.hint", null, `The newest ${GAPS_LISTED}`),
    gaps.length
      ? list
      : h(
          "p.padded.muted",
          null,
          `No silence of over ${GAP_MS / 1000} s in the ${period().label.toLowerCase()}.`,
        ),
  );
}

const History = component((self) => {
  const shown = period();
  const history = watch(self, "/api/v2/monitor/heartbeats", () => ({
    last_seconds: shown.seconds,
    step_seconds: shown.step,
  }));
  const pointer = { share: null };

  /** The past is read once, and grows by the beats that arrive. Only the server knows if a jump was a gap. */
  function extend(/** @type {Report} */ { heartbeat }) {
    const beats = history.data?.heartbeats;
    if (!heartbeat || !beats) return;
    const jump = Date.parse(heartbeat.at) - Date.parse(beats.at(-1)?.at ?? heartbeat.at);
    const hasResumed = jump > 0 && history.data?.gaps.at(-1)?.end === null;
    if (jump >= 0) fold(beats, heartbeat, shown);
    if (jump > GAP_MS || hasResumed) history.reload();
  }
  onHealth(self, extend);

  function draw(
    /** @type {Answer<"/api/v2/monitor/heartbeats", "get">} */ { heartbeats: beats, gaps: found },
  ) {
    const report = connection.health;
    const now = report ? Date.parse(report.at) : Date.now();
    /** @type {Gap[]} */
    const gaps = found.flatMap(({ start, end }) =>
      end ? [{ start: Date.parse(start), end: Date.parse(end), isOpen: false }] : [],
    );
    const lastBeat = Date.parse(report?.heartbeat?.at ?? beats.at(-1)?.at ?? "");
    if (report && now - lastBeat > GAP_MS) gaps.push({ start: lastBeat, end: now, isOpen: true });
    const within = gaps.filter((gap) => gap.end > now - 1000 * shown.seconds);
    return { chart: timeline({ beats, gaps: within, period: shown, now }, pointer), list: gapCard(within) };
  }

  return () => {
    const drawn = history.data && draw(history.data);
    const chooser = segmentFilter(
      "Period",
      "period",
      Object.entries(PERIODS).map(([name, { label }]) => [name, label]),
    );
    return [
      card(
        "Timeline",
        chooser,
        loaded(history, () => drawn?.chart),
      ),
      drawn?.list,
    ];
  };
});

/** @param {Api["Storage"]} storage */
function sizes({ bytes: size, days_kept: days }) {
  const kept = (/** @type {number | null} */ count) =>
    count ? `kept ${counted(count, "day")}` : "kept for ever";
  const logDays = Math.min(days.logs ?? Infinity, days.runs ?? Infinity);
  return h(
    ".padded",
    null,
    facts([
      ["Runs", `${bytes(size.runs)}, ${kept(days.runs)}`],
      ["Task logs", `${bytes(size.logs)}, ${kept(logDays === Infinity ? null : logDays)}`],
      ["Audit log", `${bytes(size.events)}, ${kept(days.events)}`],
      ["Code versions", bytes(size.code)],
      ["Other tables", bytes(size.other_tables)],
    ]),
  );
}

export const Health = component((self) => {
  const version = watch(self, "/api/v2/version", () => ({}));
  const storage = watch(self, "/api/v2/storage", () => ({}));
  return () => {
    setTitle("Health");
    return h(
      ".stack",
      null,
      pageHeader({ title: "Health" }),
      status(version.data),
      Workers({}),
      History({ key: period().label }),
      card("Storage", null, loaded(storage, sizes)),
    );
  };
});

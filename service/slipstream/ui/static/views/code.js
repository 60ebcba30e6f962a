// A DAG's code. The address holds `version`, `file` and `line`, or `from`, the version to compare with.

import { DAG } from "../lib/api.js";
import { afterDraw, component, h } from "../lib/dom.js";
import { minute } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { remembered } from "../lib/remembered.js";
import { go, linkHere, queried } from "../lib/router.js";
import { empty, loaded, tabs } from "../parts/basics.js";
import { copyButton } from "../parts/copy.js";
import { select } from "../parts/forms.js";
import { CodeDiff } from "./code-diff.js";

/** @typedef {Api["HighlightedSource"]} Source */

const PAGE_LINES = 3000;
const LONGEST_LINE = 20_000;
const VERSIONS_OFFERED = 500;

/** @param {string} name */
const numberQueried = (name) => (/^[1-9]\d{0,8}$/.test(queried(name)) ? Number(queried(name)) : null);

/** @param {Api["CodeToken"]} token */
function token({ kind, text }) {
  const shown = text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text;
  return kind === "plain" ? shown : h("span", { class: `source-${kind}-token` }, shown);
}

/**
 * @param {Source} source
 * @param {number | null} chosen
 */
function listing({ lines, version_number }, chosen) {
  if (!lines.length) return empty("This file is empty.");
  const first = Math.floor((Math.min(chosen ?? 1, lines.length) - 1) / PAGE_LINES) * PAGE_LINES;
  const last = Math.min(first + PAGE_LINES, lines.length);
  const place = (/** @type {number} */ line) => ({ version: version_number, line });
  const rows = lines.slice(first, last).map((tokens, at) => {
    const line = first + at + 1;
    return h(
      ".source-line",
      { "aria-current": line === chosen || null },
      h("a.source-number", { href: linkHere(place(line)), tabindex: -1 }, line),
      h("span.source-text", null, tokens.map(token)),
    );
  });
  const step = (/** @type {string} */ label, /** @type {number} */ line) =>
    h("a.button.small", { href: linkHere(place(line)) }, label);
  return h(
    "div",
    null,
    h(".source", null, rows),
    lines.length > PAGE_LINES &&
      h(
        "nav.pager",
        { "aria-label": "Parts of the file" },
        `Lines ${first + 1} to ${last} of ${lines.length}`,
        first > 0 && step("Previous", first),
        last < lines.length && step("Next", last + 1),
      ),
  );
}

function revealChosen() {
  const row = document.querySelector(".source-line[aria-current]");
  const { top = 0, bottom = 0 } = row?.getBoundingClientRect() ?? {};
  if (top < 0 || bottom > innerHeight) row?.scrollIntoView({ block: "center" });
}

/**
 * @param {string} label
 * @param {[value: string, label: string][]} options
 * @param {string | number} value
 * @param {(value: string) => import("../lib/router.js").Query} query
 */
function chooser(label, options, value, query) {
  const oninput = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    go(linkHere(query(target.value)));
  return select(options, { "aria-label": label, value: String(value), oninput });
}

export const Code = component(
  (/** @type {import("../lib/dom.js").Self<{dag: Api["DagDetails"]}>} */ self) => {
    const { dag_id } = self.props.dag;
    const newest = () => self.props.dag.latest_dag_version.version_number;
    const version = () => numberQueried("version") ?? newest();
    const recent = { dag_id, order_by: "-version_number", limit: VERSIONS_OFFERED };
    const versions = watch(self, `${DAG}/dagVersions`, () => recent, about({ dag_id }, "dag"));
    const source = watch(self, "/api/v2/dagSources/{dag_id}/highlighted", () =>
      numberQueried("from") ? null : { dag_id, version_number: version(), file: queried("file") || null },
    );
    const drawn = remembered((/** @type {Source} */ data, /** @type {string} */ _search) => {
      afterDraw(revealChosen);
      return listing(data, numberQueried("line"));
    });
    const shown = (/** @type {Source} */ data) => drawn(data, location.search);

    /**
     * @param {number} current which is offered even if it is too old to be listed
     * @returns {[string, string][]}
     */
    function offered(current) {
      const dates = new Map(
        versions.data?.dag_versions.map((one) => [one.version_number, minute(one.created_at)]),
      );
      return [...new Set([...dates.keys(), current])].map((number) => [
        String(number),
        [`Version ${number}`, dates.get(number), number === newest() && "newest"].filter(Boolean).join(" · "),
      ]);
    }

    /** @param {Source} data */
    function files({ file, files, lines }) {
      const options = files.map((name) => /** @type {[string, string]} */ ([name, name]));
      return [
        files.length > 1
          ? chooser("File", options, file, (name) => ({ file: name, line: null }))
          : h("code", null, file),
        copyButton("the file", () =>
          lines.map((line) => `${line.map(({ text }) => text).join("")}\n`).join(""),
        ),
      ];
    }

    return () => {
      const [from, to] = [numberQueried("from"), version()];
      const toVersion = (/** @type {string} */ number) => ({
        version: Number(number) === newest() ? null : number,
        file: null, // which the other version may lack
        line: null,
      });
      const header = h(
        "header",
        null,
        h(
          ".row",
          null,
          from && [chooser("Compare from", offered(from), from, (number) => ({ from: number })), "→"],
          chooser("Version", offered(to), to, toVersion),
          source.data && !from && files(source.data),
        ),
        newest() > 1 &&
          tabs(
            "What to show",
            [
              ["Source", linkHere({ from: null }), !from],
              [
                "Changes",
                linkHere({ from: from ?? Math.max(to - 1, 1), version: to > 1 ? queried("version") : null }),
                !!from,
              ],
            ],
            "segments",
          ),
      );
      const content = from ? CodeDiff({ dag_id, from_version: from, to_version: to }) : loaded(source, shown);
      return h("section.card.source-card", { "aria-label": "Code" }, header, content);
    };
  },
);

// What changed between two versions of a DAG's code.

import { component, h } from "../lib/dom.js";
import { watch } from "../lib/live.js";
import { remembered } from "../lib/remembered.js";
import { empty, loaded, notice } from "../parts/basics.js";

const SIGNS = { same: " ", removed: "−", added: "+" };

/** @param {Api["DiffLine"]} line */
function diffLine({ change, old_line, new_line, text }) {
  return h(
    ".source-line",
    { class: `is-${change}` },
    h("span.source-number", null, old_line),
    h("span.source-number", null, new_line),
    h("span.source-sign", null, SIGNS[change]),
    h(`${{ same: "span", removed: "del", added: "ins" }[change]}.source-text`, null, text),
  );
}

/** @param {Api["FileDiff"]} diff */
function fileDiff({ file, change, hunks, is_cut }) {
  const count = (/** @type {string} */ kind) => hunks.flat().filter((line) => line.change === kind).length;
  return h(
    ".source-diff",
    { key: file },
    h(
      "h3.row",
      null,
      h("code", null, file),
      change !== "changed" && h("span.tag", null, change),
      !is_cut && h("span.hint", null, `+${count("added")} −${count("removed")}`),
    ),
    hunks.map((hunk) => h(".source", null, hunk.map(diffLine))),
    is_cut && notice("warning", "This is too long to compare in full. Open each version to read it."),
    !is_cut &&
      !hunks.length &&
      change === "changed" &&
      notice("info", "Only masked secrets or line endings differ."),
  );
}

/** @typedef {{dag_id: string, from_version: number, to_version: number}} Props */

export const CodeDiff = component((/** @type {import("../lib/dom.js").Self<Props>} */ self) => {
  const diff = watch(self, "/api/v2/dagSources/{dag_id}/diff", () => self.props);
  const drawn = remembered((/** @type {Api["SourceDiff"]} */ { files, hidden_files }) =>
    h(
      "div",
      null,
      files.map(fileDiff),
      hidden_files > 0 &&
        notice("info", "Modules that it imports have changed. Only an admin can read those."),
    ),
  );
  return () =>
    loaded(diff, (data) => {
      if (!data.files.length && !data.hidden_files) {
        return empty("The code is the same.", "A version is also made when the same code gives another DAG.");
      }
      return drawn(data);
    });
});

// The values that a task left for others. A large one is fetched only when it is asked for.

import { TASK, urlOf } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { asText, bytes } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import {
  button,
  card,
  downloadLink,
  empty,
  iconButton,
  loaded,
  pager,
  paging,
  time,
  titleCount,
  verbatim,
} from "../parts/basics.js";
import { copyButton } from "../parts/copy.js";
import { searched, searchFilter } from "../parts/filters.js";
import { refOf } from "../parts/runs.js";

/** @typedef {import("../parts/runs.js").TaskRef} TaskRef */

const XCOM = /** @type {const} */ (`${TASK}/xcomEntries/{xcom_key}`);
const LARGEST_SHOWN = 2_000_000;

/** Give it a key that changes with the value. */
const XCom = component(
  (/** @type {import("../lib/dom.js").Self<{task: TaskRef, entry: Api["XComPreview"]}>} */ self) => {
    const { task, entry } = self.props;
    const which = { ...task, xcom_key: entry.key };
    let isWanted = false;
    const whole = watch(self, XCOM, () => (isWanted ? which : null));
    /** @type {import("../lib/dom.js").Child} */
    let shown;

    function offer() {
      if (entry.size > LARGEST_SHOWN)
        return h("p.muted", null, "It is too large to show. Download it to read it.");
      const onclick = () => {
        isWanted = true;
      };
      return isWanted ? loaded(whole, () => "") : button("Show the value", { class: "small", onclick });
    }

    return () => {
      const known = "value" in entry ? entry : whole.data;
      const value = known?.value;
      shown ??= known && verbatim(value === "" ? '""' : value);
      return h(
        ".xcom",
        null,
        h(
          ".row.spread",
          null,
          h("h3", null, entry.key),
          h(
            ".row.tight",
            null,
            h("span.hint", null, bytes(entry.size), " · ", time(entry.timestamp, "second")),
            known && copyButton(entry.key, () => asText(value)),
            downloadLink(`Download ${entry.key}`, urlOf(XCOM, which), `${entry.key}.json`),
          ),
        ),
        shown ?? offer(),
      );
    };
  },
);

export const XComs = component((/** @type {import("../lib/dom.js").Self<{task: TaskRef}>} */ self) => {
  const task = refOf(self.props.task);
  const filters = () => ({ ...task, xcom_key_pattern: searched(), order_by: "key", ...paging() });
  const page = watch(self, `${TASK}/xcomPreviews`, filters, about(task, "task", "xcom"));
  const none = () =>
    searched()
      ? empty("No key matches.")
      : empty("No XComs.", "What this task returns or pushes will show here.");
  return () =>
    card(
      ["XComs", titleCount(page.data?.total_entries)],
      // No event tells of a push until the task's state changes.
      [searchFilter("Search keys"), iconButton("retry", "Look for new XComs", { onclick: page.reload })],
      loaded(page, ({ xcom_entries, total_entries }) => [
        xcom_entries.length
          ? xcom_entries.map((entry) => XCom({ key: `${entry.timestamp} ${entry.key}`, task, entry }))
          : none(),
        pager(total_entries),
      ]),
    );
});

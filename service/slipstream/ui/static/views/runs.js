// A DAG's runs, newest first.

import { DAG } from "../lib/api.js";
import { component } from "../lib/dom.js";
import { about, watch } from "../lib/live.js";
import { queried } from "../lib/router.js";
import { card, empty, loaded, pager, paging, titleCount } from "../parts/basics.js";
import { filtering, searched, searchFilter, selectFilter } from "../parts/filters.js";
import { runTable } from "../parts/runs.js";

export const Runs = component((/** @type {import("../pages/dag.js").OfDag} */ self) => {
  const { dag_id } = self.props.dag;
  const filters = () => ({
    dag_id,
    order_by: "-run_after",
    run_id_pattern: searched(),
    state: queried("state") || null,
    concurrency_key: queried("key") || null,
    ...paging(),
  });
  const runs = watch(self, `${DAG}/dagRuns`, filters, about({ dag_id }, "run", "note", "dag"));
  const states = ["queued", "running", "success", "failed"].map(
    (state) => /** @type {[string, string]} */ ([state, state]),
  );
  return () =>
    card(
      ["Runs", titleCount(runs.data?.total_entries)],
      [
        searchFilter("Search run ids"),
        searchFilter("Concurrency key", filtering("Concurrency key", "key")),
        selectFilter("State", "state", [["", "Any state"], ...states]),
      ],
      loaded(runs, (page) => [
        page.dag_runs.length ? runTable(page.dag_runs) : empty("No runs."),
        pager(page.total_entries),
      ]),
    );
});

// A run's task instances, or those of one mapped task.

import { RUN } from "../lib/api.js";
import { component } from "../lib/dom.js";
import { stateName } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { queried } from "../lib/router.js";
import { card, empty, loaded, pager, paging, titleCount } from "../parts/basics.js";
import { searched, searchFilter, selectFilter } from "../parts/filters.js";
import { instanceTable } from "../parts/runs.js";

/** @typedef {import("../parts/runs.js").RunRef} RunRef */

const STATES =
  "failed upstream_failed running up_for_retry deferred up_for_reschedule scheduled success skipped none";

export const Instances = component(
  (/** @type {import("../lib/dom.js").Self<{of: RunRef & {task_id?: string}}>} */ self) => {
    const { of } = self.props;
    const filters = () => ({
      ...of,
      [of.task_id ? "rendered_map_index_pattern" : "task_display_name_pattern"]: searched(),
      state: queried("state") || null,
      order_by: of.task_id ? "map_index" : "start_date",
      ...paging(),
    });
    const instances = watch(self, `${RUN}/taskInstances`, filters, about(of));
    const states = STATES.split(" ").map(
      (state) => /** @type {[string, string]} */ ([state, stateName(state)]),
    );
    return () =>
      card(
        [of.task_id ? "Instances" : "Tasks", titleCount(instances.data?.total_entries)],
        [
          searchFilter(of.task_id ? "Search indexes" : "Search tasks"),
          selectFilter("State", "state", [["", "Any state"], ...states]),
        ],
        loaded(instances, (page) => [
          page.task_instances.length ? instanceTable(page.task_instances) : empty("No task matches."),
          pager(page.total_entries),
        ]),
      );
  },
);

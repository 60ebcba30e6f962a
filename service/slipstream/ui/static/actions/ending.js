// The dialog that ends a run before its tasks do, for marking it and for cancelling it.

import { h } from "../lib/dom.js";
import { about } from "../lib/live.js";
import { openDialog } from "../parts/dialogs.js";
import { toast } from "../parts/toasts.js";
import { instanceList, previewOf, stopWarning, tasks } from "./preview.js";

/**
 * @param {Api["RunEnding"]} ending
 * @param {string} state
 */
function show({ task_instances, total_entries, becoming, awaits_teardowns }, state) {
  const changes = Object.entries(becoming).map(([to, count]) => `${tasks(count)} will be marked as ${to}. `);
  return [
    h(
      "p",
      null,
      total_entries ? changes : "No task changes. ",
      `The run ends as ${state}${awaits_teardowns ? ", once its teardowns have run" : ""}.`,
    ),
    instanceList("Tasks that change", task_instances, total_entries),
    stopWarning(task_instances),
  ];
}

/**
 * @param {import("../parts/runs.js").RunRef} run
 * @param {object} how
 * @param {string} how.title
 * @param {string} how.confirm
 * @param {string} how.done
 * @param {"success" | "failed"} how.state
 * @param {() => Promise<Api["RunEnding"]>} how.dryRun
 * @param {() => Promise<Api["RunResponse"]>} how.act
 */
export function endRun(run, { title, confirm, done, state, dryRun, act }) {
  openDialog(title, (self) => {
    const preview = previewOf(self, () => run, dryRun, about(run));
    return {
      body: () => preview.draw((ending) => show(ending, state)),
      confirm: () => confirm,
      isHeld: () => !preview.current(),
      isDangerous: state === "failed",
      submit: async () => toast((await act()).end_date ? done : `${done} It ends after its teardowns.`),
    };
  });
}

// The executors that run tasks on other hosts, and Celery's workers.

import { component, h } from "../lib/dom.js";
import { counted, figure } from "../lib/format.js";
import { ofType, watch } from "../lib/live.js";
import { card, empty, notice, stateMark, table, time } from "../parts/basics.js";

/** @param {Api["WorkerResponse"][]} workers */
function workerTable(workers) {
  if (!workers.length)
    return empty(
      "No worker has joined.",
      h("p", null, "Start one with ", h("code", null, "slipstream worker"), "."),
    );
  return table(
    [
      {
        title: "Worker",
        show: (one) =>
          h(
            ".row.nowrap",
            null,
            stateMark(one.is_draining ? "up_for_retry" : "success"),
            h("span.strong", null, one.name),
            one.is_draining && h("span.tag", null, "draining"),
          ),
      },
      { title: "Queues", class: "fill", show: (one) => one.queues.join(", ") },
      { title: "Slots in use", class: "number", show: (one) => `${one.running_tasks} of ${one.slots}` },
      { title: "Joined", class: "wide", show: (one) => time(one.joined_at, "relative") },
    ],
    workers,
    (one) => `${one.name} ${one.joined_at}`,
  );
}

export const Workers = component((self) => {
  const fleet = watch(self, "/api/v2/workers", () => ({}), ofType("worker", "task"));
  return () =>
    fleet.data?.executors.map(({ name, trouble, queued_tasks, running_tasks }) =>
      card(
        name === "celery" ? "Celery" : "Kubernetes",
        h("span.hint", null, `${counted(running_tasks, "task")} running, ${figure(queued_tasks)} queued`),
        trouble && h(".padded", null, notice("error", `No task can be sent: ${trouble}.`)),
        name === "celery" && workerTable(fleet.data?.workers ?? []),
      ),
    );
});

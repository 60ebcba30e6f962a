// The note on a run or a task.

import { call, RUN, TASK } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bound, field } from "../parts/forms.js";
import { openDialog, toast } from "../parts/overlays.js";
import { refOf } from "../parts/runs.js";
import { nameOf } from "./preview.js";

/**
 * @param {import("../parts/runs.js").RunRef | import("../parts/runs.js").TaskRef} ref
 * @param {string | null} before
 */
export function editNote(ref, before) {
  openDialog(`Note on ${nameOf(ref)}`, () => {
    const draft = { note: before ?? "" };
    return {
      body: () => field("Note", h("textarea", { rows: 5, ...bound(draft, "note") })),
      confirm: () => (before && !draft.note.trim() ? "Remove the note" : "Save"),
      isHeld: () => !before && !draft.note.trim(),
      async submit() {
        const note = draft.note.trim() ? draft.note : null;
        if ("task_id" in ref) await call("patch", TASK, refOf(ref), { note });
        else await call("patch", RUN, { dag_id: ref.dag_id, dag_run_id: ref.dag_run_id }, { note });
        toast(note ? "Saved the note." : "Removed the note.");
      },
    };
  });
}

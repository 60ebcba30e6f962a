// The note on a run or a task.

import { call, MASK, RUN, TASK } from "../lib/api.js";
import { openDialog } from "../parts/dialogs.js";
import { bound } from "../parts/forms.js";
import { checkedField, MASKED } from "../parts/problems.js";
import { refOf } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { nameOf } from "./preview.js";

/**
 * @param {import("../parts/runs.js").RunRef | import("../parts/runs.js").TaskRef} ref
 * @param {string | null} before
 */
export function editNote(ref, before) {
  openDialog(`Note on ${nameOf(ref)}`, () => {
    const draft = { note: before ?? "" };
    const isChanged = () => draft.note.trim() !== (before ?? "").trim();
    // In an edited note, the server cannot always tell which secret the stars stand for.
    const isMasked = () => !!before?.includes(MASK) && draft.note.includes(MASK);
    return {
      body: () =>
        checkedField("Note", "textarea", { rows: 5, ...bound(draft, "note") }, isMasked() ? MASKED : ""),
      confirm: () => (before && !draft.note.trim() ? "Remove the note" : "Save"),
      isHeld: () => !isChanged() || isMasked(),
      async submit() {
        const note = draft.note.trim() ? draft.note : null;
        if ("task_id" in ref) await call("patch", TASK, refOf(ref), { note });
        else await call("patch", RUN, { dag_id: ref.dag_id, dag_run_id: ref.dag_run_id }, { note });
        toast(note ? "Saved the note." : "Removed the note.");
      },
    };
  });
}

// The note on a run or a task.

import { callTagged, MASK, RUN, TASK } from "../lib/api.js";
import { openDialog } from "../parts/dialogs.js";
import { startEditing } from "../parts/editing.js";
import { bound } from "../parts/forms.js";
import { checkedField, MASKED } from "../parts/problems.js";
import { refOf } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { nameOf } from "./preview.js";

/** @typedef {import("../parts/runs.js").RunRef | import("../parts/runs.js").TaskRef} Ref */

/** @param {Ref} ref */
export function editNote(ref) {
  const run = { dag_id: ref.dag_id, dag_run_id: ref.dag_run_id };
  /** @type {() => Promise<import("../lib/api.js").Tagged<{note: string | null}>>} */
  const read = () => ("task_id" in ref ? callTagged("get", TASK, refOf(ref)) : callTagged("get", RUN, run));

  return startEditing(read, (editing) => {
    const before = editing.old.note;
    const draft = { note: before ?? "" };
    const isChanged = () => draft.note.trim() !== (before ?? "").trim();
    // In an edited note, the server cannot always tell which secret the stars stand for.
    const isMasked = () => !!before?.includes(MASK) && draft.note.includes(MASK);
    openDialog(`Note on ${nameOf(ref)}`, () => ({
      body: () => [
        checkedField("Note", "textarea", { rows: 5, ...bound(draft, "note") }, isMasked() ? MASKED : ""),
        editing.conflict({ note: "The note" }),
      ],
      confirm: () => editing.confirm(before && !draft.note.trim() ? "Remove the note" : "Save"),
      isHeld: () => !isChanged() || isMasked(),
      async submit() {
        const note = draft.note.trim() ? draft.note : null;
        const isSaved = await editing.save((how) =>
          "task_id" in ref
            ? callTagged("patch", TASK, refOf(ref), { note }, how)
            : callTagged("patch", RUN, run, { note }, how),
        );
        if (isSaved) toast(note ? "Saved the note." : "Removed the note.");
        return isSaved;
      },
    }));
  });
}

// A failed task, with all that is needed to see what went wrong and to try again.

import { taskOffers } from "../actions/offered.js";
import { LOG } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { logLines } from "../views/log-lines.js";
import { button, stateMark, time } from "./basics.js";
import { refOf, taskName } from "./runs.js";

const TAIL_BYTES = 4096;
const TAIL_LINES = 14;

/** @param {import("../actions/offered.js").Offer} onclick */
export const retryButton = (onclick) =>
  onclick && button("Retry", { icon: "retry", class: "primary", onclick });

/** Give it a key that changes with the try. */
export const Failure = component(
  (/** @type {import("../lib/dom.js").Self<{task: Api["InstanceResponse"], others: number}>} */ self) => {
    const { try_number } = self.props.task;
    const tail = watch(self, `${LOG}/range`, () =>
      try_number ? { ...refOf(self.props.task), try_number, size: TAIL_BYTES } : null,
    );

    return () => {
      const { task, others } = self.props;
      const circumstances = [
        try_number > 1 && ` after ${try_number} tries`,
        ", ",
        time(task.end_date, "relative"),
        others > 0 && `, and ${counted(others, "other task")} too`,
      ];
      return h(
        "section.card.alarming.failure",
        { "aria-label": "Root failure" },
        h(
          "header",
          null,
          h(
            "h2",
            null,
            stateMark("failed"),
            h(
              "span",
              null,
              h("a", { href: linkOf(task) }, taskName(task)),
              " failed",
              h("span.circumstances", null, circumstances),
            ),
          ),
          h(
            ".row",
            null,
            try_number > 0 && h("a.button", { href: linkOf(task) }, "Whole log"),
            retryButton(taskOffers(refOf(task), task).retry),
          ),
        ),
        task.reason && h("p.exception", null, task.reason),
        !!tail.data?.content.length && logLines(tail.data.content.slice(-TAIL_LINES)),
      );
    };
  },
);

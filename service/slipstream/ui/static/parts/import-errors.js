import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { verbatim } from "./basics.js";
import { icon } from "./icons.js";

const AT_FIRST = 3;

/** @param {Api["ImportErrorResponse"]} error */
function entry(error) {
  const place = error.file + (error.line ? `, line ${error.line}` : "");
  const importer = error.file !== error.filename && h("span.muted", null, `imported by ${error.filename}`);
  const summary = h(
    "summary",
    null,
    h("code.strong", null, place),
    importer,
    h("span.exception", null, error.cause),
  );
  return h("details", { key: error.import_error_id }, summary, verbatim(error.stack_trace));
}

/** @param {Api["ImportErrorList"]} errors */
export function importErrors({ import_errors: errors, total_entries: total }) {
  if (!total) return "";
  const rest = errors.slice(AT_FIRST).map(entry);
  return h(
    "section.card.alarming.import-errors",
    null,
    h(
      "header",
      null,
      h("h2", null, icon("warning"), `${counted(total, "file")} failed to load`),
      h("span.muted", null, "A file's last good version keeps running."),
    ),
    errors.slice(0, AT_FIRST).map(entry),
    rest.length > 0 && h("details", null, h("summary", null, `${rest.length} more`), rest),
  );
}

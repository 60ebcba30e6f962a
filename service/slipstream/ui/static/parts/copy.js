import { iconButton } from "./basics.js";
import { toast } from "./toasts.js";

/** @param {string} text */
async function write(text) {
  if (isSecureContext)
    return navigator.clipboard.writeText(text).then(
      () => true,
      () => false,
    );
  // Over plain HTTP a page has no `navigator.clipboard`.
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isDone = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return isDone;
}

/** @param {string} text */
export async function copy(text) {
  const isDone = await write(text);
  if (!isDone) toast("The browser did not allow copying.", "error");
  return isDone;
}

/**
 * @param {string} what as in "Copy the log"
 * @param {() => string | Promise<string>} read
 */
export function copyButton(what, read) {
  const onclick = async () => {
    if (await copy(await read())) toast(`Copied ${what}.`);
  };
  return iconButton("copy", `Copy ${what}`, { onclick });
}

// Picks the page for the address, and starts drawing.

import { ApiError } from "./lib/api.js";
import { h, redraw, start } from "./lib/dom.js";
import { connect } from "./lib/events.js";
import { sentence } from "./lib/format.js";
import { followLinks, inView, linkOf, linkTo, segments } from "./lib/router.js";
import { prefer, session } from "./lib/session.js";
import { ADMIN_PAGES, Admin } from "./pages/admin.js";
import { Assets } from "./pages/assets.js";
import { DagPage } from "./pages/dag.js";
import { Health } from "./pages/health.js";
import { Home } from "./pages/home.js";
import { Login } from "./pages/login.js";
import { RunPage } from "./pages/run.js";
import { TaskPage } from "./pages/task.js";
import { listenForPalette } from "./palette/dialog.js";
import { empty } from "./parts/basics.js";
import { dialogInView } from "./parts/dialogs.js";
import { frame } from "./parts/frame.js";
import { closeMenusWhenDone } from "./parts/menus.js";
import { toast, toastsInView } from "./parts/toasts.js";

/** @param {{place: import("./lib/router.js").Place, tab: string}} view */
function pageOf({ place, tab }) {
  const { dag_id, dag_run_id, task_id, map_index = -1 } = place;
  const key = linkOf(place);
  if (!dag_run_id) return DagPage({ key, dag_id, tab });
  if (!task_id) return RunPage({ key, run: { dag_id, dag_run_id }, tab });
  return TaskPage({ key, task: { dag_id, dag_run_id, task_id, map_index }, tab });
}

function page() {
  const view = inView();
  if (view) return pageOf(view);
  const [section = "dags", ...rest] = segments();
  if (section === "dags") return Home({});
  if (section === "assets") return Assets({ key: rest[0], asset_id: rest[0] });
  if (section === "status") return Health({});
  if (ADMIN_PAGES.some(({ path }) => path === section)) return Admin({ section });
  return empty("There is no such page.", h("a", { href: linkTo([]) }, "Go to the DAGs"));
}

// So an action needs no handling of its own to say that it was refused.
addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof ApiError)) return;
  event.preventDefault();
  toast(sentence(event.reason.message), "error");
});

prefer({});
document.body.replaceChildren();
if (session.user) {
  followLinks();
  closeMenusWhenDone();
  listenForPalette();
  connect();
  start(document.body, () => [frame(page()), toastsInView(), dialogInView()]);
  setInterval(redraw, 1000); // for clocks and durations; it asks the server nothing
} else {
  start(document.body, () => Login({}));
}

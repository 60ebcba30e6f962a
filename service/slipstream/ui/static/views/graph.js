// A DAG's graph, with the states of one run: the one that is named, or else the latest.

import { DAG, RUN } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { remembered } from "../lib/remembered.js";
import { go, linkHere, linkOf, queried } from "../lib/router.js";
import { button, card, empty, loaded, stateMark } from "../parts/basics.js";
import { searchFilter } from "../parts/filters.js";
import { runName } from "../parts/runs.js";
import { Camera } from "./graph/camera.js";
import { Model } from "./graph/model.js";
import { Stage } from "./graph/stage.js";

/** @typedef {import("./graph/shapes.js").Shape} Shape */
/** @typedef {{dag_id: string, dag_run_id?: string, version_number?: number}} Props */

const MOST_TASKS_UNFOLDED = 60;
const LEGIBLE_SCALE = 0.6;
const READING_SCALE = 0.9;
const WORTH_A_LOOK = ["failed", "up_for_retry", "running", "deferred", "up_for_reschedule"];

/** So that Back, from a task, returns to the same part of the graph. */
let last = { link: "", x: 0, y: 0, scale: 1 };

/**
 * Which groups are open. The address says how they all start, in `groups`, and which differ, in `toggle`.
 * @param {Api["Structure"]} structure
 */
function foldingOf({ tasks }) {
  const areOpen = queried("groups") ? queried("groups") === "open" : tasks.length <= MOST_TASKS_UNFOLDED;
  const toggled = new Set(queried("toggle").split(",").filter(Boolean));
  return {
    isOpen: (/** @type {string} */ group_id) => areOpen !== toggled.has(group_id),
    linkToggling: (/** @type {string[]} */ ids) =>
      linkHere({
        toggle: [...new Set([...toggled, ...ids])]
          .filter((id) => toggled.has(id) !== ids.includes(id))
          .join(","),
      }),
  };
}

/** @param {"open" | "folded"} groups */
const linkWithAll = (groups) => linkHere({ groups, toggle: null });

/** @param {Api["RunProgress"] | undefined} progress */
function lookUp(progress) {
  const [tasks, groups] = [progress?.tasks, progress?.groups].map(
    (all) => new Map(all?.map((one) => [one.id, one])),
  );
  return (/** @type {Shape} */ { kind, id }) => (kind === "task" ? tasks : groups).get(id);
}

/**
 * The first failure, or else where the run has got to, or else the start.
 * @param {Model} model
 * @param {Api["RunProgress"] | undefined} progress
 */
function whatMatters(model, progress) {
  const present = progress?.tasks.filter(({ id }) => model.tasks.has(id)) ?? [];
  const state = WORTH_A_LOOK.find((state) => present.some((task) => task.state === state));
  const when = (/** @type {Api["TaskProgress"]} */ task) =>
    Date.parse(task.end_date ?? task.start_date ?? "") || 0;
  const [first] = present.filter((task) => task.state === state).sort((a, b) => when(a) - when(b));
  return first ? model.shapeOf(first.id) : model.nodes[0];
}

export const Graph = component((/** @type {import("../lib/dom.js").Self<Props>} */ self) => {
  const { dag_id, dag_run_id } = self.props;
  const latest = watch(
    self,
    `${DAG}/dagRuns`,
    () => (dag_run_id ? null : { dag_id, order_by: "-run_after", limit: 1 }),
    about({ dag_id }, "run", "dag"),
  );
  const run = () => {
    const id = dag_run_id ?? latest.data?.dag_runs[0]?.dag_run_id;
    return id ? { dag_id, dag_run_id: id } : null;
  };
  const progress = watch(self, `${RUN}/progress`, run, (change) =>
    about(run() ?? { dag_id }, "task", "run")(change),
  );
  const structure = watch(
    self,
    `${DAG}/structure`,
    () => ({ dag_id, version_number: self.props.version_number }),
    (change) => !dag_run_id && about({ dag_id }, "dag")(change),
  );

  const camera = new Camera();
  const link = () => location.pathname + location.search;
  if (last.link === link())
    Object.assign(camera, { x: last.x, y: last.y, scale: last.scale, isSteered: true });
  /** @type {Shape | null} */
  let toggled = null;
  let [searched, step] = [camera.isSteered ? queried("q") : "", 0];
  let isFindDue = false;
  /** @type {Api["Structure"] | undefined} */
  let structureSeen;

  const progressOf = remembered(lookUp);
  const find = remembered((/** @type {Model} */ model, /** @type {string} */ text) => {
    const ids = model.find(text);
    return { ids, shapes: ids.length ? new Set(ids.map((id) => model.shapeOf(id))) : null };
  });
  const modelOf = remembered((/** @type {Api["Structure"]} */ data, /** @type {string} */ _folding) => {
    const model = new Model(data, foldingOf(data).isOpen);
    const { whole, ofGroup } = model.layout;
    camera.drawing = { width: whole.width, height: whole.height };
    // The group that was clicked stays under the pointer.
    const now = toggled && ofGroup.get(toggled.id);
    if (toggled && now) {
      if (camera.isSteered || camera.fittingScale < LEGIBLE_SCALE) {
        camera.pan((toggled.x - now.x) * camera.scale, (toggled.y - now.y) * camera.scale);
        camera.include(now);
      }
    } else if (structureSeen === data) camera.isSteered = false;
    [toggled, structureSeen] = [null, data];
    return model;
  });

  // Once for each layout and size of window: it must not move with each change of state.
  const frame = remembered((/** @type {Model} */ model, /** @type {unknown[]} */ ..._inputs) => {
    if (camera.isSteered) return;
    if (camera.fittingScale >= LEGIBLE_SCALE) camera.fit();
    else camera.show(whatMatters(model, progress.data), READING_SCALE);
  });

  /**
   * @param {Model} model
   * @param {string[]} ids
   */
  function aim(model, ids) {
    if (!camera.width) return;
    frame(model, camera.width, camera.height, !progress.data);
    if (searched !== queried("q")) [searched, step, isFindDue] = [queried("q"), 0, true];
    if (isFindDue && ids.length) {
      camera.show(
        model.shapeOf(ids[step % ids.length]),
        camera.scale < LEGIBLE_SCALE ? READING_SCALE : camera.scale,
      );
      camera.isSteered = true;
    }
    isFindDue = false;
    last = { link: camera.isSteered ? link() : "", x: camera.x, y: camera.y, scale: camera.scale };
  }

  /** @param {Api["Structure"]} data */
  function graph(data) {
    if (!data.tasks.length)
      return card("Graph", null, empty("This DAG has no tasks.", "Add one to its file."));
    const model = modelOf(data, `${queried("groups")} ${queried("toggle")}`);
    const { ids, shapes } = find(model, queried("q"));
    aim(model, ids);

    /** Enter opens the groups that hide the match, or else goes on to the next. */
    function onsubmit(/** @type {Event} */ event) {
      event.preventDefault();
      if (!ids.length) return;
      if (model.shapeOf(ids[step % ids.length]).kind === "task") step++;
      const { isOpen, linkToggling } = foldingOf(data);
      go(linkToggling([...model.groupsAround(ids[step % ids.length])].filter((id) => !isOpen(id))));
      isFindDue = true;
    }

    const hasFolded = model.nodes.some(({ kind }) => kind === "folded");
    const newest = latest.data?.dag_runs[0];
    return card(
      [
        "Graph",
        h("span.count", null, counted(data.tasks.length, "task")),
        latest.data &&
          h(
            "span.graph-run.muted",
            null,
            newest
              ? [
                  "Latest run:",
                  stateMark(newest.state),
                  h("a", { href: linkOf(newest, "graph") }, runName(newest.dag_run_id)),
                ]
              : "No runs yet",
          ),
      ],
      [
        h(
          "span.hint",
          { role: "status" },
          queried("q").trim() &&
            (ids.length ? `${(step % ids.length) + 1} of ${ids.length}` : "No task matches"),
        ),
        h("form.graph-find", { onsubmit }, searchFilter("Find a task")),
        model.layout.ofGroup.size > 0 &&
          button(hasFolded ? "Unfold all" : "Fold all", {
            onclick: () => go(linkWithAll(hasFolded ? "open" : "folded")),
          }),
      ],
      Stage({ model, camera, run: run(), progressOf: progressOf(progress.data), found: shapes, toggle }),
    );
  }

  /** @param {Shape} group */
  function toggle(group) {
    toggled = group;
    if (structure.data) go(foldingOf(structure.data).linkToggling([group.id]));
  }

  return () => {
    // It waits for the states, so as to open on a failure and not to jump to one.
    const isWaiting = [!dag_run_id && latest, run() && progress].some(
      (one) => one && !one.data && !one.error,
    );
    const { data, error } = structure;
    return h(".graph", null, loaded({ data: isWaiting && !structureSeen ? undefined : data, error }, graph));
  };
});

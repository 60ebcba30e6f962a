// Pools, and the tasks that hold one or wait for it.

import { call, callTagged, RUN } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, figure, took } from "../lib/format.js";
import { ofType, watch } from "../lib/live.js";
import { linkOf, linkTo, queried } from "../lib/router.js";
import { may } from "../lib/session.js";
import { button, card, empty, facts, loaded, pager, paging, stateBadge, table } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { startEditing } from "../parts/editing.js";
import { searched, searchFilter, segmentFilter } from "../parts/filters.js";
import { bound, checkbox, field } from "../parts/forms.js";
import { runName, taskName } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { changed, clipped, confirmRemoval, LITERAL, listCard, rowButtons } from "./list.js";

/** @typedef {Api["PoolResponse"]} Pool */

const ALL = "/api/v2/pools";
const ONE = "/api/v2/pools/{pool_name}";
const NO_LIMIT = -1;
const concernsUse = ofType("pool", "task", "run");

/** @param {Pool} pool */
const change = ({ name }) => startEditing(() => callTagged("get", ONE, { pool_name: name }), edit);

/** @param {import("../parts/editing.js").Edit<Pool>} [editing] */
function edit(editing) {
  const old = editing?.old;
  let hasLimit = old?.slots !== NO_LIMIT;
  const form = {
    name: old?.name ?? "",
    slots: String(old && hasLimit ? old.slots : 1),
    description: old?.description ?? "",
  };
  const fields = () => ({
    slots: hasLimit ? Number(form.slots) : NO_LIMIT,
    description: form.description || null,
  });
  const before = fields();
  openDialog(old ? "Edit the pool" : "Add a pool", () => ({
    body: () => [
      field("Name", h("input", { ...bound(form, "name"), ...LITERAL, required: true, disabled: !!old })),
      field(
        "Slots",
        h("input", { ...bound(form, "slots"), type: "number", min: 0, required: true, disabled: !hasLimit }),
        "With 0, none of its tasks starts. Tasks that are running go on.",
      ),
      checkbox("No limit", !hasLimit, (checked) => {
        hasLimit = !checked;
      }),
      field("Description", h("input", bound(form, "description"))),
      editing?.conflict({ slots: "The number of slots", description: "The description" }),
    ],
    confirm: () => editing?.confirm() ?? "Add",
    async submit() {
      const name = old?.name ?? form.name.trim();
      const changes = changed(before, fields());
      if (!editing) await call("post", ALL, {}, { name, ...fields() });
      else if (!(await editing.save((how) => callTagged("patch", ONE, { pool_name: name }, changes, how))))
        return false;
      toast(`Saved ${name}.`);
    },
  }));
}

/** @param {Pool} pool */
function remove({ name, occupied_slots }) {
  const inUse = occupied_slots > 0 && ` Tasks hold ${counted(occupied_slots, "slot")} now, and will go on.`;
  const effect = ["Tasks that name it will wait until it exists again.", inUse];
  confirmRemoval({ kind: "pool", name, effect, act: () => call("delete", ONE, { pool_name: name }) });
}

/** @param {Pool} pool */
function use({ slots, occupied_slots: used }) {
  if (slots === NO_LIMIT) return h("span.nowrap", null, used, h("span.muted", null, ", with no limit"));
  return h(
    ".row.nowrap.admin-use",
    null,
    h("progress.wide", { max: slots || 1, value: Math.min(used, slots), "aria-hidden": true }),
    `${used} of ${figure(slots)}`,
    used >= slots && h("span.tag.trouble", null, slots ? "full" : "closed"),
  );
}

/** @param {Pool} pool */
function waiting({ name, scheduled_slots }) {
  const href = linkTo(["pools"], { pool: name, show: "waiting" });
  return scheduled_slots ? h("a", { href }, counted(scheduled_slots, "slot")) : h("span.muted", null, "None");
}

const PoolList = component((self) => {
  const pools = watch(self, ALL, () => ({ pool_name_pattern: searched(), ...paging() }), concernsUse);
  return () =>
    listCard("Pools", pools, {
      tools: [
        searchFilter("Search pools"),
        may("operator") && button("Add a pool", { icon: "plus", class: "primary", onclick: () => edit() }),
      ],
      advice: "A pool limits how many of its tasks run at once.",
      show: (page) =>
        table(
          [
            {
              title: "Pool",
              class: "admin-name",
              show: ({ name }) => h("a.strong", { href: linkTo(["pools"], { pool: name }) }, name),
            },
            { title: "Slots in use", show: use },
            { title: "Waiting", class: "nowrap", show: waiting },
            { title: "Description", class: "wide fill muted", show: (pool) => clipped(pool.description) },
            may("operator") && {
              title: "Actions",
              class: "tools",
              show: (pool) =>
                rowButtons(
                  pool.name,
                  () => change(pool),
                  pool.name !== "default_pool" && (() => remove(pool)),
                ),
            },
          ],
          page.pools,
          ({ name }) => name,
        ),
    });
});

/** @param {Api["InstanceResponse"][]} tasks */
function taskTable(tasks) {
  return table(
    [
      { title: "State", show: (task) => stateBadge(task.state) },
      { title: "Task", show: (task) => h("a.strong", { href: linkOf(task) }, taskName(task)) },
      {
        title: "DAG",
        class: "admin-name",
        show: ({ dag_id, dag_display_name }) => h("a", { href: linkOf({ dag_id }) }, dag_display_name),
      },
      {
        title: "Run",
        class: "wide",
        show: ({ dag_id, dag_run_id }) =>
          h("a", { href: linkOf({ dag_id, dag_run_id }) }, runName(dag_run_id)),
      },
      { title: "Slots", class: "wide number", show: (task) => task.pool_slots },
      { title: "Duration", class: "wide number", show: (task) => task.state !== "scheduled" && took(task) },
    ],
    tasks,
    (task) => task.id,
  );
}

const OnePool = component((/** @type {import("../lib/dom.js").Self<{name: string}>} */ self) => {
  const { name } = self.props;
  const showsWaiting = () => queried("show") === "waiting";
  const pool = watch(self, ONE, () => ({ pool_name: name }), concernsUse);
  const filters = () => ({
    dag_id: "~",
    dag_run_id: "~",
    dag_run_state: "running",
    pool: name,
    state: showsWaiting() ? ["scheduled"] : ["queued", "running", "restarting"],
    ...paging(),
  });
  const tasks = watch(self, `${RUN}/taskInstances`, filters, concernsUse);
  const list = () =>
    loaded(tasks, (page) => [
      page.task_instances.length
        ? taskTable(page.task_instances)
        : empty(showsWaiting() ? "No task waits for a slot." : "No task holds a slot."),
      pager(page.total_entries),
    ]);
  const chooser = () =>
    segmentFilter("Show", "show", [
      ["", "Holding slots"],
      ["waiting", "Waiting"],
    ]);
  return () =>
    loaded(pool, (found) => [
      card(
        name,
        may("operator") && button("Edit", { icon: "edit", onclick: () => change(found) }),
        h(
          ".padded",
          null,
          facts([
            ["Slots in use", use(found)],
            ["Waiting", waiting(found)],
            ["Description", found.description],
          ]),
        ),
      ),
      card("Tasks", chooser(), list()),
    ]);
});

export function pools() {
  const name = queried("pool");
  return name ? OnePool({ key: name, name }) : PoolList({});
}

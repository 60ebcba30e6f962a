// The assets, and one asset with its events and what came of them.

import { createEvent, dagIds, dequeue, materialize } from "../actions/assets.js";
import { clipped, listCard } from "../admin/list.js";
import { component, h } from "../lib/dom.js";
import { ofType, watch } from "../lib/live.js";
import { linkOf, linkTo, setTitle } from "../lib/router.js";
import { may } from "../lib/session.js";
import {
  button,
  card,
  empty,
  facts,
  loaded,
  pageHeader,
  paging,
  stateMark,
  table,
  time,
  verbatim,
} from "../parts/basics.js";
import { searched, searchFilter } from "../parts/filters.js";
import { taskName } from "../parts/runs.js";

/** @typedef {import("../lib/dom.js").Child} Child */

const ALL = "/api/v2/assets";
const ONE = "/api/v2/assets/{asset_id}";
const NAMED_IN_A_ROW = 3;

/** @param {Child[]} items */
function few(items, most = NAMED_IN_A_ROW) {
  const more = items.length - most;
  const shown = items.slice(0, most).map((item) => h("li", null, item));
  return items.length
    ? h("ul.asset-users", null, shown, more > 0 && h("li.muted", null, `and ${more} more`))
    : h("span.muted", null, "None");
}

/** @param {{dag_id: string}[]} users */
const dagLinks = (users) => dagIds(users).map((dag_id) => h("a", { href: linkOf({ dag_id }) }, dag_id));

/** @param {Api["AssetTask"][]} tasks */
const taskLinks = (tasks) =>
  tasks.map((task) => [dagLinks([task]), h("span.muted", null, ` ${task.task_id}`)]);

/** @param {Api["Asset"]} asset */
const lastEvent = (asset) =>
  time(asset.last_asset_event.timestamp, "relative") || h("span.muted", null, "Never");

/** @param {Api["Asset"]} asset */
const nameCell = ({ id, name, uri }) => [
  h("a.strong", { href: linkTo(["assets", id]) }, name),
  uri !== name && h("p.hint", null, uri),
];

const AssetList = component((self) => {
  const assets = watch(
    self,
    ALL,
    () => ({ search: searched(), order_by: "name", ...paging() }),
    ofType("asset", "dag"),
  );
  const show = (/** @type {Api["Assets"]} */ page) =>
    table(
      [
        { title: "Asset", class: "admin-name", show: nameCell },
        {
          title: "Updated by",
          class: "wide admin-name",
          show: (asset) => few(dagLinks(asset.producing_tasks)),
        },
        {
          title: "Used by",
          class: "wide admin-name",
          show: (asset) => few(dagLinks([...asset.scheduled_dags, ...asset.consuming_tasks])),
        },
        { title: "Last event", show: lastEvent },
      ],
      page.assets,
      (asset) => asset.id,
    );
  return () => {
    setTitle("Assets");
    const advice = "An asset appears once a task has it in its outlets, or a DAG has it as its schedule.";
    return h(
      ".stack",
      null,
      h("h1.unseen", null, "Assets"),
      listCard("Assets", assets, { tools: searchFilter("Search assets"), advice, show }),
    );
  };
});

/** @param {Api["AssetEvent"]} event */
function source({
  source_dag_id: dag_id,
  source_run_id: dag_run_id,
  source_task_id: task_id,
  source_map_index: map_index,
  extra,
}) {
  if (!dag_id || !task_id)
    return h(
      "span.muted",
      null,
      extra.from_rest_api ? "A person or a script" : extra.from_trigger ? "A watcher" : "Unknown",
    );
  return h(
    "a",
    { href: linkOf({ dag_id, dag_run_id, task_id, map_index }) },
    `${dag_id} · ${taskName({ task_id, map_index })}`,
  );
}

/** @param {Api["CreatedRun"]} run */
const runLink = ({ dag_id, run_id, state }) =>
  h("a", { href: linkOf({ dag_id, dag_run_id: run_id }) }, stateMark(state), " ", dag_id);

/** @param {Api["AssetEvent"]} event */
function extraCell({ extra: { from_rest_api: _, ...extra } }) {
  const text = JSON.stringify(extra);
  return text !== "{}" && h("details.asset-extra", null, h("summary", null, clipped(text)), verbatim(extra));
}

/** @param {Api["AssetEvents"]} page */
function eventTable(page) {
  return table(
    [
      { title: "When", class: "admin-when", show: (event) => time(event.timestamp, "second") },
      { title: "From", class: "admin-name", show: source },
      {
        title: "Runs that it started",
        class: "admin-name",
        show: (event) => few(event.created_dagruns.map(runLink), Infinity),
      },
      { title: "Extra", class: "wide fill admin-value", show: extraCell },
    ],
    page.asset_events,
    (event) => event.id,
  );
}

/** @param {Api["QueuedEvent"][]} queues */
function queueCard(queues) {
  return card(
    "Queued",
    h("span.hint", null, "These DAGs are paused, busy, or wait for another asset too."),
    table(
      [
        { title: "DAG", show: (queue) => h("a.strong", { href: linkOf(queue) }, queue.dag_display_name) },
        { title: "Events", class: "number", show: (queue) => queue.events },
        { title: "Since", class: "wide", show: (queue) => time(queue.created_at, "relative") },
        may("operator") && {
          title: "Actions",
          class: "tools",
          show: (queue) =>
            button("Take out", {
              class: "small",
              "aria-label": `Take out the events for ${queue.dag_display_name}`,
              onclick: () => dequeue(queue),
            }),
        },
      ],
      queues,
      (queue) => queue.dag_id,
    ),
  );
}

/** @param {Api["Asset"]} asset */
function summary(asset) {
  const { aliases, watchers, consuming_tasks, extra } = asset;
  return [
    pageHeader({
      trail: [["Assets", linkTo(["assets"])]],
      title: asset.name,
      beside: !["asset", "dataset"].includes(asset.group) && h("span.tag", null, asset.group),
      actions: may("operator") && [
        button("Create an event", { icon: "plus", onclick: () => createEvent(asset) }),
        asset.producing_tasks.length > 0 &&
          button("Materialize", { icon: "play", class: "primary", onclick: () => materialize(asset) }),
      ],
    }),
    facts([
      ["URI", asset.uri !== asset.name && h("code", null, asset.uri)],
      ["Last event", lastEvent(asset)],
      ["Updated by", few(taskLinks(asset.producing_tasks), Infinity)],
      ["Starts", few(dagLinks(asset.scheduled_dags), Infinity)],
      ["Read by", consuming_tasks.length > 0 && few(taskLinks(consuming_tasks), Infinity)],
      ["Aliases", aliases.map(({ name }) => name).join(", ")],
      ["Watchers", watchers.map(({ name }) => name).join(", ")],
      ["Extra", Object.keys(extra).length > 0 && h("code", null, JSON.stringify(extra))],
    ]),
  ];
}

const OneAsset = component((/** @type {import("../lib/dom.js").Self<{asset_id: string}>} */ self) => {
  const { asset_id } = self.props;
  const asset = watch(self, ONE, () => ({ asset_id }), ofType("asset", "dag"));
  const concerns = ofType("asset", "run", "dag");
  const events = watch(self, `${ALL}/events`, () => ({ asset_id, order_by: "-id", ...paging() }), concerns);
  const queued = watch(self, `${ONE}/queuedEvents`, () => ({ asset_id }), concerns);
  return () => {
    setTitle(asset.data?.name, "Assets");
    const content = loaded(asset, (found) => [
      summary(found),
      !!queued.data?.total_entries && queueCard(queued.data.queued_events),
      listCard("Events", events, {
        tools: null,
        advice: "One is added each time that a task which updates the asset succeeds.",
        show: eventTable,
      }),
    ]);
    return h(".stack", null, content);
  };
});

/** @param {{key?: string, asset_id?: string}} props */
export function Assets({ key, asset_id }) {
  if (!asset_id) return AssetList({});
  return /^\d+$/.test(asset_id)
    ? OneAsset({ key, asset_id })
    : empty("There is no such asset.", h("a", { href: linkTo(["assets"]) }, "Go to the assets"));
}

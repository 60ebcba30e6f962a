// What the palette asks of the server, and the groups of choices that it makes of the answers.

import { ApiError, call, DAG, RUN } from "../lib/api.js";
import { linkOf } from "../lib/router.js";
import { runName } from "../parts/runs.js";
import { dagActions, pages, placeChoice, runActions, settings, taskActions, visit } from "./choices.js";
import { score } from "./matching.js";
import { recentPlaces } from "./places.js";

/** @typedef {import("./choices.js").Choice} Choice */
/** @typedef {import("../lib/router.js").Place} Place */
/** @typedef {{actions: Choice[], tasks: Choice[]}} Surroundings */
/** @typedef {{pattern: string, dags: Choice[], runs: Choice[], problem?: string}} Found */

const ASKED_AT_MOST = 30;
const [SHOWN_AT_FIRST, SHOWN_WHEN_SEARCHING] = [5, 12];

/** The page itself says so if what it names is missing. */
function ignoreRefusal(/** @type {unknown} */ error) {
  if (!(error instanceof ApiError)) throw error;
  return undefined;
}

/**
 * @param {Place} place
 * @returns {Promise<Surroundings>}
 */
export async function surroundingsOf({ dag_id, dag_run_id, task_id, map_index = -1 }) {
  const newest = { dag_id, order_by: "-run_after", limit: 1 };
  const ofTask = { dag_id, dag_run_id, task_id, map_index: map_index < 0 ? null : map_index, limit: 1 };
  const [dag, defined, run, instances] = await Promise.all([
    call("get", DAG, { dag_id }).catch(ignoreRefusal),
    call("get", `${DAG}/tasks`, { dag_id }).catch(ignoreRefusal),
    (dag_run_id
      ? call("get", RUN, { dag_id, dag_run_id })
      : call("get", `${DAG}/dagRuns`, newest).then((page) => page.dag_runs.at(0))
    ).catch(ignoreRefusal),
    task_id ? call("get", `${RUN}/taskInstances`, ofTask).catch(ignoreRefusal) : undefined,
  ]);
  const first = instances?.task_instances.at(0);
  const actions = [
    first
      ? taskActions(
          { dag_id, dag_run_id: first.dag_run_id, task_id: first.task_id, map_index },
          first.map_index === map_index ? first : null,
        )
      : [],
    run && dag_run_id ? runActions(run) : [],
    dag ? dagActions(dag) : [],
  ];
  const tasks = defined?.tasks.map(({ task_id, task_display_name }) => {
    const link = run ? linkOf({ dag_id, dag_run_id: run.dag_run_id, task_id }) : linkOf({ dag_id }, "graph");
    const aside = run ? runName(run.dag_run_id) : "in the graph, as it has not run";
    return visit(task_display_name, link, { id: `${link} ${task_id}`, alias: task_id, aside });
  });
  return { actions: actions.flat(), tasks: tasks ?? [] };
}

/**
 * @param {string} pattern
 * @param {Place | undefined} place
 * @returns {Promise<Found>}
 */
export async function search(pattern, place) {
  const ofRuns = {
    dag_id: place?.dag_id,
    run_id_pattern: pattern,
    order_by: "-run_after",
    cursor: "",
    limit: SHOWN_WHEN_SEARCHING,
  };
  try {
    const [anywhere, atStart, runs] = await Promise.all([
      call("get", "/api/v2/overview/dags", { search: pattern, limit: ASKED_AT_MOST }),
      // Among many matches, the DAG that was named in full might not be on the first page.
      call("get", "/api/v2/overview/dags", {
        dag_id_prefix_pattern: pattern.replace(/\\(.)/g, "$1"),
        limit: 1,
      }),
      place && call("get", `${DAG}/dagRuns`, ofRuns).catch(ignoreRefusal),
    ]);
    return {
      pattern,
      dags: [...anywhere.dags, ...atStart.dags].map((dag) =>
        visit(dag.dag_display_name, linkOf(dag), {
          alias: dag.dag_id,
          aside: [dag.is_paused && "paused", ...dag.tags.map((tag) => tag.name)].filter(Boolean).join(", "),
          state: dag.recent_runs.at(-1)?.state ?? "none",
        }),
      ),
      runs: (runs?.dag_runs ?? []).map((run) =>
        visit(runName(run.dag_run_id), linkOf(run), { alias: run.dag_run_id, state: run.state }),
      ),
    };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return { pattern, dags: [], runs: [], problem: error.message };
  }
}

/**
 * The group with the best match comes first.
 * @param {string} typed
 * @param {{place: Place | undefined, near: Surroundings, found: Found, isFresh: boolean}} known
 * @returns {{title: string, choices: Choice[]}[]}
 */
export function groups(typed, { place, near, found, isFresh }) {
  // The server also looks in tags and owners, so what it found for this very text is kept.
  const least = isFresh ? 0.5 : 0;
  /** @type {[title: string, choices: Choice[], atFirst: number, leastScore?: number][]} */
  const offered = [
    ["Recent", recentPlaces().map(placeChoice), SHOWN_AT_FIRST],
    ["Actions", near.actions, SHOWN_AT_FIRST],
    ["DAGs", found.dags, place ? 0 : SHOWN_AT_FIRST, least],
    ["Tasks", near.tasks, SHOWN_AT_FIRST],
    ["Runs", found.runs, SHOWN_AT_FIRST, least],
    ["Pages", pages(place), Infinity],
    ["Settings", settings(), Infinity],
  ];
  const seen = new Set();
  const ranked = offered.map(([title, choices, atFirst, leastScore = 0]) => {
    const scored = choices
      .map((choice) => ({
        choice,
        score: typed ? Math.max(score(typed, choice.label), score(typed, choice.alias ?? ""), leastScore) : 1,
      }))
      .filter((one) => one.score > 0)
      .sort((one, other) => other.score - one.score)
      .slice(0, typed ? SHOWN_WHEN_SEARCHING : atFirst)
      .filter(({ choice }) => !seen.has(choice.id) && seen.add(choice.id));
    return { title, choices: scored.map((one) => one.choice), best: scored.at(0)?.score ?? 0 };
  });
  return ranked.filter((group) => group.best).sort((one, other) => other.best - one.best);
}

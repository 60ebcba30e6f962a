// How many runs the grid and the durations show.

import { linkHere, queried } from "../lib/router.js";
import { tabs } from "../parts/basics.js";

const COUNTS = [25, 50, 100];

export const runCount = () => COUNTS.find((count) => String(count) === queried("runs")) ?? 50;

export function runCountChoice() {
  return tabs(
    "Number of runs",
    COUNTS.map((runs) => [runs, linkHere({ runs, page: null }), runs === runCount()]),
    "segments",
  );
}

// The marks on an axis of time. Times are in seconds since 1970.

import { stamp } from "../../lib/format.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];
const STEPS = [
  ...[0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5],
  ...[1, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
];

/**
 * At round times on the clock of the chosen zone.
 * @param {number} from
 * @param {number} to
 * @param {number} most
 */
export function ticks(from, to, most) {
  const least = (to - from) / most;
  const step = STEPS.find((one) => one >= least) ?? Math.ceil(least / DAY) * DAY;
  const offset = Date.parse(`${stamp(1000 * from).replace(" ", "T")}Z`) / 1000 - Math.floor(from);
  const marks = [];
  for (let count = Math.ceil((from + offset) / step); count * step - offset <= to; count++) {
    const at = count * step - offset;
    const milliseconds = Math.round(1000 * at);
    const [day, clock] = stamp(milliseconds).split(" ");
    const fraction = String(milliseconds % 1000)
      .padStart(3, "0")
      .slice(0, step < 0.01 ? 3 : step < 0.1 ? 2 : 1);
    const time = step < 1 ? `${clock}.${fraction}` : step < MINUTE ? clock : clock.slice(0, 5);
    const isNewDay = step >= MINUTE && time === "00:00" && !stamp(1000 * from).startsWith(day);
    marks.push({ at, label: step >= DAY || isNewDay ? day : time });
  }
  return marks;
}

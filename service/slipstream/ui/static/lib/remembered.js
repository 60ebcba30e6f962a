/**
 * A function that does its work again only when an argument differs from the last call's.
 * @template {unknown[]} A
 * @template T
 * @param {(...given: A) => T} work
 * @returns {(...given: A) => T}
 */
export function remembered(work) {
  /** @type {{given: A, result: T} | undefined} */
  let last;
  return (...given) => {
    if (!last || given.some((one, index) => one !== last?.given[index]))
      last = { given, result: work(...given) };
    return last.result;
  };
}

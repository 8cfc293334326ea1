/** Things to undo, last first. */
export class Scope {
  /** @type {(() => unknown)[]} */
  #undo = [];

  /** @param {() => unknown} undo */
  defer(undo) {
    this.#undo.push(undo);
  }

  /**
   * Everything is undone whatever fails, and the first failure is thrown.
   * @template T
   * @param {(scope: Scope) => Promise<T>} work
   */
  static async run(work) {
    const scope = new Scope();
    const result = work(scope);
    const outcomes = await Promise.allSettled([result]);
    /** @type {unknown[]} */
    const failures = outcomes.filter((it) => it.status === "rejected").map((it) => it.reason);
    for (const undo of scope.#undo.reverse()) {
      try {
        await undo();
      } catch (error) {
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
    return result;
  }
}

/**
 * Makes a value at its first use, so that a side that is skipped costs nothing.
 * @template T
 * @param {() => Promise<T>} make
 */
export function lazy(make) {
  /** @type {Promise<T> | undefined} */
  let made;
  return () => (made ??= make());
}

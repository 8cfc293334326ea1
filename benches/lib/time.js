// Clocks and waits. Every wait throws once the run is interrupted, so that clean-up happens by unwinding.
import { setTimeout } from "node:timers/promises";

const STALL_MS = 30_000;

export const interruption = new AbortController();

/** Milliseconds on CLOCK_MONOTONIC, which the sink and the peers' workers read too. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

/** @param {number} ms */
export const sleep = (ms) => setTimeout(Math.max(0, ms), undefined, { signal: interruption.signal });

/**
 * Waits until `left` reaches 0. It asks rarely while the end is far, since asking costs CPU that is being measured.
 * @param {string} what
 * @param {() => Promise<number> | number} left
 */
export async function countDown(what, left) {
  let last = { left: Infinity, at: now() };
  for (let count; (count = await left()) > 0; ) {
    const waited = now() - last.at;
    if (count >= last.left && waited > STALL_MS) throw new Error(`stalled with ${count} left: ${what}`);
    const expected = count < last.left ? (count * waited) / (last.left - count) : 0;
    if (count < last.left) last = { left: count, at: now() };
    await sleep(Math.min(Math.max(expected / 4, 5), 100));
  }
}

/**
 * @param {string} what
 * @param {() => Promise<boolean> | boolean} holds
 */
export const until = (what, holds) => countDown(what, async () => ((await holds()) ? 0 : 1));

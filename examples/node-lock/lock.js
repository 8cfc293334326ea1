import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

/** As under [redis] in config.toml. */
export const PREFIX = "shop";

// A plain DEL could free the lock of whoever took it after ours expired.
const RELEASE = `if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`;

export function connect() {
  return createClient({ url: process.env.REDIS_URL ?? "redis://127.0.0.1:6379" }).connect();
}

/**
 * Waits for the lock that jobs with this `lock_key` take, and holds it while `work` runs.
 * Nothing renews it, so `ttlMs` must be longer than the work can take.
 *
 * @param {Awaited<ReturnType<typeof connect>>} redis
 * @param {string} lockKey
 * @param {number} ttlMs
 * @param {() => Promise<void>} work
 */
export async function withLock(redis, lockKey, ttlMs, work) {
  const key = `${PREFIX}:lock:${lockKey}`;
  const token = randomUUID();
  while (!(await redis.set(key, token, { condition: "NX", expiration: { type: "PX", value: ttlMs } }))) {
    await sleep(100);
  }
  let released;
  try {
    await work();
  } finally {
    released = await redis.eval(RELEASE, { keys: [key], arguments: [token] });
  }
  if (!released) throw new Error(`the lock on ${lockKey} expired before the work ended`);
}

import { Redis } from "ioredis";

/** @import { Scope } from "../lib/scope.js" */

/**
 * @param {Scope} scope
 * @param {string} url
 */
export function connectRedis(scope, url) {
  const redis = new Redis(url);
  scope.defer(() => redis.disconnect());
  return redis;
}

// The application's side: no statement for this account starts while its balance is being edited.
import { createInterface } from "node:readline/promises";
import { connect, PREFIX, withLock } from "./lock.js";

const TTL_MS = 120_000;

const accountId = process.argv[2];
if (!accountId) throw new Error("usage: node set-balance.js ACCOUNT_ID");

const redis = await connect();
await withLock(redis, `account:${accountId}`, TTL_MS, async () => {
  const terminal = createInterface({ input: process.stdin, output: process.stdout });
  // Gives up well before the lock expires.
  const balance = await terminal.question("New balance: ", { signal: AbortSignal.timeout(TTL_MS / 2) });
  terminal.close();
  await redis.set(`${PREFIX}:balance:${accountId}`, balance);
});
await redis.close();

// The job's side. It takes no lock itself: cronce holds it for as long as this runs.
import { text } from "node:stream/consumers";
import { connect, PREFIX } from "./lock.js";

/** @type {{account_id: number}} */
const payload = JSON.parse(await text(process.stdin));

const redis = await connect();
const balance = await redis.get(`${PREFIX}:balance:${payload.account_id}`);
console.log(`Account ${payload.account_id} has ${balance ?? 0}`);
await redis.close();

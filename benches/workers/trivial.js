// A cronce worker whose job does nothing. It reads as examples/workers/worker.js does, so the event loop stays free.
import fs from "node:fs";
import net from "node:net";
import { doNothing } from "./nothing.js";

const jobs = new net.Socket({ fd: fs.openSync(String(process.env.CRONCE_JOBS), "r"), writable: false });
const replies = fs.openSync(String(process.env.CRONCE_REPLY), "a");

fs.writeSync(replies, '{"ready": true}\n');
let line = "";
for await (const chunk of jobs.setEncoding("utf8")) {
  line += chunk;
  if (!chunk.endsWith("\n")) continue;
  await doNothing(JSON.parse(line).payload);
  line = "";
  fs.writeSync(replies, '{"done": true, "ready": true}\n');
}

import fs from "node:fs";
import net from "node:net";

/** @typedef {{id: number, payload: {template: string, names: string[]}}} Job */

const { CRONCE_JOBS, CRONCE_REPLY } = process.env;
if (!CRONCE_JOBS || !CRONCE_REPLY) throw new Error("run this as a cronce worker");
// A file stream would leave a thread blocked on the pipe, which keeps even a crashed process from exiting.
const jobs = new net.Socket({ fd: fs.openSync(CRONCE_JOBS, "r"), writable: false }).setEncoding("utf8");
const replies = fs.openSync(CRONCE_REPLY, "a");

/** @param {object} fields */
function reply(fields) {
  fs.appendFileSync(replies, `${JSON.stringify(fields)}\n`);
}

/** @param {Job} job */
async function writeLetters({ id, payload: { template, names } }) {
  if (!template.includes("{name}")) throw new Error("the template has no {name}");
  const folder = `letters/${id}`;
  await fs.promises.mkdir(folder, { recursive: true });
  for (const [index, name] of names.entries()) {
    const number = index + 1;
    await fs.promises.writeFile(`${folder}/${number}.txt`, template.split("{name}").join(name));
    console.log(`wrote to ${name}`);
    reply({ progress: number / names.length, message: `letter ${number} of ${names.length}` });
  }
  return { folder, letters: names.length };
}

reply({ ready: true });
let line = "";
// The input ends when cronce wants this process to exit.
for await (const chunk of jobs) {
  // A large job comes in pieces, and no other follows until this process is ready again.
  line += chunk;
  if (!chunk.endsWith("\n")) continue;
  try {
    reply({ result: await writeLetters(JSON.parse(line)) });
  } catch (error) {
    console.log(error);
    reply({ error: String(error) });
  }
  line = "";
  // Node writes to a full pipe later, and what arrives after `done` is no longer this job's output.
  await new Promise((flushed) => process.stdout.write("", flushed));
  reply({ done: true, ready: true });
}

// The same drain on each database.
import { connect, createDatabase } from "../lib/databases.js";
import { expectCount } from "../lib/drain.js";
import { figure } from "../lib/report.js";
import { now } from "../lib/time.js";
import { RATE, cronceDrains } from "./sides.js";

/** @import { Bench } from "../lib/bench.js" */
/** @import { Query } from "../lib/databases.js" */
/** @import { Scenario, Side } from "../lib/rounds.js" */

const BATCH = 500;
const CEILINGS = { "limit, MariaDB on one connection": 1, "limit, MariaDB on two connections": 2 };

/**
 * Each commit finishes one batch and claims the next, which is the least that a queue with history can do.
 * @param {Query} query
 */
async function claimAndFinishAll(query) {
  await query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
  let claimed = "";
  do {
    await query("BEGIN");
    if (claimed) await query(`UPDATE queue SET status = 2, locked_until = NULL WHERE id IN (${claimed})`);
    const ready = `SELECT id, payload FROM queue FORCE INDEX (by_status) WHERE status = 0 ORDER BY id LIMIT ${BATCH}`;
    claimed = (await query(`${ready} FOR UPDATE SKIP LOCKED`)).map(({ id }) => id).join();
    const running = "status = 1, attempts = attempts + 1, locked_until = UNIX_TIMESTAMP() + 60";
    if (claimed) await query(`UPDATE queue SET ${running} WHERE id IN (${claimed})`);
    await query("COMMIT");
  } while (claimed);
}

/**
 * @param {Bench} bench
 * @param {string} name
 * @param {{ jobs: number, connections: number }} run
 * @returns {Side}
 */
const sqlCeiling = (bench, name, { jobs, connections }) => ({
  name,
  settings: `${figure(jobs)} rows of a minimal table, claimed and finished ${BATCH} at a time with no work done`,
  async measure(scope) {
    const database = await createDatabase(bench, scope, "mariadb");
    await database.query(`CREATE TABLE queue (id BIGINT PRIMARY KEY, payload TEXT, status INT NOT NULL DEFAULT 0,
      attempts INT NOT NULL DEFAULT 0, locked_until BIGINT, KEY by_status (status, id))`);
    await database.query(`INSERT INTO queue (id, payload) SELECT seq, JSON_OBJECT('id', seq) FROM seq_1_to_${jobs}`);
    const open = () => connect(scope, "mariadb", database.url);
    const clients = await Promise.all(Array.from({ length: connections }, open));
    const started = now();
    await Promise.all(clients.map(claimAndFinishAll));
    const seconds = (now() - started) / 1000;
    expectCount("finished rows", await database.number("SELECT count(*) FROM queue WHERE status = 2"), jobs);
    return { rate: jobs / seconds };
  },
});

/** @type {Scenario} */
export const databases = {
  name: "databases",
  title: "url jobs on each database",
  metrics: RATE,
  ratios: [
    { metric: "rate", of: "cronce, MariaDB", against: ["cronce, PostgreSQL"], target: 0.6, goal: 0.8 },
    ...Object.keys(CEILINGS).map((name) => ({ metric: "rate", of: "cronce, MariaDB", against: [name], goal: 0.5 })),
    { metric: "rate", of: "cronce, SQLite", against: ["cronce, PostgreSQL"], goal: 1 },
  ],
  sides(bench) {
    const jobs = bench.scaled(40_000);
    return [
      cronceDrains(bench, "cronce, PostgreSQL", { jobs }),
      cronceDrains(bench, "cronce, MariaDB", { jobs, database: "mariadb" }),
      cronceDrains(bench, "cronce, SQLite", { jobs, database: "sqlite" }),
      ...Object.entries(CEILINGS).map(([name, connections]) => sqlCeiling(bench, name, { jobs, connections })),
    ];
  },
};

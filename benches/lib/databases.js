// Empty databases, dropped with their scope.
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import mysql from "mysql2/promise";
import pg from "pg";
import { Scope } from "./scope.js";

/** @import { Bench } from "./bench.js" */
/** @typedef {"postgres" | "mariadb" | "sqlite"} DatabaseKind */
/** @typedef {(sql: string) => Promise<Record<string, unknown>[]>} Query */

let created = 0;

export class Database {
  /**
   * @param {DatabaseKind} kind
   * @param {string} url
   * @param {Query} query
   */
  constructor(kind, url, query) {
    this.kind = kind;
    this.url = url;
    this.query = query;
  }

  /**
   * The first column of the first row.
   * @param {string} sql
   */
  async number(sql) {
    return Number(Object.values((await this.query(sql))[0])[0]);
  }

  /** Every side starts a drain with current statistics, and with no vacuuming owed. */
  async tidy() {
    if (this.kind === "postgres") await this.query("VACUUM ANALYZE");
  }
}

/**
 * @param {Scope} scope
 * @param {"postgres" | "mariadb"} kind
 * @param {string} url
 * @returns {Promise<Query>}
 */
export async function connect(scope, kind, url) {
  if (kind === "postgres") {
    const client = new pg.Client(url);
    // A broken connection also fails the next query, which says so.
    await client.on("error", () => {}).connect();
    scope.defer(() => client.end());
    return async (sql) => (await client.query(sql)).rows;
  }
  const connection = await mysql.createConnection(url);
  scope.defer(() => connection.end());
  return async (sql) => /** @type {mysql.RowDataPacket[]} */ ((await connection.query(sql))[0]);
}

/**
 * @param {Bench} bench
 * @param {Scope} scope
 * @param {DatabaseKind} kind
 */
export async function createDatabase(bench, scope, kind) {
  if (kind === "sqlite") {
    const path = join(bench.newFolder(scope), "cronce.db");
    const file = new DatabaseSync(path, { timeout: 10_000 });
    scope.defer(() => file.close());
    return new Database(kind, `sqlite://${path}`, async (sql) => file.prepare(sql).all());
  }
  const server = await bench.servers.url(kind);
  /** @param {string} sql */
  const administer = (sql) => Scope.run(async (brief) => (await connect(brief, kind, server))(sql));
  const name = `bench_${++created}`;
  await administer(`CREATE DATABASE ${name}`);
  scope.defer(() => administer(`DROP DATABASE ${name} ${kind === "postgres" ? "WITH (FORCE)" : ""}`));
  const url = new URL(server);
  url.pathname = name;
  return new Database(kind, url.href, await connect(scope, kind, url.href));
}

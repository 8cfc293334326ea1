import { backlog } from "./backlog.js";
import { contention } from "./contention.js";
import { locks, nodes } from "./coordination.js";
import { dashboard } from "./dashboard.js";
import { databases } from "./databases.js";
import { delayed, inserted } from "./delayed.js";
import { enqueue } from "./enqueue.js";
import { flows } from "./flows.js";
import { history, lookups, memory } from "./growth.js";
import { idle } from "./idle.js";
import { laravel } from "./laravel.js";
import { latency } from "./latency.js";
import { openTransaction } from "./open-transaction.js";
import { roundTrips } from "./round-trips.js";
import { tenantSchedules } from "./runtime-schedules.js";
import { fairness, keys } from "./tenants.js";
import { command, untuned, url } from "./throughput.js";
import { lateness, schedules } from "./ticks.js";
import { workers } from "./workers.js";

/** The default set. Those that write the most come last, so that the disk's catching up disturbs no other. */
export const SCENARIOS = [
  url,
  untuned,
  command,
  workers,
  laravel,
  latency,
  idle,
  delayed,
  inserted,
  schedules,
  lateness,
  roundTrips,
  enqueue,
  locks,
  keys,
  fairness,
  ...flows,
  nodes,
  contention,
  databases,
  backlog,
  tenantSchedules,
  history,
  lookups,
  dashboard,
  openTransaction,
  memory,
];

//! Gathers evidence from the databases and from the files that the jobs wrote.

use super::checker::standstills::{LONGEST_UNREPORTED, explain_a_standstill};
use super::evidence::{Evidence, ScheduledJob, SeenStart, SkipRecord, Standstill, StoredStart};
use super::{Cluster, workload};
use crate::support::*;
use std::collections::HashMap;

/// A problem goes as soon as a job is claimed, which is a moment before that job writes its first line.
const FROM_CLAIM_TO_LINE: Duration = Duration::from_secs(2);

pub struct Observer<'a> {
    cluster: &'a Cluster,
    /// For each database, when each job was first seen to have ended, by the job's id.
    seen_ended_at_ms: Vec<HashMap<i64, i64>>,
    /// How many lines jobs had written when that was last seen to grow, and when that was.
    progress: (usize, Instant),
    standstills: Vec<Standstill>,
    has_judged_this_standstill: bool,
}

impl<'a> Observer<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            seen_ended_at_ms: cluster.databases().map(|_| HashMap::new()).collect(),
            progress: (0, Instant::now()),
            standstills: Vec::new(),
            has_judged_this_standstill: false,
        }
    }

    /// Notes which scheduled jobs have ended by now. A job is in the way of ticks until its result is saved,
    /// which a fault can put off until long after its process has gone. Neither the job's history nor its
    /// `finished_at` tells when that was, so the test has to watch.
    pub fn look(&mut self) {
        self.look_for_standstill();
        let types: Vec<String> = workload::schedules(self.cluster.is_redis_alone())
            .iter()
            .map(|it| format!("'{}'", it.job_type))
            .collect();
        let (prefix, types) = (&self.cluster.world.prefix, types.join(", "));
        let query = format!("SELECT id FROM {prefix}jobs WHERE status IN (2, 3, 4) AND type IN ({types})");
        for (database, seen) in self.seen_ended_at_ms.iter_mut().enumerate() {
            // A look that fails only makes jobs seem open for longer, which accuses nobody.
            let Ok(ended) = sql::numbers(&self.cluster.database_url(database), &query) else { continue };
            let now = now_ms();
            // The map is made anew, since a database that crashes can undo an end that it had shown.
            *seen = ended.into_iter().map(|id| (id, seen.get(&id).copied().unwrap_or(now))).collect();
        }
    }

    /// If no job has started or ended for long, notes what `status` says.
    pub fn look_for_standstill(&mut self) {
        let (lines, lasted) = (self.lines_of_jobs(), self.progress.1.elapsed());
        if lines > self.progress.0 {
            self.progress = (lines, Instant::now());
            self.has_judged_this_standstill = false;
        } else if lasted > LONGEST_UNREPORTED {
            // A `status` that fails does not claim that all is well.
            let Some(problems) = self.kinds_of_problems().filter(|_| self.lines_of_jobs() == lines) else {
                return;
            };
            if !explain_a_standstill(&problems) && self.is_about_to_grow(lines) {
                return;
            }
            self.standstills.push(Standstill { lasted, problems });
            self.has_judged_this_standstill = true;
        }
    }

    fn is_about_to_grow(&self, lines: usize) -> bool {
        let began = Instant::now();
        wait_until("a job writes or has had time to", || {
            self.lines_of_jobs() > lines || began.elapsed() > FROM_CLAIM_TO_LINE
        });
        self.lines_of_jobs() > lines
    }

    pub fn has_judged_this_standstill(&self) -> bool {
        self.has_judged_this_standstill
    }

    /// The commands of `cronce lock` write to the history too, and need no node.
    fn lines_of_jobs(&self) -> usize {
        self.cluster.world.lines("history").iter().filter(|line| !line.contains(" script-")).count()
    }

    fn kinds_of_problems(&self) -> Option<Vec<String>> {
        let mut kinds = Vec::new();
        for database in self.cluster.databases() {
            let args = ["status", "--json", "--config", &format!("direct-{database}.toml")];
            let status: Value =
                serde_json::from_slice(&self.cluster.command(database, &args).output().ok()?.stdout).ok()?;
            kinds.extend(
                status["problems"]
                    .as_array()?
                    .iter()
                    .map(|problem| problem["kind"].as_str().unwrap().to_owned()),
            );
        }
        Some(kinds)
    }

    /// Adds what the run left behind. The nodes must have stopped.
    pub fn complete(&self, evidence: &mut Evidence) {
        evidence.history = self.cluster.world.lines("history");
        evidence.requests = workload::requests(self.cluster);
        evidence.failures = self.cluster.list(&["--type", "doomed", "--state", "failed"]).len();
        evidence.hooks = self.cluster.list(&["--type", "hook"]).len();
        evidence.seen_starts =
            self.cluster.world.lines("start-times").iter().map(|it| seen_start(it)).collect();
        evidence.shares_only_redis = self.cluster.is_redis_alone();
        evidence.standstills.clone_from(&self.standstills);
        evidence.schedules = workload::schedules(self.cluster.is_redis_alone());
        for database in self.cluster.databases() {
            for schedule in workload::schedules(self.cluster.is_redis_alone()) {
                self.add_ticks(database, &schedule.job_type, evidence);
            }
            self.add_stored_starts(database, evidence);
        }
    }

    fn add_ticks(&self, database: usize, job_type: &str, evidence: &mut Evidence) {
        for row in self.cluster.list_in(database, &["--type", job_type]) {
            let tick = seconds(&row["tick"]);
            if row["state"] != "skipped" {
                let id = row["id"].as_i64().unwrap();
                evidence.scheduled_jobs.push(ScheduledJob {
                    database,
                    job_type: job_type.to_owned(),
                    tick,
                    seen_ended_at_ms: self.seen_ended_at_ms[database].get(&id).copied(),
                });
            }
            // A pending job has a reason too, but that says only why it waits.
            if let Some(reason) = row["reason"].as_str().filter(|_| row["state"] != "pending") {
                evidence.skip_records.push(SkipRecord {
                    database,
                    job_type: job_type.to_owned(),
                    ticks: tick..tick + row["ticks"].as_i64().unwrap(),
                    reason: reason.to_owned(),
                    gave_way: row["state"] == "failed",
                    written_at_ms: self.true_time_ms(database, &row["finished_at"]),
                });
            }
        }
    }

    fn add_stored_starts(&self, database: usize, evidence: &mut Evidence) {
        for row in self.cluster.list_in(database, &["--type", "throttled"]) {
            let job = self.cluster.json_in(database, &["jobs", "show", &row["id"].to_string()]);
            let name = job["payload"]["do"].as_str().unwrap().split(' ').next().unwrap();
            for attempt in job["history"].as_array().unwrap() {
                evidence.stored_starts.push(StoredStart {
                    database,
                    name: name.to_owned(),
                    attempt: attempt["attempt"].as_i64().unwrap(),
                    enqueued_at_ms: self.true_time_ms(database, &job["created_at"]),
                    at_ms: self.true_time_ms(database, &attempt["started_at"]),
                });
            }
        }
    }

    /// A server keeps the true time, but a host's own SQLite file has that host's clock.
    fn true_time_ms(&self, database: usize, stored: &Value) -> i64 {
        let hours_ahead = if self.cluster.is_redis_alone() { self.cluster.hours_ahead(database) } else { 0 };
        let stored: jiff::Timestamp = stored.as_str().unwrap().parse().unwrap();
        stored.as_millisecond() - hours_ahead * 3_600_000
    }
}

fn seen_start(line: &str) -> SeenStart {
    let [name, attempt, at_ms] = line.split(' ').collect::<Vec<_>>()[..] else {
        panic!("the start times have a bad line: {line}")
    };
    SeenStart { name: name.to_owned(), attempt: attempt.parse().unwrap(), at_ms: at_ms.parse().unwrap() }
}

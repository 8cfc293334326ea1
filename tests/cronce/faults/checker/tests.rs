//! The checker must report each kind of bad history, and as that kind alone.

use super::ticks::tick_name;
use super::{Violations, check, flows, rate_limit};
use crate::faults::evidence::{
    Evidence, Flow, Schedule, ScheduledJob, SeenStart, SkipRecord, Standstill, StoredStart, Update,
};
use std::time::Duration;

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

fn none() -> Violations {
    Violations::default()
}

fn start_of_tick(tick: i64, job: &str) -> String {
    format!("start {} {job} none 1 alone", tick_name("it", tick))
}

fn job_of_tick(tick: i64, seen_ended_at_ms: Option<i64>) -> ScheduledJob {
    ScheduledJob { database: 0, job_type: "it".to_owned(), tick, seen_ended_at_ms }
}

fn stored_start(name: &str, at_ms: i64) -> StoredStart {
    StoredStart { database: 0, name: name.to_owned(), attempt: 1, enqueued_at_ms: 0, at_ms }
}

/// Job `a` ran. Tick 10 ran until 11.5 s, so tick 11 was skipped, and tick 12 ran. Three throttled jobs
/// started as early as their limit allows.
fn good_run() -> Evidence {
    Evidence {
        history: vec![
            "start a A lock-1 5 alone".to_owned(),
            "end a A lock-1 5 alone".to_owned(),
            start_of_tick(10, "T"),
            start_of_tick(12, "V"),
        ],
        requests: strings(&["r"]),
        failures: 1,
        hooks: 1,
        promised: strings(&["a", "r"]),
        withdrawn: strings(&["w"]),
        max_attempts: [("a".to_owned(), 1)].into(),
        updates: Vec::new(),
        flows: Vec::new(),
        shares_only_redis: false,
        schedules: vec![Schedule { job_type: "it".to_owned(), catches_up_all: false, skips_overlaps: true }],
        due_ticks: 10..13,
        scheduled_jobs: vec![job_of_tick(10, Some(11_500)), job_of_tick(12, None)],
        skip_records: vec![SkipRecord {
            database: 0,
            job_type: "it".to_owned(),
            ticks: 11..12,
            reason: "overlap".to_owned(),
            gave_way: false,
            written_at_ms: 11_010,
        }],
        stored_starts: vec![stored_start("x", 0), stored_start("y", 10), stored_start("z", 1000)],
        seen_starts: vec![SeenStart { name: "x".to_owned(), attempt: 1, at_ms: 20 }],
        standstills: vec![standstill(9, &[]), standstill(11, &["failing", "stalled"])],
    }
}

fn standstill(seconds: u64, problems: &[&str]) -> Standstill {
    Standstill { lasted: Duration::from_secs(seconds), problems: strings(problems) }
}

fn check_changed(change: impl FnOnce(&mut Evidence)) -> Violations {
    let mut evidence = good_run();
    change(&mut evidence);
    check(&evidence)
}

fn check_with_lines(lines: &[&str]) -> Violations {
    check_changed(|run| run.history.extend(strings(lines)))
}

/// Checks the good run after a change to it and to its skip record.
fn check_record(change: impl FnOnce(&mut Evidence, &mut SkipRecord)) -> Violations {
    check_changed(|run| {
        let mut record = run.skip_records.remove(0);
        change(run, &mut record);
        run.skip_records.push(record);
    })
}

fn false_reason(tick: i64, text: &str) -> Violations {
    Violations { false_skip_reasons: vec![format!("{} {text}", tick_name("it", tick))], ..none() }
}

#[test]
fn a_good_run_has_no_violations() {
    assert_eq!(check(&good_run()), none());
}

#[test]
fn broken_promises_are_reported() {
    assert_eq!(
        check_changed(|run| run.history.retain(|line| !line.starts_with("end"))),
        Violations { lost: strings(&["a"]), ..none() }
    );
    assert_eq!(
        check_with_lines(&["start w W none 1 alone"]),
        Violations { unexpected: strings(&["w"]), ..none() }
    );
    assert_eq!(
        check_with_lines(&["start a A lock-1 6 alone"]),
        Violations { beyond_max_attempts: strings(&["a"]), ..none() }
    );
}

#[test]
fn overlaps_and_stale_fences_are_reported() {
    let seen = ["start b B lock-1 6 overlap"];
    assert_eq!(check_with_lines(&seen), Violations { overlaps: strings(&seen), ..none() });
    let crossed = ["start b B lock-1 6 alone", "start c C lock-1 7 alone", "end b B lock-1 6 alone"];
    assert_eq!(check_with_lines(&crossed), Violations { overlaps: strings(&crossed[2..]), ..none() });
    for stale in ["start b B lock-1 5 alone", &start_of_tick(10, "T")] {
        assert_eq!(check_with_lines(&[stale]), Violations { fences_not_rising: strings(&[stale]), ..none() });
    }
}

#[test]
fn doubled_and_unaccounted_ticks_are_reported() {
    for tick in [10, 11] {
        assert_eq!(
            check_with_lines(&[&start_of_tick(tick, "U")]),
            Violations { doubled_ticks: vec![tick_name("it", tick)], ..none() }
        );
    }
    assert_eq!(
        check_changed(|run| run.skip_records.clear()),
        Violations { unaccounted_ticks: vec![tick_name("it", 11)], ..none() }
    );
}

#[test]
fn overlap_needs_a_schedule_that_skips_and_an_earlier_job_that_was_open() {
    assert_eq!(
        check_changed(|run| run.schedules[0].skips_overlaps = false),
        false_reason(11, "overlap: the schedule skips no overlaps")
    );
    let no_open_job = false_reason(11, "overlap: no earlier job was open");
    assert_eq!(check_changed(|run| run.scheduled_jobs[0].seen_ended_at_ms = Some(10_999)), no_open_job);
    assert_eq!(check_changed(|run| run.scheduled_jobs[0].job_type = "other".to_owned()), no_open_job);
}

#[test]
fn each_tick_of_a_record_is_judged_apart() {
    let violations = check_record(|run, record| {
        run.history.pop();
        run.scheduled_jobs.pop();
        (record.ticks, record.written_at_ms) = (11..13, 12_010);
    });
    assert_eq!(violations, false_reason(12, "overlap: no earlier job was open"));
}

#[test]
fn an_overlap_key_in_redis_outlives_its_job_only_briefly() {
    let with_end_at = |ended_at_ms| {
        check_changed(|run| {
            run.shares_only_redis = true;
            run.scheduled_jobs[0].seen_ended_at_ms = Some(ended_at_ms);
        })
    };
    assert_eq!(with_end_at(6000), none());
    assert_eq!(with_end_at(5999), false_reason(11, "overlap: no earlier job was open"));
}

#[test]
fn a_job_gives_way_only_to_the_job_of_a_later_tick() {
    let giving_way_at = |at_ms| {
        check_record(|run, record| {
            run.history.push(start_of_tick(11, "U"));
            (record.gave_way, record.written_at_ms) = (true, at_ms);
        })
    };
    assert_eq!(giving_way_at(12_000), none());
    assert_eq!(giving_way_at(11_999), false_reason(11, "overlap: no later tick made a job"));
}

#[test]
fn missed_needs_a_later_tick_and_a_schedule_that_drops_late_ones() {
    let missed = |at_ms, catches_up_all| {
        check_record(|run, record| {
            run.schedules[0].catches_up_all = catches_up_all;
            (record.reason, record.written_at_ms) = ("missed".to_owned(), at_ms);
        })
    };
    assert_eq!(missed(12_000, false), none());
    assert_eq!(missed(11_999, false), false_reason(11, "missed: no later tick was due yet"));
    assert_eq!(missed(12_000, true), false_reason(11, "missed: the schedule catches up all ticks"));
}

#[test]
fn elsewhere_needs_another_host_that_has_the_tick() {
    let elsewhere = |tick: i64, database, shares_only_redis| {
        check_changed(|run| {
            run.shares_only_redis = shares_only_redis;
            run.skip_records.push(SkipRecord {
                database,
                job_type: "it".to_owned(),
                ticks: tick..tick + 1,
                reason: "elsewhere".to_owned(),
                gave_way: false,
                written_at_ms: 13_000,
            });
        })
    };
    // The first database has a job for tick 10, and a skip record for tick 11.
    for tick in [10, 11] {
        assert_eq!(elsewhere(tick, 1, true), none());
        assert_eq!(elsewhere(tick, 0, true), false_reason(tick, "elsewhere: no other host has the tick"));
    }
    assert_eq!(elsewhere(10, 0, false), false_reason(10, "elsewhere: the hosts share a database"));
}

#[test]
fn early_records_and_reasons_foreign_to_the_workload_are_reported() {
    assert_eq!(
        check_record(|_, record| record.written_at_ms = 10_999),
        false_reason(11, "overlap: the tick was not due yet")
    );
    for reason in ["paused", "duplicate", "locked", "limited", "invalid", "no_node"] {
        assert_eq!(
            check_record(|_, record| record.reason = reason.to_owned()),
            false_reason(11, &format!("{reason}: nothing in the workload causes that"))
        );
    }
}

#[test]
fn too_many_starts_in_a_span_of_one_database_are_reported() {
    assert_eq!(
        check_changed(|run| run.stored_starts[2].at_ms = 999),
        Violations { beyond_rate_limit: strings(&["z attempt 1"]), ..none() }
    );
    let on_another_host = StoredStart { database: 1, ..stored_start("z", 999) };
    assert_eq!(check_changed(|run| run.stored_starts[2] = on_another_host), none());
}

#[test]
fn a_start_needs_a_stored_attempt_that_began_before_it() {
    let unrecorded = |start| Violations { unrecorded_starts: strings(&[start]), ..none() };
    assert_eq!(check_changed(|run| run.seen_starts[0].attempt = 2), unrecorded("x attempt 2"));
    assert_eq!(check_changed(|run| run.seen_starts[0].name = "z".to_owned()), unrecorded("z attempt 1"));
}

#[test]
fn a_job_is_held_back_only_if_it_waited_while_the_limit_was_spent() {
    let held_back = |change: fn(&mut Evidence)| {
        let mut run = good_run();
        change(&mut run);
        rate_limit::jobs_held_back(&run)
    };
    assert_eq!(held_back(|_| ()), 1);
    assert_eq!(held_back(|run| run.stored_starts[2].enqueued_at_ms = 1000), 0);
    assert_eq!(held_back(|run| run.stored_starts[1].at_ms = 1000), 0);
}

#[test]
fn a_long_standstill_that_no_problem_explains_is_found() {
    let found =
        check_changed(|it| it.standstills.extend([standstill(11, &[]), standstill(12, &["failing"])]));
    let expected = strings(&["after 11s: []", "after 12s: [\"failing\"]"]);
    assert_eq!(found, Violations { unreported_standstills: expected, ..none() });
}

/// Updates 1 to 3 of one key were acknowledged. Each of `attempts` has an update's number, and whether it got to its end.
fn check_updates(job_type: &'static str, attempts: &[(usize, bool)]) -> Violations {
    check_changed(|run| {
        run.updates = (1..=3).map(|number| Update { job_type, key: 0, number }).collect();
        for (fence, (number, has_ended)) in attempts.iter().enumerate() {
            let attempt = format!("{job_type}-0-{number} job-{number} none {fence} alone");
            run.history.push(format!("start {attempt}"));
            run.history.extend(has_ended.then(|| format!("end {attempt}")));
        }
    })
}

#[test]
fn an_update_that_passes_a_retry_or_never_runs_is_reported() {
    assert_eq!(check_updates("ordered", &[(1, false), (1, true), (2, true), (3, true)]), none());
    let passed = Violations { out_of_order: strings(&["ordered-0-1"]), ..none() };
    assert_eq!(check_updates("ordered", &[(1, false), (2, true), (1, true), (3, true)]), passed);
    let left_out = Violations { lost: strings(&["ordered-0-2"]), ..none() };
    assert_eq!(check_updates("ordered", &[(1, true), (3, true)]), left_out);
}

#[test]
fn a_replaced_update_may_vanish_but_the_last_may_not() {
    assert_eq!(check_updates("replaced", &[(3, true)]), none());
    assert_eq!(
        check_updates("replaced", &[(2, true)]),
        Violations { lost: strings(&["replaced-0-3"]), ..none() }
    );
    let stale = Violations { out_of_order: strings(&["replaced-0-2"]), ..none() };
    assert_eq!(check_updates("replaced", &[(3, true), (2, true)]), stale);
}

/// Flow `a` ran all its steps, one after another. Then `b` did, whose step `left` failed.
fn check_flows(change: impl FnOnce(&mut Vec<String>)) -> Violations {
    check_changed(|run| {
        let mut lines = Vec::new();
        for (name, is_doomed) in [("a", false), ("b", true)] {
            run.flows.push(Flow {
                name: name.into(),
                database: 0,
                is_declared: true,
                is_doomed,
                is_acknowledged: true,
                has_late_job: true,
            });
            for (step, _) in flows::STEPS {
                lines.extend(
                    ["start", "end"].map(|event| format!("{event} {name}.{step} {name}{step} none 1 alone")),
                );
            }
        }
        lines.retain(|line| !line.contains("b.join") && !line.starts_with("end b.left"));
        change(&mut lines);
        run.history.extend(lines);
    })
}

/// Moves the line that begins like `line` to just before the one that begins like `before`.
fn move_line(lines: &mut Vec<String>, line: &str, before: &str) {
    let line = lines.remove(lines.iter().position(|it| it.starts_with(line)).unwrap());
    lines.insert(lines.iter().position(|it| it.starts_with(before)).unwrap(), line);
}

#[test]
fn steps_that_are_early_doubled_or_left_waiting_are_reported() {
    assert_eq!(check_flows(|_| ()), none());
    assert_eq!(
        check_flows(|lines| move_line(lines, "start a.left", "end a.part3")),
        Violations { early_steps: strings(&["a.left"]), ..none() }
    );
    assert_eq!(
        check_flows(|lines| {
            lines.extend(strings(&["start b.join J none 1 alone", "end b.join J none 1 alone"]));
            move_line(lines, "start b.join", "start b.last");
            move_line(lines, "end b.join", "start b.last");
        }),
        Violations { early_steps: strings(&["b.join"]), ..none() }
    );
    assert_eq!(
        check_flows(
            |lines| lines.extend(strings(&["start b.late 2 none 1 alone", "end b.late 2 none 1 alone"]))
        ),
        Violations { doubled_steps: strings(&["b.late"]), ..none() }
    );
    assert_eq!(
        check_flows(|lines| lines.retain(|line| !line.contains("b.last"))),
        Violations { lost: strings(&["b.last"]), ..none() }
    );
    assert_eq!(
        check_flows(|lines| move_line(lines, "start b.split", "end a.last")),
        Violations { overlaps: strings(&["a and b"]), ..none() }
    );
}

#[test]
fn a_request_that_never_came_is_lost_and_each_failure_needs_one_hook() {
    assert_eq!(check_changed(|run| run.requests.clear()), Violations { lost: strings(&["r"]), ..none() });
    for hooks in [0, 2] {
        assert_eq!(
            check_changed(|run| run.hooks = hooks),
            Violations { missed_or_doubled_hooks: 1, ..none() }
        );
    }
}

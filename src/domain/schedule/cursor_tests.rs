//! The invariants of a cursor, with no database. Times are in seconds.

use super::catch_up::TickSpan;
use super::cursor::{Cursor, CursorProgress, CursorState, Pause, TickAction, WonTicks};
use super::skip::SkipReason;
use super::spec::ScheduleVersion;
use crate::domain::time::Time;
use crate::testing::config;

fn at(seconds: i64) -> Time {
    Time::from_seconds(seconds)
}

fn cursor(keys: &str, loaded_at: i64) -> Cursor {
    let schedule = config(&format!("a {keys}")).schedules["a"].clone();
    let version = ScheduleVersion { spec: schedule.spec(), loaded_at: at(loaded_at) };
    Cursor::shared("a", Some(schedule), version)
}

fn run(tick: i64) -> TickAction {
    TickAction::Run(at(tick))
}

fn skip(first: i64, count: i64, reason: SkipReason) -> TickAction {
    TickAction::Skip(TickSpan { first: at(first), count }, reason)
}

const EVERY_TEN: &str = "schedule = '@every 10s', catch_up = 'all'";

#[test]
fn a_cursor_never_moves_back() {
    let cursor = cursor(EVERY_TEN, 100);
    let moved = cursor.advance(&cursor.first_state(), None, at(50));
    assert_eq!((moved.actions, moved.state), (vec![], cursor.first_state()));
}

#[test]
fn only_the_ticks_within_a_pause_are_skipped_for_it() {
    let cursor = cursor(EVERY_TEN, 0);
    let pause = Pause { began: at(15), ended: Some(at(35)) };
    let moved = cursor.advance(&cursor.first_state(), Some(pause), at(45));
    assert_eq!(moved.actions, [run(10), skip(20, 2, SkipReason::Paused), run(40)]);
    assert_eq!(cursor.progress(&moved.state), CursorProgress::HandledUntil(at(45)));
}

#[test]
fn an_edit_finishes_the_old_ticks_and_never_fires_for_the_past() {
    let old = cursor(EVERY_TEN, 0).first_state();
    let edited = cursor("schedule = '@every 7s', catch_up = 'all'", 25);
    let moved = edited.advance(&old, None, at(36));
    assert_eq!(moved.actions, [run(10), run(20), run(28), run(35)]);
    assert_eq!(moved.state, CursorState { version: edited.version.clone(), handled_until: at(36) });

    let off = cursor(&format!("{EVERY_TEN}, enabled = false"), 25);
    assert_eq!(off.advance(&old, None, at(36)).actions, [skip(10, 2, SkipReason::TurnedOff)]);
}

#[test]
fn an_edit_waits_while_old_ticks_remain() {
    let old = cursor("schedule = '@every 1s'", 0).first_state();
    let edited = cursor(EVERY_TEN, 900);
    let moved = edited.advance(&old, None, at(1000));
    assert_eq!((moved.actions.len(), &moved.state.version), (500, &old.version));
    assert_eq!(edited.progress(&moved.state), CursorProgress::BehindEdit);
}

#[test]
fn a_host_runs_only_the_ticks_that_it_won_by_the_clock_of_redis() {
    let other_host = SkipReason::WonBy("other".into());
    let won = WonTicks {
        from: at(25),
        until: at(32),
        now: at(32),
        skip_reason: other_host.clone(),
        is_same_spec: true,
        is_running: false,
    };
    let cursor = Cursor { won: Some(won), ..cursor(EVERY_TEN, 0) };
    let own_clock = at(3632);
    assert_eq!(
        cursor.advance(&cursor.first_state(), None, own_clock).actions,
        [skip(10, 2, other_host), run(30)]
    );
    assert_eq!(cursor.job_for(at(30), own_clock).unwrap().when.resolve(own_clock), at(3630));
}

#[test]
fn the_ticks_of_a_per_host_schedule_belong_to_the_hosts_own_cursor() {
    let shared = cursor(&format!("{EVERY_TEN}, per_host = true"), 0);
    let own = shared.for_host("web");
    assert_eq!(shared.advance(&shared.first_state(), None, at(10)).actions, []);
    assert_eq!((&*own.name, own.advance(&own.first_state(), None, at(10)).actions), ("a@web", vec![run(10)]));
}

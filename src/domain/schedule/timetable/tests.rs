use super::*;
use crate::domain::time::parse_zone;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

fn cases(lines: &str) -> impl Iterator<Item = Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn every_known_case_gives_its_ticks() {
    for case in cases(include_str!("../../../../tests/cases/schedules.jsonl")) {
        let zone = parse_zone(case["timezone"].as_str().unwrap()).unwrap();
        let schedule = Timetable::parse(case["schedule"].as_str().unwrap(), zone)
            .unwrap_or_else(|e| panic!("{case}: {e}"));
        let after: Time = serde_json::from_value(case["after"].clone()).unwrap();
        let expected: Vec<Time> = serde_json::from_value(case["next"].clone()).unwrap();
        assert_eq!(schedule.ticks(after).take(expected.len()).collect::<Vec<_>>(), expected, "{case}");
        assert_eq!(schedule.count(after, *expected.last().unwrap()), expected.len() as i64, "{case}");
    }
}

#[test]
fn every_invalid_case_is_refused() {
    for case in cases(include_str!("../../../../tests/cases/invalid.jsonl")) {
        assert!(Timetable::parse(case["schedule"].as_str().unwrap(), TimeZone::UTC).is_err(), "{case}");
    }
}

#[test]
fn errors_name_the_field() {
    for (expression, words) in
        [("0 24 * * *", "hour field"), ("0 22-2 * * *", "22-23,0-2"), ("0 0 * mon *", "month field")]
    {
        assert!(Timetable::parse(expression, TimeZone::UTC).unwrap_err().contains(words), "{expression}");
    }
}

#[test]
fn likely_mistakes_get_a_warning() {
    let warnings = |expression| Timetable::parse(expression, TimeZone::UTC).unwrap().warnings().join("\n");
    assert!(warnings("0 0 9 ? * 2-6").contains("Quartz"));
    assert!(warnings("0 0 13 * fri").contains("either"));
    assert!(warnings("*/7 * * * *").contains("uneven"));
    for clean in ["*/15 9-17 * * mon-fri", "0 0 9 ? * MON", "@daily", "@every 7m", "5/15 * * * *"] {
        assert_eq!(warnings(clean), "", "{clean}");
    }
}

#[test]
fn every_counts_from_the_epoch() {
    let schedule = Timetable::parse("@every 90s", TimeZone::UTC).unwrap();
    assert_eq!(schedule.ticks(Time(90_000)).take(2).collect::<Vec<_>>(), [Time(180_000), Time(270_000)]);
    assert_eq!(schedule.count(Time(89_999), Time(270_000)), 3);
}

/// A field's text, and the values it stands for, worked out without the parser.
fn field(min: i8, max: i8) -> impl Strategy<Value = (String, Vec<i8>)> {
    prop_oneof![
        3 => Just(("*".to_owned(), (min..=max).collect())),
        1 => (1..40usize).prop_map(move |step| (format!("*/{step}"), (min..=max).step_by(step).collect())),
        2 => (min..=min + 3, min..=max).prop_map(|(a, b)| (format!("{a},{b}"), vec![a, b])),
        1 => (min..=max, min..=max, 1..5usize).prop_map(|(a, b, step)| {
            let (low, high) = (a.min(b), a.max(b));
            (format!("{low}-{high}/{step}"), (low..=high).step_by(step).collect())
        }),
    ]
}

/// Walks the clock minute by minute, as a cron daemon would.
fn brute_force(fields: &[(String, Vec<i8>); 5], zone: &TimeZone, after: i64, until: i64) -> Vec<Time> {
    let [minute, hour, day, month, weekday] = fields;
    let open = |field: &(String, Vec<i8>)| field.0.starts_with('*');
    let matches = |wall: i64| {
        let at = TimeZone::UTC.to_datetime(Timestamp::from_second(wall).unwrap());
        let on_weekday = weekday.1.iter().any(|n| n % 7 == at.weekday().to_sunday_zero_offset());
        let on_day = day.1.contains(&at.day());
        let date = if open(day) || open(weekday) { on_day && on_weekday } else { on_day || on_weekday };
        date && month.1.contains(&at.month())
            && hour.1.contains(&at.hour())
            && minute.1.contains(&at.minute())
    };
    let wall = |second| second + i64::from(zone.to_offset(Timestamp::from_second(second).unwrap()).seconds());
    let start = after / 60 * 60 - 86_400;
    let mut furthest = wall(start - 60);
    let due = |second: &i64| {
        let newly_reached = (furthest + 60..=wall(*second)).step_by(60).any(matches);
        furthest = furthest.max(wall(*second));
        if open(minute) || open(hour) { matches(wall(*second)) } else { newly_reached }
    };
    (start..=until).step_by(60).filter(due).filter(|second| *second > after).map(Time::from_seconds).collect()
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn agrees_with_a_brute_force_walk_around_clock_changes(
        fields in (field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 7)),
        zone in prop::sample::select(vec![
            "Europe/Berlin", "America/New_York", "America/Havana", "America/Santiago", "America/Nuuk",
            "Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Apia", "Africa/Casablanca",
        ]),
        around in 1_290_000_000..1_600_000_000i64,
        lead in -7200..90_000i64,
    ) {
        let fields: [_; 5] = fields.into();
        let zone = parse_zone(zone).unwrap();
        let change = zone.following(Timestamp::from_second(around).unwrap()).next().unwrap().timestamp().as_second();
        let (after, until) = (change - lead, change + 100_000);
        let expected = brute_force(&fields, &zone, after, until);
        let (after, until) = (Time::from_seconds(after), Time::from_seconds(until));
        match Timetable::parse(&fields.map(|field| field.0).join(" "), zone) {
            Ok(schedule) => {
                prop_assert_eq!(&schedule.ticks(after).take_while(|tick| *tick <= until).collect::<Vec<_>>(), &expected);
                prop_assert_eq!(schedule.count(after, until), expected.len() as i64);
                prop_assert_eq!(schedule.latest(after, until), expected.last().copied());
            }
            Err(error) => prop_assert!(error.contains("never fires") && expected.is_empty(), "{}", error),
        }
    }
}

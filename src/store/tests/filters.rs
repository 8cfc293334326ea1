//! The filters `key` and `search`.

use super::fixture::*;
use crate::domain::job::filter::{Filter, Found, KeyFilter, SearchText};
use crate::domain::{job::output::Output, time::Time};

on_every_database!(
    a_key_finds_unique_lock_and_idempotency_keys_as_they_were_written,
    a_search_looks_in_the_label_the_payload_and_the_last_error,
    a_search_that_is_cut_short_can_go_on,
    a_search_is_cut_short_among_jobs_that_other_filters_leave_out,
    a_job_that_has_moved_on_since_a_filter_chose_it_is_left_alone,
);

async fn find(it: &Fixture, filter: Filter, patience: Duration) -> Found<JobId> {
    it.ops.matching(&filter, 9999, patience).await.unwrap()
}

fn searching(text: &str) -> Filter {
    Filter { search: Some(SearchText::new(text)), ..Filter::default() }
}

async fn a_key_finds_unique_lock_and_idempotency_keys_as_they_were_written(database: TestDatabase) {
    let it = Fixture::new(database, "unique unique_key = 'o:{k}'\nlocked lock_key = 'o:{k}'\nplain").await;
    let keyed = |key: &str| [EnqueueRequest { idempotency_key: Some(key.into()), ..request(r#"{"k":1}"#) }];
    let unique = it.enqueue("unique", r#"{"k":1}"#).await;
    it.enqueue_all("unique", keyed("absorbed")).await;
    it.finish(&it.claim_one().await, success()).await;
    let locked = it.enqueue("locked", r#"{"k":1}"#).await;
    let plain = it.enqueue_all("plain", keyed("o:1")).await[0].id;
    it.enqueue("locked", r#"{"k":10}"#).await;
    let with = async |key: &str, others: Filter| {
        let key = Some(KeyFilter { key: key.into(), types: it.ops.known_types().await.unwrap() });
        find(&it, Filter { key, ..others }, Duration::ZERO).await.items
    };
    assert_eq!(with("o:1", Filter::default()).await, [plain, locked, unique]);
    assert_eq!(with("absorbed", Filter::default()).await, [unique]);
    let older_pending = Filter { state: Some(State::Pending), before: Some(plain), ..Filter::default() };
    assert_eq!(with("o:1", older_pending).await, [locked]);
    for other in ["O:1", "o:1 ", "o:", "%", "unique/o:1"] {
        assert_eq!(with(other, Filter::default()).await, [], "{other}");
    }
}

async fn a_search_looks_in_the_label_the_payload_and_the_last_error(database: TestDatabase) {
    let it = Fixture::new(database, "a backoff = '0s'").await;
    let failing = it.enqueue("a", "1").await;
    for (error, last_words) in [("Timeout", "first try"), ("Deadlock 100%", "no route to \u{f6}st")] {
        let mut output = Output::default();
        output.push(format!("at the start {} {last_words}", "x".repeat(5000)).as_bytes());
        it.finish(
            &it.claim_one().await,
            AttemptResult { output: Some(output), ..AttemptResult::failed(error) },
        )
        .await;
    }
    let labelled = EnqueueRequest { label: Some("Order 1001".into()), ..request("1") };
    let large = request(&format!(r#"["{}", "needle"]"#, "x".repeat(100_000)));
    let made = it.enqueue_all("a", [labelled, request(r#"{"to":"M\u00fcller"}"#), large]).await;
    for (text, expected) in [
        ("order 1001", vec![made[0].id]),
        ("MÜLLER", vec![made[1].id]),
        ("needle", vec![made[2].id]),
        ("deadlock 100%", vec![failing]),
        ("route to Öst", vec![failing]),
        ("timeout", vec![]),
        ("at the start", vec![]),
        ("order_1001", vec![]),
    ] {
        let found = find(&it, searching(text), Duration::from_secs(600)).await;
        assert_eq!((found.items, found.cut_short_before), (expected, None), "{text}");
    }
}

async fn a_search_that_is_cut_short_can_go_on(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let made = it.enqueue_all("a", ["\"hit\"", "\"miss\"", "\"hit\""].map(request)).await;
    let (mut filter, mut pages) = (searching("hit"), Vec::new());
    loop {
        let Found { items, cut_short_before } = find(&it, filter.clone(), Duration::ZERO).await;
        pages.push(items);
        let Some(before) = cut_short_before else { break };
        filter.before = Some(before);
    }
    assert_eq!(pages, [vec![made[2].id], vec![], vec![made[0].id]]);
}

async fn a_search_is_cut_short_among_jobs_that_other_filters_leave_out(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let hit = it.enqueue("a", "\"hit\"").await;
    it.enqueue_all("a", (0..17_000).map(|_| later("\"hit\""))).await;
    it.sql(format!("UPDATE @jobs SET created_at = 0 WHERE id > {hit}")).await;
    let recent = Filter { since: Some(Time(1)), ..searching("hit") };
    let Found { items, cut_short_before } = find(&it, recent.clone(), Duration::ZERO).await;
    assert!(items.is_empty() && cut_short_before.is_some());
    let rest = find(&it, Filter { before: cut_short_before, ..recent }, Duration::from_secs(600)).await;
    assert_eq!((rest.items, rest.cut_short_before), (vec![hit], None));
}

async fn a_job_that_has_moved_on_since_a_filter_chose_it_is_left_alone(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let id = it.enqueue("a", "1").await;
    let as_pending = ByFilter { states: vec![State::Pending], replacing_types: Vec::new(), shown_at: None };
    let running = it.claim_one().await;
    let cancel = it.ops.cancel(&[id], &as_pending, false).await.unwrap();
    it.finish(&running, success()).await;
    let retry = it.ops.retry(&[id], &as_pending, true, false).await.unwrap();
    assert!([cancel, retry].iter().all(|change| change.done.is_empty() && change.refused.is_empty()));
    assert_eq!(it.job(id).await.state, State::Succeeded);
}

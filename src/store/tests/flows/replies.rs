//! The jobs that replies enqueue, and the inputs of those that wait for them.

use super::*;

on_every_database!(
    a_waiter_also_waits_for_children_of_children,
    children_are_made_once_and_only_with_a_success,
    a_duplicate_child_does_not_join_and_a_child_may_have_its_parents_key,
    a_reply_past_a_limit_fails_its_job_for_good,
    inputs_list_the_failures_first_and_as_many_as_fit,
);

const TYPES: &str = "a max_attempts = 3\nb max_attempts = 1\nwaiter\nonly unique_key = '{k}'\nreport inputs = true, when = 'ended'";

async fn a_waiter_also_waits_for_children_of_children(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let parent = it.enqueue("a", "1").await;
    let early = it.waiter_for(parent).await;
    it.reply(&it.claim_one().await, json!([{"type": "a", "ref": "x"}, {"type": "b", "after": ["x"]}])).await;
    let child = it.claim(9).await;
    assert_eq!((child.len(), child[0].flow), (1, Some(FlowId::of(parent))));
    it.reply(&child[0], json!([{"type": "a"}])).await;
    // The parent and its child have both ended by now.
    let late = it.waiter_for(parent).await;
    let grandchild = it.claim(9).await;
    assert_eq!(Vec::from_iter(grandchild.iter().map(|job| &*job.job_type.name)), ["a"]);
    it.finish(&grandchild[0], success()).await;
    assert_eq!(it.run_all("b").await, ["b"]);
    let failed = it.jobs("b").await[0].id;
    for waiter in [early, late] {
        assert_eq!(it.standing(waiter).await, skipped_for(failed, "b", "failed"));
    }
    it.retry(&[failed]).await;
    assert_eq!(it.run_all("").await, ["b", "waiter", "waiter"]);
    assert_eq!(it.flow(parent).await.counts_note(), "6 succeeded");
}

async fn children_are_made_once_and_only_with_a_success(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let (parent, children) = (it.enqueue("a", "1").await, json!([{"type": "b", "delay": "1h"}]));
    let lost = it.claim_one().await;
    it.expire_leases().await;
    it.reaper.recover_expired().await.unwrap();
    let current = it.claim_one().await;
    for attempt in [&lost, &current, &current] {
        it.reply(attempt, children.clone()).await;
    }
    assert_eq!(it.flow(parent).await.counts_note(), "1 pending, 1 succeeded");

    let cancelled = it.enqueue("a", "1").await;
    let running = it.claim_one().await;
    it.cancel(cancelled).await;
    it.reply(&running, children).await;
    assert_eq!((it.job(cancelled).await.state, it.jobs("b").await.len()), (State::Cancelled, 1));
}

async fn a_duplicate_child_does_not_join_and_a_child_may_have_its_parents_key(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let only = |key: i64| json!({"type": "only", "payload": {"k": key}, "ref": key.to_string()});
    let [parent] = it.post(json!([only(1)])).await;
    // To wait for this job would close a cycle.
    let [waiter] = it.post(json!([{"type": "only", "payload": {"k": 2}, "after": [parent]}])).await;
    it.reply(&it.claim_one().await, json!([only(1), only(2), {"type": "b", "after": ["2"]}])).await;
    assert_eq!(it.flow(parent).await.steps[1].waits_for, 3);
    assert_eq!(it.run_all("").await.len(), 3);
    assert_eq!(it.job(waiter).await.state, State::Succeeded);

    it.enqueue("a", "1").await;
    let twin = json!({"type": "only", "payload": {"k": 3}, "ref": "twin"});
    it.reply(&it.claim_one().await, json!([only(3), twin, {"type": "b", "after": ["twin"]}])).await;
    assert_eq!(it.claim(9).await.len(), 1);
}

async fn a_reply_past_a_limit_fails_its_job_for_good(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    for (nearly_full, limit) in [
        ("UPDATE @cronce_steps SET depth = 9999", "10,000 generations"),
        ("UPDATE @cronce_flows SET jobs = 99999", "100,000 jobs"),
        ("UPDATE @cronce_flows SET waits = 249999", "250,000 waits"),
    ] {
        let waiter = it.waiter_for(it.enqueue("a", "1").await).await;
        it.sql(nearly_full).await;
        it.reply(&it.claim_one().await, json!([{"type": "a"}])).await;
        let last = it.claim_one().await;
        it.reply(&last, json!([{"type": "a"}])).await;
        let standing = it.standing(last.id).await;
        assert!(standing.starts_with("failed") && standing.contains(limit), "{standing}");
        assert_eq!(it.standing(waiter).await, skipped_for(last.id, "a", "failed"));
        assert_eq!(it.outcomes(last.id).await, [Outcome::Failed]);
        let refusal = it.try_post(json!([{"type": "a", "after": [waiter]}])).await.err();
        assert_eq!(refusal.is_some_and(|it| it.to_string().contains(limit)), !limit.contains("generations"));
    }
}

async fn inputs_list_the_failures_first_and_as_many_as_fit(database: TestDatabase) {
    let it = Fixture::new(database, TYPES).await;
    let [parent, _] =
        it.post(json!([{"type": "a", "ref": "a"}, {"type": "report", "payload": 7, "after": ["a"]}])).await;
    let children = (0..22).map(|number| json!({"type": "b", "label": format!("row {number}")}));
    it.reply(&it.claim_one().await, children.collect()).await;
    let rows = it.claim(21).await;
    let large = AttemptResult { value: Some(json!("x".repeat(60_000)).to_string()), ..success() };
    it.finish_all(
        rows[..20].iter().map(|job| (job, large.clone())).chain([(&rows[20], AttemptResult::failed("no"))]),
    )
    .await;
    let cancelled = it.jobs("b").await[21].id;
    it.cancel(cancelled).await;

    let text = it.worker.inputs(&it.claim_one().await).await.unwrap();
    let given: Value = serde_json::from_str(&text).unwrap();
    let counts =
        json!({"pending": 0, "running": 0, "succeeded": 21, "failed": 1, "cancelled": 1, "skipped": 0});
    assert_eq!((&given["payload"], &given["counts"]), (&json!(7), &counts));
    let input = |id, job_type, label: Option<&str>, state, error: Option<&str>| json!({"id": id, "type": job_type, "label": label, "state": state, "result": null, "error": error});
    let inputs = given["inputs"].as_array().unwrap();
    let first = [
        input(rows[20].id, "b", Some("row 20"), "failed", Some("no")),
        input(cancelled, "b", Some("row 21"), "cancelled", Some("cancelled while it waited")),
        input(parent, "a", None, "succeeded", None),
    ];
    assert_eq!((&inputs[..3], inputs.len()), (&first[..], 3 + 17));
    assert!(text.len() <= 1 << 20 && inputs[3]["result"].as_str().unwrap().len() == 60_000);
}

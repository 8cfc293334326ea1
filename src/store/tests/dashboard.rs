//! What only the dashboard reads and writes.

use super::fixture::*;
use crate::domain::ids::Ticket;
use crate::domain::job::filter::{Filter, SearchText};
use crate::domain::job::output::Output;
use crate::domain::schedule::runtime::{ScheduleId, Timing};
use crate::domain::{job::payload::Payload, time::Time};

on_every_database!(
    a_ticket_is_spent_once,
    the_last_death_on_a_host_is_kept,
    jobs_are_found_by_their_attempts,
    flows_and_schedules_are_summed_up
);

const HOUR: Duration = Duration::from_secs(3600);

async fn a_ticket_is_spent_once(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let firsts = join_all((0..6).map(|_| it.ops.spend(Ticket(7)))).await;
    assert_eq!(firsts.into_iter().map(Result::unwrap).filter(|is_first| *is_first).count(), 1);
    it.ops.save_effect(Ticket(7), "größe").await.unwrap();
    assert!(!it.ops.spend(Ticket(7)).await.unwrap());
    assert_eq!(it.ops.spent(Ticket(7)).await.unwrap().unwrap().effect.unwrap(), "größe");
    it.sql("UPDATE @cronce_tickets SET spent_at = spent_at - 8 * 86400000").await;
    assert!(it.ops.spend(Ticket(8)).await.unwrap());
    assert!(it.ops.spent(Ticket(7)).await.unwrap().is_none());
}

async fn the_last_death_on_a_host_is_kept(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    let (peer, began) = (it.peer("a").await, it.now().await);
    it.sql("UPDATE @cron_nodes SET host = 'same'").await;
    for node in [&it.node, &peer.node, &peer.node] {
        it.locks.recover_node(node.identity.id, Departure::Died).await.unwrap();
    }
    let [died] = &*it.ops.silent_nodes().await.unwrap() else { panic!("only a host's last death is kept") };
    assert!(died.id == peer.node.identity.id && died.has_died() && died.last_heard() <= began);
    assert!(
        it.ops.cluster().await.unwrap().nodes.is_empty() && it.reaper.presences().await.unwrap().is_empty()
    );
}

async fn jobs_are_found_by_their_attempts(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 1\nmany").await;
    let mut failed = Vec::new();
    for printed in ["no order 1", "disk full", "no order 22"] {
        failed.push(it.enqueue("a", "1").await);
        let output = Some(Output::from_parts(format!("{}\n{printed}\n", "x".repeat(9000)).into_bytes(), 0));
        let result = AttemptResult { output, exit_code: Some(1), ..AttemptResult::failed("exit code 1") };
        it.finish(&it.claim_one().await, result).await;
    }
    let running = it.enqueue("a", "1").await;
    it.claim_one().await;
    it.ops.cancel(&[running], &ById, false).await.unwrap();
    let attempts = it.ops.newest_attempts(&[failed[0], running]).await.unwrap();
    let cause = attempts[&failed[0]].cause.clone().unwrap();
    assert_eq!(cause.text(), "exit code 1: no order 1");
    assert!(
        attempts[&failed[0]].took().is_some()
            && attempts[&running].is_cancelling
            && attempts[&running].waited().is_some()
    );
    let find = async |filter| it.ops.matching(&filter, 9, HOUR).await.unwrap().items;
    assert_eq!(find(Filter { cause: Some(cause.id()), ..Filter::default() }).await, [failed[2], failed[0]]);

    let (due, now) = (it.enqueue("a", "1").await, it.now().await);
    it.enqueue_all("a", [later("1")]).await;
    assert_eq!(find(Filter { is_due: true, ..Filter::default() }).await, [due]);
    it.sql("UPDATE @jobs SET created_at = 1").await;
    it.sql(format!("UPDATE @jobs SET place = 1 WHERE id < {}", failed[2])).await;
    assert_eq!(
        find(Filter { active_since: Some(now - HOUR), ..Filter::default() }).await,
        [running, failed[2]]
    );

    let shown_at =
        |time| ByFilter { states: vec![State::Failed], replacing_types: Vec::new(), shown_at: Some(time) };
    assert_eq!(it.ops.retry(&failed, &shown_at(now - HOUR), false, true).await.unwrap().done, []);
    assert_eq!(it.ops.retry(&failed, &shown_at(now), false, true).await.unwrap().done, failed);

    let first = it.enqueue_all("many", (0..480).map(|_| request("1"))).await[0].id;
    it.sql(format!(
        "UPDATE @jobs SET stage = 6, status = 2, place = (id - {first}) * 1000 WHERE type = 'many'"
    ))
    .await;
    let (sample, is_whole) = it.ops.sample_of_ended("many", Time(0), Time(479_000)).await.unwrap();
    assert!(!is_whole && sample.len() == 144 && sample.iter().any(|job| job.ended_at < Time(10_000)));
    let groups = it.ops.ended_groups(&["many".into()], Time(60_000), HOUR / 60).await.unwrap();
    assert_eq!(Vec::from_iter(groups.iter().map(|group| group.count)), [60; 7]);
}

async fn flows_and_schedules_are_summed_up(database: TestDatabase) {
    let it = Fixture::new(database, "root\nstep after = 'root'\ntimed runtime_schedules = true").await;
    it.enqueue("root", "1").await;
    let picture = it.ops.flow_picture(it.claim_one().await.flow.unwrap()).await.unwrap();
    assert_eq!((picture.boxes[0].counts.running, picture.boxes[1].counts.pending), (1, 1));
    assert_eq!(picture.arrows, [(0, 1)]);

    for (key, expression) in
        [("Öl-1", "@yearly"), ("öl-2", "@yearly"), ("gas", "@yearly"), ("öl-3", "@monthly")]
    {
        let (id, timing) = (ScheduleId::new("timed", key).unwrap(), Timing::new(expression, "UTC").unwrap());
        it.ops.set_runtime_schedule(&it.types["timed"], &id, &timing, &Payload::none()).await.unwrap();
    }
    let search =
        async |after| it.ops.search_schedules(&SearchText::new("/ÖL"), after, 2, HOUR).await.unwrap();
    let first = search(None).await;
    let rest = search(first.go_on_after.as_ref()).await;
    let keys = Vec::from_iter(first.items.iter().chain(&rest.items).map(|schedule| &*schedule.id.key));
    assert_eq!((keys, rest.go_on_after.is_none()), (vec!["Öl-1", "öl-2", "öl-3"], true));
    let timings = it.ops.shared_timings(it.now().await + HOUR * 24 * 367, 9).await.unwrap();
    assert_eq!(
        Vec::from_iter(timings.iter().map(|it| (&*it.expression, it.count))),
        [("@yearly", 3), ("@monthly", 1)]
    );
}

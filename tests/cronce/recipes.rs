//! The config and the commands of each recipe in docs/recipes.md, on every database.

use crate::support::recipe::Recipe;
use crate::support::web::{Sink, call};
use crate::support::*;

on_each_database!(
    the_last_edit_is_reindexed_once_and_never_lost,
    a_reminder_is_moved_and_cancelled_by_its_key,
    an_accounts_updates_stay_in_order_through_a_retry,
    a_small_tenant_and_mail_pass_a_backlog_of_videos,
    jobs_are_found_by_key_and_retried_by_error,
    a_field_stays_text_in_a_url_and_an_argument,
    a_tenant_gets_its_own_schedule,
    nightly_jobs_are_spread_triggered_and_backfilled,
);

const PAGE: &str = include_str!("../../docs/recipes.md");

fn milliseconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

fn insert(world: &World, job_type: &str, payload: Value) {
    world.sql(&format!("INSERT INTO @jobs (type, payload) VALUES ('{job_type}', '{payload}')"));
}

fn the_last_edit_is_reindexed_once_and_never_lost(stores: Stores) {
    let script = r#"flock -n lock -c 'cat >> runs; echo >> runs; sleep 0.02' || echo overlap >> runs"#;
    let recipe = Recipe::new(PAGE, stores, "Reindex", &[], script);
    let world = &recipe.world;
    assert_eq!(
        recipe.run(0),
        "{\"id\":1,\"created\":true}\n{\"id\":1,\"created\":false,\"replaced\":true}\n"
    );
    let job = world.job("1");
    assert!(milliseconds(&job["run_at"]) - milliseconds(&job["created_at"]) > 10_000);
    let (_first, (_second, at)) = (world.start(&[]), world.serve());
    assert_eq!(world.ended("1")["state"], "succeeded");
    assert_eq!(world.lines("runs"), [r#"{"id": 7, "version": 2}"#]);

    // With no delay, edits also arrive while a job runs. The mutex is the application's lock on the document.
    let version = std::sync::Mutex::new(2);
    let edit = |by_sql: bool| {
        for _ in 0..40 {
            let mut version = version.lock().unwrap();
            *version += 1;
            let payload = json!({"id": 7, "version": *version});
            if by_sql {
                world.sql(&format!(
                    "INSERT INTO @jobs (type, payload, run_at) VALUES ('reindex', '{payload}', 0)"
                ));
            } else {
                let request = json!({"type": "reindex", "payload": payload, "delay": 0}).to_string();
                assert!(call(&at, "POST /v1/jobs", &[], &request).status() < 300);
            }
            drop(version);
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    std::thread::scope(|scope| [true, false, false].map(|by_sql| drop(scope.spawn(move || edit(by_sql)))));
    wait_until("every job has ended", || world.number("SELECT COUNT(*) FROM @jobs WHERE status < 2") == 0);
    let version_of =
        |line: &String| serde_json::from_str::<Value>(line).unwrap()["version"].as_i64().unwrap();
    let versions: Vec<i64> = world.lines("runs").iter().map(version_of).collect();
    assert!(versions.is_sorted() && versions.last() == Some(&122), "{versions:?}");
}

fn a_reminder_is_moved_and_cancelled_by_its_key(stores: Stores) {
    let recipe = Recipe::new(PAGE, stores, "Move or cancel", &[], "");
    let world = &recipe.world;
    recipe.run(0);
    let [job] = &world.jobs("remind")[..] else { panic!("there is not one reminder") };
    assert_eq!((seconds(&job["run_at"]) - seconds(&job["created_at"])) / 86_400, 8);
    let other = world.enqueue("remind", json!({"booking": 420}));
    assert_eq!(recipe.run(1), "1 job cancelled.\n");
    assert_eq!([&world.job("1")["state"], &world.job(&other)["state"]], ["cancelled", "pending"]);
    // No node has seen this one.
    insert(world, "remind", json!({"booking": 42}));
    assert_eq!(recipe.run(1), "1 job cancelled.\n");
}

fn an_accounts_updates_stay_in_order_through_a_retry(stores: Stores) {
    let script = r#"[ "$CRONCE_JOB_ID-$CRONCE_ATTEMPT" != 1-1 ] || exit 1; echo "$CRONCE_JOB_ID" >> applied"#;
    let recipe = Recipe::new(PAGE, stores, "Apply an account", &[], script);
    let world = &recipe.world;
    recipe.run(0);
    insert(world, "apply_update", json!({"account": 7}));
    world.enqueue_all("apply_update", (0..20).map(|_| json!({"account": 7})));
    let _nodes = [world.start(&[]), world.start(&[])];
    let applied: Vec<i64> =
        world.wait_for_lines("applied", 23).iter().map(|id| id.parse().unwrap()).collect();
    assert!(applied.is_sorted() && world.job("1")["attempts"] == 2, "{applied:?}");
}

fn a_small_tenant_and_mail_pass_a_backlog_of_videos(stores: Stores) {
    // A video runs until the test lets it end.
    let script = r#"echo "$(cat)" >> "$CRONCE_JOB_TYPE"
        [ "$CRONCE_JOB_TYPE" = send_mail ] || until mv "leave" "left" 2> /dev/null; do sleep 0.02; done"#;
    let recipe = Recipe::new(PAGE, stores, "Share the slots", &[("./transcode", "./video")], script);
    let world = &recipe.world;
    world.enqueue_all("transcode", (0..3000).map(|number| json!({"tenant": number / 500})));
    let _node = world.start(&[]);
    assert_eq!(std::collections::BTreeSet::from_iter(world.wait_for_lines("transcode", 6)).len(), 6);
    let small = serde_json::from_str::<Value>(&recipe.run(0)).unwrap()["id"].to_string();
    assert_eq!(world.ended(&world.enqueue("send_mail", json!({})))["state"], "succeeded");
    assert_eq!(world.lines("transcode").len(), 6);
    let detail = world.job(&small)["detail"].to_string();
    assert!(detail.contains("all 6 slots of the queue video are held"), "{detail}");
    for started in 7..=13 {
        world.write("leave", "");
        world.wait_for_lines("transcode", started);
    }
    assert!(world.lines("transcode").iter().any(|payload| payload.contains("small")));
}

fn jobs_are_found_by_key_and_retried_by_error(stores: Stores) {
    let script = r#"[ ! -e mended ] || exit 0
        case $(cat) in *1001*) echo "SQLSTATE: Unknown column 'total'" >&2 ;; *) echo "no such order" >&2 ;; esac; exit 1"#;
    let recipe = Recipe::new(PAGE, stores, "Find and retry", &[], script);
    let world = &recipe.world;
    world.enqueue_all("sync_order", [1001, 1002].map(|order| json!({"order": order})));
    world.run(&["tick"]);
    let listed = recipe.run(0);
    assert!(listed.lines().count() == 2 && listed.contains("exit code 1"), "{listed}");
    assert_eq!(world.job("1")["unique_key"], "order:1001");
    world.write("mended", "");
    assert_eq!(recipe.run(1), "1 job retried.\n");
    world.run(&["tick"]);
    assert_eq!([&world.job("1")["state"], &world.job("2")["state"]], ["succeeded", "pending"]);
}

fn a_field_stays_text_in_a_url_and_an_argument(stores: Stores) {
    let sink = Sink::new(|_| Some("200 OK"));
    let recipe = Recipe::new(
        PAGE,
        stores,
        "Put a field",
        &[("https://shop.example.com", &sink.url)],
        r#"printf '%s\n' "$@" > arguments"#,
    );
    let world = &recipe.world;
    recipe.run(0);
    insert(world, "sync", json!({"id": ".."}));
    world.run(&["tick"]);
    assert_eq!(
        Vec::from_iter(sink.requests().into_iter().map(|it| it.first_line)),
        ["POST /api/orders/A%2F7/sync HTTP/1.1"]
    );
    assert_eq!(world.lines("arguments"), ["--quality", "80", "--", "$(my photo).png"]);
    assert_eq!(world.jobs("sync")[1]["reason"], "invalid");
}

fn a_tenant_gets_its_own_schedule(stores: Stores) {
    let script = r#"echo "$CRONCE_SCHEDULE_KEY $(cat)" >> reports"#;
    let mut recipe =
        Recipe::new(PAGE, stores, "Give each tenant", &[("\"127.0.0.1:7070\"", "\"127.0.0.1:0\"")], script);
    let (_node, at) = recipe.world.serve();
    recipe.text = recipe.text.replace("127.0.0.1:7070", &at);
    let made: Value = serde_json::from_str(&recipe.run(0)).unwrap();
    assert!(made["description"].as_str().unwrap().starts_with("At 07:30, on Monday"), "{made}");
    assert!(made["next_ticks"][0].as_str().unwrap().ends_with("T22:30:00Z"), "{made}");
    recipe.text = recipe.text.replace("30 7 * * mon-fri", "* * * * * *");
    recipe.run(0);
    assert_eq!(recipe.world.wait_for_lines("reports", 1)[0], r#"acme {"tenant": "acme"}"#);
}

fn nightly_jobs_are_spread_triggered_and_backfilled(stores: Stores) {
    let recipe = Recipe::new(
        PAGE,
        stores,
        "Spread the nightly",
        &[],
        r#"echo "${CRONCE_TICK:-now}" >> "$CRONCE_JOB_TYPE.ticks""#,
    );
    let world = &recipe.world;
    let mut node = world.start(&[]);
    assert!(recipe.run(0).starts_with("Enqueued 3 jobs, for ticks from 2026-01-05 02:00:00 UTC"));
    let by_hand = || {
        world.lines("export.ticks").into_iter().filter(|tick| tick == "now" || tick.starts_with("2026-01-0"))
    };
    wait_until("they have run", || by_hand().count() == 4);
    assert_eq!(
        Vec::from_iter(by_hand()),
        ["now", "2026-01-05T02:00:00Z", "2026-01-06T02:00:00Z", "2026-01-07T02:00:00Z"]
    );
    node.drain();

    world.sql("DELETE FROM @jobs");
    world.sql("UPDATE @job_schedules SET handled_until = handled_until - 86400000");
    world.run(&["tick"]);
    let shares = ["export", "clean_up"].map(|name| {
        let job = world.jobs(name).pop().unwrap();
        seconds(&job["run_at"]) - seconds(&job["tick"])
    });
    assert!(shares[0] != shares[1] && shares.iter().all(|share| (1..1800).contains(share)), "{shares:?}");
}

//! The flows in examples/, on three nodes and each database.

use super::{ended_flow, steps};
use crate::support::web::call;
use crate::support::*;
use std::fs;

on_each_database!(
    a_nightly_etl_skips_its_load_until_a_failed_transform_is_retried,
    a_csv_import_sends_one_mail_whatever_happens_to_its_rows,
);

/// Copies an example's files, and returns its config without the line that every test's config has.
fn copy_example(world: &World, name: &str) -> String {
    let folder = format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
    for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        world.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    fs::read_to_string(format!("{folder}/config.toml")).unwrap().replace("timezone = \"UTC\"", "")
}

/// Puts a pipe in the place of a file, so that a job which reads it runs until the test writes to that.
fn hold_back(world: &World, file: &str) -> impl FnOnce() + use<> {
    let (path, held) = (world.path(file), world.path(&format!("{file}.held")));
    fs::rename(&path, &held).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    move || {
        let (content, mut pipe) = (fs::read(&held).unwrap(), fs::File::create(&path).unwrap());
        fs::rename(&held, &path).unwrap();
        std::io::Write::write_all(&mut pipe, &content).unwrap();
    }
}

fn a_nightly_etl_skips_its_load_until_a_failed_transform_is_retried(stores: Stores) {
    let world = World::on(stores, "");
    let config = copy_example(&world, "etl");
    // No tick may come while the test runs, until it asks for them.
    world.configure(&config.replace("schedule = ", "enabled = false\nschedule = "));
    let graph = world.run(&["check"]).stdout;
    assert!(graph.contains("    transform_amounts  after extract succeeds\n"), "{graph}");
    assert!(
        graph.contains("      load             after transform_amounts and transform_regions succeed\n"),
        "{graph}"
    );
    let nodes = [world.start(&[]), world.start(&[]), world.start(&[])];

    fs::rename(world.path("rates.csv"), world.path("rates.away")).unwrap();
    assert_eq!(world.run(&["trigger", "extract"]).stdout, "Enqueued job 1, in flow 1.\n");
    let waited = world.run(&["flow", "1", "--wait"]);
    assert!(waited.code == 1 && waited.stdout.contains("(transform_amounts), which failed"), "{waited:?}");
    let flow = world.json(&["flow", "1"]);
    assert_eq!(
        steps(&flow),
        ["extract succeeded", "transform_amounts failed", "transform_regions succeeded", "load skipped"]
    );
    assert_eq!((&flow["state"], &flow["steps"][3]["reason"]), (&json!("failed"), &json!("upstream")));
    fs::rename(world.path("rates.away"), world.path("rates.csv")).unwrap();
    assert_eq!(world.json(&["jobs", "retry", "--flow", "1"])["count"], 1);
    assert_eq!(world.run(&["flow", "1", "--wait"]).code, 0);
    assert_eq!(world.lines("warehouse.csv"), ["by hand,1001,20.00,Europe", "by hand,1002,18.00,Asia"]);

    let backfill = ["backfill", "extract", "--from", "2026-01-05", "--to", "2026-01-08"];
    assert!(world.run(&backfill).stdout.starts_with("Enqueued 3 flows"));
    let loaded = world.wait_for_lines("warehouse.csv", 8);
    let nights = Vec::from_iter(loaded[2..].iter().step_by(2).map(|line| &line[..13]));
    assert_eq!(nights, ["2026-01-05T02", "2026-01-06T02", "2026-01-07T02"]);

    let held = [hold_back(&world, "rates.csv"), hold_back(&world, "regions.csv")];
    world.configure(&config.replace("0 2 * * *", "* * * * * *"));
    nodes.iter().for_each(|node| node.signal(SIGHUP));
    let running = wait_for("both transforms run", || {
        let running = world.json(&["jobs", "list", "--state", "running"]);
        Some(running).filter(|jobs| jobs.as_array().unwrap().len() == 2)
    });
    let (first, overlap) =
        (&running[0]["flow"], format!("the flow of job {} had not ended", running[0]["flow"]));
    wait_until("a tick is skipped", || world.jobs("extract").iter().any(|job| job["detail"] == overlap));
    assert_eq!(world.jobs("load").pop().unwrap()["flow"], *first);
    held.into_iter().for_each(|let_go| let_go());
    assert_eq!(ended_flow(&world, &first.to_string())["state"], "succeeded");
    world.wait_for_lines("warehouse.csv", 12);
}

fn a_csv_import_sends_one_mail_whatever_happens_to_its_rows(stores: Stores) {
    let world = World::on(stores, "");
    let crash_after_replying = r#"'python3 split.py && { [ "$CRONCE_ATTEMPT" != 1 ] || kill -9 $$; }'"#;
    let config = copy_example(&world, "csv-import")
        .replace("listen = \"127.0.0.1:7070\"", "")
        .replace(r#"["python3", "split.py"]"#, crash_after_replying);
    world.configure(&config);
    // Each row starts Python, which is most of this test's time.
    let rows: usize = if std::env::var_os("CRONCE_TEST_LONG").is_some() { 2000 } else { 200 };
    let row = |id| format!("{id},user{id}{}example.com\n", if matches!(id, 80 | 160) { "." } else { "@" });
    world.write("customers.csv", "id,email\n".to_owned() + &String::from_iter((1..=rows).map(row)));
    let (_nodes, (_node, at)) = ([world.start(&[]), world.start(&[])], world.serve());
    let progress = || call(&at, "GET /v1/flows/1?limit=0", &[], "").json();

    // The pause gives the test time to cancel some rows.
    world.json(&["pause", "import_row"]);
    let request = json!({"type": "split", "payload": {"file": "customers.csv", "notify": "ops@example.com"}});
    let answer = call(&at, "POST /v1/jobs", &[], &request.to_string()).json();
    assert_eq!(answer, json!({"id": 1, "created": true, "flow": 1}));
    let split = world.ended("1");
    assert_eq!((&split["history"][0]["error"], &split["attempts"]), (&json!("killed by SIGKILL"), &json!(2)));
    let cancel = json!({"flow": 1, "type": "import_row", "limit": 3}).to_string();
    assert_eq!(call(&at, "POST /v1/jobs/cancel", &[], &cancel).json()["count"], 3);
    let before = progress();
    assert_eq!(
        [&before["total"], &before["counts"]["pending"], &before["steps"]],
        [&json!(rows + 2), &json!(rows - 2), &json!([])]
    );
    assert!(
        (before["progress"].as_f64().unwrap() * (rows + 2) as f64 - 4.0).abs() < 1e-6
            && !world.path("outbox").exists()
    );

    world.json(&["resume", "import_row"]);
    let flow = wait_for("the import has ended", || Some(progress()).filter(|flow| flow["progress"] == 1.0));
    let counts =
        json!({"pending": 0, "running": 0, "succeeded": rows - 3, "failed": 2, "cancelled": 3, "skipped": 0});
    assert_eq!(
        (&flow["counts"], fs::read_dir(world.path("customers")).unwrap().count()),
        (&counts, rows - 5)
    );
    assert_eq!(Vec::from_iter(world.jobs("mail_report").iter().map(|job| &job["attempts"])), [1]);
    let mail = world.lines("outbox/1.eml");
    assert_eq!(mail[1], "Subject: Import of customers.csv: 2 failed, 3 cancelled");
    let listed = [
        "line 81: 'user80.example.com' is not an address",
        "line 161: 'user160.example.com' is not an address",
        &format!("line {}: cancelled while it waited", rows - 1),
        &format!("line {rows}: cancelled while it waited"),
        &format!("line {}: cancelled while it waited", rows + 1),
    ];
    assert_eq!(mail[mail.len() - 5..], listed);
    let failed = call(&at, "GET /v1/jobs?flow=1&state=failed", &[], "").json();
    assert_eq!(
        [&failed[0]["label"], &failed[1]["label"], &failed[2]],
        [&json!("line 161"), &json!("line 81"), &Value::Null]
    );
}

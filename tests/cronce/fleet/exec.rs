//! `cronce exec`.

use crate::support::{web::Sink, *};

#[test]
fn it_runs_one_attempt_as_a_node_would_and_touches_no_store() {
    let world = World::new(
        r#"[jobs.report]
           command = 'cat; echo " $1 $CRONCE_TICK $CRONCE_JOB_ID $MODE"; echo "{\"result\": 7}" >> $CRONCE_REPLY'
           args = ['{shop}']
           env.MODE = 'live'
           schedule = '0 3 * * *'
           timezone = 'Asia/Tokyo'
           payload = { shop = 'a' }
           on_success = 'broken'
           [jobs.broken]
           command = 'seq 100000; exit 3'
           [jobs.hung]
           command = 'sleep 600'
           timeout = '100ms'"#,
    );
    let ran = world.run(&["exec", "report", "--tick", "2026-01-31 03:00"]);
    assert_eq!((ran.code, &*ran.stdout), (0, "{\"shop\":\"a\"} a 2026-01-30T18:00:00Z 0 live\n"), "{ran:?}");
    let report = world.json(&["exec", "report", "--payload", r#"{"shop": "b"}"#]);
    assert_eq!((&report["outcome"], &report["result"]), (&json!("succeeded"), &json!(7)));
    assert!(report["output"].as_str().unwrap().contains("} b 20"), "{report}");

    let ran = world.run(&["exec", "broken"]);
    assert!(ran.code == 1 && ran.stdout.lines().count() == 100_000 && ran.stderr.contains("exit code 3"));
    let ran = world.run(&["exec", "hung"]);
    assert!(ran.code == 1 && ran.stderr.contains("timed out after 100ms"), "{ran:?}");
    for (args, expected) in [
        (&["exec", "reprot"][..], "did you mean `report`?"),
        (&["exec", "report", "--payload", "{}"], "no field `shop`"),
    ] {
        let ran = world.run(args);
        assert!(ran.code == 2 && ran.stderr.contains(expected), "{ran:?}");
    }
    assert!(!world.path("cronce.db").exists());
}

#[test]
fn it_runs_requests_and_workers_too() {
    let sink = Sink::new(|_| Some("200 OK"));
    let world = World::new(&format!(
        "jobs.call.url = '{}/hook'\njobs.warm.worker = 'app'\njobs.cold.worker = 'broken'
         workers = {{ app.command = 'sh worker.sh', broken.command = 'echo no vendor folder; exit 1' }}",
        sink.url
    ));
    world.write(
        "worker.sh",
        r#"echo $$ > pid; exec 3< "$CRONCE_JOBS" 4>> "$CRONCE_REPLY"; echo '{"ready": true}' >&4
           while read -r job <&3; do echo "$job"; echo '{"done": true, "ready": true}' >&4; done"#,
    );
    assert_eq!(world.run(&["exec", "call", "--payload", "[1]"]).stdout, "POST /hook HTTP/1.1");
    assert_eq!(sink.requests()[0].body, "[1]");
    let ran = world.run(&["exec", "warm", "--payload", "[2]"]);
    assert!(ran.code == 0 && ran.stdout.contains(r#""payload":[2]"#), "{ran:?}");
    assert!(!is_alive(&world.lines("pid")[0]));
    let ran = world.run(&["exec", "cold"]);
    assert!(ran.code == 1 && ran.stderr.contains("no vendor folder"), "{ran:?}");
}

#[test]
fn an_interrupt_stops_its_whole_tree() {
    let world = World::new("jobs.long.command = 'setsid sleep 600 & echo $! > pid; wait'");
    let mut exec = world.spawn(&mut world.command(&["exec", "long"]));
    let pid = world.wait_for_lines("pid", 1).remove(0);
    exec.signal(SIGINT);
    assert_eq!(exec.exit_code(), Some(1));
    assert!(!is_alive(&pid));
}

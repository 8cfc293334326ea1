//! `log_output`, `success_on`, `max_memory`, `on_output`, and what attempts used.

use crate::support::{web::Sink, *};

on_each_database!(each_attempt_of_a_command_records_its_own_cpu_time_and_peak_memory);

const MIB: u64 = 1 << 20;

/// A command that holds this many mebibytes, and then does `after`.
fn holding(mebibytes: u64, after: &str) -> String {
    format!("perl -e '$held = \"x\"; $held x= {}; {after}'", mebibytes * MIB)
}

fn each_attempt_of_a_command_records_its_own_cpu_time_and_peak_memory(stores: Stores) {
    let world = World::on(
        stores,
        "node.concurrency = 1\njobs.heavy = { command = 'sh heavy.sh', backoff = 0 }\njobs.light.command = 'true'",
    );
    let busy = holding(100, "1 while (times)[0] + (times)[1] < 0.3");
    world.write("heavy.sh", format!("[ $CRONCE_ATTEMPT -gt 1 ] || {{ {busy}; exit 1; }}"));
    let _node = world.start(&[]);
    let id = world.enqueue("heavy", json!({}));
    world.ended(&id);
    world.json(&["jobs", "retry", &id]);
    let [heavy, light] =
        [id, world.enqueue("light", json!({}))].map(|id| world.ended(&id)["history"].clone());
    let used =
        |attempt: &Value| (attempt["cpu_ms"].as_u64().unwrap(), attempt["peak_memory"].as_u64().unwrap());
    assert!(matches!(used(&heavy[0]), (250.., memory) if memory > 100 * MIB), "{heavy}");
    for later in [&heavy[1], &heavy[2], &light[0]] {
        assert!(matches!(used(later), (..250, memory) if (1..100 * MIB).contains(&memory)), "{later}");
    }
}

#[test]
fn a_tree_is_killed_once_its_processes_together_pass_max_memory() {
    let world = World::new(
        "defaults = { max_memory = '100MiB', max_attempts = 1 }
         jobs.two.command = 'sh one.sh 600 & setsid sh one.sh 600 & wait'\njobs.one.command = 'sh one.sh 1'",
    );
    world.write("one.sh", format!("echo $$ >> pids; exec {} $1", holding(60, "sleep shift")));
    let _node = world.start(&[]);
    let [two, one] = ["two", "one"].map(|name| world.enqueue(name, json!({}))).map(|id| world.ended(&id));
    let attempt = &two["history"][0];
    assert!(attempt["error"].as_str().unwrap().contains("past max_memory = 100.0 MiB"), "{two}");
    assert!(attempt["outcome"] == "failed" && attempt["peak_memory"].as_u64().unwrap() > 100 * MIB, "{two}");
    assert_eq!(one["state"], "succeeded");
    assert!(!world.lines("pids").iter().any(|pid| is_alive(pid)));
}

#[test]
fn success_on_is_the_whole_list_and_comes_between_hold_on_and_no_retry_on() {
    let sink = Sink::new(|_| Some("404 Not Found"));
    let world = World::new(&format!(
        "defaults = {{ success_on = [0, 1, 127], no_retry_on = 1 }}
         jobs.exit = {{ command = 'exit $(cat)', hold_on = 127 }}\njobs.absent.command = ['no-such-program']
         jobs.inverse = {{ command = 'true', success_on = 1 }}
         jobs.gone = {{ url = '{0}', success_on = [200, 404] }}\njobs.usual.url = '{0}'",
        sink.url
    ));
    for (job_type, payload, outcome) in [
        ("exit", "1", "succeeded"),
        ("exit", "2", "failed"),
        ("exit", "127", "snoozed"),
        ("absent", "0", "failed"),
        ("inverse", "0", "failed"),
        ("gone", "0", "succeeded"),
        ("usual", "0", "failed"),
    ] {
        let ran = world.run(&["exec", job_type, "--payload", payload, "--json"]);
        assert_eq!(
            serde_json::from_str::<Value>(&ran.stdout).unwrap()["outcome"],
            outcome,
            "{job_type} {payload}"
        );
    }
    assert!(world.run(&["check"]).stderr.contains("jobs.inverse.success_on: it is the whole list"));
}

#[test]
fn log_output_logs_every_line_whole_with_its_job() {
    let world = World::new(
        r#"defaults.log_output = true
           jobs.flood.command = 'seq 20000; head -c 200000 /dev/zero | tr "\0" x; printf "\nforged\033[2J" >&2'
           jobs.quiet = { command = 'echo secret', log_output = false }
           jobs.warm.worker = 'app'
           workers.app.command = 'sh worker.sh'"#,
    );
    world.write(
        "worker.sh",
        r#"echo booting; exec 3< "$CRONCE_JOBS" 4>> "$CRONCE_REPLY"; echo '{"ready": true}' >&4
           while read -r job <&3; do echo working; echo '{"done": true, "ready": true}' >&4; done"#,
    );
    let mut node = world.start(&[]);
    let ids = ["flood", "quiet", "warm"].map(|name| world.enqueue(name, json!({})));
    assert!(ids.iter().all(|id| world.ended(id)["state"] == "succeeded"));
    node.drain();
    let logged = node.logs("job output");
    let of = |id: &str, job_type: &str| -> Vec<String> {
        let id: i64 = id.parse().unwrap();
        let own = logged.iter().filter(|it| it["job"] == id && it["type"] == job_type);
        own.map(|it| it["line"].as_str().unwrap().to_owned()).collect()
    };
    let expected =
        (1..=20_000).map(|n| n.to_string()).chain(["x".repeat(200_000), "forged\u{1b}[2J".to_owned()]);
    assert!(of(&ids[0], "flood").into_iter().eq(expected));
    assert_eq!((of(&ids[1], "quiet"), of(&ids[2], "warm")), (vec![], vec!["working".to_owned()]));
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_job_under_log_output() {
    let world = World::new("jobs.flood = { command = 'seq 50000', log_output = true }");
    world.json(&["migrate"]);
    let mut node = world.command(&["run"]).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let job = world.ended(&world.enqueue("flood", json!({})));
    node.kill().and_then(|()| node.wait()).unwrap();
    assert_eq!(job["state"], "succeeded");
}

#[test]
fn on_output_hears_once_of_each_job_that_printed() {
    let world = World::new(
        "defaults = { on_output = 'hook', on_failure = 'hook', max_attempts = 2, backoff = 0 }
         jobs.hook.command = 'echo told'\njobs.silent.command = 'true'\njobs.chatty.command = 'echo hello'
         jobs.broken.command = 'echo oops; false'
         jobs.recovers.command = '[ $CRONCE_ATTEMPT = 2 ] || { echo once; false; }'",
    );
    for name in ["silent", "chatty", "broken", "recovers"] {
        world.enqueue(name, json!({}));
    }
    assert_eq!(world.run(&["tick"]).code, 0);
    let told = |hook: Value| {
        let (event, job) = (&hook["payload"]["event"], &hook["payload"]["job"]);
        json!([job["type"], event, job["history"][0]["output"]]).to_string()
    };
    let mut told = Vec::from_iter(world.jobs("hook").into_iter().map(told));
    told.sort();
    assert_eq!(
        told,
        [
            r#"["broken","failed","oops\n"]"#,
            r#"["chatty","output","hello\n"]"#,
            r#"["recovers","output","once\n"]"#
        ]
    );
}

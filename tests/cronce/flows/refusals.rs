//! What a config, a request or a reply may not ask of a flow, and what each runner is told of one.

use super::ended_flow;
use crate::support::web::{Sink, call};
use crate::support::*;

#[test]
fn a_bad_graph_is_refused_with_its_key() {
    let root = "[jobs.a]\ncommand = 'true'\n";
    for (of_root, of_step, cause) in [
        ("", "after = ['aa']", "jobs.b.after: there is no job type \"aa\"; did you mean `a`?"),
        ("after = 'b'", "after = 'a'", "jobs.a.after: it forms a cycle: a waits for b waits for a"),
        ("[jobs.c]\ncommand = 'true'", "after = ['a', 'c']", "jobs.b.after: it leads back to both a and c"),
        ("", "after = 'a'\nschedule = '@daily'", "jobs.b.schedule: the type has `after`"),
        ("", "after = 'a'\nunique_key = 'k'", "jobs.b.unique_key: the type has `after`"),
        (
            "unique_key = 'k'\non_duplicate = 'replace'",
            "after = 'a'",
            "jobs.a.on_duplicate: the root of a flow",
        ),
        (
            "schedule = '@daily'",
            "after = 'a'\nlock_key = '{day}'",
            "b, a later step of its flow, gets the same payload",
        ),
        ("", "after = 'a'\non_success = 'a'", "its hooks form a cycle: a -> b -> a"),
        ("", "when = 'always'", "\"always\" is not one of: succeeded, ended"),
        ("", "inputs = true\nstdin = 'x'", "jobs.b.inputs: it has no effect"),
        ("", "may_enqueue = ['z']", "jobs.b.may_enqueue: there is no job type \"z\""),
        ("[defaults]\nafter = 'a'", "", "defaults.after: it belongs to one job type"),
    ] {
        let ran =
            World::new(&format!("{root}{of_root}\n[jobs.b]\ncommand = 'true'\n{of_step}")).run(&["check"]);
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{cause}: {ran:?}");
    }
}

#[test]
fn a_bad_request_makes_no_job() {
    let world = World::new("jobs.a.command = 'true'");
    let (_node, at) = world.serve();
    for (fields, cause) in [
        (json!({"after": [2]}), "`after` names job 2, but there is no such job"),
        (json!({"after": ["later"]}), "index 1: `after` names \"later\", but no earlier job has that ref"),
        (json!({"after": ["me"], "ref": "me"}), "no earlier job has that ref"),
        (json!({"after": ["1"]}), "write a job's id as a number"),
        (json!({"after": "first"}), "`after` must be a list of job ids and refs"),
        (json!({"after": vec![1; 250_001]}), "the limit of 250,000"),
        (json!({"ref": "first"}), "an earlier job has the ref \"first\" too"),
        (json!({"ref": "r".repeat(1025)}), "`ref` is past the limit of 1 KiB"),
        (json!({"when": "ended"}), "`when` has no effect without `after`"),
    ] {
        let mut jobs = json!([{"type": "a", "ref": "first"}, fields, {"type": "a", "ref": "later"}]);
        jobs[1]["type"] = json!("a");
        let answer = call(&at, "POST /v1/jobs", &[], &jobs.to_string());
        assert!(
            answer.status() == 400 && answer.json()["detail"].as_str().unwrap().contains(cause),
            "{}",
            answer.json()
        );
    }
    let unknown = world.run(&["enqueue", "a", "--after", "7"]);
    assert!(
        unknown.code == 2 && unknown.stderr.contains("no such job") && world.jobs("a").is_empty(),
        "{unknown:?}"
    );

    let first = world.enqueue("a", json!(null));
    let missing = call(&at, &format!("GET /v1/flows/{first}"), &[], "");
    assert!(missing.status() == 404 && missing.json()["detail"].to_string().contains("is in no flow yet"));
    let second = world.json(&["enqueue", "a", "--after", &first])["id"].to_string();
    let other = world.run(&["flow", &second, "--wait"]);
    assert!(
        other.code == 1 && other.stderr.contains(&format!("job {second} is in flow {first}")),
        "{other:?}"
    );
    assert_eq!(call(&at, &format!("GET /v1/flows/{first}?limit=1001"), &[], "").status(), 400);
}

#[test]
fn a_bad_enqueue_fails_its_attempt_and_makes_no_job() {
    let world = World::new(
        r#"defaults.max_attempts = 1
           jobs.child.command = 'true'
           jobs.other.command = 'true'
           jobs.say = { command = 'cat > "$CRONCE_REPLY"', may_enqueue = ['child'] }
           jobs.crash.command = 'cat > "$CRONCE_REPLY"; exit 3'
           jobs.flood.command = '''yes '{"enqueue": {"type": "child"}}' | head -n 50001 > "$CRONCE_REPLY"'''"#,
    );
    let child = json!({"type": "child"});
    let cases = [
        (
            "say",
            json!({"enqueue": [child, {"type": "chlid"}]}),
            "index 1: the config defines no job type \"chlid\"",
        ),
        ("say", json!({"enqueue": [{"type": "other"}]}), "say may not enqueue other"),
        ("say", json!({"enqueue": [{"type": "child", "after": [1]}]}), "only the refs of earlier jobs"),
        ("say", json!({"enqueue": [{"type": "child", "paylod": 1}]}), "unknown field `paylod`"),
        ("say", json!({"enqueue": ["child"]}), "`enqueue` must be a list of jobs"),
        ("say", json!({"enqueue": [child], "error": "no"}), "no"),
        ("crash", json!({"enqueue": [child]}), "exit code 3"),
        ("flood", json!(null), "more than the limit of 50,000 jobs"),
    ];
    let jobs = cases.map(|(job_type, reply, cause)| (world.enqueue(job_type, reply), cause));
    world.run(&["tick"]);
    for (id, cause) in jobs {
        let job = world.job(&id);
        assert!(
            job["state"] == "failed" && job["history"][0]["error"].as_str().unwrap().contains(cause),
            "{job}"
        );
    }
    assert!(world.jobs("child").is_empty());
}

#[test]
fn a_server_enqueues_only_what_it_may_and_hears_of_its_flow_and_its_inputs() {
    let sink = Sink::new(|request| match request.first_line.contains("/split") {
        true => Some("200 OK\r\ncontent-type: application/vnd.cronce+json"),
        false => Some("200 OK"),
    });
    let world = World::new(&format!(
        r#"defaults.max_attempts = 1
           workers.app.command = '''exec > "$CRONCE_REPLY"; echo '{{"ready": true}}'
               while read -r job; do echo "$job" > line; echo '{{"result": 7, "done": true, "ready": true}}'; done < "$CRONCE_JOBS"'''
           jobs.warm = {{ worker = 'app', inputs = true }}
           jobs.untrusted.url = '{0}/split'
           jobs.split = {{ url = '{0}/split', may_enqueue = ['warm'] }}
           jobs.join = {{ url = '{0}/join', path = '/{{message}}', after = 'split', inputs = true }}"#,
        sink.url
    ));
    // The sink answers with the request's body.
    let reply = json!({"enqueue": [{"type": "warm"}], "message": "5"});
    let (root, untrusted) = (world.enqueue("split", reply.clone()), world.enqueue("untrusted", reply));
    let _node = world.start(&[]);
    assert!(world.ended(&untrusted)["detail"].to_string().contains("add that to its `may_enqueue`"));
    assert_eq!(ended_flow(&world, &root)["counts"]["succeeded"], 3);
    let line: Value = serde_json::from_str(&world.lines("line")[0]).unwrap();
    assert_eq!((&line["flow"], &line["payload"]["inputs"]), (&json!(1), &json!([])));
    let join = sink.requests().into_iter().find(|it| it.first_line == "POST /join/5 HTTP/1.1").unwrap();
    assert_eq!((&*join.headers["cronce-flow"], &join.json()["inputs"][1]["result"]), ("1", &json!(7)));
}

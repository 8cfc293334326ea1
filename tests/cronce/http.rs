//! The API and its guards.

use crate::support::proxy::{Link, Proxy};
use crate::support::web::{call, rest};
use crate::support::*;
use std::{io::Write, net::TcpStream};

const JOBS: &str =
    "jobs.it = { command = 'true', unique_key = '{k}', queue = 'unserved' }\nnode.queues = ['default']";
const JOB: &str = r#"{"type": "it", "payload": {"k": 1}}"#;

#[test]
fn jobs_are_enqueued_listed_and_changed() {
    let world = World::new(JOBS);
    let (_node, at) = world.serve();
    let ask =
        |line: &str, body: &str| Some(call(&at, line, &[], body)).map(|it| (it.status(), it.json())).unwrap();
    assert_eq!(ask("POST /v1/jobs", JOB), (201, json!({"id": 1, "created": true})));
    assert_eq!(ask("POST /v1/jobs", JOB), (200, json!({"id": 1, "created": false})));
    let later = r#"{"type": "it", "payload": {"k": 2}, "run_at": "2099-01-01T00:00:00Z", "priority": 4}"#;
    let (status, problem) = ask("POST /v1/jobs", &format!(r#"[{later}, {{"type": "it"}}]"#));
    assert!(
        status == 400
            && problem["detail"].as_str().unwrap().contains("index 1: the payload has no field `k`")
    );
    let both = json!([{"id": 1, "created": false}, {"id": 2, "created": true}]);
    assert_eq!(ask("POST /v1/jobs", &format!("[{JOB}, {later}]")), (201, both));
    assert_eq!(ask("GET /v1/jobs/2", "").1, world.job("2"));
    assert_eq!(ask("GET /v1/jobs?type=it&state=&limit=1&before=2", "").1[0]["id"], 1);
    assert_eq!(ask("POST /v1/jobs/1/retry", "").0, 409);
    assert_eq!(ask("POST /v1/jobs/1/cancel", "").1["state"], "cancelled");
    assert_eq!(ask("POST /v1/jobs/1/retry", "").1["state"], "pending");
    ask("POST /v1/types/it/pause", "");
    assert_eq!(ask("GET /v1/status", "").1["types"][0]["paused"], true);
    assert_eq!(ask("POST /v1/types/it/resume", "").1["changed"], true);
    for (line, status) in [
        ("GET /v1/jobs/9", 404),
        ("GET /v1/jobs/x", 404),
        ("DELETE /v1/jobs", 405),
        ("GET /v1/jobs?stat=x", 400),
        ("GET /v1/jobs/1?wait=x", 400),
        ("POST /v1/jobs/1/cancel?dry_run=true", 400),
        ("POST /v1/types/no/pause", 404),
    ] {
        let answer = call(&at, line, &[], "");
        assert_eq!(
            (&answer.json()["status"], &*answer.headers["content-type"]),
            (&json!(status), "application/problem+json")
        );
    }
}

#[test]
fn requests_are_read_as_http_users_expect() {
    let world = World::new("jobs.it = { command = 'true', queue = 'unserved' }\nnode.queues = ['default']");
    let (_node, at) = world.serve();
    let with_key =
        |key: &str, body: &str| call(&at, "POST /v1/jobs", &[&format!("idempotency-key: {key}")], body);
    let (bare, keyed) =
        (r#"{"type": "it", "run_at": 4102444800.25}"#, r#"{"type": "it", "idempotency_key": "订单"}"#);
    assert_eq!(with_key("订单", bare).status(), 201);
    for (key, body) in [("\"订单\"", bare), ("订单", keyed)] {
        assert_eq!(with_key(key, body).json(), json!({"id": 1, "created": false}));
    }
    assert_eq!(
        [with_key("other", keyed).status(), with_key("other", &format!("[{bare}]")).status()],
        [400; 2]
    );
    assert_eq!(world.jobs("it").len(), 1);
    assert_eq!(world.job("1")["run_at"], "2100-01-01T00:00:00.250Z");
    assert_eq!(call(&at, "DELETE /v1/jobs", &[], "").headers["allow"], "POST, GET");
}

#[test]
fn the_description_is_whole_and_every_route_in_it_needs_the_token() {
    let world = World::new(&format!("http = {{ token = 'full', read_token = 'reader' }}\n{JOBS}"));
    let (_node, at) = world.serve();
    let status =
        |line: &str, token: &str| call(&at, line, &[&format!("authorization: Bearer {token}")], "").status();
    let answer = call(&at, "GET /openapi.json", &["authorization: Bearer reader"], "");
    let (document, mut lines) = (answer.json(), Vec::new());
    for name in answer.body.split("#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("{id}", "1").replace("{type}", "it").replace("{key}", "k");
        lines.extend(
            methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    assert_eq!(lines.len(), 28);
    let pages = [
        "GET /",
        "GET /jobs",
        "GET /jobs/1",
        "GET /schedules",
        "GET /nodes",
        "GET /problems",
        "GET /search?q=a",
        "GET /flows/1",
        "GET /types",
        "GET /types/it",
        "GET /schedules/runtime",
        "GET /timeline",
        "GET /audit",
    ];
    let questions = ["GET /jobs/all/retry", "GET /jobs/1/retry", "GET /unlock?key=k"];
    let buttons = [
        "POST /jobs/all/retry",
        "POST /jobs/1/cancel",
        "POST /types/it/run",
        "POST /jobs/1/retry",
        "POST /types/it/enqueue",
        "POST /types/it/pause",
        "POST /types/it/resume",
    ];
    for line in lines
        .iter()
        .map(String::as_str)
        .chain(pages)
        .chain(questions)
        .chain(buttons)
        .filter(|line| !line.ends_with('z'))
    {
        assert_eq!(
            [call(&at, line, &[], "").status(), status(line, "ful"), status(line, "")],
            [401; 3],
            "{line}"
        );
        assert_eq!(
            status(line, "reader") == 403,
            !line.starts_with("GET") || questions.contains(&line),
            "{line}"
        );
        assert!(![401, 403, 405].contains(&status(line, "full")), "{line}");
    }
    assert_eq!(status("GET /healthz", ""), 200);
    let mut probe = TcpStream::connect(&at).unwrap();
    probe.write_all(b"HEAD /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert!(rest(probe).contains(" 200 OK"));
    wait_until("the node is ready", || status("GET /readyz", "") == 200);
}

#[test]
fn another_sites_page_can_neither_read_nor_act() {
    let world = World::new(JOBS);
    let (_node, at) = world.serve();
    for header in [
        "host: rebound.example",
        "host: 127.0.0.1.example",
        "origin: http://site.example",
        "origin: null",
        "sec-fetch-site: same-site",
    ] {
        for line in ["GET /v1/jobs", "GET /", "POST /v1/jobs", "POST /types/it/pause"] {
            assert_eq!(call(&at, line, &[header], JOB).status(), 403, "{line} with {header}");
        }
    }
    assert_eq!(call(&at, "POST /v1/jobs", &[&format!("origin: http://{at}")], JOB).status(), 201);
}

#[test]
fn oversized_deep_and_slow_requests_are_refused_by_name() {
    let world = World::new(JOBS);
    let (_node, at) = world.serve();
    let mut slow = TcpStream::connect(&at).unwrap();
    slow.write_all(b"POST /v1/jobs HTTP/1.1\r\nhost: localhost\r\ncontent-length: 100\r\n\r\n{").unwrap();
    let with = |payload: String| format!(r#"{{"type": "it", "payload": {payload}}}"#);
    for (headers, body, status, named) in [
        (&["content-length: 999999999"][..], String::new(), 413, "16 MiB"),
        (&[], with(json!("x".repeat(1 << 20)).to_string()), 413, "1 MiB"),
        (&[], format!("[{}]", [JOB; 10_001].join(",")), 413, "10,000"),
        (&[], with("[".repeat(100_000) + &"]".repeat(100_000)), 400, "64 levels"),
        (&[], r#"{"type": "it", "command": "id"}"#.to_owned(), 400, "unknown field `command`"),
    ] {
        let answer = call(&at, "POST /v1/jobs", headers, &body);
        assert!(answer.status() == status && answer.body.contains(named), "{answer:?}");
    }
    assert!(rest(slow).starts_with("HTTP/1.1 408") && world.jobs("it").is_empty());
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn with_the_database_down_the_answer_is_503() {
    let proxy = Proxy::to(&Stores::shared(Some("POSTGRES"), false).database.unwrap());
    let world = World::on(Stores { database: Some(proxy.url.clone()), redis: None }, JOBS);
    let (_node, at) = world.serve();
    proxy.set(Link::Refusing);
    let answer = call(&at, "POST /v1/jobs", &[], JOB);
    assert!(answer.status() == 503 && !answer.body.contains("secret"), "{answer:?}");
    wait_until("the node is not ready", || call(&at, "GET /readyz", &[], "").status() == 503);
    assert!(call(&at, "GET /metrics", &[], "").body.contains("cronce_database_up 0"));
    proxy.set(Link::Sound);
    wait_until("the node is ready", || call(&at, "GET /readyz", &[], "").status() == 200);
    assert_eq!(call(&at, "POST /v1/jobs", &[], JOB).status(), 201);
}

#[test]
fn requests_that_share_a_commit_each_get_their_own_answer() {
    let world = World::new(JOBS);
    let (_node, at) = world.serve();
    let post = |key: usize| {
        call(&at, "POST /v1/jobs", &[], &json!({"type": "it", "payload": {"k": key % 25}}).to_string())
    };
    let answers: Vec<_> = std::thread::scope(|scope| {
        let requests: Vec<_> = (0..50).map(|key| scope.spawn(move || post(key))).collect();
        requests.into_iter().map(|request| request.join().unwrap()).collect()
    });
    let jobs = world.jobs("it");
    assert_eq!((jobs.len(), answers.iter().filter(|answer| answer.status() == 201).count()), (25, 25));
    for (key, answer) in answers.iter().enumerate() {
        assert!(jobs.iter().any(|job| job["id"] == answer.json()["id"] && job["payload"]["k"] == key % 25));
    }
}

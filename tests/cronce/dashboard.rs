//! The dashboard's lists and addresses, which need no browser. The rest is in tests/clients.

use crate::support::web::call;
use crate::support::*;

const FORM: [&str; 1] = ["content-type: application/x-www-form-urlencoded"];

fn page(at: &str, route: &str) -> String {
    let answer = call(at, &format!("GET {route}"), &[], "");
    assert_eq!(answer.status(), 200, "{route}: {}", answer.body);
    answer.body
}

/// The ids of the jobs in a page's tables.
fn listed(at: &str, route: &str) -> Vec<String> {
    let page = page(at, route);
    page.split("<tr id=\"job-").skip(1).map(|row| row.split('"').next().unwrap().to_owned()).collect()
}

#[test]
fn long_lists_are_paged_and_searched_to_their_ends() {
    let types =
        (100..400).map(|number| format!("jobs.t{number} = {{ command = 'false', max_attempts = 1 }}\n"));
    let retrying = "jobs.flaky = { command = 'false', max_attempts = 25, backoff = '0s' }\n";
    let world = World::new(&(String::from_iter(types) + retrying));
    let (_node, at) = world.serve();
    let jobs = Vec::from_iter((100..152).map(|number| json!({"type": format!("t{number}")})));
    call(&at, "POST /v1/jobs", &[], &json!(jobs).to_string());
    let flaky = world.enqueue("flaky", json!(1));
    world.ended(&flaky);
    wait_until("all types fail", || page(&at, "/").contains("All 53 problems"));
    assert!(page(&at, "/").contains("All 301 types"));
    for (route, expected) in [
        ("/problems?from=50", ["51–53 of 53 problems", "the last job of t151 failed"]),
        ("/problems?q=T107", ["the last job of t107 failed", "/types/t107"]),
        ("/types?from=9999", ["301–301 of 301 types", "t399"]),
        ("/types?q=t3", ["1–50 of 100 types", "/types?q=t3&amp;from=50"]),
        (&format!("/jobs/{flaky}?from=20"), ["21–25 of 25 attempts", "Attempt 1<"]),
    ] {
        let page = page(&at, route);
        assert!(expected.iter().all(|text| page.contains(text)), "{route}: {page}");
    }
    assert!(page(&at, "/jobs").contains("/jobs?before=4"));
    assert_eq!(listed(&at, "/jobs?before=4"), ["3", "2", "1"]);
}

#[test]
fn filters_find_what_a_person_means() {
    let world = World::new(
        "jobs.nightly-report = { command = 'false', max_attempts = 1 }\njobs.nightly.command = 'true'\njobs.idle.command = 'true'",
    );
    let (_node, at) = world.serve();
    let [long_ago, just_failed, exact] =
        ["nightly-report", "nightly-report", "nightly"].map(|name| world.enqueue(name, json!(1)));
    for id in [&long_ago, &just_failed, &exact] {
        world.ended(id);
    }
    world.sql("UPDATE @jobs SET created_at = 1000, ready_at = 1000 WHERE type = 'nightly-report'");
    world.sql(&format!(
        "UPDATE @jobs SET place = place - 7200000, finished_at = finished_at - 7200000 WHERE id = {long_ago}"
    ));
    world.json(&["pause", "idle"]);
    let due = world.enqueue("idle", json!(1));
    world.json(&["enqueue", "idle", "--delay", "1d"]);

    assert_eq!(listed(&at, "/jobs?state=failed&since=1h"), [&*just_failed]);
    assert_eq!(call(&at, "GET /v1/jobs?state=failed&since=1h", &[], "").json(), json!([]));
    assert_eq!(listed(&at, "/jobs?type=NIGHT"), [&*exact, &just_failed, &long_ago]);
    assert_eq!(listed(&at, "/jobs?type=nightly"), [exact]);
    assert_eq!(listed(&at, "/jobs?type=no+such+thing"), [""; 0]);
    assert!(page(&at, "/").contains("href=\"/jobs?state=due\"><span>Due now"));
    assert_eq!(listed(&at, "/jobs?state=due"), [due]);
    let location = |route: &str| call(&at, &format!("GET {route}"), &[], "").headers["location"].clone();
    assert_eq!(location(&location("/jobs?type=%232")), "/jobs/2");
    assert!(page(&at, "/jobs?search=%232").contains("href=\"/jobs/2\""));
    assert!(page(&at, "/jobs?search=nightly").contains("href=\"/types/nightly-report\""));
}

#[test]
fn the_timeline_shows_jobs_at_their_ticks_and_ticks_without_one() {
    let world = World::new(
        "jobs.hourly = { schedule = '0 * * * *', command = 'true' }\njobs.last = { schedule = '0 0 L * *', command = 'true' }",
    );
    assert_eq!(world.run(&["migrate"]).code, 0);
    let this_hour = now_ms() / 3_600_000 * 3_600_000;
    for tick in (1..=12).filter(|hours| ![5, 6].contains(hours)).map(|hours| this_hour - hours * 3_600_000) {
        world.sql(&format!(
            "INSERT INTO @jobs (type, status, stage, attempts, tick, created_at, ready_at, finished_at, place)
             VALUES ('hourly', 2, 6, 1, {tick}, {tick}, {tick}, {tick} + 9, {tick} + 9)"
        ));
    }
    let (_node, at) = world.serve();
    let timeline = page(&at, "/timeline?q=hourly");
    let quarters = |class: &str| -> Vec<i64> {
        let path = timeline
            .split(&format!("<path class=\"{class}\" d=\""))
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap();
        path.split('M').skip(1).map(|mark| mark.split(' ').next().unwrap().parse().unwrap()).collect()
    };
    // The present is quarter 96. The ticks before the first job are no gaps, and that of this hour may be one.
    let gaps = Vec::from_iter(quarters("gap").into_iter().filter(|quarter| *quarter < 90));
    assert!(
        matches!(*gaps, [first, second] if (68..=72).contains(&first) && second == first + 4),
        "{gaps:?}"
    );
    assert!((23..=24).contains(&quarters("coming").len()), "{timeline}");
    assert!(page(&at, "/schedules").contains("0 0 L * *"));
}

#[test]
fn a_mistaken_address_is_a_page_for_a_person_and_json_for_a_program() {
    let world = World::new("jobs.it.command = 'true'");
    let (_node, at) = world.serve();
    for (line, headers, status, is_page) in [
        ("GET /jobs/abc", &[][..], 404, true),
        ("GET /jobs/7", &[], 404, true),
        ("GET /jobs?colour=red", &[], 400, true),
        ("GET /types/ti", &[], 404, true),
        ("GET /logout", &[], 405, true),
        ("GET /nowhere", &["accept: text/html"], 404, true),
        ("GET /nowhere", &[], 404, false),
        ("GET /v1/jobs/abc", &["accept: text/html"], 404, false),
    ] {
        let answer = call(&at, line, headers, "");
        let kind = (
            answer.body.contains("href=\"/nodes\""),
            answer.headers["content-type"].starts_with("text/html"),
        );
        assert_eq!((answer.status(), kind), (status, (is_page, is_page)), "{line}");
    }
}

#[test]
fn forms_without_a_ticket_work_as_they_come() {
    let world = World::new("jobs.it = { command = 'false', max_attempts = 1 }");
    let (_node, at) = world.serve();
    let post = |route: &str| call(&at, &format!("POST {route}"), &FORM, "").headers["location"].clone();
    assert_eq!([post("/types/it/run"), post("/types/it/run")], ["/jobs/1", "/jobs/2"]);
    assert_eq!(["1", "2"].map(|id| world.ended(id)["attempts"].clone()), [1, 1]);
    post("/types/it/pause");
    assert!(call(&at, "POST /jobs/all/retry?type=it&before=2", &[], "").body.contains("1 job retried"));
    assert_eq!(call(&at, "POST /jobs/all/cancel", &FORM, "ids=2").status(), 400);
    post("/jobs/2/retry");
    post("/jobs/1/cancel");
    assert_eq!(["1", "2"].map(|id| world.job(id)["state"].clone()), ["cancelled", "pending"]);
}

#[test]
fn everything_is_served_under_the_base_path() {
    let world =
        World::new("http = { base_path = 'ops/cronce/', token = 'secret' }\njobs.it.command = 'true'");
    let (_node, at) = world.serve();
    let get = |route: &str| call(&at, &format!("GET {route}"), &["authorization: Bearer secret"], "");
    for route in ["", "/", "/healthz", "/metrics", "/v1/status", "/assets/dashboard.css"] {
        assert_eq!(get(&format!("/ops/cronce{route}")).status(), 200, "{route}");
        let outside = get(&format!("/ops/cronce-2{route}"));
        assert!(outside.status() == 404 && outside.body.contains("under /ops/cronce/"), "{outside:?}");
    }
    assert_eq!(get("/ops/cronce/openapi.json").json()["servers"], json!([{"url": "/ops/cronce"}]));
    for (next, location) in
        [("/jobs/1", "/jobs/1"), ("//other.example", "/"), ("/%5Cother", "/"), ("https://other", "/")]
    {
        let answer = call(&at, "POST /ops/cronce/login", &FORM, &format!("token=secret&next={next}"));
        assert_eq!(answer.headers["location"], format!("/ops/cronce{location}"));
    }
}

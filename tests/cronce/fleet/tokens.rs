//! `[http.tokens.NAME]`.

use crate::support::{web::Message, web::call, *};

const CONFIG: &str = "
    http.tokens.web = { token = 'web', can = ['enqueue'], types = ['mine', 'root'] }
    http.tokens.team = { token = 'team', can = ['enqueue', 'read', 'operate', 'schedule'], types = ['mine', 'root', 'mine.b'] }
    http.tokens.viewer = { token = 'viewer', can = 'read' }
    http.tokens.admin = { token = 'admin', can = ['enqueue', 'operate', 'schedule'] }
    defaults.delay = '1h'
    jobs.mine = { command = 'true', runtime_schedules = true, lock_key = '{key?}' }
    jobs.'mine.b' = { command = 'true', runtime_schedules = true }
    jobs.payroll = { command = 'true', runtime_schedules = true, lock_key = '{key?}', schedule = '@yearly' }
    jobs.root.command = 'true'
    jobs.payroll_step = { command = 'true', after = 'root' }";

struct Api {
    world: World,
    node: Process,
    address: String,
}

impl Api {
    fn new() -> Self {
        let world = World::new(CONFIG);
        let (node, address) = world.serve();
        Self { world, node, address }
    }

    fn call(&self, token: &str, line: &str, body: Value) -> Message {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        call(&self.address, line, &[&format!("authorization: Bearer {token}")], &body)
    }
}

#[test]
fn a_producers_token_can_enqueue_its_types_and_use_no_other_route() {
    let api = Api::new();
    let description: Value = serde_json::from_str(&api.world.run(&["openapi"]).stdout).unwrap();
    assert_eq!(api.call("web", "GET /openapi.json", Value::Null).json(), description);
    let mut refused = 0;
    for (path, methods) in
        description["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.ends_with('z'))
    {
        let path = path.replace("{type}", "mine").replace("{id}", "1").replace("{key}", "k");
        let lines =
            methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase()));
        for line in lines.filter(|line| line != "POST /v1/jobs") {
            assert_eq!(api.call("web", &line, json!({})).status(), 403, "{line}");
            refused += 1;
        }
    }
    assert!(refused > 20);
    for line in ["GET /", "GET /jobs", "POST /types/mine/run"] {
        assert_eq!(api.call("web", line, Value::Null).status(), 403, "{line}");
    }

    let enqueue = |token, body| api.call(token, "POST /v1/jobs", body);
    let theirs = enqueue("admin", json!({"type": "payroll"})).json()["id"].clone();
    let own = enqueue("web", json!({"type": "mine"})).json()["id"].clone();
    assert_eq!(enqueue("web", json!([{"type": "mine"}, {"type": "payroll"}])).status(), 403);
    let misspelt = enqueue("web", json!({"type": "payrol"}));
    assert!(misspelt.status() == 403 && !misspelt.body.contains("payroll"), "{misspelt:?}");
    let waiting = enqueue("web", json!({"type": "mine", "after": [own, theirs]}));
    assert!(waiting.status() == 400 && waiting.body.contains("there is no such job"), "{waiting:?}");
    assert_eq!(api.world.json(&["jobs", "list"]).as_array().unwrap().len(), 2);
    assert_eq!(enqueue("web", json!({"type": "mine", "after": [own]})).status(), 201);
    // The config's own flow is made whatever the scope.
    assert_eq!(enqueue("web", json!({"type": "root"})).status(), 201);
    assert_eq!(api.world.jobs("payroll_step").len(), 1);
    assert_eq!(
        [enqueue("viewer", json!({"type": "mine"})).status(), enqueue("", json!({})).status()],
        [403, 401]
    );
}

#[test]
fn a_token_for_some_types_neither_sees_nor_changes_the_others() {
    let api = Api::new();
    let [theirs, own] = ["payroll", "mine"].map(|name| api.world.enqueue(name, json!({"key": "shared"})));
    let flow = api.world.enqueue("root", json!({}));
    for name in ["payroll", "mine", "mine.b"] {
        api.world.json(&["schedules", "set", name, "k", "@yearly"]);
    }
    let get = |path: &str| api.call("team", &format!("GET {path}"), Value::Null);
    let in_flow = format!("/v1/jobs?flow={flow}");
    let lists =
        ["/v1/jobs", "/v1/jobs?key=shared", "/v1/jobs?search=shared", "/v1/jobs?state=pending", &in_flow];
    for path in lists.into_iter().chain([
        "/v1/types",
        "/v1/schedules",
        "/v1/audit",
        &format!("/v1/flows/{flow}"),
        "/jobs",
        "/jobs?type=i",
        "/search?q=o",
        "/audit",
    ]) {
        let answer = get(path);
        let has_own = answer.body.contains("mine") || answer.body.contains("root");
        assert!(answer.status() == 200 && has_own && !answer.body.contains("payroll"), "{path}: {answer:?}");
    }
    assert_eq!(get("/v1/schedules").json().as_array().unwrap().len(), 2);
    assert_eq!(get("/v1/schedules?limit=1&after=mine.b/k").json()[0]["type"], "mine");
    for (line, status) in [
        (format!("GET /v1/jobs/{theirs}"), 404),
        (format!("GET /v1/jobs/{theirs}?wait=1s"), 404),
        (format!("GET /jobs/{theirs}"), 404),
        (format!("POST /v1/jobs/{theirs}/cancel"), 404),
        (format!("POST /v1/jobs/{theirs}/retry?now=true"), 404),
    ] {
        assert_eq!(api.call("team", &line, Value::Null).status(), status, "{line}");
    }
    for (line, body) in [
        ("GET /v1/jobs?type=payroll", Value::Null),
        ("GET /v1/types/payroll", Value::Null),
        ("GET /v1/schedules?type=payroll", Value::Null),
        ("GET /v1/audit?type=payroll", Value::Null),
        ("GET /v1/schedules/payroll/k", Value::Null),
        ("DELETE /v1/schedules/payroll/k", Value::Null),
        ("PUT /v1/schedules/payroll/k", json!({"schedule": "@daily"})),
        ("POST /v1/schedules/payroll/k/pause", Value::Null),
        ("POST /v1/types/payroll/pause", Value::Null),
        ("POST /v1/types/payroll/resume", Value::Null),
        ("POST /v1/types/payroll/trigger", Value::Null),
        ("POST /v1/types/payroll/backfill", json!({"from": 0, "to": 1})),
        ("POST /v1/jobs/cancel", json!({"type": "payroll"})),
        ("POST /v1/unlock", json!({"key": "shared"})),
        ("GET /v1/status", Value::Null),
        ("GET /metrics", Value::Null),
        ("GET /types/payroll", Value::Null),
        ("GET /schedules/runtime", Value::Null),
        ("GET /timeline", Value::Null),
        ("GET /unlock?key=shared", Value::Null),
    ] {
        assert_eq!(api.call("team", line, body).status(), 403, "{line}");
    }
    let shown = format!("ids={theirs}&shown_at=2100-01-01T00:00:00Z");
    assert_eq!(
        call(&api.address, "POST /jobs/all/cancel", &["authorization: Bearer team"], &shown).status(),
        404
    );
    let cancelled = api.call("team", "POST /v1/jobs/cancel", json!({"key": "shared"})).json();
    assert_eq!(cancelled["ids"].to_string(), format!("[{own}]"));
    let paused = api.call("team", "POST /v1/pause", json!({"for": "1h", "reason": "deploy"})).json();
    assert_eq!(paused["types"], json!(["mine", "mine.b", "root"]));
    let last = api.world.json(&["audit"])[0].clone();
    assert_eq!([&last["by"], &last["detail"]], ["team", "for 1h: deploy"]);
    let log_in = |token| {
        call(&api.address, "POST /login", &["content-type: application/x-www-form-urlencoded"], token)
    };
    assert_eq!([log_in("token=team").status(), log_in("token=viewer").status()], [401, 303]);
}

#[test]
fn a_reload_withdraws_a_token() {
    let api = Api::new();
    api.world.configure(&CONFIG.replace("token = 'viewer'", "token = 'changed'"));
    api.node.signal(SIGHUP);
    api.node.wait_for_log("config reloaded");
    assert_eq!(
        ["viewer", "changed"].map(|token| api.call(token, "GET /v1/status", Value::Null).status()),
        [401, 200]
    );

    api.world.configure("http.listen = '127.0.0.1:0'\njobs.mine.command = 'true'");
    api.node.signal(SIGHUP);
    assert!(api.node.wait_for_log("reload refused")["error"].to_string().contains("no token left"));
    assert_eq!(api.call("viewer", "GET /v1/status", Value::Null).status(), 401);
}

//! A type's own `retention`.

use crate::support::*;

on_each_database!(each_type_keeps_its_jobs_for_its_own_time_and_a_flow_for_its_longest);

fn each_type_keeps_its_jobs_for_its_own_time_and_a_flow_for_its_longest(stores: Stores) {
    let world = World::on(
        stores.clone(),
        "defaults = { retention = { succeeded = 0, failed = '1h' }, max_attempts = 1 }
         jobs.brief.command = 'exit $(cat)'\njobs.kept = { command = 'true', retention.succeeded = '1h' }
         jobs.root.command = 'true'\njobs.step = { command = 'true', after = 'root', retention.succeeded = '1h' }
         jobs.brief_root.command = 'true'\njobs.brief_step = { command = 'true', after = 'brief_root' }",
    );
    world.enqueue_all("brief", [1, 1].into_iter().chain([0; 12]).map(Value::from));
    for name in ["kept", "root", "brief_root"] {
        world.enqueue_all(name, vec![json!(0); 12]);
    }
    assert_eq!(world.run(&["tick"]).code, 0);

    // The node that prunes knows these types only from the store, and by itself would keep nothing.
    let other = "retention = { succeeded = 0, failed = 0, audit = '1h' }\njobs.x.command = 'true'";
    world.configure_file("other.toml", &stores, other);
    let _node = world.start(&["--config", "other.toml"]);
    let counts =
        || ["brief", "kept", "root", "step", "brief_root", "brief_step"].map(|name| world.jobs(name).len());
    // The newest ten of each type always stay, and so do the two that failed.
    wait_until("the brief types are pruned", || counts() == [12, 12, 12, 12, 10, 10]);
}

#[test]
fn a_type_does_not_come_to_look_failing_because_its_successes_are_pruned() {
    let world = World::new(
        "node.concurrency = 1
         jobs.job = { command = 'exit $(cat)', max_attempts = 1, retention = { succeeded = 0, failed = '1h' } }",
    );
    // The oldest jobs end last, so the last success is not among the newest ten.
    let last = world.json(&["enqueue", "job", "--payload", "0", "--priority", "-9"])["id"].clone();
    world.json(&["enqueue", "job", "--payload", "0"]);
    world.enqueue_all("job", vec![json!(1); 12]);
    assert_eq!(world.run(&["tick"]).code, 0);
    let _node = world.start(&[]);
    let successes =
        || Vec::from_iter(world.jobs("job").into_iter().filter(|job| job["state"] == "succeeded"));
    wait_until("one success is pruned", || successes().len() < 2);
    assert_eq!(successes()[0]["id"], last);
    assert_eq!(world.json(&["status"])["problems"], json!([]));
}

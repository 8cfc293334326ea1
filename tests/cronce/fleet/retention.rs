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

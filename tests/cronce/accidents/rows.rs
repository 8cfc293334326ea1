//! Rows and tables that someone else has locked, and writes that the database refuses.

use super::{WAITS, assert_all_succeed_at_once, assert_succeeds_at_once};
use crate::support::sql::OpenTransaction;
use crate::support::web::call;
use crate::support::*;

on_each_database!(
    a_refused_result_is_one_jobs_problem_and_is_given_up,
    a_refused_start_is_one_jobs_problem,
    a_type_whose_results_are_all_refused_is_held_back,
    a_type_whose_rows_are_all_refused_leaves_time_for_the_others,
    a_refused_enqueue_fails_only_its_own_request,
    a_job_that_cannot_be_pruned_stops_no_other_chore,
);
on_each_database!(@servers a_held_lock_row_stops_only_its_own_jobs a_drain_names_the_result_that_it_cannot_save a_held_cursor_stops_only_its_own_schedule a_held_row_costs_only_its_own_job a_held_row_is_named_before_it_costs_anything a_locked_table_spends_no_attempt);

fn a_held_row_costs_only_its_own_job(stores: Stores) {
    let world = World::on(
        stores,
        &format!("jobs.long = {{ command = '{WAITS}', lease = '6s' }}\njobs.quick.command = 'true'"),
    );
    let _node = world.start(&[]);
    let [held, neighbour] = [1, 2].map(|n| world.enqueue("long", json!(n)));
    world.wait_for_lines("starts", 2);
    let update = format!("UPDATE {}jobs SET priority = 1 WHERE id = {held}", world.prefix);
    let transaction = OpenTransaction::after(&world.database_url(), &update).unwrap();
    // By now its lease has run out, and it has been stopped.
    let problem =
        world.wait_for_problem("node", &["cannot save a result of long", &format!("job {held}"), "locked"]);
    assert_eq!(problem["type"], "long");
    assert_succeeds_at_once(&world, &world.enqueue("quick", json!(1)));
    world.write("go", "");
    assert_succeeds_at_once(&world, &neighbour);
    drop(transaction);
    assert_eq!(world.ended(&held)["state"], "succeeded");
    world.wait_until_well();
}

fn a_held_row_is_named_before_it_costs_anything(stores: Stores) {
    let config = format!(
        "jobs.running = {{ command = '{WAITS}', lease = '45s' }}
         jobs.busy = {{ schedule = '* * * * * *', overlap = 'allow', command = 'true', expect_start_within = '3s' }}"
    );
    let world = World::on(stores, &config);
    let hold = |id: &str| {
        let update = format!("UPDATE {}jobs SET priority = 0 WHERE id = {id}", world.prefix);
        OpenTransaction::after(&world.database_url(), &update).unwrap()
    };
    let [ready, running] = ["busy", "running"].map(|name| world.enqueue(name, json!(1)));
    world.sql("INSERT INTO @jobs (type) VALUES ('busy')");
    let inserted = world.number("SELECT MAX(id) FROM @jobs").to_string();
    let (waiting_rows, _node) = ([hold(&ready), hold(&inserted)], world.start(&[]));
    world.wait_for_lines("starts", 1);
    let running_row = hold(&running);
    world.wait_for_problem("stalled", &[&format!("no node has claimed job {ready}")]);
    world.wait_for_problem("node", &["cannot admit", &format!("job {inserted} ")]);
    world.wait_for_problem("node", &["cannot renew a lease", &format!("job {running} ")]);
    drop((waiting_rows, running_row));
    world.wait_until_well();
    world.write("go", "");
    [ready, running, inserted].iter().for_each(|id| assert_succeeds_at_once(&world, id));
}

fn a_locked_table_spends_no_attempt(stores: Stores) {
    let world = World::on(
        stores,
        &format!("node.concurrency = 4\njobs.it = {{ command = '{WAITS}', max_attempts = 1 }}"),
    );
    let node = world.start(&[]);
    world.enqueue_all("it", (0..20).map(|n| json!(n)));
    world.wait_for_lines("starts", 4);
    let transaction = OpenTransaction::locking_jobs(&world.database_url(), &world.prefix).unwrap();
    world.write("go", "");
    world.wait_for_problem("node", &["cannot save a result", "locked"]);
    wait_until("a claim has waited in vain", || {
        !node.logs("cannot change a job").is_empty() || !node.logs("cannot claim").is_empty()
    });
    if world.database_url().starts_with("postgres") {
        // A statement that the node had given up on, and that still waited, would commit after all.
        let abandoned = "SELECT COUNT(*) FROM pg_locks WHERE relation = '@jobs'::regclass AND waitstart < now() - interval '5s'";
        assert!(
            world.number("SELECT current_setting('server_version_num')::bigint") < 140_000
                || world.number(abandoned) == 0
        );
    }
    drop(transaction);
    assert_all_succeed_at_once(&world, 20);
    assert_eq!(world.lines("starts").len(), 20);
    world.wait_until_well();
}

fn a_refused_result_is_one_jobs_problem_and_is_given_up(stores: Stores) {
    let world = World::on(stores, &format!("jobs.it = {{ command = '{WAITS}', lock_key = '{{n}}' }}"));
    let _node = world.start(&[]);
    let [refused, neighbour, same_key] = [1, 2, 1].map(|n| world.enqueue("it", json!({"n": n})));
    world.wait_for_lines("starts", 2);
    sql::refuse(
        &world.database_url(),
        &world.prefix,
        "UPDATE",
        &format!("NEW.id = {refused} AND NEW.status = 2"),
    )
    .unwrap();
    world.write("go", "");
    assert_succeeds_at_once(&world, &neighbour);
    world.wait_for_problem("node", &[&format!("job {refused}"), "not this one"]);
    assert_succeeds_at_once(&world, &world.enqueue("it", json!({"n": 2})));

    let job = world.ended(&refused);
    assert_eq!((&job["state"], &job["attempts"]), (&json!("failed"), &json!(1)));
    assert!(job["detail"].as_str().unwrap().contains("its result (succeeded) could not be saved"), "{job}");
    assert_succeeds_at_once(&world, &same_key);
    world.wait_until_well();
}

fn a_held_cursor_stops_only_its_own_schedule(stores: Stores) {
    let schedule = |n| format!("jobs.s{n} = {{ schedule = '* * * * * *', command = 'echo >> ticks-{n}' }}\n");
    let world = World::on(stores, &(0..9).map(schedule).collect::<String>());
    let _node = world.start(&[]);
    world.wait_for_lines("ticks-0", 1);
    let update =
        format!("UPDATE {}job_schedules SET loaded_at = loaded_at + 1 WHERE name = 's0'", world.prefix);
    let transaction = OpenTransaction::after(&world.database_url(), &update).unwrap();
    world.wait_for_problem("node", &["cannot fire ticks of s0", "locked"]);
    for file in (1..9).map(|n| format!("ticks-{n}")) {
        world.wait_for_lines(&file, world.lines(&file).len() + 1);
    }
    wait_until("no other type is blamed", || world.problems().iter().all(|problem| problem["type"] == "s0"));
    drop(transaction);
    world.wait_until_well();
}

fn a_type_whose_results_are_all_refused_is_held_back(stores: Stores) {
    let world = World::on(stores, "jobs.it.command = 'echo >> starts'\njobs.other.command = 'true'");
    world.enqueue_all("it", (0..400).map(|n| json!(n)));
    let other = world.enqueue("other", json!(1));
    sql::refuse(&world.database_url(), &world.prefix, "UPDATE", "NEW.type = 'it' AND NEW.status > 1")
        .unwrap();
    let _node = world.start(&[]);
    world.wait_for_problem("node", &["cannot save a result of it"]);
    // It is last in the queue, so it starts only once the others are held back.
    assert_succeeds_at_once(&world, &other);
    let starts = world.lines("starts").len();
    assert!(starts < 2 * 64, "{starts} started, although the limit is 64 unsaved results");
}

fn a_refused_start_is_one_jobs_problem(stores: Stores) {
    let world = World::on(stores, "jobs.it = { command = 'true', max_attempts = 1 }");
    world.enqueue_all("it", (0..30).map(|n| json!(n)));
    sql::refuse(&world.database_url(), &world.prefix, "UPDATE", "NEW.id = 2").unwrap();
    let _node = world.start(&[]);
    assert_all_succeed_at_once(&world, 29);
    world.wait_for_problem("node", &["cannot change job 2", "not this one"]);
    sql::stop_refusing(&world.database_url(), &world.prefix).unwrap();
    assert_succeeds_at_once(&world, "2");
    world.wait_until_well();
}

fn a_type_whose_rows_are_all_refused_leaves_time_for_the_others(stores: Stores) {
    let config = "jobs.plain.command = 'true'
        jobs.keyed = { command = 'true', lock_key = '{n}' }
        jobs.other = { command = 'true', lock_key = 'k', max_attempts = 1 }
        jobs.ticking = { schedule = '* * * * * *', command = 'echo >> ticks' }";
    let world = World::on(stores, config);
    for name in ["plain", "keyed"] {
        world.enqueue_all(name, (0..3000).map(|n| json!({"n": n})));
    }
    world.sql("INSERT INTO @jobs (type) SELECT type FROM @jobs WHERE type = 'plain'");
    world.sql("INSERT INTO @jobs (type) VALUES ('other')");
    let other = world.number("SELECT MAX(id) FROM @jobs").to_string();
    sql::refuse(&world.database_url(), &world.prefix, "UPDATE", "NEW.type IN ('plain', 'keyed')").unwrap();
    let _node = world.start(&[]);
    assert_succeeds_at_once(&world, &other);
    world.wait_for_lines("ticks", 3);
    for name in ["plain", "keyed"] {
        let problem = world.wait_for_problem("node", &[&format!("({name}) and "), "not this one"]);
        assert_eq!(problem["type"], name);
    }
}

fn a_held_lock_row_stops_only_its_own_jobs(stores: Stores) {
    let config = "jobs.it = { command = 'true', lock_key = '{key}', max_attempts = 1 }";
    let world = World::on(stores, config);
    let _node = world.start(&[]);
    world.ended(&world.enqueue("it", json!({"key": "held"})));
    let update = format!("UPDATE {}cron_locks SET fence = fence + 1 WHERE name = 'lock:held'", world.prefix);
    let transaction = OpenTransaction::after(&world.database_url(), &update).unwrap();
    world.enqueue_all("it", (0..60).map(|_| json!({"key": "held"})));
    assert_succeeds_at_once(&world, &world.enqueue("it", json!({"key": "free"})));
    world.wait_for_problem("node", &["locked the row of lock \"held\""]);
    assert_eq!(world.problems().len(), 1);
    drop(transaction);
    assert_all_succeed_at_once(&world, 62);
    world.wait_until_well();
}

fn a_drain_names_the_result_that_it_cannot_save(stores: Stores) {
    let world = World::on(stores, &format!("jobs.it = {{ command = '{WAITS}', lease = '4s' }}"));
    let (id, mut node) = (world.enqueue("it", json!(1)), world.start(&[]));
    world.wait_for_lines("starts", 1);
    let update = format!("UPDATE {}jobs SET priority = 1 WHERE id = {id}", world.prefix);
    let _transaction = OpenTransaction::after(&world.database_url(), &update).unwrap();
    world.write("go", "");
    node.signal(SIGTERM);
    assert_eq!(node.exit_code(), Some(1));
    let cause = format!("the result of job {id} is not saved: another transaction has locked its row");
    assert!(node.output().contains(&cause), "{}", node.output());
}

fn a_refused_enqueue_fails_only_its_own_request(stores: Stores) {
    let world = World::on(stores, "jobs.it.command = 'true'\nnode.queues = ['none']");
    let (_node, at) = world.serve();
    sql::refuse(&world.database_url(), &world.prefix, "INSERT", "NEW.priority = 1").unwrap();
    let post =
        |n: usize| call(&at, "POST /v1/jobs", &[], &json!({"type": "it", "priority": n % 4}).to_string());
    std::thread::scope(|scope| {
        let requests: Vec<_> = (0..40).map(|n| scope.spawn(move || post(n))).collect();
        for (n, answer) in requests.into_iter().map(|request| request.join().unwrap()).enumerate() {
            assert_eq!(
                (answer.status() == 201, answer.body.contains("not this one")),
                (n % 4 != 1, n % 4 == 1)
            );
        }
    });
    assert_eq!(world.jobs("it").len(), 30);
}

fn a_job_that_cannot_be_pruned_stops_no_other_chore(stores: Stores) {
    let config = "retention.succeeded = '1s'
        jobs.it.command = 'true'
        jobs.watched = { command = 'true', expect_success_within = '3s', on_failure = ['alert'] }
        jobs.alert.command = 'echo >> alerts'";
    let world = World::on(stores, config);
    world.enqueue_all("it", (0..30).map(|n| json!(n)));
    world.sql("CREATE TABLE @orders (job BIGINT, FOREIGN KEY (job) REFERENCES @jobs (id))");
    world.sql("INSERT INTO @orders VALUES (2)");
    let _node = world.start(&[]);
    world.wait_for_problem("node", &["cannot prune history", "job 2 (it)"]);
    wait_until("the others are pruned", || world.jobs("it").len() == 11);
    world.wait_for_lines("alerts", 1);
    world.sql("DELETE FROM @orders");
    wait_until("only the overdue type is left", || {
        world.problems().iter().all(|problem| problem["kind"] == "overdue")
    });
    assert_eq!(world.jobs("it").len(), 10);
}

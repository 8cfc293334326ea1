//! The config and the commands of docs/flows.md.

use super::{ended_flow, steps};
use crate::support::recipe::Recipe;
use crate::support::*;

const PAGE: &str = include_str!("../../../docs/flows.md");

#[test]
fn a_declared_flow_runs_in_its_order() {
    let recipe =
        Recipe::new(PAGE, Stores::default(), "In the config", &[], r#"echo "$CRONCE_FLOW $0" >> ran"#);
    let _node = recipe.world.start(&[]);
    assert!(recipe.run(0).contains("Flow 1: succeeded, 100% of 4 jobs ended (4 succeeded)"));
    let ran = recipe.world.lines("ran");
    assert_eq!((&*ran[0], &*ran[3], ran.len()), ("1 ./extract", "1 ./load", 4));
}

#[test]
fn a_request_makes_a_flow_that_can_be_retried_and_cancelled() {
    let script = "[ $0 != ./transform_b ] || [ -e mended ]";
    let declared = Recipe::new(
        PAGE,
        Stores::default(),
        "In the config",
        &[("\nafter", "\nmax_attempts = 1\nafter")],
        script,
    );
    let (mut node, at) = declared.world.serve();
    let (world, edits) = (&declared.world, [("127.0.0.1:7070", &*at)]);
    declared.with_section(PAGE, "In a request", &edits).run(0);
    let ended = ["transform_a succeeded", "transform_b failed", "load skipped", "load succeeded"];
    assert_eq!(steps(&ended_flow(world, "1")), ended);
    node.drain();
    let printed = declared.with_section(PAGE, "Waiting, failure", &[]).run(0);
    assert_eq!(printed, "1 job retried.\n2 jobs cancelled.\n");
}

#[test]
fn a_report_gets_the_inputs_that_the_page_shows() {
    let script = r#"if [ $0 = ./report ]; then cat > given; else ! grep -q 2; fi"#;
    let edits = [("label = ", "max_attempts = 1\nlabel = "), (" --wait", "")];
    let recipe = Recipe::new(PAGE, Stores::default(), "In a reply", &edits, script);
    recipe.run(0);
    // One pass of `tick` runs the whole flow.
    assert_eq!(recipe.world.run(&["tick"]).code, 0);
    let given: Value = serde_json::from_slice(&std::fs::read(recipe.world.path("given")).unwrap()).unwrap();
    let shown = recipe.with_section(PAGE, "Inputs", &[]);
    assert_eq!(given, serde_json::from_str::<Value>(shown.block("json", 0)).unwrap());
}

//! Tests queue in order, for a slot and for the cluster, and none queues behind itself.

use std::collections::VecDeque;

use rstest::rstest;
use support::child::Child;

use crate::{Machine, passes, until};

/// Starts a test that keeps its namespace until `release` is called with its name.
fn start(machine: &Machine, name: &str, variables: &[(&str, &str)]) -> Child {
    let mut command = machine.victim("asks_for_a_namespace");
    Child::start(command.env("RELEASE", machine.home.path().join(name)).envs(variables.iter().copied()))
}

async fn release(machine: &Machine, name: &str, child: Child) {
    std::fs::write(machine.home.path().join(name), "").unwrap();
    let (status, output) = child.finish().await;
    assert!(status.success(), "{output}");
}

const ONE_SLOT: (&str, &str) = ("KINDTEST_PARALLEL", "1");
const MANY_SLOTS: (&str, &str) = ("KINDTEST_PARALLEL", "8");
const EXCLUSIVE: (&str, &str) = ("EXCLUSIVE", "1");

#[rstest]
#[case::for_a_slot([&[ONE_SLOT][..]; 4])]
#[case::for_the_cluster([&[MANY_SLOTS][..], &[MANY_SLOTS, EXCLUSIVE], &[MANY_SLOTS], &[MANY_SLOTS, EXCLUSIVE]])]
#[tokio::test]
async fn tests_run_in_the_order_in_which_they_came(#[case] tests: [&[(&str, &str)]; 4]) {
    let (machine, mut children) = (Machine::new().await, VecDeque::new());
    for (number, variables) in tests.into_iter().enumerate() {
        children.push_back((number.to_string(), start(&machine, &number.to_string(), variables)));
        children[0].1.says("namespace=").await;
        until("it to queue", || machine.queued() == number).await;
    }
    while let Some((name, mut first)) = children.pop_front() {
        first.says("namespace=").await;
        assert_eq!(machine.queued(), children.len());
        release(&machine, &name, first).await;
    }
}

#[rstest]
#[case::for_a_slot(ONE_SLOT)]
#[case::for_the_cluster(EXCLUSIVE)]
#[tokio::test]
async fn queueing_counts_against_no_timeout(#[case] variable: (&str, &str)) {
    let machine = Machine::new().await;
    let mut holder = start(&machine, "holder", &[variable]);
    holder.says("namespace=").await;
    let hasty = start(&machine, "hasty", &[variable, ("KINDTEST_TIMEOUT", "1ns")]);
    until("it to queue", || machine.queued() == 1).await;
    release(&machine, "holder", holder).await;
    // Its time runs out only when it has got to creating its namespace.
    support::assert_says(&hasty.finish().await.1, &["timed out", "waiting for the API server"]);
}

#[tokio::test]
async fn a_tests_namespaces_and_children_pass_an_exclusive_test_that_waits_for_it() {
    let machine = Machine::new().await;
    let mut command = machine.victim("needs_more_namespaces_and_a_child");
    let mut first = Child::start(command.envs([MANY_SLOTS]).env("GO", machine.home.path().join("go")));
    first.says("namespace=").await;
    let exclusive = start(&machine, "exclusive", &[MANY_SLOTS, EXCLUSIVE]);
    until("it to queue", || machine.queued() == 1).await;
    release(&machine, "go", first).await;
    release(&machine, "exclusive", exclusive).await;
}

#[tokio::test]
async fn one_slot_serves_a_tests_namespaces_and_children() {
    passes(Machine::new().await.victim("needs_more_namespaces_and_a_child").env("KINDTEST_PARALLEL", "1"))
        .await;
}

#[tokio::test]
async fn the_scale_stretches_a_deadline() {
    let mut hasty = crate::victim("waits_a_tenth_of_a_second");
    support::assert_says(&Child::run(hasty.env("KINDTEST_TIMEOUT_SCALE", "1")).await.1, &["timed out"]);
    passes(hasty.env("KINDTEST_TIMEOUT_SCALE", "1000")).await;
}

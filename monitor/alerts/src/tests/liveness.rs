//! Silent nodes, a failing broker, a monitor with a backlog, and a clock that is set.

use chrono::TimeDelta;
use serde_json::json;

use super::rig::{AlertRig, NO_PAGES};
use crate::nodes::NodePresence;

#[test]
fn a_broker_that_comes_and_goes_is_one_outage() {
    let mut rig = AlertRig::new("");
    let mut pages = Vec::new();
    for _ in 0..10 {
        for (problem, seconds) in [(Some("blocked".into()), 5), (None, 55)] {
            rig.broker_problem = problem;
            pages.extend(rig.advance(seconds));
        }
    }
    pages.extend(rig.advance(100));
    assert_eq!(pages, ["123 duty: Opened mon", "637 duty: Recovered mon"]);
}

#[test]
fn setting_the_clock_neither_makes_nor_hides_a_silent_node() {
    for hours in [8, -8] {
        let mut rig = AlertRig::new("");
        rig.heartbeat("a");
        rig.advance(10);
        rig.now += TimeDelta::hours(hours);
        assert_eq!(rig.advance(70), NO_PAGES);
        assert_eq!(rig.advance(10).len(), 1);
        rig.now += TimeDelta::hours(hours);
        rig.heartbeat("a");
        assert!(rig.advance(10)[0].ends_with("Recovered a"));
    }
}

#[test]
fn a_report_that_a_later_one_has_replaced_is_not_current() {
    let mut rig = AlertRig::new("");
    let name = "a".parse().unwrap();
    let presence = |rig: &AlertRig| rig.state.presence(&name, &rig.state.nodes[&name], rig.now);
    let heartbeat = |rig: &mut AlertRig| {
        rig.receive(
            "a",
            json!({ "kind": "pulse", "every_ms": 15_000, "reported_at": rig.now }),
        )
    };
    rig.report_feed("a", "backlog", 0);
    heartbeat(&mut rig);
    assert_eq!(presence(&rig), NodePresence::Reporting);
    rig.advance(15);
    heartbeat(&mut rig);
    assert_eq!(presence(&rig), NodePresence::Unknown);
    rig.report_feed("a", "backlog", 0);
    assert_eq!(presence(&rig), NodePresence::Reporting);
}

#[test]
fn no_page_is_sent_before_the_first_barrier_or_its_timeout() {
    let mut rig = AlertRig::new("");
    rig.barriers_return = false;
    rig.report_feed("a", "parked", 1);
    assert_eq!(rig.advance(400), ["300 duty: Opened a"]);
}

#[test]
fn a_node_is_not_silent_while_the_monitor_has_a_backlog() {
    let mut rig = AlertRig::new("");
    rig.heartbeat("a");
    rig.advance(10);
    rig.barriers_return = false;
    assert_eq!(rig.advance(590), NO_PAGES);
    assert!(rig.state.needs_barrier(rig.now));
    rig.barriers_return = true;
    assert_eq!(rig.advance(10), ["603 duty: Opened a"]);
}

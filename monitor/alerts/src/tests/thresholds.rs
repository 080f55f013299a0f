//! Rules give levels by their thresholds, `for` and `margin`.

use serde_json::json;
use towpath_config::AlertLevel::{self, *};

use super::rig::{AlertRig, NO_PAGES};

/// Reports a backlog after some seconds, and returns the level of the open alert.
fn level_after(rig: &mut AlertRig, seconds: i64, backlog: u64) -> Option<AlertLevel> {
    rig.advance(seconds);
    rig.report_feed("a", "backlog", backlog);
    let alert = rig.state.alerts.open.values().next()?;
    Some(alert.level)
}

#[test]
fn the_most_specific_rule_applies_and_heartbeats_complete_its_for() {
    let rules = "rule = [
        { metric = 'backlog', node = 'a', minor = 5, for = '1m' },
        { metric = 'backlog', subject = 'jx.grid', minor = 50 },
    ]";
    let mut rig = AlertRig::new(rules);
    for (node, backlog) in [("a", 5), ("b", 49), ("c", 50)] {
        rig.report_feed(node, "backlog", backlog);
    }
    assert_eq!(rig.advance(70), ["2 duty: Opened c"]);
    for _ in 0..2 {
        rig.receive("a", json!({ "kind": "pulse", "every_ms": 600_000 }));
    }
    assert_eq!(rig.advance(10), ["72 duty: Opened a"]);
}

#[test]
fn a_dip_below_the_threshold_restarts_the_for() {
    let mut rig = AlertRig::new("rule = [{ metric = 'backlog', minor = 100, for = '1m' }]");
    assert_eq!(level_after(&mut rig, 0, 100), None);
    assert_eq!(level_after(&mut rig, 50, 99), None);
    assert_eq!(level_after(&mut rig, 1, 100), None);
    assert_eq!(level_after(&mut rig, 59, 100), None);
    assert_eq!(level_after(&mut rig, 1, 100), Some(Minor));
}

#[test]
fn each_level_waits_for_its_own_for() {
    let mut rig =
        AlertRig::new("rule = [{ metric = 'backlog', minor = 10, major = 100, for = '1m' }]");
    assert_eq!(level_after(&mut rig, 0, 10), None);
    assert_eq!(level_after(&mut rig, 30, 100), None);
    assert_eq!(level_after(&mut rig, 30, 100), Some(Minor));
    assert_eq!(level_after(&mut rig, 30, 100), Some(Major));
}

#[test]
fn a_level_lasts_until_the_value_is_back_by_the_margin() {
    let mut rig = AlertRig::new("rule = [{ metric = 'backlog', minor = 100, major = 200 }]");
    for (backlog, level) in [
        (200, Some(Major)),
        (191, Some(Major)),
        (190, Some(Minor)),
        (199, Some(Minor)),
        (96, Some(Minor)),
        (95, None),
    ] {
        assert_eq!(level_after(&mut rig, 1, backlog), level, "{backlog}");
    }
}

#[test]
fn a_rule_with_below_fires_on_low_values() {
    let mut rig =
        AlertRig::new("rule = [{ metric = 'backlog', minor = 10, below = true, margin = 5 }]");
    for (backlog, level) in [(11, None), (10, Some(Minor)), (14, Some(Minor)), (15, None)] {
        assert_eq!(level_after(&mut rig, 1, backlog), level, "{backlog}");
    }
}

#[test]
fn a_rule_that_is_switched_off_for_a_node_overrides_the_general_one() {
    let mut rig = AlertRig::new("rule = [{ metric = 'lag_seconds', node = 'a', enabled = false }]");
    rig.report_feed("a", "lag_seconds", 9000);
    assert_eq!(rig.advance(10), NO_PAGES);
    rig.report_feed("b", "lag_seconds", 9000);
    assert_eq!(rig.advance(10), ["12 duty: Opened b"]);
}

//! When an alert counts as recovered, and who is paged about that.

use chrono::{DateTime, Utc};
use serde_json::json;
use towpath_config::Metric::ParkedTransfers;

use super::rig::{AlertRig, NO_PAGES};

#[test]
fn a_recovery_that_is_held_back_is_not_paged_once_the_fault_is_back() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "parked", 1);
    rig.report_feed("b", "parked", 1);
    assert_eq!(rig.advance(100).len(), 1);
    rig.report_feed("a", "parked", 0);
    assert_eq!(rig.advance(10).len(), 1);
    rig.report_feed("b", "parked", 0);
    assert_eq!(rig.advance(10), NO_PAGES);
    rig.report_feed("b", "parked", 1);
    assert_eq!(rig.advance(200), NO_PAGES);
    rig.report_feed("b", "parked", 0);
    assert_eq!(rig.advance(10), ["322 duty: Recovered b"]);
}

#[test]
fn parked_items_that_are_retried_have_not_recovered() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "parked", 1);
    assert!(rig.is_open(ParkedTransfers));
    rig.report_feed("a", "retrying", 1);
    assert!(rig.is_open(ParkedTransfers));
    rig.report_feed("a", "retrying", 0);
    assert!(!rig.is_open(ParkedTransfers));
}

#[test]
fn a_restart_is_no_recovery_until_the_node_has_run_for_a_while() {
    let mut rig = AlertRig::new("");
    let run = |rig: &mut AlertRig, seconds: i64| {
        let pages = (0..seconds / 15).flat_map(|_| {
            rig.heartbeat("a");
            rig.advance(15)
        });
        Vec::from_iter(pages.map(|page| page.split(": ").last().unwrap().to_owned()))
    };
    let report = |rig: &mut AlertRig, started_at: DateTime<Utc>, problems: &[&str]| {
        rig.report(
            "a",
            json!({ "started_at": started_at, "problems": problems }),
        );
    };
    report(&mut rig, DateTime::UNIX_EPOCH, &["away"]);
    assert_eq!(run(&mut rig, 300), ["Opened a"]);

    let restart = rig.now;
    report(&mut rig, restart, &[]);
    assert_eq!(run(&mut rig, 30), NO_PAGES);
    report(&mut rig, restart, &["away"]);
    assert_eq!(run(&mut rig, 300), NO_PAGES);

    let restart = rig.now;
    report(&mut rig, restart, &[]);
    assert_eq!(run(&mut rig, 300), ["Recovered a"]);
}

#[test]
fn a_recovery_is_not_paged_if_the_alert_never_was() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "parked", 1);
    assert_eq!(rig.advance(1), NO_PAGES);
    rig.report_feed("a", "parked", 0);
    assert_eq!(rig.advance(100), NO_PAGES);
}

#[test]
fn a_level_that_drops_is_not_paged_but_its_next_rise_is() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "lag_seconds", 2000);
    assert_eq!(rig.advance(100), ["2 duty: Opened a"]);
    rig.report_feed("a", "lag_seconds", 400);
    assert_eq!(rig.advance(100), NO_PAGES);
    rig.report_feed("a", "lag_seconds", 2000);
    assert_eq!(rig.advance(100), ["202 duty: Raised a"]);
}

#[test]
fn an_alert_that_loses_its_rule_or_its_subject_has_ended_and_not_recovered() {
    let has_ended_after = |change: fn(&mut AlertRig)| {
        let mut rig = AlertRig::new("");
        rig.report_feed("a", "lag_seconds", 400);
        rig.advance(10);
        change(&mut rig);
        rig.state.alerts.closed[0].has_ended_unwatched()
    };
    assert!(has_ended_after(|rig| rig.reconfigure(
        "rule = [{ metric = 'lag_seconds', minor = '1h' }]"
    )));
    assert!(has_ended_after(|rig| rig.report("a", json!({}))));
    assert!(!has_ended_after(|rig| rig.report_feed(
        "a",
        "lag_seconds",
        0
    )));
}

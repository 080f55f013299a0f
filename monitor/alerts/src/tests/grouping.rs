//! Similar alerts share a page.

use serde_json::json;

use super::rig::{AlertRig, NO_PAGES};

#[test]
fn the_first_page_is_sent_in_seconds_and_similar_ones_are_grouped() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "lag_seconds", 400);
    assert_eq!(rig.advance(10), ["2 duty: Opened a"]);
    for node in ["b", "c"] {
        rig.report_feed(node, "lag_seconds", 400);
        assert_eq!(rig.advance(10), NO_PAGES);
    }
    assert_eq!(rig.advance(100), ["62 duty: Opened b, Opened c"]);
    rig.report_feed("a", "lag_seconds", 9000);
    assert_eq!(rig.advance(10), ["132 duty: Raised a"]);
    assert_eq!(
        rig.advance(5 * 3600),
        ["14462 duty: Reminder a, Reminder b, Reminder c"]
    );
}

#[test]
fn separate_faults_are_paged_at_once_until_they_become_a_flood() {
    let mut rig = AlertRig::new("");
    let mut pages = Vec::new();
    let nginx = |running: u32| json!({ "host": { "processes": [{ "name": "nginx", "running": running }] } });
    for node in ["a", "b", "c", "d", "e"] {
        rig.report(node, nginx(0));
        pages.extend(rig.advance(10));
    }
    assert_eq!(
        pages,
        ["2 duty: Opened a", "12 duty: Opened b", "22 duty: Opened c"]
    );
    // A recovery must not be paged alone while worse news is held back.
    rig.report("a", nginx(1));
    assert_eq!(
        rig.advance(100),
        ["52 duty: Opened d, Opened e, Recovered a"]
    );
}

#[test]
fn faults_that_open_together_share_the_first_page() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "parked", 1);
    assert_eq!(rig.advance(1), NO_PAGES);
    rig.report_feed("b", "lag_seconds", 400);
    assert_eq!(rig.advance(100), ["2 duty: Opened a, Opened b"]);
}

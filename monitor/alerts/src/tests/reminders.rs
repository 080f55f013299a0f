//! An alert that stays open is paged again.

use super::rig::AlertRig;

#[test]
fn a_reminder_repeats_until_the_alert_recovers() {
    let mut rig = AlertRig::new("remind_every = '10m'");
    rig.report_feed("a", "parked", 1);
    assert_eq!(
        rig.advance(1500),
        [
            "2 duty: Opened a",
            "602 duty: Reminder a",
            "1202 duty: Reminder a"
        ]
    );
    rig.report_feed("a", "parked", 0);
    assert_eq!(rig.advance(1500), ["1502 duty: Recovered a"]);
}

#[test]
fn a_reminder_joins_another_page_from_half_of_its_interval_on() {
    let mut rig = AlertRig::new("remind_every = '10m'");
    rig.report_feed("a", "parked", 1);
    rig.advance(200);
    rig.report_feed("b", "parked", 1);
    assert_eq!(rig.advance(200), ["202 duty: Opened b"]);
    rig.report_feed("c", "parked", 1);
    assert_eq!(rig.advance(300), ["402 duty: Reminder a, Opened c"]);
}

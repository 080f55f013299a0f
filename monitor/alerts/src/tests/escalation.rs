//! An alert that nobody acknowledges reaches further recipients.

use super::rig::{AlertRig, NO_PAGES};

const TO_CHIEF: &str = "escalation = [{ after = '15m', to = 'chief' }]";

#[test]
fn an_acknowledgement_stops_reminders_and_escalation_until_the_level_rises() {
    let mut rig =
        AlertRig::new("remind_every = '20m'\nescalation = [{ after = '15m', to = 'chief' }]");
    rig.report_feed("a", "lag_seconds", 2000);
    assert_eq!(rig.advance(100), ["2 duty: Opened a"]);
    rig.acknowledge_all();
    assert_eq!(rig.advance(2900), NO_PAGES);
    rig.report_feed("a", "lag_seconds", 9000);
    assert_eq!(
        rig.advance(1500),
        [
            "3002 duty: Raised a",
            "3900 chief: Escalated a",
            "4202 duty: Reminder a"
        ]
    );
    rig.report_feed("a", "lag_seconds", 0);
    assert_eq!(
        rig.advance(3000),
        ["4502 chief: Recovered a", "4502 duty: Recovered a"]
    );
}

#[test]
fn a_rise_does_not_delay_the_escalation() {
    let mut rig = AlertRig::new(TO_CHIEF);
    rig.report_feed("a", "lag_seconds", 2000);
    rig.advance(840);
    rig.report_feed("a", "lag_seconds", 9000);
    assert_eq!(
        rig.advance(100),
        ["842 duty: Raised a", "900 chief: Escalated a"]
    );
}

#[test]
fn a_step_counts_from_when_the_alert_reached_its_level() {
    let mut rig = AlertRig::new(TO_CHIEF);
    rig.report_feed("a", "lag_seconds", 400);
    assert_eq!(rig.advance(2000), ["2 duty: Opened a"]);
    rig.report_feed("a", "lag_seconds", 2000);
    assert_eq!(
        rig.advance(2000),
        ["2002 duty: Raised a", "2900 chief: Escalated a"]
    );
}

#[test]
fn each_step_pages_once_even_if_the_recipient_was_paged_before() {
    let mut rig = AlertRig::new(
        "escalation = [{ after = '5m', to = 'duty' }, { after = '15m', to = 'chief' }]",
    );
    rig.report_feed("a", "parked", 1);
    assert_eq!(
        rig.advance(3600),
        [
            "2 duty: Opened a",
            "300 duty: Escalated a",
            "900 chief: Escalated a"
        ]
    );
}

#[test]
fn an_alert_that_recovers_in_time_never_reaches_the_next_step() {
    let mut rig = AlertRig::new(TO_CHIEF);
    rig.report_feed("a", "parked", 1);
    rig.advance(890);
    rig.report_feed("a", "parked", 0);
    assert_eq!(rig.advance(1000), ["892 duty: Recovered a"]);
}

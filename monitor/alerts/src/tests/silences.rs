//! A silence keeps the alerts that it matches from being paged.

use chrono::{DateTime, TimeDelta};
use towpath_config::Metric;

use super::rig::{AlertRig, NO_PAGES};
use crate::alert::AlertEventKind;
use crate::silence::Silence;

/// A silence for everything, which lasts for the first 600 s of a test.
fn silence() -> Silence {
    Silence {
        id: 1,
        organisation: None,
        node: None,
        metric: None,
        subject: None,
        until: DateTime::UNIX_EPOCH + TimeDelta::seconds(600),
        by: String::new(),
        note: String::new(),
    }
}

fn set_silence(rig: &mut AlertRig, silence: Silence) {
    rig.state
        .replace_silences(vec![silence], &rig.settings, rig.now);
}

#[test]
fn a_silence_expires() {
    let mut rig = AlertRig::new("");
    let node = "a".parse().ok();
    set_silence(&mut rig, Silence { node, ..silence() });
    rig.report_feed("a", "parked", 1);
    rig.report_feed("b", "parked", 1);
    assert_eq!(rig.advance(700), ["2 duty: Opened b", "600 duty: Opened a"]);
}

#[test]
fn a_silence_covers_only_alerts_that_match_all_of_its_fields() {
    let is_paged = |metric, subject: &str| {
        let mut rig = AlertRig::new("");
        let silence = Silence {
            metric: Some(metric),
            subject: Some(subject.into()),
            ..silence()
        };
        set_silence(&mut rig, silence);
        rig.report_feed("a", "lag_seconds", 400);
        !rig.advance(10).is_empty()
    };
    assert!(!is_paged(Metric::LagSeconds, "jx.grid"));
    assert!(!is_paged(Metric::LagSeconds, "s"));
    assert!(is_paged(Metric::LagSeconds, "jx.radar"));
    assert!(is_paged(Metric::Backlog, "jx.grid"));
}

#[test]
fn an_organisations_silence_covers_only_its_own_nodes() {
    let mut rig = AlertRig::new("");
    rig.settings
        .owners
        .insert("a".parse().unwrap(), "port".into());
    let organisation = Some("port".into());
    set_silence(
        &mut rig,
        Silence {
            organisation,
            ..silence()
        },
    );
    rig.report_feed("a", "parked", 1);
    rig.report_feed("b", "parked", 1);
    assert_eq!(rig.advance(100), ["2 duty: Opened b"]);
}

#[test]
fn a_silence_stops_rises_and_reminders_but_not_the_recovery() {
    let mut rig = AlertRig::new("remind_every = '5m'");
    rig.report_feed("a", "lag_seconds", 400);
    assert_eq!(rig.advance(10), ["2 duty: Opened a"]);
    set_silence(&mut rig, silence());
    let alert = rig.state.alerts.open.values().next().unwrap();
    assert!(alert.last_event(AlertEventKind::Silenced).is_some());

    rig.report_feed("a", "lag_seconds", 9000);
    assert_eq!(rig.advance(490), NO_PAGES);
    rig.report_feed("a", "lag_seconds", 0);
    assert_eq!(rig.advance(10), ["502 duty: Recovered a"]);
}

//! When one fault explains another, only the cause is paged.

use serde_json::{Value, json};
use towpath_config::Metric::{self, *};

use super::rig::{AlertRig, NO_PAGES};

#[test]
fn a_dead_producer_is_paged_instead_of_its_subscribers_even_if_they_notice_first() {
    let mut rig = AlertRig::new("");
    rig.heartbeat("jx");
    rig.advance(1);
    rig.report_feed("a", "parked", 1);
    assert_eq!(rig.advance(199), ["77 duty: Opened jx"]);
    // A fault that still lasts a minute after the producer's return is paged.
    rig.heartbeat("jx");
    assert_eq!(
        rig.advance(70),
        ["202 duty: Recovered jx", "260 duty: Opened a"]
    );
}

#[test]
fn a_dead_broker_is_paged_instead_of_every_node() {
    let mut rig = AlertRig::new("");
    rig.heartbeat("a");
    rig.broker_problem = Some("refused".into());
    assert_eq!(rig.advance(3600), ["123 duty: Opened mon"]);
    rig.broker_problem = None;
    assert_eq!(
        rig.advance(100),
        ["3603 duty: Recovered mon", "3677 duty: Opened a"]
    );
}

#[test]
fn an_old_parked_file_hides_no_new_failure() {
    let mut rig = AlertRig::new("");
    rig.report_feed("a", "parked", 1);
    assert_eq!(rig.advance(40), ["2 duty: Opened a"]);
    rig.report_feed("a", "parked", 1);
    assert_eq!(rig.advance(60), NO_PAGES);
    rig.report_subscription("a", json!({ "parked": 1, "retrying": 80 }));
    assert_eq!(rig.advance(100), ["160 duty: Opened a"]);
}

/// Has node `a` report a subscription with these fields every ten seconds, and its producer report
/// `share`. Returns the metrics of the open alerts that were paged.
fn paged_metrics(
    rig: &mut AlertRig,
    fields: Value,
    seconds: i64,
    share: Option<Value>,
) -> Vec<Metric> {
    let mut paged = Vec::new();
    for _ in 0..seconds / 10 {
        rig.report_subscription("a", fields.clone());
        if let Some(share) = &share {
            rig.report("jx", json!({ "shares": [share] }));
        }
        rig.advance(10);
        for (key, alert) in &rig.state.alerts.open {
            if !alert.last_pages.is_empty() && !paged.contains(&key.metric) {
                paged.push(key.metric);
            }
        }
    }
    paged
}

#[test]
fn whatever_fails_a_subscriptions_status_is_paged_and_only_once() {
    let cases: [(Value, &[Metric]); 10] = [
        (
            json!({ "state": "in_sync", "problems": ["a clash"] }),
            &[SubscriptionProblems],
        ),
        (
            json!({ "state": "awaiting_approval", "problems": ["not yet"] }),
            &[SubscriptionProblems],
        ),
        (
            json!({ "lag_seconds": 120, "problems": ["late"] }),
            &[SubscriptionProblems],
        ),
        (
            json!({ "lag_seconds": 400, "problems": ["late"] }),
            &[LagSeconds],
        ),
        (
            json!({ "state": "first_sync", "lag_seconds": 400, "problems": ["late"] }),
            &[LagSeconds],
        ),
        (
            json!({ "state": "halted", "problems": ["no table", "no answer"] }),
            &[SubscriptionStalled],
        ),
        (
            json!({ "state": "withdrawn", "problems": ["gone"] }),
            &[SubscriptionEnded],
        ),
        (
            json!({ "retrying": 2, "problems": ["retried"] }),
            &[FailedTransfers],
        ),
        (
            json!({ "parked": 1, "different": 1, "problems": ["parked", "different"] }),
            &[ParkedTransfers],
        ),
        (
            json!({ "parked": 1, "problems": ["parked", "a clash"] }),
            &[ParkedTransfers, SubscriptionProblems],
        ),
    ];
    for (fields, paged) in cases {
        assert_eq!(
            paged_metrics(&mut AlertRig::new(""), fields.clone(), 900, None),
            paged,
            "{fields}"
        );
    }
}

#[test]
fn a_shares_problem_is_paged_instead_of_the_lag_that_it_causes_until_that_is_worse() {
    let mut rig = AlertRig::new("");
    let share = json!({
        "share": "grid", "of": "files", "path": "", "state": "watching", "problems": ["unreadable"],
        "backlog": 0, "files": 1, "bytes": 1,
    });
    let lagging = |seconds: u64| json!({ "lag_seconds": seconds, "problems": ["late"] });
    // The producer and the subscriber both report a problem once a file is a minute late.
    assert_eq!(
        paged_metrics(&mut rig, lagging(60), 240, Some(share.clone())),
        [ShareProblems]
    );
    assert_eq!(
        paged_metrics(&mut rig, lagging(300), 900, Some(share.clone())),
        [ShareProblems]
    );
    assert_eq!(
        paged_metrics(&mut rig, lagging(1800), 100, Some(share)),
        [ShareProblems, LagSeconds]
    );
}

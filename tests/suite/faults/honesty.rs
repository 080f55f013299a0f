//! Holds the nodes to a promise: when the two sides of a flow have differed for over a minute, `status` and an alert say so.
//!
//! Only what is said about that very flow counts. A letter in ERR, a full disk or another subscription's trouble does not.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::lateness::{FLOWS, Flow};
use super::scene::{MONITOR, SOURCE, SUBSCRIBER, Scene};
use crate::harness::*;

const BOUND: Duration = Duration::from_secs(60);
/// For the news to travel from the source to the subscriber, and on to the monitor.
const GRACE: Duration = Duration::from_secs(25);
/// Mending a fault can keep the checker from asking for all of the grace, so it must also have asked this often.
const MIN_DENIALS: u32 = 5;
const ASK_EVERY: Duration = Duration::from_secs(2);

/// The built-in rules that these stand for wait for minutes.
pub(super) const RULES: &str = "rule = [
    { metric = 'lag_seconds', minor = 60 },
    { metric = 'subscription_stalled', major = 1, for = '4s' },
    { metric = 'subscription_problems', minor = 1, for = '4s' },
    { metric = 'failed_transfers', major = 1, for = '4s' },
    { metric = 'mailbox_problems', major = 1, for = '4s' },
    { metric = 'broker_outage_seconds', critical = 4 },
]";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Witness {
    Status,
    Alerts,
}

/// A witness has had nothing to say of a late flow, each time that it was asked.
struct Denials {
    since: Instant,
    count: u32,
}

#[derive(Default)]
pub(super) struct Honesty {
    asked_at: Option<Instant>,
    denials: BTreeMap<(Flow, Witness), Denials>,
    /// When each flow was last found past the bound, with both witnesses saying so.
    admitted_at: BTreeMap<Flow, Instant>,
}

impl Honesty {
    /// Notes an answer, and returns whether the promise is broken.
    fn note(&mut self, flow: Flow, witness: Witness, denies: bool, now: Instant) -> bool {
        if !denies {
            self.denials.remove(&(flow, witness));
            return false;
        }
        let denials = self.denials.entry((flow, witness)).or_insert(Denials {
            since: now,
            count: 0,
        });
        denials.count += 1;
        denials.count >= MIN_DENIALS && now - denials.since >= GRACE
    }
}

/// What the nodes and the monitor call the parts of one flow.
struct Names {
    nodes: [String; 2],
    /// A subscription, or both mailboxes.
    subjects: Vec<String>,
    /// The one whose lag it is.
    lagging: String,
}

impl Names {
    fn is_failed_by(&self, status: &Value) -> bool {
        let is_running = status["broker"].is_object();
        let parts = |list: &str| status[list].as_array().into_iter().flatten();
        let has_problem = |part: &Value, name: &str| {
            self.subjects.iter().any(|subject| part[name] == *subject)
                && part["problems"][0].is_string()
        };
        // A mailbox tells of an overdue letter by its lag.
        let is_overdue = |mailbox: &Value| {
            mailbox["address"] == self.lagging
                && mailbox["lag_seconds"].as_u64() >= Some(BOUND.as_secs())
        };
        let is_told = parts("subscriptions").any(|subscription| has_problem(subscription, "name"))
            || parts("mailboxes")
                .any(|mailbox| has_problem(mailbox, "address") || is_overdue(mailbox));
        status["ok"] == false && (!is_running || status["broker"]["problem"].is_string() || is_told)
    }

    fn is_told_by(&self, alert: &Value, is_broker_away: bool) -> bool {
        match alert["metric"].as_str().unwrap() {
            // It stays open for a while after a broker has come back.
            "broker_outage_seconds" => is_broker_away,
            "missed_probes" => self.nodes.iter().any(|node| alert["node"] == *node),
            "lag_seconds" => alert["subject"] == self.lagging,
            "subscription_stalled"
            | "subscription_problems"
            | "failed_transfers"
            | "mailbox_problems" => self
                .subjects
                .iter()
                .any(|subject| alert["subject"] == *subject),
            _ => false,
        }
    }
}

impl Scene {
    /// Called throughout a run. It asks the nodes only about flows that are past the bound.
    pub(super) fn assert_honest(&mut self) {
        // Under haste, the nodes report once in an hour.
        if self.plan.haste.is_some()
            || self
                .honesty
                .asked_at
                .is_some_and(|at| at.elapsed() < ASK_EVERY)
        {
            return;
        }
        for flow in FLOWS {
            // A new subscription cannot know for how long there was none.
            let subscribed_for = self
                .resubscribed_at
                .get(&flow)
                .map_or(Duration::MAX, Instant::elapsed);
            let lateness = self.lateness(flow).min(subscribed_for);
            if lateness < BOUND || self.unsubscribed.contains(&flow) {
                self.honesty.denials.retain(|(other, _), _| *other != flow);
                continue;
            }
            let names = self.names(flow);
            let by_status = self.ask_status(flow, &names);
            let by_alerts = self.ask_alerts(&names);
            self.evidence.tell((
                flow,
                "is late by",
                lateness,
                by_status.is_ok(),
                by_alerts.as_ref().map(Result::is_ok),
            ));
            if by_status.is_ok() && matches!(by_alerts, Some(Ok(()))) {
                self.honesty.admitted_at.insert(flow, Instant::now());
            }
            for (witness, denial) in [
                (Witness::Status, by_status.err()),
                (Witness::Alerts, by_alerts.and_then(Result::err)),
            ] {
                let is_broken = self
                    .honesty
                    .note(flow, witness, denial.is_some(), Instant::now());
                assert!(
                    !is_broken,
                    "{flow:?} has differed for {lateness:.0?}, and that is not told by {witness:?}: {}",
                    denial.unwrap_or_default()
                );
            }
        }
        self.honesty.asked_at = Some(Instant::now());
    }

    /// Whether the flow has been past the bound since then, and both `status` and an alert said so.
    pub(super) fn has_admitted(&self, flow: Flow, since: Instant) -> bool {
        self.honesty
            .admitted_at
            .get(&flow)
            .is_some_and(|at| *at >= since)
    }

    fn names(&self, flow: Flow) -> Names {
        let nodes = [SOURCE, SUBSCRIBER].map(|site| self.sites[site].name.clone());
        let addresses = [SOURCE, SUBSCRIBER].map(|site| self.sites[site].address.clone());
        match flow {
            Flow::LettersFrom(site) => Names {
                nodes,
                lagging: addresses[site].clone(),
                subjects: addresses.into(),
            },
            _ => {
                let subscription = format!("{}.{}", nodes[SOURCE], flow.share().unwrap());
                Names {
                    nodes,
                    subjects: vec![subscription.clone()],
                    lagging: subscription,
                }
            }
        }
    }

    /// A subscriber must say so itself. Of letters, either end may. The error is what they say instead.
    fn ask_status(&self, flow: Flow, names: &Names) -> Result<(), Value> {
        let sites: &[usize] = if flow.share().is_some() {
            &[SUBSCRIBER]
        } else {
            &[SOURCE, SUBSCRIBER]
        };
        let statuses = Vec::from_iter(sites.iter().map(|&site| self.status_of(site)));
        if statuses.iter().any(|status| names.is_failed_by(status)) {
            Ok(())
        } else {
            Err(statuses.into())
        }
    }

    pub(super) fn status_of(&self, site: usize) -> Value {
        let failure = json!({ "ok": false });
        // The command would fail after half a minute.
        if self.sites[site].is_suspended {
            return failure;
        }
        match self.sites[site].run(&["status", "--json"]) {
            Finished { code: 1.., out, .. } if out.is_empty() => failure,
            finished => finished.json(),
        }
    }

    /// `None` while a fault keeps the monitor from working, or from knowing the nodes.
    fn ask_alerts(&mut self, names: &Names) -> Option<Result<(), Value>> {
        if !self.sites[MONITOR].is_sound() || self.has_forgotten {
            return None;
        }
        let is_broker_away = self.status_of(MONITOR)["broker"]["problem"].is_string();
        let alerts = Console::with_role(&self.sites[MONITOR], "viewer").get("/alerts?open=true");
        let is_told = alerts
            .as_array()
            .unwrap()
            .iter()
            .any(|alert| names.is_told_by(alert, is_broker_away));
        Some(if is_told { Ok(()) } else { Err(alerts) })
    }
}

#[test]
fn only_what_is_said_of_the_late_flow_counts() {
    let names = Names {
        nodes: ["src".into(), "dst".into()],
        subjects: vec!["src.grid".into()],
        lagging: "src.grid".into(),
    };
    let status = |name| {
        let parts =
            json!([{ "name": name, "problems": ["late"] }, { "name": "src.grid", "problems": [] }]);
        json!({ "ok": false, "broker": {}, "subscriptions": parts, "mailboxes": [{ "parked": 1, "problems": [] }] })
    };
    assert!(names.is_failed_by(&status("src.grid")) && !names.is_failed_by(&status("src.rain")));

    for (metric, node, subject, counts) in [
        ("lag_seconds", "dst", "src.grid", true),
        ("missed_probes", "src", "", true),
        ("lag_seconds", "dst", "src.rain", false),
        ("subscription_stalled", "dst", "witness/src.grid", false),
        ("missed_probes", "other", "", false),
        ("letters_in_err", "dst", "DST", false),
        ("disk_used_percent", "dst", "/", false),
        ("broker_outage_seconds", "mon", "", false),
    ] {
        let alert = json!({ "metric": metric, "node": node, "subject": subject });
        assert_eq!(names.is_told_by(&alert, false), counts, "{alert}");
    }
}

#[test]
fn the_promise_is_broken_by_denials_that_outlast_the_grace() {
    let start = Instant::now();
    let mut honesty = Honesty::default();
    let mut first_broken = |seconds: std::ops::Range<u64>, denies| {
        let at = |second| start + Duration::from_secs(second);
        seconds
            .into_iter()
            .find(|&second| honesty.note(Flow::Rows, Witness::Status, denies, at(second)))
    };
    assert_eq!(first_broken(0..20, true), None);
    assert_eq!(first_broken(20..21, false), None);
    assert_eq!(first_broken(21..99, true), Some(46));
}

//! The board over hours, with a clock that the test moves.

use chrono::TimeDelta;
use serde_json::{Value, json};
use towpath_config::{
    Config,
    Metric::{self, *},
};
use towpath_wire::Message;

use super::*;
use crate::settings::EffectiveSettings;

struct Rig {
    board: AlertState,
    setup: EffectiveSettings,
    now: Time,
    broker_problem: Option<towpath_wire::Cause>,
}

impl Rig {
    /// `keys` start in `[monitor]`. The channels `duty` and `chief` exist.
    fn new(keys: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (file, channel) = (folder.path().join("towpath.toml"), |name| {
            format!("[[channel]]\nname = '{name}'\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n")
        });
        let notify = "notify = { minor = 'duty', major = 'duty', critical = 'duty' }";
        std::fs::write(
            &file,
            format!(
                "node = 'mon'\n{}{}[monitor]\n{notify}\n{keys}",
                channel("duty"),
                channel("chief")
            ),
        )
        .unwrap();
        let (setup, now) = (
            EffectiveSettings::new(
                &Config::load(&file).unwrap(),
                Vec::new(),
                Default::default(),
            )
            .unwrap(),
            Time::UNIX_EPOCH,
        );
        Self {
            board: AlertState::new("mon".parse().unwrap(), now),
            setup,
            now,
            broker_problem: None,
        }
    }

    fn receive(&mut self, node: &str, body: Value) {
        let mut message = Message::new(
            node.parse().unwrap(),
            None,
            serde_json::from_value(body).unwrap(),
        );
        message.sent_at = self.now;
        self.board.receive(message, &self.setup, self.now);
    }

    fn feed(&mut self, node: &str, field: &str, value: Value) {
        self.receive(node, json!({ "kind": "health", "version": "1", "subscriptions": [{ "name": "s", "from": "jx.grid", field: value }] }));
    }

    /// Returns each page as the second at which it left, its channel, and its news.
    fn pass(&mut self, seconds: i64) -> Vec<String> {
        let mut pages = Vec::new();
        for _ in 0..seconds {
            self.now += TimeDelta::seconds(1);
            self.receive("mon", json!({ "kind": "pulse" }));
            self.board
                .evaluate_liveness(self.broker_problem.clone(), &self.setup, self.now);
            self.board.page(&self.setup, "", self.now);
            pages.extend(self.board.pages_to_queue.drain(..).map(|page| {
                let news = Vec::from_iter(
                    page.news
                        .iter()
                        .map(|news| format!("{:?} {}", news.event, news.node)),
                );
                format!(
                    "{} {}: {}",
                    self.now.timestamp(),
                    page.route.channel,
                    news.join(", ")
                )
            }));
        }
        pages
    }
}

#[test]
fn the_first_page_leaves_in_seconds_and_more_of_its_kind_are_gathered() {
    let mut rig = Rig::new("");
    rig.feed("a", "lag_seconds", json!(400));
    assert_eq!(rig.pass(10), ["2 duty: Opened a"]);
    for node in ["b", "c"] {
        rig.feed(node, "lag_seconds", json!(400));
        assert_eq!(rig.pass(10), [""; 0]);
    }
    assert_eq!(rig.pass(100), ["62 duty: Opened b, Opened c"]);
    rig.feed("a", "lag_seconds", json!(9000));
    assert_eq!(rig.pass(10), ["132 duty: Raised a"]);
    assert_eq!(
        rig.pass(5 * 3600),
        ["14462 duty: Reminder a, Reminder b, Reminder c"]
    );
}

#[test]
fn separate_faults_are_paged_at_once_until_they_become_a_flood() {
    let (mut rig, mut pages) = (Rig::new(""), Vec::new());
    for node in ["a", "b", "c", "d", "e"] {
        rig.receive(
            node,
            json!({ "kind": "health", "version": "1", "host": { "processes": [{ "name": "nginx" }] } }),
        );
        pages.extend(rig.pass(10));
    }
    assert_eq!(
        pages,
        ["2 duty: Opened a", "12 duty: Opened b", "22 duty: Opened c"]
    );
    // Nobody may hear of a recovery alone while worse news waits.
    rig.receive("a", json!({ "kind": "health", "version": "1", "host": { "processes": [{ "name": "nginx", "running": 1 }] } }));
    assert_eq!(rig.pass(100), ["52 duty: Opened d, Opened e, Recovered a"]);
}

#[test]
fn an_acknowledgement_stops_reminders_and_escalation_until_the_level_rises() {
    let mut rig = Rig::new("remind_every = '20m'\nescalation = [{ after = '15m', to = 'chief' }]");
    rig.feed("a", "lag_seconds", json!(2000));
    assert_eq!(rig.pass(100), ["2 duty: Opened a"]);
    rig.board.open.values_mut().for_each(|alert| {
        alert.acknowledge(
            alert::EventAuthor {
                name: "night",
                organisation: None,
            },
            "",
            rig.now,
        )
    });
    assert_eq!(rig.pass(2900), [""; 0]);
    rig.feed("a", "lag_seconds", json!(9000));
    assert_eq!(
        rig.pass(1500),
        [
            "3002 duty: Raised a",
            "3900 chief: Escalated a",
            "4202 duty: Reminder a"
        ]
    );
    rig.feed("a", "lag_seconds", json!(0));
    assert_eq!(
        rig.pass(3000),
        ["4502 chief: Recovered a", "4502 duty: Recovered a"]
    );
}

#[test]
fn a_silence_runs_out() {
    let mut rig = Rig::new("");
    let (until, by, note) = (
        rig.now + TimeDelta::seconds(600),
        String::new(),
        String::new(),
    );
    rig.board.silences.push(Silence {
        id: 1,
        organisation: None,
        node: "a".parse().ok(),
        metric: None,
        subject: None,
        until,
        by,
        note,
    });
    rig.feed("a", "parked", json!(1));
    rig.feed("b", "parked", json!(1));
    assert_eq!(rig.pass(700), ["2 duty: Opened b", "600 duty: Opened a"]);
}

#[test]
fn a_dead_producer_is_paged_instead_of_its_subscribers_even_if_they_notice_first() {
    let mut rig = Rig::new("");
    rig.receive("jx", json!({ "kind": "pulse", "every_ms": 15_000 }));
    rig.pass(1);
    rig.feed("a", "parked", json!(1));
    assert_eq!(rig.pass(199), ["77 duty: Opened jx"]);
    // What is still wrong a minute after its return is news.
    rig.receive("jx", json!({ "kind": "pulse", "every_ms": 15_000 }));
    assert_eq!(
        rig.pass(70),
        ["202 duty: Recovered jx", "260 duty: Opened a"]
    );
}

#[test]
fn a_dead_broker_is_paged_instead_of_every_node() {
    let mut rig = Rig::new("");
    rig.receive("a", json!({ "kind": "pulse", "every_ms": 15_000 }));
    rig.broker_problem = Some("refused".into());
    assert_eq!(rig.pass(3600), ["123 duty: Opened mon"]);
    rig.broker_problem = None;
    assert_eq!(
        rig.pass(100),
        ["3603 duty: Recovered mon", "3677 duty: Opened a"]
    );
}

#[test]
fn a_rule_for_one_node_or_subject_goes_first_and_a_fault_that_lasts_counts_by_the_pulses() {
    let rules = "rule = [{ metric = 'backlog', node = 'a', minor = 5, for = '1m' }, { metric = 'backlog', subject = 'jx.grid', minor = 50 }]";
    let mut rig = Rig::new(rules);
    for (node, backlog) in [("a", 5), ("b", 49), ("c", 50)] {
        rig.feed(node, "backlog", json!(backlog));
    }
    assert_eq!(rig.pass(70), ["2 duty: Opened c"]);
    for _ in 0..2 {
        rig.receive("a", json!({ "kind": "pulse", "every_ms": 600_000 }));
    }
    assert_eq!(rig.pass(10), ["72 duty: Opened a"]);
}

#[test]
fn an_old_parked_file_hides_no_new_failure() {
    let mut rig = Rig::new("");
    rig.feed("a", "parked", json!(1));
    assert_eq!(rig.pass(40), ["2 duty: Opened a"]);
    rig.feed("a", "parked", json!(1));
    assert_eq!(rig.pass(60), [""; 0]);
    let failing = json!({ "name": "s", "from": "jx.grid", "parked": 1, "retrying": 80 });
    rig.receive(
        "a",
        json!({ "kind": "health", "version": "1", "subscriptions": [failing] }),
    );
    assert_eq!(rig.pass(100), ["160 duty: Opened a"]);
}

#[test]
fn a_recovery_that_still_waits_is_not_told_once_the_fault_is_back() {
    let mut rig = Rig::new("");
    for (node, parked, seconds, pages) in [
        ("a", 1, 0, 0),
        ("b", 1, 100, 1),
        ("a", 0, 10, 1),
        ("b", 0, 10, 0),
        ("b", 1, 200, 0),
    ] {
        rig.feed(node, "parked", json!(parked));
        assert_eq!(rig.pass(seconds).len(), pages, "{node} {parked}");
    }
    rig.feed("b", "parked", json!(0));
    assert_eq!(rig.pass(10), ["322 duty: Recovered b"]);
}

#[test]
fn a_rise_does_not_put_off_the_escalation() {
    let mut rig = Rig::new("escalation = [{ after = '15m', to = 'chief' }]");
    rig.feed("a", "lag_seconds", json!(2000));
    rig.pass(840);
    rig.feed("a", "lag_seconds", json!(9000));
    assert_eq!(
        rig.pass(100),
        ["842 duty: Raised a", "900 chief: Escalated a"]
    );
}

#[test]
fn a_broker_that_comes_and_goes_is_one_outage() {
    let (mut rig, mut pages) = (Rig::new(""), Vec::new());
    for _ in 0..10 {
        for (problem, seconds) in [(Some("blocked".into()), 5), (None, 55)] {
            rig.broker_problem = problem;
            pages.extend(rig.pass(seconds));
        }
    }
    pages.extend(rig.pass(100));
    assert_eq!(pages, ["123 duty: Opened mon", "637 duty: Recovered mon"]);
}

#[test]
fn setting_the_clock_neither_makes_nor_hides_a_silent_node() {
    for hours in [8, -8] {
        let mut rig = Rig::new("");
        rig.receive("a", json!({ "kind": "pulse", "every_ms": 15_000 }));
        rig.pass(10);
        rig.now += TimeDelta::hours(hours);
        assert_eq!(rig.pass(70), [""; 0]);
        assert_eq!(rig.pass(10).len(), 1);
        rig.now += TimeDelta::hours(hours);
        rig.receive("a", json!({ "kind": "pulse", "every_ms": 15_000 }));
        assert!(rig.pass(10)[0].ends_with("Recovered a"));
    }
}

impl Rig {
    /// Has node `a` report one subscription with these fields every ten seconds. Returns the metrics of all pages.
    fn endure(&mut self, mut fields: Value, seconds: i64, source: Option<Value>) -> Vec<Metric> {
        fields["name"] = json!("s");
        fields["from"] = json!("jx.grid");
        let mut paged = Vec::new();
        for _ in 0..seconds / 10 {
            self.receive(
                "a",
                json!({ "kind": "health", "version": "1", "subscriptions": [fields] }),
            );
            if let Some(share) = &source {
                self.receive(
                    "jx",
                    json!({ "kind": "health", "version": "1", "shares": [share] }),
                );
            }
            self.pass(10);
            for alert in self
                .board
                .open
                .values()
                .filter(|alert| !alert.told.is_empty())
            {
                if !paged.contains(&alert.key.metric) {
                    paged.push(alert.key.metric);
                }
            }
        }
        paged
    }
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
            Rig::new("").endure(fields.clone(), 900, None),
            paged,
            "{fields}"
        );
    }
}

#[test]
fn a_shares_problem_is_paged_instead_of_the_lag_that_it_causes_until_that_is_worse() {
    let mut rig = Rig::new("");
    let share = json!({
        "share": "grid", "of": "files", "path": "", "state": "watching", "problems": ["unreadable"],
        "backlog": 0, "files": 1, "bytes": 1,
    });
    let lagging = |seconds: u64| json!({ "lag_seconds": seconds, "problems": ["late"] });
    // Both sides name a file once it has been waited for a minute.
    assert_eq!(
        rig.endure(lagging(60), 240, Some(share.clone())),
        [ShareProblems]
    );
    assert_eq!(
        rig.endure(lagging(300), 900, Some(share.clone())),
        [ShareProblems]
    );
    assert_eq!(
        rig.endure(lagging(1800), 100, Some(share)),
        [ShareProblems, LagSeconds]
    );
}

#[test]
fn parked_items_that_are_tried_again_have_not_recovered() {
    let mut rig = Rig::new("");
    let is_open = |rig: &Rig| {
        rig.board
            .open
            .keys()
            .any(|key| key.metric == ParkedTransfers)
    };
    for (field, count, expected) in [
        ("parked", 1, true),
        ("retrying", 1, true),
        ("retrying", 0, false),
    ] {
        rig.feed("a", field, json!(count));
        assert_eq!(is_open(&rig), expected, "{count} {field}");
    }
}

#[test]
fn a_restart_is_no_recovery_until_the_node_has_run_for_a_while() {
    let mut rig = Rig::new("");
    let run = |rig: &mut Rig, seconds: i64| {
        let pages = (0..seconds / 15).flat_map(|_| {
            rig.receive("a", json!({ "kind": "pulse", "every_ms": 15_000 }));
            rig.pass(15)
        });
        Vec::from_iter(pages.map(|page| page.split(": ").last().unwrap().to_owned()))
    };
    let report = |rig: &mut Rig, started_at: Time, problems: &[&str]| {
        rig.receive(
            "a",
            json!({ "kind": "health", "version": "1", "started_at": started_at, "problems": problems }),
        );
    };
    report(&mut rig, Time::UNIX_EPOCH, &["away"]);
    assert_eq!(run(&mut rig, 300), ["Opened a"]);

    let restart = rig.now;
    report(&mut rig, restart, &[]);
    assert_eq!(run(&mut rig, 30), [""; 0]);
    report(&mut rig, restart, &["away"]);
    assert_eq!(run(&mut rig, 300), [""; 0]);

    let restart = rig.now;
    report(&mut rig, restart, &[]);
    assert_eq!(run(&mut rig, 300), ["Recovered a"]);
}

#[test]
fn a_report_that_a_later_one_has_replaced_is_not_current() {
    let mut rig = Rig::new("");
    let name = "a".parse().unwrap();
    let presence = |rig: &Rig| rig.board.presence(&name, &rig.board.nodes[&name], rig.now);
    let pulse = |rig: &mut Rig| {
        rig.receive(
            "a",
            json!({ "kind": "pulse", "every_ms": 15_000, "reported_at": rig.now }),
        )
    };
    rig.feed("a", "backlog", json!(0));
    pulse(&mut rig);
    assert_eq!(presence(&rig), Presence::Heard);
    rig.pass(15);
    pulse(&mut rig);
    assert_eq!(presence(&rig), Presence::Unknown);
    rig.feed("a", "backlog", json!(0));
    assert_eq!(presence(&rig), Presence::Heard);
}

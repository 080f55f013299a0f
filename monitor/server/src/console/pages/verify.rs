//! The page on which feeds are verified and repaired.

use std::collections::BTreeMap;

use askama::Template;
use axum::{Json, response::Response};
use chrono::{DateTime, TimeDelta, Utc};
use towpath_node::api::{Answer, Query};
use towpath_wire::{Kind, command::DifferenceKind, health::SubscriptionHealth};

use super::{show, view::View};
use crate::{
    alerts::readings,
    console::{
        api::{
            nodes::{self, Node},
            overview::feed_state,
            verify::{self as api, VerificationQuery},
        },
        ask, filters,
    },
    ledger::{Findings, VerificationSearch, Verified},
    stored_text,
};

/// A repair is offered for so long after a verification that has shown what it would do.
const PREVIEW_LASTS: TimeDelta = TimeDelta::minutes(30);
/// How far back, and through how many, the verifications that were asked for are looked up.
const ASKED_WITHIN: TimeDelta = TimeDelta::days(1);
const MAX_ASKED: u32 = 5000;
/// So many differences are listed without being folded.
const UNFOLDED: usize = 3;

#[derive(Template)]
#[template(path = "verify.html")]
struct Page<'a> {
    v: &'a View,
    q: VerificationQuery,
    feeds: Vec<Feed>,
    history: Vec<Verified>,
    older: Option<String>,
    /// The nodes that are not heard now.
    absent: Vec<String>,
}

/// One subscription's work on one share.
struct Feed {
    node: String,
    name: String,
    subscription: String,
    share: String,
    state: String,
    verified_at: Option<DateTime<Utc>>,
    differences: u64,
    is_running: bool,
    may_order: bool,
    /// What Repair asks. Without it, a verification must first show what a repair would do.
    repair_question: Option<String>,
}

impl Feed {
    /// `asked` are the verifications of this feed that were asked for in the console, newest first. The ledger
    /// has their results sooner than the node's health does.
    fn new(
        node: &Node,
        health: &SubscriptionHealth,
        state: &str,
        asked: &[&Verified],
        v: &View,
    ) -> Self {
        let mut feed = Self {
            node: node.name.clone(),
            name: readings::feed(health),
            subscription: health.name.clone(),
            share: health.from.clone(),
            state: state.to_owned(),
            verified_at: health.last_verify.as_ref().map(|last| last.at),
            differences: health.different,
            is_running: node.is_current() && asked.iter().any(|one| one.outcome == "running"),
            may_order: v.is_operator()
                && node.is_current()
                && v.caller.own_node(&node.name).is_ok(),
            repair_question: None,
        };
        let Some(result) = asked
            .iter()
            .find(|one| !matches!(one.outcome.as_str(), "running" | "failed"))
        else {
            return feed;
        };
        if Some(result.at) > feed.verified_at {
            feed.verified_at = Some(result.at);
            feed.differences = result.remaining;
            if result.remaining > 0 && state == "in_sync" {
                feed.state = "different".into();
            }
        }
        let is_preview =
            result.task.as_deref() == Some("verify") && Utc::now() - result.at < PREVIEW_LASTS;
        if is_preview && result.remaining > 0 && feed.differences > 0 {
            feed.repair_question = Some(feed.question(result, health.of, v));
        }
        feed
    }

    fn question(&self, result: &Verified, of: Kind, v: &View) -> String {
        let findings = Findings::read(&result.detail, result.found);
        let amount = |count: u64| match of {
            Kind::Files => v.n("{n} files", v.number(count)),
            Kind::Rows => v.n("{n} rows", v.number(count)),
        };
        let values = [
            ("share", &self.name as _),
            ("node", &self.node as _),
            ("time", &v.time(&result.at) as _),
        ];
        let mut lines = vec![v.voice.fill(
            "Repair {share} on {node}? This is what the verification at {time} found.",
            &values,
        )];
        let rewritten = result
            .found
            .saturating_sub(findings.extra.unwrap_or(result.found));
        lines.extend((rewritten > 0).then(|| {
            v.n(
                "It writes {n} again, as the source has them.",
                amount(rewritten),
            )
        }));
        lines.push(match findings.extra {
            Some(0) => v.t("It deletes nothing.").to_owned(),
            Some(extra) => v.n(
                "It deletes {n} that the source does not have:",
                amount(extra),
            ),
            None => v.n(
                "It may delete up to {n} that the source does not have.",
                amount(result.found),
            ),
        });
        lines.extend(
            findings
                .named_extra()
                .map(|subject| stored_text::difference(v.voice, subject)),
        );
        let unnamed = findings
            .extra
            .unwrap_or(0)
            .saturating_sub(findings.named_extra().count() as u64);
        lines.extend((unnamed > 0).then(|| v.n("… and {n} more", v.number(unnamed))));
        lines.join("\n")
    }
}

impl Page<'_> {
    fn outcome<'a>(&self, one: &'a Verified) -> &'a str {
        if one.outcome == "running" && self.absent.contains(&one.node) {
            nodes::UNKNOWN
        } else {
            &one.outcome
        }
    }

    /// The differences that are named and how many are not, or why there is no result. A long list is folded under a
    /// summary, which comes first.
    fn detail(&self, one: &Verified) -> (Option<String>, String) {
        let v = self.v;
        if one.outcome == "failed" {
            return (None, v.cause(&one.detail));
        }
        let mut named = Findings::read(&one.detail, one.found).named;
        for (_, subject) in &mut named {
            *subject = stored_text::difference(v.voice, subject);
        }
        let mut lines = Vec::from_iter(named.iter().map(|(kind, subject)| match kind {
            DifferenceKind::Missing => v.n("Missing: {n}", subject),
            DifferenceKind::Different => v.n("Different: {n}", subject),
            DifferenceKind::Extra => v.n("Not at the source: {n}", subject),
        }));
        match one.found.saturating_sub(named.len() as u64) {
            0 => {}
            _ if named.is_empty() => lines.push(
                v.t("The node did not name them. Verify again to see some.")
                    .to_owned(),
            ),
            unnamed => lines.push(v.n("… and {n} more", v.number(unnamed))),
        }
        let values = [
            ("some", &named.len() as _),
            ("all", &v.number(one.found) as _),
        ];
        let summary =
            (named.len() > UNFOLDED).then(|| v.voice.fill("Show {some} of {all}", &values));
        (summary, lines.join("\n"))
    }
}

pub(super) async fn verify(v: View, asked: Answer<Query<VerificationQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(history) = api::verifications(v.caller(), Query(q.clone())).await?;
        let older = history
            .get(ask::limit(q.limit) as usize - 1)
            .map(|last| last.id.clone());
        let search = VerificationSearch {
            node: filters::node(&q.node, v.voice)?,
            before: None,
            asked_since: Some(Utc::now() - ASKED_WITHIN),
        };
        let asked = v
            .caller
            .monitor
            .ledger
            .view(&v.caller.scope)
            .verifications(&search, MAX_ASKED)
            .await?;
        let mut asked_of_feed = BTreeMap::<_, Vec<_>>::new();
        for one in &asked {
            asked_of_feed
                .entry((&one.node, &one.subscription, &one.share))
                .or_default()
                .push(one);
        }

        let board = v.caller.monitor.board_view(&v.caller.scope).await;
        let nodes = nodes::describe(&board, search.node.as_ref());
        let mut feeds = Vec::new();
        for node in &nodes {
            for health in &node.health.subscriptions {
                let asked = asked_of_feed.get(&(&node.name, &health.name, &health.from));
                feeds.push(Feed::new(
                    node,
                    health,
                    feed_state(&board, node, health),
                    asked.map_or(&[], Vec::as_slice),
                    &v,
                ));
            }
        }
        let absent = nodes
            .iter()
            .filter(|node| !node.is_current())
            .map(|node| node.name.clone())
            .collect();
        Ok(Page {
            v: &v,
            q,
            feeds,
            history,
            older,
            absent,
        })
    })
    .await
}

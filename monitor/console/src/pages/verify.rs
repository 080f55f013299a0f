//! The page on which feeds are verified and repaired, with the history of verifications.
//!
//! A repair may delete files or rows. So it is offered only after a recent verification has shown
//! what it would do.

use std::collections::BTreeMap;

use askama::Template;
use axum::Json;
use axum::response::Response;
use chrono::{DateTime, TimeDelta, Utc};
use towpath_alerts::{AlertsView, readings};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{VerificationFindings, VerificationRecord, VerificationSearch};
use towpath_wire::ShareKind;
use towpath_wire::command::DifferenceKind;
use towpath_wire::health::SubscriptionHealth;
use towpath_words::stored_text;

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::nodes::{self, NodeOverview};
use crate::api::overview::feed_state;
use crate::api::verify as api;
use crate::api::verify::VerificationQuery;
use crate::{filters, request};

/// A repair is offered for this long after the verification that has shown what it would do.
const PREVIEW_LIFETIME: TimeDelta = TimeDelta::minutes(30);
/// How far back the page looks for verifications that were ordered in the console.
const ORDER_LOOKBACK: TimeDelta = TimeDelta::days(1);
/// No more of those verifications than this are read.
const MAX_ORDERS: u32 = 5000;
/// A longer list of differences is folded.
const MAX_UNFOLDED: usize = 3;

#[derive(Template)]
#[template(path = "verify.html")]
struct VerifyPage<'a> {
    ctx: &'a PageContext,
    query: VerificationQuery,
    feeds: Vec<VerifyRow>,
    history: Vec<VerificationRecord>,
    /// The cursor for the next page of the history, if there may be one.
    older: Option<String>,
    /// The nodes that are not reporting now.
    absent: Vec<String>,
}

pub(super) async fn verify(
    ctx: PageContext,
    query: ApiResult<QueryParameters<VerificationQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(history) =
            api::verifications(ctx.caller(), QueryParameters(query.clone())).await?;
        let older = history
            .get(request::limit(query.limit) as usize - 1)
            .map(|last| last.id.clone());
        let search = VerificationSearch {
            node: filters::node(&query.node, ctx.locale)?,
            before: None,
            ordered_since: Some(Utc::now() - ORDER_LOOKBACK),
        };
        let orders = ctx
            .caller
            .ledger()
            .verifications(&search, MAX_ORDERS)
            .await?;
        let alerts_view = ctx.caller.alerts_view().await;
        let nodes = nodes::describe(&alerts_view, search.node.as_ref());
        let feeds = feed_rows(&nodes, &orders, &alerts_view, &ctx);
        let absent = nodes
            .iter()
            .filter(|node| !node.is_current())
            .map(|node| node.name.clone())
            .collect();
        Ok(VerifyPage {
            ctx: &ctx,
            query,
            feeds,
            history,
            older,
            absent,
        })
    })
    .await
}

/// Makes a row for each feed of the nodes. `orders` are the ordered verifications, newest first.
fn feed_rows(
    nodes: &[NodeOverview],
    orders: &[VerificationRecord],
    alerts_view: &AlertsView,
    ctx: &PageContext,
) -> Vec<VerifyRow> {
    let mut orders_by_feed = BTreeMap::<_, Vec<_>>::new();
    for order in orders {
        let feed = (&order.node, &order.subscription, &order.share);
        orders_by_feed.entry(feed).or_default().push(order);
    }
    let mut rows = Vec::new();
    for node in nodes {
        for health in &node.health.subscriptions {
            let orders = orders_by_feed.get(&(&node.name, &health.name, &health.from));
            let orders = orders.map_or(&[][..], Vec::as_slice);
            let state = feed_state(alerts_view, node, health);
            rows.push(VerifyRow::new(node, health, state, orders, ctx));
        }
    }
    rows
}

/// One feed, which is one subscription's work on one share.
struct VerifyRow {
    node: String,
    name: String,
    subscription: String,
    share: String,
    state: String,
    verified_at: Option<DateTime<Utc>>,
    differences: u64,
    is_running: bool,
    /// Whether the viewer may order a verification now.
    may_order: bool,
    /// The question that the Repair button asks. Without one, a verification must first show what a
    /// repair would do.
    repair_question: Option<String>,
}

impl VerifyRow {
    /// Makes a feed's row. `orders` are its verifications that were ordered in the console, newest
    /// first. The ledger has their results sooner than the node's health report does.
    fn new(
        node: &NodeOverview,
        health: &SubscriptionHealth,
        state: &str,
        orders: &[&VerificationRecord],
        ctx: &PageContext,
    ) -> Self {
        let mut feed = Self {
            node: node.name.clone(),
            name: readings::feed_name(health),
            subscription: health.name.clone(),
            share: health.from.clone(),
            state: state.to_owned(),
            verified_at: health.last_verify.as_ref().map(|last| last.at),
            differences: health.differences,
            is_running: node.is_current()
                && orders
                    .iter()
                    .any(|verification| verification.outcome == "running"),
            may_order: ctx.is_operator()
                && node.is_current()
                && ctx.caller.commandable_node(&node.name).is_ok(),
            repair_question: None,
        };
        let Some(result) = orders
            .iter()
            .find(|verification| !matches!(verification.outcome.as_str(), "running" | "failed"))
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
            result.task.as_deref() == Some("verify") && Utc::now() - result.at < PREVIEW_LIFETIME;
        if is_preview && result.remaining > 0 && feed.differences > 0 {
            feed.repair_question = Some(feed.describe_repair(result, health.kind, ctx));
        }
        feed
    }

    /// Says what a repair would write and delete, going by a verification's result.
    fn describe_repair(
        &self,
        result: &VerificationRecord,
        of: ShareKind,
        ctx: &PageContext,
    ) -> String {
        let findings = VerificationFindings::read(&result.detail, result.found);
        let amount = |count: u64| match of {
            ShareKind::Files => ctx.n("{n} files", ctx.number(count)),
            ShareKind::Rows => ctx.n("{n} rows", ctx.number(count)),
        };
        let values = [
            ("share", &self.name as _),
            ("node", &self.node as _),
            ("time", &ctx.time(&result.at) as _),
        ];
        let mut lines = vec![ctx.locale.fill(
            "Repair {share} on {node}? This is what the verification at {time} found.",
            &values,
        )];
        let rewritten = result
            .found
            .saturating_sub(findings.extra.unwrap_or(result.found));
        if rewritten > 0 {
            lines.push(ctx.n(
                "It writes {n} again, as the source has them.",
                amount(rewritten),
            ));
        }
        lines.push(match findings.extra {
            Some(0) => ctx.t("It deletes nothing.").to_owned(),
            Some(extra) => ctx.n(
                "It deletes {n} that the source does not have:",
                amount(extra),
            ),
            None => ctx.n(
                "It may delete up to {n} that the source does not have.",
                amount(result.found),
            ),
        });
        lines.extend(
            findings
                .named_extra()
                .map(|subject| stored_text::difference(ctx.locale, subject)),
        );
        let unnamed = findings
            .extra
            .unwrap_or(0)
            .saturating_sub(findings.named_extra().count() as u64);
        if unnamed > 0 {
            lines.push(ctx.n("… and {n} more", ctx.number(unnamed)));
        }
        lines.join("\n")
    }
}

impl VerifyPage<'_> {
    /// Returns a verification's outcome. One that is running on a node that is not reporting is
    /// unknown.
    fn outcome<'a>(&self, verification: &'a VerificationRecord) -> &'a str {
        if verification.outcome == "running" && self.absent.contains(&verification.node) {
            nodes::UNKNOWN
        } else {
            &verification.outcome
        }
    }

    /// Returns a summary and a text for a verification. The text lists the differences that are
    /// named and says how many are not, or says why there is no result. Only a long list has a
    /// summary, under which it is folded.
    fn detail(&self, verification: &VerificationRecord) -> (Option<String>, String) {
        let ctx = self.ctx;
        if verification.outcome == "failed" {
            return (None, ctx.cause(&verification.detail));
        }
        let mut named = VerificationFindings::read(&verification.detail, verification.found).named;
        for (_, subject) in &mut named {
            *subject = stored_text::difference(ctx.locale, subject);
        }
        let mut lines = Vec::from_iter(named.iter().map(|(kind, subject)| match kind {
            DifferenceKind::Missing => ctx.n("Missing: {n}", subject),
            DifferenceKind::Different => ctx.n("Different: {n}", subject),
            DifferenceKind::Extra => ctx.n("Not at the source: {n}", subject),
        }));
        match verification.found.saturating_sub(named.len() as u64) {
            0 => {}
            _ if named.is_empty() => lines.push(
                ctx.t("The node did not name them. Verify again to see some.")
                    .to_owned(),
            ),
            unnamed => lines.push(ctx.n("… and {n} more", ctx.number(unnamed))),
        }
        let values = [
            ("some", &named.len() as _),
            ("all", &ctx.number(verification.found) as _),
        ];
        let summary =
            (named.len() > MAX_UNFOLDED).then(|| ctx.locale.fill("Show {some} of {all}", &values));
        (summary, lines.join("\n"))
    }
}

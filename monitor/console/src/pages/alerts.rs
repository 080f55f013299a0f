//! The web pages of alerts: the open ones with their history, a single alert, and the messages that
//! were sent to people.

use std::collections::BTreeSet;

use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_alerts::Silence;
use towpath_config::{AlertLevel, Metric};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_pager::PageAttempt;

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::alerts::{AlertDetail, AlertQuery, PageQuery};
use crate::api::{alerts as api, silences};
use crate::request;

/// How many names a field suggests.
pub(super) const MAX_SUGGESTIONS: usize = 2000;
/// How many attempts to page somebody are listed at once.
const PAGES_PER_SCREEN: u32 = 200;

/// The most urgent open alerts, of one node or of all, for `open_alerts.html`.
pub(super) struct OpenAlerts {
    pub(super) shown: Vec<AlertDetail>,
    pub(super) left_out: usize,
    /// The address of the list that also has the alerts that are left out.
    pub(super) all_link: String,
}

impl OpenAlerts {
    pub(super) async fn find(ctx: &PageContext, node: Option<&str>, max_shown: usize) -> Self {
        let mut shown = api::open(&ctx.caller, node).await;
        let left_out = shown.len().saturating_sub(max_shown);
        shown.truncate(max_shown);
        Self {
            shown,
            left_out,
            all_link: format!(
                "/alerts?open=true&node={}#history",
                node.unwrap_or_default()
            ),
        }
    }
}

/// Returns the heading of the dialog that acknowledges an alert.
pub(super) fn acknowledge_title(ctx: &PageContext, alert: &AlertDetail) -> String {
    ctx.n(
        "Acknowledge: {n}",
        format!("{} · {}", alert.node, alert.text),
    )
}

/// Returns the subjects that a silence can name.
async fn subjects(ctx: &PageContext) -> BTreeSet<String> {
    ctx.caller.alerts_view().await.known_names(None).subjects
}

#[derive(Template)]
#[template(path = "alerts.html")]
struct AlertsPage<'a> {
    ctx: &'a PageContext,
    query: AlertQuery,
    alerts: OpenAlerts,
    history: Vec<AlertDetail>,
    /// The cursor for the next page of the history, if there may be one.
    older: Option<i64>,
    silences: Vec<Silence>,
    subjects: BTreeSet<String>,
}

impl AlertsPage<'_> {
    /// Returns whether the viewer may end the silence. An organisation may end only its own.
    fn may_end(&self, silence: &Silence) -> bool {
        self.ctx.is_operator()
            && self
                .ctx
                .organisation()
                .is_none_or(|own| silence.organisation.as_deref() == Some(own))
    }

    fn ended_message(&self, silence: &Silence) -> String {
        self.ctx.n(
            "The silence on {n} has ended.",
            silences::title(silence, self.ctx.locale),
        )
    }
}

pub(super) async fn list(
    ctx: PageContext,
    query: ApiResult<QueryParameters<AlertQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(history) = api::list(ctx.caller(), QueryParameters(query.clone())).await?;
        let older = history
            .get(request::limit(query.limit) as usize - 1)
            .map(|alert| alert.id);
        Ok(AlertsPage {
            ctx: &ctx,
            alerts: OpenAlerts::find(&ctx, None, 100).await,
            query,
            history,
            older,
            silences: silences::list(ctx.caller()).await.0,
            subjects: subjects(&ctx).await,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "alert.html")]
struct AlertPage<'a> {
    ctx: &'a PageContext,
    alert: AlertDetail,
    pages: Vec<PageAttempt>,
    subjects: BTreeSet<String>,
}

pub(super) async fn one(ctx: PageContext, id: Path<i64>) -> Response {
    render_or_error(&ctx, async {
        let Json(found) = api::one(ctx.caller(), id).await?;
        Ok(AlertPage {
            ctx: &ctx,
            alert: found.alert,
            pages: found.pages,
            subjects: subjects(&ctx).await,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "sent_pages.html")]
struct SentPagesPage<'a> {
    ctx: &'a PageContext,
    pages: Vec<PageAttempt>,
    older: Option<i64>,
}

pub(super) async fn pages(
    ctx: PageContext,
    query: ApiResult<QueryParameters<PageQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let query = PageQuery {
            limit: Some(PAGES_PER_SCREEN),
            ..query?.0
        };
        let Json(pages) = api::pages(ctx.caller(), QueryParameters(query)).await?;
        Ok(SentPagesPage {
            ctx: &ctx,
            older: pages.get(PAGES_PER_SCREEN as usize - 1).map(|page| page.id),
            pages,
        })
    })
    .await
}

/// Returns the words for an alert's state. An alert that has `ended` has not recovered, and must
/// not read as if it had.
fn shown_state(state: &str) -> &str {
    if state == "ended" {
        "no longer watched"
    } else {
        state
    }
}

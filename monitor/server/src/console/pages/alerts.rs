//! Alerts, their history, and the pages that were sent.

use std::collections::BTreeSet;

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use towpath_config::{Level, Metric};
use towpath_node::api::{Answer, Query};
use towpath_pager::Attempt;

use super::{show, view::View};
use crate::{
    alerts::Silence,
    console::{
        api::{
            alerts::{self as api, Alert, AlertQuery, PageQuery},
            silences,
        },
        ask,
    },
};

/// How many names a field offers, and how many pages are listed at once.
pub(super) const MAX_OFFERED: usize = 2000;
const PAGES_AT_ONCE: u32 = 200;

/// The first of the open alerts, of one node or of all.
pub(super) struct OpenAlerts {
    pub(super) shown: Vec<Alert>,
    pub(super) left_out: usize,
    /// Where those that are left out are listed.
    pub(super) all_link: String,
}

impl OpenAlerts {
    pub(super) async fn find(v: &View, node: Option<&str>, most: usize) -> Self {
        let mut shown = api::open(&v.caller, node).await;
        let left_out = shown.len().saturating_sub(most);
        shown.truncate(most);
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

impl Alert {
    /// The heading of the dialog that acknowledges it.
    pub(super) fn acknowledging(&self, v: &View) -> String {
        v.n("Acknowledge: {n}", format!("{} · {}", self.node, self.text))
    }
}

/// What a silence can name.
async fn subjects(v: &View) -> BTreeSet<String> {
    v.caller
        .monitor
        .board_view(&v.caller.scope)
        .await
        .known_names(None)
        .subjects
}

#[derive(Template)]
#[template(path = "alerts.html")]
struct List<'a> {
    v: &'a View,
    q: AlertQuery,
    alerts: OpenAlerts,
    history: Vec<Alert>,
    older: Option<i64>,
    silences: Vec<Silence>,
    subjects: BTreeSet<String>,
}

impl List<'_> {
    fn may_end(&self, silence: &Silence) -> bool {
        self.v.is_operator()
            && self
                .v
                .organisation()
                .is_none_or(|own| silence.organisation.as_deref() == Some(own))
    }

    fn ending(&self, silence: &Silence) -> String {
        self.v.n(
            "The silence on {n} has ended.",
            silences::title(silence, self.v.voice),
        )
    }
}

pub(super) async fn list(v: View, asked: Answer<Query<AlertQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(history) = api::list(v.caller(), Query(q.clone())).await?;
        let older = history
            .get(ask::limit(q.limit) as usize - 1)
            .map(|alert| alert.id);
        Ok(List {
            v: &v,
            alerts: OpenAlerts::find(&v, None, 100).await,
            q,
            history,
            older,
            silences: silences::list(v.caller()).await.0,
            subjects: subjects(&v).await,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "alert.html")]
struct One<'a> {
    v: &'a View,
    alert: Alert,
    pages: Vec<Attempt>,
    subjects: BTreeSet<String>,
}

pub(super) async fn one(v: View, id: Path<i64>) -> Response {
    show(&v, async {
        let Json(found) = api::one(v.caller(), id).await?;
        Ok(One {
            v: &v,
            alert: found.alert,
            pages: found.pages,
            subjects: subjects(&v).await,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "pages.html")]
struct Pages<'a> {
    v: &'a View,
    pages: Vec<Attempt>,
    older: Option<i64>,
}

pub(super) async fn pages(v: View, asked: Answer<Query<PageQuery>>) -> Response {
    show(&v, async {
        let asked = PageQuery {
            limit: Some(PAGES_AT_ONCE),
            ..asked?.0
        };
        let Json(pages) = api::pages(v.caller(), Query(asked)).await?;
        Ok(Pages {
            v: &v,
            older: pages.get(PAGES_AT_ONCE as usize - 1).map(|page| page.id),
            pages,
        })
    })
    .await
}

/// An alert that has `ended` has not recovered, and must not read as if it had.
fn shown_state(state: &str) -> &str {
    if state == "ended" {
        "no longer watched"
    } else {
        state
    }
}

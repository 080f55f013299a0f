//! The API for the ledger's exceptions, which record what went wrong, and for its gaps, which are
//! periods that it lacks.

use std::collections::BTreeSet;

use axum::Json;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{ExceptionSearch, LedgerException};
use towpath_words::Locale;
use utoipa::{IntoParams, ToSchema};

use crate::access::ViewerCaller;
use crate::filters;
use crate::request::{self, JsonReply};

/// The kinds of exception.
pub(crate) const KINDS: [&str; 5] = ["transfer", "letter", "verification", "outage", "gap"];

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ExceptionQuery {
    pub(crate) node: String,
    /// One of transfer, letter, verification, outage and gap.
    pub(crate) kind: String,
    /// Only exceptions that have not ended.
    pub(crate) open: bool,
    /// The exception lasted at some time between `since` and `until`.
    pub(crate) since: String,
    pub(crate) until: String,
    /// The id of the last exception of the previous page.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Lists failed transfers and letters, differences, broker outages and gaps of the ledger, each
/// with how it was handled. Newest first.
#[utoipa::path(get, path = "/exceptions", operation_id = "exceptions", params(ExceptionQuery), responses((status = OK, body = Vec<LedgerException>)))]
pub(crate) async fn list(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<ExceptionQuery>,
) -> JsonReply<Vec<LedgerException>> {
    let search = ExceptionSearch {
        node: filters::node(&query.node, caller.locale)?,
        kind: filters::choice("kind", &query.kind, &KINDS, caller.locale)?.map(String::from),
        only_open: query.open,
        since: filters::since(&query.since, caller.locale)?,
        until: filters::until(&query.until, caller.locale)?,
        before: query.before,
    };
    find(&caller, &search, request::limit(query.limit))
        .await
        .map(Json)
}

/// Finds exceptions in the caller's scope, and hides the names of other organisations' accounts in
/// them.
pub(crate) async fn find(
    caller: &ViewerCaller,
    search: &ExceptionSearch,
    limit: u32,
) -> ApiResult<Vec<LedgerException>> {
    let mut found = caller.ledger().exceptions(search, limit).await?;
    let names = found
        .iter_mut()
        .filter_map(|exception| exception.retried_by.as_mut());
    caller.anonymise_outsiders(names.collect()).await?;
    Ok(found)
}

/// What the ledger lacks.
#[derive(Serialize, ToSchema)]
pub(crate) struct LedgerGaps {
    /// The nodes that have receipts or summaries which the ledger lacks so far. The ledger has them
    /// sent again.
    pub(crate) behind: Vec<String>,
    /// The newest 50 periods of which the ledger lacks some messages for good.
    pub(crate) lost: Vec<LedgerException>,
}

impl LedgerGaps {
    /// Returns a warning if the ledger is still catching up with any node.
    pub(crate) fn behind_notice(&self, locale: Locale) -> Option<String> {
        let phrase =
            "The ledger does not yet have all that {n} did. It catches up while that node runs.";
        (!self.behind.is_empty()).then(|| locale.count(phrase, self.behind.join(", ")))
    }

    /// Returns a warning if any messages are lost.
    pub(crate) fn lost_notice(&self, locale: Locale) -> Option<String> {
        let nodes = Vec::from_iter(BTreeSet::from_iter(
            self.lost.iter().map(|gap| gap.node.as_str()),
        ));
        let phrase =
            "The ledger has a gap in this time. Some of what {n} did may be missing for good.";
        (!nodes.is_empty()).then(|| locale.count(phrase, nodes.join(", ")))
    }
}

/// Returns what the ledger lacks.
#[utoipa::path(get, path = "/gaps", responses((status = OK, body = LedgerGaps)))]
pub(crate) async fn gaps(caller: ViewerCaller) -> JsonReply<LedgerGaps> {
    gaps_between(&caller, [None; 2]).await.map(Json)
}

/// Returns the gaps in the period that one page of a search covers. If more pages follow, the
/// period begins at `oldest`, the time of the page's last entry.
pub(crate) async fn gaps_of_page(
    caller: &ViewerCaller,
    [since, until]: [&str; 2],
    oldest: Option<DateTime<Utc>>,
) -> ApiResult<LedgerGaps> {
    let since = oldest.or(filters::since(since, caller.locale)?);
    gaps_between(caller, [since, filters::until(until, caller.locale)?]).await
}

/// Returns the gaps in a period, whose ends may be open.
pub(crate) async fn gaps_between(
    caller: &ViewerCaller,
    [since, until]: [Option<DateTime<Utc>>; 2],
) -> ApiResult<LedgerGaps> {
    let ledger = caller.ledger();
    let search = ExceptionSearch {
        kind: Some("gap".into()),
        since,
        until,
        ..ExceptionSearch::default()
    };
    Ok(LedgerGaps {
        behind: ledger.nodes_behind().await?,
        lost: ledger.exceptions(&search, 50).await?,
    })
}

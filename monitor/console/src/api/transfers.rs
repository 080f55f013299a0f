//! The API for transfers of files and rows, and for their daily totals. It answers where a file is,
//! who has it, who does not, and why.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use towpath_http::api::{ApiError, QueryParameters};
use towpath_ledger::{FoundItems, ItemSearch, LedgerItem, PeriodTotal, RelayHop};
use utoipa::{IntoParams, ToSchema};

use super::missing_receipts::SubscriberStates;
use crate::access::ViewerCaller;
use crate::filters;
use crate::request::{self, JsonReply};

/// The outcomes that a delivery can have.
pub(crate) const OUTCOMES: [&str; 8] = [
    "saved",
    "unchanged",
    "superseded",
    "skipped",
    "loading",
    "retrying",
    "parked",
    "dropped",
];

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct TransferQuery {
    /// Any part of a file's path or of a table's name, in any letter case. `*` matches anything.
    pub(crate) text: String,
    /// A share, such as `centre.grid`. Its name alone is enough, if only one node has such a share.
    pub(crate) share: String,
    /// A node that has sent a receipt for the transfer, or subscribes to its share.
    pub(crate) node: String,
    /// One of saved, unchanged, superseded, skipped, loading, retrying, parked and dropped.
    pub(crate) outcome: String,
    /// A time with its offset, a time or day in the monitor's zone, or how long ago, such as `2h`.
    pub(crate) since: String,
    /// The end of the period. If it is a day, all of that day is included.
    pub(crate) until: String,
    /// The `before` of the previous page.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Finds files and batches of rows with their deliveries, newest first.
#[utoipa::path(get, path = "/transfers", params(TransferQuery), responses((status = OK, body = FoundItems)))]
pub(crate) async fn search(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<TransferQuery>,
) -> JsonReply<FoundItems> {
    let subscribers = SubscriberStates::as_seen_by(&caller).await?;
    let node = filters::node(&query.node, caller.locale)?;
    let search = ItemSearch {
        text: filters::text(&query.text, caller.locale)?,
        share: filters::share(&query.share, &caller).await?,
        shares_of_node: node
            .as_ref()
            .map(|node| subscribers.shares_of(node))
            .unwrap_or_default(),
        node,
        outcome: filters::choice("outcome", &query.outcome, &OUTCOMES, caller.locale)?
            .map(String::from),
        since: filters::since(&query.since, caller.locale)?,
        until: filters::until(&query.until, caller.locale)?,
        before: query.before,
    };
    let ledger = caller.ledger();
    let mut found = ledger
        .search_items(&search, request::limit(query.limit).min(1000) as usize)
        .await?;
    for index in 0..found.items.len() {
        let item = &found.items[index];
        // The list is newest first, so the later versions on this page come before the item.
        let later_versions: Vec<_> = found.items[..index]
            .iter()
            .filter(|later| later.path == item.path && later.share == item.share)
            .cloned()
            .collect();
        found.items[index].lacking = subscribers.missing_receipts(item, &later_versions);
    }
    Ok(Json(found))
}

/// A transfer with its other versions and its way through relays.
#[derive(Serialize, ToSchema)]
pub(crate) struct TransferDetail {
    #[serde(flatten)]
    pub(crate) item: LedgerItem,
    /// The latest other changes of the same path.
    pub(crate) versions: Vec<LedgerItem>,
    /// If the share is a relay's: the transfer that brought the file to the relay.
    pub(crate) upstream: Option<RelayHop>,
    /// The transfers in which relays have passed the file on, nearer ones first.
    pub(crate) relayed: Vec<LedgerItem>,
}

/// Returns one transfer: who has it, who does not, and why.
#[utoipa::path(get, path = "/transfers/{id}", operation_id = "transfer", responses((status = OK, body = TransferDetail)))]
pub(crate) async fn one(caller: ViewerCaller, Path(id): Path<i64>) -> JsonReply<TransferDetail> {
    let ledger = caller.ledger();
    let unknown = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            caller.locale.say("The ledger has no such transfer."),
        )
    };
    let (mut item, versions) = ledger.item(id).await?.ok_or_else(unknown)?;
    let subscribers = SubscriberStates::as_seen_by(&caller).await?;
    item.lacking = subscribers.missing_receipts(&item, &versions);

    let hop = RelayHop::from(&item);
    let mut relayed = Vec::new();
    for (_, next) in ledger.downstream([hop.clone()]).await? {
        if let Some((mut item, versions)) = ledger.item(next.id).await? {
            item.lacking = subscribers.missing_receipts(&item, &versions);
            relayed.push(item);
        }
    }
    Ok(Json(TransferDetail {
        upstream: ledger.upstream(&hop).await?,
        item,
        versions,
        relayed,
    }))
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct TotalQuery {
    pub(crate) share: String,
    pub(crate) node: String,
    /// The first day. The default is 30 days before the last.
    pub(crate) since: String,
    /// The last day. The default is today.
    pub(crate) until: String,
    pub(crate) limit: Option<u32>,
}

/// Returns how many totals an answer may have.
pub(crate) fn totals_limit(query: &TotalQuery) -> u32 {
    request::limit(query.limit.or(Some(1000)))
}

/// Returns for each day and share what was announced, and what each node saved. Newest first.
#[utoipa::path(get, path = "/totals", params(TotalQuery), responses((status = OK, body = Vec<PeriodTotal>)))]
pub(crate) async fn totals(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<TotalQuery>,
) -> JsonReply<Vec<PeriodTotal>> {
    let days = filters::days(&query.since, &query.until, caller.locale)?;
    let share = filters::share(&query.share, &caller)
        .await?
        .map(|share| share.to_string());
    let node = filters::node(&query.node, caller.locale)?.map(|node| node.to_string());
    let limit = totals_limit(&query);
    let totals = caller
        .ledger()
        .daily_totals(days, share.as_deref(), node.as_deref(), limit)
        .await?;
    Ok(Json(totals))
}

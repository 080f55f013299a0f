//! The ledger's questions: where is this file, who has it, who does not, and why.

use axum::{Json, extract::Path};
use chrono::{Days, Utc};
use serde::{Deserialize, Serialize};
use towpath_node::api::{Query, Refusal, optional};
use towpath_wire::{RelPath, Selector, health::SubscriptionHealth};
use towpath_words::Voice;
use utoipa::{IntoParams, ToSchema};

use super::{
    Reply,
    nodes::{self, Node},
};
use crate::{
    console::{access::Viewer, ask},
    ledger::{Exception, Found, Item, ItemSearch, Total},
};

pub(crate) const OUTCOMES: [&str; 5] = ["saved", "unchanged", "superseded", "retrying", "parked"];

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct TransferQuery {
    /// The start of a file's name or path, or of a table's name, in any letter case. `*` is anything.
    pub(crate) text: String,
    pub(crate) share: String,
    /// A node that has sent a receipt for it.
    pub(crate) node: String,
    /// saved, unchanged, superseded, retrying or parked.
    pub(crate) outcome: String,
    /// A time with its offset, a time or day in the monitor's zone, or how long ago, such as `2h`.
    pub(crate) since: String,
    pub(crate) until: String,
    /// From the answer before.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Files and batches of rows with their deliveries, newest first.
#[utoipa::path(get, path = "/transfers", params(TransferQuery), responses((status = OK, body = Found)))]
pub(crate) async fn search(caller: Viewer, Query(asked): Query<TransferQuery>) -> Reply<Found> {
    if !asked.outcome.is_empty() && !OUTCOMES.contains(&asked.outcome.as_str()) {
        return Err(Refusal::mistaken(format!("an outcome is one of {}", OUTCOMES.join(", "))));
    }
    let search = ItemSearch {
        text: optional(&asked.text)?,
        share: optional(&asked.share)?,
        node: optional(&asked.node)?,
        shares_of_node: Vec::new(),
        outcome: optional(&asked.outcome)?,
        since: ask::moment(&asked.since, caller.voice)?,
        until: ask::moment(&asked.until, caller.voice)?,
        before: asked.before,
    };
    Ok(Json(
        caller
            .monitor
            .ledger
            .view(&caller.scope)
            .search(&search, ask::limit(asked.limit).min(1000) as usize)
            .await?,
    ))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Transfer {
    #[serde(flatten)]
    pub(crate) item: Item,
    /// The subscriptions to its share that have sent no receipt for it.
    pub(crate) lacking: Vec<Lacking>,
    /// The latest other changes of the same path.
    pub(crate) versions: Vec<Item>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Lacking {
    pub(crate) node: String,
    pub(crate) subscription: String,
    pub(crate) why: String,
    /// It is not waiting for it.
    pub(crate) is_settled: bool,
}

/// One transfer: who has it, who does not, and why.
#[utoipa::path(get, path = "/transfers/{id}", operation_id = "transfer", responses((status = OK, body = Transfer)))]
pub(crate) async fn one(caller: Viewer, Path(id): Path<i64>) -> Reply<Transfer> {
    let (item, versions) = caller
        .monitor
        .ledger
        .view(&caller.scope)
        .item(id)
        .await?
        .ok_or_else(|| Refusal::unknown(format!("transfer {id}")))?;
    let (Json(all), mut lacking) = (nodes::list(caller.clone()).await, Vec::new());
    for node in &all {
        for one in node
            .health
            .subscriptions
            .iter()
            .filter(|one| one.from == item.share && !has_receipt(&item, node, one))
        {
            let (why, is_settled) = why_lacking(&item, &versions, node, one, caller.voice);
            lacking.push(Lacking {
                node: node.name.clone(),
                subscription: one.name.clone(),
                why,
                is_settled,
            });
        }
    }
    Ok(Json(Transfer { item, lacking, versions }))
}

fn has_receipt(item: &Item, node: &Node, subscription: &SubscriptionHealth) -> bool {
    item.deliveries
        .iter()
        .any(|delivery| delivery.node == node.name && delivery.subscription == subscription.name)
}

fn why_lacking(
    item: &Item,
    versions: &[Item],
    node: &Node,
    one: &SubscriptionHealth,
    voice: Voice,
) -> (String, bool) {
    let selector = Selector::new(one.filter.clone()).ok().filter(|_| item.op != "rows");
    let is_left_out =
        selector.zip(RelPath::new(&item.path).ok()).is_some_and(|(selector, path)| !selector.selects(&path));
    let settled = |phrase: &str| (phrase.to_owned(), true);
    if is_left_out {
        settled(voice.say("Its filter leaves this file out."))
    } else if let Some(group) =
        one.group.as_ref().filter(|_| item.deliveries.iter().any(|other| !other.has_failed()))
    {
        settled(&voice.count("It is in the group {n}, and one member is enough.", group))
    } else if versions.iter().any(|later| later.id > item.id && has_receipt(later, node, one))
        && item.op != "rows"
    {
        settled(voice.say("A later version took its place."))
    } else if node.state == nodes::SILENT {
        (voice.count("The node has been silent since {n}.", voice.time(node.heard_at)), false)
    } else if let Some(problem) = one.problems.first().filter(|_| crate::alerts::readings::is_stalled(one)) {
        (problem.clone(), false)
    } else if one.position >= item.seq && one.backlog == 0 {
        settled(voice.say("It has passed this point without a receipt: the receipt was lost, or it started later. Verify it to be sure."))
    } else {
        (voice.count("It is on its way, with {n} in the backlog.", one.backlog), false)
    }
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ExceptionQuery {
    pub(crate) node: String,
    /// Only those that are not over.
    pub(crate) open: bool,
    pub(crate) until: String,
    pub(crate) limit: Option<u32>,
}

/// Failed transfers, differences and broker outages, each with how it was handled. Newest first.
#[utoipa::path(get, path = "/exceptions", params(ExceptionQuery), responses((status = OK, body = Vec<Exception>)))]
pub(crate) async fn exceptions(caller: Viewer, Query(asked): Query<ExceptionQuery>) -> Reply<Vec<Exception>> {
    let (node, until) = (optional(&asked.node)?, ask::moment(&asked.until, caller.voice)?);
    Ok(Json(
        caller
            .monitor
            .ledger
            .view(&caller.scope)
            .exceptions(node.as_ref(), asked.open, until, ask::limit(asked.limit))
            .await?,
    ))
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

/// For each day and share, what was announced and what each node saved. Newest first.
#[utoipa::path(get, path = "/totals", params(TotalQuery), responses((status = OK, body = Vec<Total>)))]
pub(crate) async fn totals(
    Viewer { monitor, voice, scope, .. }: Viewer,
    Query(asked): Query<TotalQuery>,
) -> Reply<Vec<Total>> {
    let last = voice.day(ask::moment(&asked.until, voice)?.unwrap_or_else(Utc::now));
    let first = ask::moment(&asked.since, voice)?.map_or(last - Days::new(30), |since| voice.day(since));
    let [share, node] =
        [&asked.share, &asked.node].map(|text| Some(text.trim()).filter(|text| !text.is_empty()));
    Ok(Json(
        monitor
            .ledger
            .view(&scope)
            .daily([first, last], share, node, ask::limit(asked.limit.or(Some(1000))))
            .await?,
    ))
}

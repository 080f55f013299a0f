//! The catalogue, and who may have what. Each caller sees only what concerns its organisation, unless it is an admin.

use std::collections::BTreeMap;

use axum::{Json, extract::Path, http::StatusCode};
use serde::{Deserialize, Serialize};
use towpath_cargo::{Message, Routes, split};
use towpath_node::api::{Answer, Query, Refusal, optional, parsed};
use towpath_wire::trust::{Catalogue, Event, Search};
use utoipa::{IntoParams, ToSchema};

use super::Reply;
use crate::{
    Asked,
    console::{
        access::{Operator, Viewer},
        ask::{self, Body},
        filters,
    },
    directory::{AuditSearch, Branch, MemberView, Outcome, RequestView, RightView, ShareView},
};

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct CatalogueQuery {
    /// Words that must all be in its name, title, description, metadata, patterns or columns.
    pub(crate) text: String,
    /// It or any below it.
    pub(crate) category: String,
    pub(crate) node: String,
    /// Of the last change to its entry.
    pub(crate) since: String,
    pub(crate) until: String,
    /// The last share of the answer before.
    pub(crate) after: String,
    pub(crate) limit: Option<u32>,
}

/// The shares that the caller's organisation has or may request, by name.
#[utoipa::path(get, path = "/catalogue", params(CatalogueQuery), responses((status = OK, body = Object)))]
pub(crate) async fn catalogue(caller: Viewer, Query(asked): Query<CatalogueQuery>) -> Reply<Catalogue> {
    let search = Search {
        category: optional(&asked.category)?,
        node: optional(&asked.node)?,
        since: filters::since(&asked.since, caller.voice)?,
        until: filters::until(&asked.until, caller.voice)?,
        after: optional(&asked.after)?,
        text: asked.text,
    };
    Ok(Json(caller.monitor.directory.register().catalogue(
        &caller.actor(),
        &search,
        ask::limit(asked.limit) as usize,
    )))
}

/// One of them, with the places into which the caller can subscribe to it.
#[utoipa::path(get, path = "/catalogue/{share}", responses((status = OK, body = ShareView)))]
pub(crate) async fn share(caller: Viewer, Path(share): Path<String>) -> Reply<ShareView> {
    let view = caller.monitor.directory.register().share_view(&caller.actor(), &parsed(&share)?);
    view.map(Json)
        .ok_or_else(|| Refusal::unknown(format!("share {share} that your organisation may request")))
}

/// The tree of categories, each before those below it.
#[utoipa::path(get, path = "/categories", responses((status = OK, body = Vec<Branch>)))]
pub(crate) async fn categories(caller: Viewer) -> Json<Vec<Branch>> {
    Json(caller.monitor.directory.register().branches(&caller.actor()))
}

/// The nodes that are invited or have joined.
#[utoipa::path(get, path = "/members", responses((status = OK, body = Vec<MemberView>)))]
pub(crate) async fn members(caller: Viewer) -> Json<Vec<MemberView>> {
    Json(caller.monitor.directory.register().member_views())
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct OfShare {
    pub(crate) share: String,
}

/// The requests to and from the caller's organisation.
#[utoipa::path(get, path = "/requests", params(OfShare), responses((status = OK, body = Vec<RequestView>)))]
pub(crate) async fn requests(caller: Viewer, Query(asked): Query<OfShare>) -> Reply<Vec<RequestView>> {
    Ok(Json(
        caller.monitor.directory.register().request_views(&caller.actor(), optional(&asked.share)?.as_ref()),
    ))
}

/// Who may request the shares of the caller's organisation, and groups of shares.
#[utoipa::path(get, path = "/rights", responses((status = OK, body = Vec<RightView>)))]
pub(crate) async fn rights(caller: Viewer) -> Json<Vec<RightView>> {
    Json(caller.monitor.directory.register().right_views(&caller.actor()))
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct AuditQuery {
    pub(crate) share: String,
    pub(crate) node: String,
    /// The id of the last line of the answer before.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// The changes that concern the caller's organisation, newest first. With a share and a node, that request's history.
#[utoipa::path(get, path = "/audit", params(AuditQuery), responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn audit(caller: Viewer, Query(asked): Query<AuditQuery>) -> Reply<Vec<Event>> {
    let search =
        AuditSearch { share: optional(&asked.share)?, node: optional(&asked.node)?, before: asked.before };
    Ok(Json(caller.monitor.directory.audit(&caller.actor(), &search, ask::limit(asked.limit)).await?))
}

/// Makes one change. For operators, on their own organisation's shares and requests; all else takes an admin.
#[utoipa::path(post, path = "/directory", request_body = Asked, responses(
    (status = OK, body = Outcome),
    (status = PRECONDITION_REQUIRED, body = Outcome, description = "It would end subscriptions. Send it again with `confirm`."),
))]
pub(crate) async fn change(
    caller: Operator,
    Body(asked): Body<Asked>,
) -> Answer<(StatusCode, Json<Outcome>)> {
    let outcome = caller.monitor.directory.change(asked, caller.actor()).await?;
    Ok((if outcome.is_done { StatusCode::OK } else { StatusCode::PRECONDITION_REQUIRED }, Json(outcome)))
}

/// The route tables that the monitor keeps, as CSV by name.
#[utoipa::path(get, path = "/routes", responses((status = OK, body = BTreeMap<String, String>)))]
pub(crate) async fn routes(caller: Viewer) -> Json<BTreeMap<String, String>> {
    Json(caller.monitor.directory.register().routes())
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Trial {
    csv: String,
    from: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Tried {
    to: Vec<String>,
    reasons: Vec<String>,
}

/// Who would get a message by a route table. It sends and saves nothing. For operators.
#[utoipa::path(post, path = "/routes/try", request_body = Trial, responses((status = OK, body = Tried)))]
pub(crate) async fn try_routes(
    caller: Operator,
    Body(Trial { csv, from, message }): Body<Trial>,
) -> Reply<Tried> {
    let routes = Routes::parse(&csv).map_err(|rows| Refusal::mistaken(rows.to_string()))?;
    let sender = [parsed(&from)?];
    let messages = match split(message.as_bytes()) {
        Ok(messages) => messages,
        Err(problem) => return Ok(Json(Tried { to: Vec::new(), reasons: vec![problem.to_string()] })),
    };
    let nobody = || {
        vec![caller.voice.say("Nobody would get it: it names no recipient, and no rule matches.").to_owned()]
    };
    let mut recipients = Vec::new();
    let mut all_reasons = Vec::new();
    for (number, bytes) in (1..).zip(&messages) {
        let (message, problem) = Message::read_what_can_be(bytes);
        let (to, reasons) = routes
            .choose(&message, &sender, &[])
            .map_or_else(|| (Vec::new(), nobody()), |choice| (choice.to, choice.reasons));
        let problems = problem.iter().chain(&message.warnings).map(ToString::to_string);
        let label = if messages.len() > 1 { format!("{number}: ") } else { String::new() };
        recipients.extend(to.iter().map(ToString::to_string));
        all_reasons.extend(reasons.into_iter().chain(problems).map(|reason| format!("{label}{reason}")));
    }
    Ok(Json(Tried { to: recipients, reasons: all_reasons }))
}

//! The catalogue, and who may have what. Each caller sees only what concerns its organisation, unless it is
//! an admin of the whole network.

use std::collections::BTreeMap;

use axum::{Json, extract::Path, http::StatusCode};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use towpath_cargo::{Message, split};
use towpath_node::api::{Answer, Query, Refusal};
use towpath_wire::{
    Cause,
    trust::{Catalogue, Event, Search},
};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Asked,
    console::{
        access::{AdminCaller, OperatorCaller, ViewerCaller},
        filters,
        request::{self, JsonBody, JsonReply},
    },
    directory::{
        AuditSearch, Branch, EarlierRoutes, Fields, MemberView, Outcome, RequestView, RightView,
        ShareView,
    },
};

/// Reads a filter's field, unless it is empty.
fn parse_optional<T>(text: &str, read: impl FnOnce(&str) -> Answer<T>) -> Answer<Option<T>> {
    (!text.trim().is_empty()).then(|| read(text)).transpose()
}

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
pub(crate) async fn catalogue(
    caller: ViewerCaller,
    Query(query): Query<CatalogueQuery>,
) -> JsonReply<Catalogue> {
    let read = Fields(caller.voice);
    let search = Search {
        category: parse_optional(&query.category, |text| read.category("category", text))?,
        node: filters::node(&query.node, caller.voice)?,
        since: filters::since(&query.since, caller.voice)?,
        until: filters::until(&query.until, caller.voice)?,
        after: parse_optional(&query.after, |text| read.share("after", text))?,
        text: query.text,
    };
    Ok(Json(caller.register().catalogue(
        &caller.actor(),
        &search,
        request::limit(query.limit) as usize,
    )))
}

/// One of them, with the places into which the caller can subscribe to it.
#[utoipa::path(get, path = "/catalogue/{share}", responses((status = OK, body = ShareView)))]
pub(crate) async fn share(caller: ViewerCaller, Path(share): Path<String>) -> JsonReply<ShareView> {
    let share = Fields(caller.voice).share("share", &share)?;
    let view = caller.register().share_view(&caller.actor(), &share);
    let why = caller.voice.count(
        "there is no share {n} that your organisation may request",
        share,
    );
    view.map(Json)
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, why))
}

/// The tree of categories, each before those below it.
#[utoipa::path(get, path = "/categories", responses((status = OK, body = Vec<Branch>)))]
pub(crate) async fn categories(caller: ViewerCaller) -> Json<Vec<Branch>> {
    Json(caller.register().branches(&caller.actor()))
}

/// The nodes that are invited or have joined. A caller with an organisation gets only its own.
#[utoipa::path(get, path = "/members", responses((status = OK, body = Vec<MemberView>)))]
pub(crate) async fn members(caller: ViewerCaller) -> Json<Vec<MemberView>> {
    Json(caller.register().member_views(&caller.actor(), Utc::now()))
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ShareFilter {
    pub(crate) share: String,
}

/// The requests to and from the caller's organisation.
#[utoipa::path(get, path = "/requests", params(ShareFilter), responses((status = OK, body = Vec<RequestView>)))]
pub(crate) async fn requests(
    caller: ViewerCaller,
    Query(query): Query<ShareFilter>,
) -> JsonReply<Vec<RequestView>> {
    let share = filters::share(&query.share, &caller).await?;
    Ok(Json(
        caller
            .register()
            .request_views(&caller.actor(), share.as_ref()),
    ))
}

/// Who may request the shares of the caller's organisation, by their names or through groups of shares.
#[utoipa::path(get, path = "/rights", responses((status = OK, body = Vec<RightView>)))]
pub(crate) async fn rights(caller: ViewerCaller) -> Json<Vec<RightView>> {
    Json(caller.register().right_views(&caller.actor()))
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
pub(crate) async fn audit(
    caller: ViewerCaller,
    Query(query): Query<AuditQuery>,
) -> JsonReply<Vec<Event>> {
    let search = AuditSearch {
        share: filters::share(&query.share, &caller).await?,
        node: filters::node(&query.node, caller.voice)?,
        before: query.before,
    };
    Ok(Json(
        caller
            .monitor
            .directory
            .audit(&caller.actor(), &search, request::limit(query.limit))
            .await?,
    ))
}

/// Makes one change. For operators, on their own organisation's shares and requests; all else takes an admin.
#[utoipa::path(post, path = "/directory", request_body = Asked, responses(
    (status = OK, body = Outcome),
    (status = PRECONDITION_REQUIRED, body = Outcome, description = "It would end subscriptions, or has `warnings`. Send it again with `confirm`."),
    (status = CONFLICT, description = "It is not possible now, or the thing is no longer as `seen`."),
))]
pub(crate) async fn change(
    caller: OperatorCaller,
    JsonBody(change): JsonBody<Asked>,
) -> Answer<(StatusCode, Json<Outcome>)> {
    let outcome = caller
        .monitor
        .directory
        .change(change, caller.actor())
        .await?;
    Ok((
        if outcome.is_done {
            StatusCode::OK
        } else {
            StatusCode::PRECONDITION_REQUIRED
        },
        Json(outcome),
    ))
}

/// The route tables that the monitor keeps, as CSV by name. An organisation gets those that its mailboxes use.
#[utoipa::path(get, path = "/routes", responses((status = OK, body = BTreeMap<String, String>)))]
pub(crate) async fn routes(caller: ViewerCaller) -> Json<BTreeMap<String, String>> {
    let tables = caller.register().route_tables(&caller.actor());
    Json(
        tables
            .into_iter()
            .map(|table| (table.name, table.csv))
            .collect(),
    )
}

/// The versions that route tables had before, newest first. For admins; one with an organisation gets none.
#[utoipa::path(get, path = "/routes/versions", responses((status = OK, body = Vec<EarlierRoutes>)))]
pub(crate) async fn earlier_routes(caller: AdminCaller) -> JsonReply<Vec<EarlierRoutes>> {
    Ok(Json(
        caller
            .monitor
            .directory
            .earlier_routes(&caller.actor())
            .await?,
    ))
}

/// The CSV of one of those. For admins.
#[utoipa::path(get, path = "/routes/versions/{name}/{id}", responses((status = OK, body = String)))]
pub(crate) async fn earlier_csv(
    caller: AdminCaller,
    Path((name, id)): Path<(String, i64)>,
) -> Answer<String> {
    let csv = caller
        .monitor
        .directory
        .earlier_csv(&caller.actor(), &name, id)
        .await?;
    let why = caller
        .voice
        .say("there is no such version of a route table");
    csv.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, why))
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct RouteTest {
    csv: String,
    from: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RouteTestResult {
    to: Vec<String>,
    reasons: Vec<String>,
}

/// Who would get a message by a route table. Rules for the sender's aliases count too. It sends and saves nothing. For operators.
#[utoipa::path(post, path = "/routes/try", request_body = RouteTest, responses((status = OK, body = RouteTestResult)))]
pub(crate) async fn try_routes(
    caller: OperatorCaller,
    JsonBody(RouteTest { csv, from, message }): JsonBody<RouteTest>,
) -> JsonReply<RouteTestResult> {
    let voice = caller.voice;
    let routes = Fields(voice).routes(&csv)?;
    let from = Fields(voice).address("from", &from)?;
    let sender = caller.register().sender_addresses(&caller.actor(), from);
    let messages = match split(message.as_bytes()) {
        Ok(messages) => messages,
        Err(problem) => {
            return Ok(Json(RouteTestResult {
                to: Vec::new(),
                reasons: vec![voice.cause(&Cause::shown(&problem))],
            }));
        }
    };
    let nobody = || {
        vec![
            caller
                .voice
                .say("Nobody would get it: it names no recipient, and no rule matches.")
                .into(),
        ]
    };
    let mut recipients = Vec::new();
    let mut all_reasons = Vec::new();
    for (number, bytes) in (1..).zip(&messages) {
        let (message, problem) = Message::read_what_can_be(bytes);
        let (to, reasons) = routes.choose(&message, &sender, &[]).map_or_else(
            || (Vec::new(), nobody()),
            |choice| (choice.to, choice.reasons),
        );
        let problems = problem
            .iter()
            .chain(&message.warnings)
            .map(|one| voice.cause(&Cause::shown(one)));
        let reasons = reasons.iter().map(|reason| voice.cause(reason));
        let label = if messages.len() > 1 {
            format!("{number}: ")
        } else {
            String::new()
        };
        recipients.extend(to.iter().map(ToString::to_string));
        all_reasons.extend(
            reasons
                .chain(problems)
                .map(|reason| format!("{label}{reason}")),
        );
    }
    Ok(Json(RouteTestResult {
        to: recipients,
        reasons: all_reasons,
    }))
}

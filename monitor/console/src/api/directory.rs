//! The API for the catalogue of shares, and for who may have which share. A caller sees only what
//! concerns its organisation, unless it is an admin of the whole network.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use chrono::Utc;
use serde::Deserialize;
use towpath_http::api::{ApiError, ApiResult, QueryParameters};
use towpath_registry::{
    AuditSearch, CategoryView, FieldParser, MemberView, RegistryChangeOutcome,
    RegistryChangeRequest, RequestView, RightView, ShareView,
};
use towpath_wire::trust::{AuditEvent, CatalogueResults, CatalogueSearch};
use utoipa::IntoParams;

use crate::access::{OperatorCaller, ViewerCaller};
use crate::filters;
use crate::request::{self, JsonBody, JsonReply};

/// Parses a filter's field, unless it is empty.
fn parse_optional<T>(text: &str, parse: impl FnOnce(&str) -> ApiResult<T>) -> ApiResult<Option<T>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    parse(text).map(Some)
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct CatalogueQuery {
    /// Words that must all be in the share's name, title, description, metadata, patterns or
    /// columns.
    pub(crate) text: String,
    /// The share is in this category, or in one below it.
    pub(crate) category: String,
    pub(crate) node: String,
    /// The share's entry was last changed between `since` and `until`.
    pub(crate) since: String,
    pub(crate) until: String,
    /// The last share of the previous page.
    pub(crate) after: String,
    pub(crate) limit: Option<u32>,
}

/// Lists the shares that the caller's organisation has or may request, by name.
#[utoipa::path(get, path = "/catalogue", params(CatalogueQuery), responses((status = OK, body = Object)))]
pub(crate) async fn catalogue(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<CatalogueQuery>,
) -> JsonReply<CatalogueResults> {
    let read = FieldParser(caller.locale);
    let search = CatalogueSearch {
        category: parse_optional(&query.category, |text| read.category("category", text))?,
        node: filters::node(&query.node, caller.locale)?,
        since: filters::since(&query.since, caller.locale)?,
        until: filters::until(&query.until, caller.locale)?,
        after: parse_optional(&query.after, |text| read.share("after", text))?,
        text: query.text,
    };
    let limit = request::limit(query.limit) as usize;
    let found = caller.registry().catalogue(&caller.actor(), &search, limit);
    Ok(Json(found))
}

/// Returns one share of the catalogue, with the places into which the caller can subscribe to it.
#[utoipa::path(get, path = "/catalogue/{share}", responses((status = OK, body = ShareView)))]
pub(crate) async fn share(caller: ViewerCaller, Path(share): Path<String>) -> JsonReply<ShareView> {
    let share = FieldParser(caller.locale).share("share", &share)?;
    let view = caller.registry().share_view(&caller.actor(), &share);
    let why = caller.locale.count(
        "there is no share {n} that your organisation may request",
        share,
    );
    view.map(Json)
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, why))
}

/// Lists the tree of categories, each before those below it.
#[utoipa::path(get, path = "/categories", responses((status = OK, body = Vec<CategoryView>)))]
pub(crate) async fn categories(caller: ViewerCaller) -> Json<Vec<CategoryView>> {
    Json(caller.registry().category_views(&caller.actor()))
}

/// Lists the nodes that are invited or have joined. A caller with an organisation gets only its
/// own.
#[utoipa::path(get, path = "/members", responses((status = OK, body = Vec<MemberView>)))]
pub(crate) async fn members(caller: ViewerCaller) -> Json<Vec<MemberView>> {
    Json(caller.registry().member_views(&caller.actor(), Utc::now()))
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ShareFilter {
    pub(crate) share: String,
}

/// Lists the requests for shares to and from the caller's organisation.
#[utoipa::path(get, path = "/requests", params(ShareFilter), responses((status = OK, body = Vec<RequestView>)))]
pub(crate) async fn requests(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<ShareFilter>,
) -> JsonReply<Vec<RequestView>> {
    let share = filters::share(&query.share, &caller).await?;
    let requests = caller
        .registry()
        .request_views(&caller.actor(), share.as_ref());
    Ok(Json(requests))
}

/// Lists who may request the shares of the caller's organisation, by their names or through groups
/// of shares.
#[utoipa::path(get, path = "/rights", responses((status = OK, body = Vec<RightView>)))]
pub(crate) async fn rights(caller: ViewerCaller) -> Json<Vec<RightView>> {
    Json(caller.registry().right_views(&caller.actor()))
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct AuditQuery {
    pub(crate) share: String,
    pub(crate) node: String,
    /// The id of the last line of the previous page.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Lists the changes that concern the caller's organisation, newest first. With a share and a node,
/// it is the history of that request.
#[utoipa::path(get, path = "/audit", params(AuditQuery), responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn audit(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<AuditQuery>,
) -> JsonReply<Vec<AuditEvent>> {
    let search = AuditSearch {
        share: filters::share(&query.share, &caller).await?,
        node: filters::node(&query.node, caller.locale)?,
        before: query.before,
    };
    let limit = request::limit(query.limit);
    let registry = &caller.services.registry;
    let events = registry
        .search_audit_log(&caller.actor(), &search, limit)
        .await?;
    Ok(Json(events))
}

/// Makes one change to the directory. For operators, on their own organisation's shares and
/// requests; all else takes an admin.
#[utoipa::path(post, path = "/directory", request_body = RegistryChangeRequest, responses(
    (status = OK, body = RegistryChangeOutcome),
    (status = PRECONDITION_REQUIRED, body = RegistryChangeOutcome, description = "It would end subscriptions, or has `warnings`. Send it again with `confirm`."),
    (status = CONFLICT, description = "It is not possible now, or the thing is no longer as `seen`."),
))]
pub(crate) async fn change(
    caller: OperatorCaller,
    JsonBody(change): JsonBody<RegistryChangeRequest>,
) -> ApiResult<(StatusCode, Json<RegistryChangeOutcome>)> {
    let outcome = caller
        .services
        .registry
        .change(change, caller.actor())
        .await?;
    let status = if outcome.is_done {
        StatusCode::OK
    } else {
        StatusCode::PRECONDITION_REQUIRED
    };
    Ok((status, Json(outcome)))
}

//! The HTTP API of shares: upload and delete files, list files, and read rows.
//!
//! The name and the doc comment of each handler, and the comments on parameters, are published in
//! the OpenAPI document.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use towpath_config::{ApiTokens, SecretText};
use towpath_http::api::{
    ApiError, ApiResult, QueryParameters, Upload, has_token, parse_optional_parameter,
    parse_parameter, refuse_conditions,
};
use towpath_node::Node;
use towpath_wire::{
    Body, Filter, JournalOffset, ListRequest, Message, RelPath, RowQuery, Selector, StreamOffset,
};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::files::FolderShare;
use crate::files::upload::FileWriteOutcome;
use crate::shares::RunningShares;

/// Adds the routes to the node's listener.
pub(crate) fn mount(node: &Node, shares: &RunningShares) {
    // OpenAPI cannot say that a parameter may hold slashes. So the write handlers get a wildcard
    // route, and are added to the document separately.
    let (schemas, paths, write_handlers) = routes!(put, delete);
    let mut router = OpenApiRouter::new()
        .routes(routes!(files))
        .routes(routes!(tables))
        .routes(routes!(rows))
        .routes(routes!(changes))
        .route("/shares/{share}/files/{*path}", write_handlers);
    let document = router.get_openapi_mut();
    document.paths.merge(paths);
    document
        .components
        .get_or_insert_default()
        .schemas
        .extend(schemas);

    let router = router.with_state(shares.clone());
    let shares = shares.clone();
    node.listener
        .mount_api(router, move |headers| has_any_token(&shares, headers));
}

#[derive(Serialize, ToSchema)]
#[schema(as = Written)]
struct WriteResponse {
    /// `announced` once the change is in the journal. `settling` if it is on disk, and the journal has yet to take it.
    stage: &'static str,
    /// Of the notice and its receipts.
    seq: Option<u64>,
    /// Of the file, in hex.
    blake3: Option<String>,
}

/// Puts the body into the share's folder, whole or not at all. It needs the `write_token`.
#[utoipa::path(put, path = "/shares/{share}/files/{path}",
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, body = WriteResponse),
        (status = OK, body = WriteResponse, description = "The path has these bytes already."),
        (status = ACCEPTED, body = WriteResponse,
            description = "It is on disk, and is announced when it has settled."),
        (status = CONFLICT, description = "A folder or file is in the way."),
        (status = PAYLOAD_TOO_LARGE, description = "It is larger than the share's `max_upload`."),
        (status = UNPROCESSABLE_ENTITY, description = "The share leaves this path out."),
        (status = SERVICE_UNAVAILABLE, description = "The share is halted."),
    ))]
async fn put(
    State(shares): State<RunningShares>,
    Path((share, path)): Path<(String, String)>,
    headers: HeaderMap,
    body: Upload,
) -> ApiResult<Response> {
    let share = writable_folder(&shares, &share, &headers)?;
    let result = share.uploads.put(parse_path(&path)?, body).await?;
    Ok(write_response(result, StatusCode::CREATED))
}

/// Removes a file from the share's folder. Doing so again changes nothing. It needs the `write_token`.
#[utoipa::path(delete, path = "/shares/{share}/files/{path}",
    responses((status = OK, body = WriteResponse), (status = ACCEPTED, body = WriteResponse)))]
async fn delete(
    State(shares): State<RunningShares>,
    Path((share, path)): Path<(String, String)>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let share = writable_folder(&shares, &share, &headers)?;
    refuse_conditions(&headers)?;
    let result = share.uploads.delete(parse_path(&path)?).await?;
    Ok(write_response(result, StatusCode::OK))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListFilesParams {
    /// With `seq` and `began`, the `next` of the page before. Without it, the list starts at the beginning.
    epoch: String,
    seq: u64,
    began: u64,
    /// The highest `seq` that a notice of that epoch has brought.
    heard: u64,
    /// Whether small files should ride in the page.
    content: bool,
    /// Topics, with commas between.
    topics: String,
}

/// A `page` message: what has changed in a folder after a position. It needs the `read_token`.
#[utoipa::path(get, path = "/shares/{share}/files", params(ListFilesParams),
    responses((status = OK, body = Object)))]
async fn files(
    State(shares): State<RunningShares>,
    Path(name): Path<String>,
    headers: HeaderMap,
    params: ApiResult<QueryParameters<ListFilesParams>>,
) -> ApiResult<Response> {
    let share = shares.folders.get(&name);
    let share = authorize(share, &headers, "folder's read_token", |share| {
        &share.tokens().read
    })?;
    let QueryParameters(params) = params?;
    let filter = Filter {
        topics: params
            .topics
            .split_terminator(',')
            .map(str::to_owned)
            .collect(),
        ..Filter::default()
    };
    Selector::new(filter.clone()).map_err(|why| ApiError::bad_request(why.to_string()))?;
    let after = parse_optional_parameter(&params.epoch)?.map(|epoch| JournalOffset {
        epoch,
        seq: params.seq,
        listing_start_seq: params.began,
    });
    let list = ListRequest {
        after,
        highest_seen_seq: params.heard,
        inline_content: params.content,
        ..ListRequest::new(parse_parameter(&name)?, filter)
    };
    let page = share.lister.page(&shares.node.name, &list).await?;
    message_response(&shares.node, Body::JournalPage(page))
}

/// An `extract` message with each table's columns and key. It needs the `read_token`.
#[utoipa::path(get, path = "/shares/{share}/tables", responses((status = OK, body = Object)))]
async fn tables(
    State(shares): State<RunningShares>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    query_rows(&shares, &name, &headers, Ok(RowQuery::Tables)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct TablePageParams {
    /// The `next` of the page before.
    from: Option<String>,
}

/// An `extract` message with a table's next rows, as they were at its `mark`. It needs the `read_token`.
#[utoipa::path(get, path = "/shares/{share}/tables/{table}", params(TablePageParams),
    responses((status = OK, body = Object)))]
async fn rows(
    State(shares): State<RunningShares>,
    Path((name, table)): Path<(String, String)>,
    headers: HeaderMap,
    params: ApiResult<QueryParameters<TablePageParams>>,
) -> ApiResult<Response> {
    let query =
        params.map(|QueryParameters(TablePageParams { from })| RowQuery::Page { table, from });
    query_rows(&shares, &name, &headers, query).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ChangesParams {
    /// With `seq`, the mark at which the caller stands.
    epoch: String,
    seq: u64,
}

/// An `extract` message with the batches of rows that follow a mark. It needs the `read_token`.
#[utoipa::path(get, path = "/shares/{share}/changes", params(ChangesParams),
    responses((status = OK, body = Object)))]
async fn changes(
    State(shares): State<RunningShares>,
    Path(name): Path<String>,
    headers: HeaderMap,
    params: ApiResult<QueryParameters<ChangesParams>>,
) -> ApiResult<Response> {
    let query = params.and_then(|QueryParameters(ChangesParams { epoch, seq })| {
        let after = StreamOffset {
            epoch: parse_parameter(&epoch)?,
            seq,
        };
        Ok(RowQuery::Changes {
            after,
            max_seq: None,
        })
    });
    query_rows(&shares, &name, &headers, query).await
}

/// Runs a row query. A mistake in `query` is reported only to a caller who has the token.
async fn query_rows(
    shares: &RunningShares,
    name: &str,
    headers: &HeaderMap,
    query: ApiResult<RowQuery>,
) -> ApiResult<Response> {
    let share = shares.tables.get(name);
    let share = authorize(share, headers, "tables' read_token", |share| {
        &share.tokens().read
    })?;
    let query = query?;
    if let RowQuery::Page { table, .. } = &query
        && !share.has_table(table)
    {
        return Err(ApiError::not_found(format!(
            "table {table:.200} in the share"
        )));
    }
    let unavailable = |error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"));
    let result = share.server.query(&query).await.map_err(unavailable)?;
    message_response(&shares.node, Body::RowResult(result))
}

/// Returns whether the request carries a token of any share.
fn has_any_token(shares: &RunningShares, headers: &HeaderMap) -> bool {
    let folders = shares.folders.members();
    let tables = shares.tables.members();
    let folder_tokens = folders.iter().map(|share| share.tokens());
    let table_tokens = tables.iter().map(|share| share.tokens());
    folder_tokens
        .chain(table_tokens)
        .flat_map(ApiTokens::all)
        .any(|token| has_token(headers, token))
}

fn writable_folder(
    shares: &RunningShares,
    name: &str,
    headers: &HeaderMap,
) -> ApiResult<Arc<FolderShare>> {
    let share = shares.folders.get(name);
    authorize(share, headers, "folder's write_token", |share| {
        &share.tokens().write
    })
}

/// Returns the share if the request carries its token. A caller without the token does not learn
/// whether the share exists.
fn authorize<T>(
    share: Option<T>,
    headers: &HeaderMap,
    token_name: &str,
    token_of: fn(&T) -> &Option<SecretText>,
) -> ApiResult<T> {
    if let Some(share) = share
        && let Some(token) = token_of(&share)
        && has_token(headers, token)
    {
        return Ok(share);
    }
    Err(ApiError::new(
        StatusCode::UNAUTHORIZED,
        format!("send the {token_name} as Authorization: Bearer"),
    ))
}

fn parse_path(text: &str) -> ApiResult<RelPath> {
    RelPath::new(text).map_err(|why| ApiError::bad_request(why.to_string()))
}

/// `changed_status` is the status for a write that changed the folder and is in the journal.
fn write_response(result: FileWriteOutcome, changed_status: StatusCode) -> Response {
    let (status, stage) = match (result.is_change, result.seq) {
        (true, None) => (StatusCode::ACCEPTED, "settling"),
        (true, Some(_)) => (changed_status, "announced"),
        (false, _) => (StatusCode::OK, "announced"),
    };
    let body = WriteResponse {
        stage,
        seq: result.seq,
        blake3: result.hash.map(|hash| hash.to_string()),
    };
    (status, Json(body)).into_response()
}

/// Responds with the same JSON that a message with this body has on the broker.
fn message_response(node: &Node, body: Body) -> ApiResult<Response> {
    let json = towpath_wire::to_json(&Message::new(node.name.clone(), None, body))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

//! Shares over HTTP. Each handler's comment is its text in the OpenAPI document.

use axum::{
    Json,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use towpath_config::{Secret, Tokens};
use towpath_node::{
    Node,
    api::{Answer, Query, Refusal, Upload, bears, optional, parsed, unconditional},
};
use towpath_wire::{Body, Filter, List, Mark, Message, Position, RelPath, Selector, Want};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{RunningShares, files::WriteResult};

pub(crate) fn mount(node: &Node, shares: &RunningShares) {
    let (schemas, paths, writing) = routes!(put, delete);
    let mut handlers = OpenApiRouter::new()
        .routes(routes!(files))
        .routes(routes!(tables))
        .routes(routes!(rows))
        .routes(routes!(changes))
        .route("/shares/{share}/files/{*path}", writing);
    // OpenAPI has no way to say that a parameter may hold slashes.
    let document = handlers.get_openapi_mut();
    document.paths.merge(paths);
    document
        .components
        .get_or_insert_default()
        .schemas
        .extend(schemas);
    let known = shares.clone();
    node.listener
        .mount_api(handlers.with_state(shares.clone()), move |headers| {
            known.accepts_token(headers)
        });
}

impl RunningShares {
    fn accepts_token(&self, headers: &HeaderMap) -> bool {
        let (folders, tables) = (self.folders.members(), self.tables.members());
        let all = folders
            .iter()
            .map(|one| one.tokens())
            .chain(tables.iter().map(|one| one.tokens()));
        all.flat_map(Tokens::all).any(|token| bears(headers, token))
    }
}

/// A caller without the token does not learn whether there is such a share.
fn authorize<T>(
    share: Option<T>,
    headers: &HeaderMap,
    key: &str,
    token: fn(&T) -> &Option<Secret>,
) -> Answer<T> {
    share
        .filter(|share| {
            token(share)
                .as_ref()
                .is_some_and(|token| bears(headers, token))
        })
        .ok_or_else(|| {
            Refusal::new(
                StatusCode::UNAUTHORIZED,
                format!("send the {key} as Authorization: Bearer"),
            )
        })
}

#[derive(Serialize, ToSchema)]
struct WriteResponse {
    /// `announced` once the change is in the journal. `settling` if it is on disk, and the journal has yet to take it.
    stage: &'static str,
    /// Of the notice and its receipts.
    seq: Option<u64>,
    /// Of the file, in hex.
    blake3: Option<String>,
}

fn write_response(
    WriteResult {
        is_change,
        seq,
        hash,
    }: WriteResult,
    changed: StatusCode,
) -> Response {
    let (status, stage) = match seq {
        None if is_change => (StatusCode::ACCEPTED, "settling"),
        _ => (
            if is_change { changed } else { StatusCode::OK },
            "announced",
        ),
    };
    (
        status,
        Json(WriteResponse {
            stage,
            seq,
            blake3: hash.map(|hash| hash.to_string()),
        }),
    )
        .into_response()
}

fn parse_path(text: &str) -> Answer<RelPath> {
    RelPath::new(text).map_err(|why| Refusal::mistaken(why.to_string()))
}

/// Puts the body into the share's folder, whole or not at all. It needs the `write_token`.
#[utoipa::path(put, path = "/shares/{share}/files/{path}",
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, body = WriteResponse),
        (status = OK, body = WriteResponse, description = "The path has these bytes already."),
        (status = ACCEPTED, body = WriteResponse, description = "It is on disk, and is announced when it has settled."),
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
) -> Answer<Response> {
    let share = authorize(
        shares.folders.get(&share),
        &headers,
        "folder's write_token",
        |one| &one.tokens().write,
    )?;
    Ok(write_response(
        share.put(parse_path(&path)?, body).await?,
        StatusCode::CREATED,
    ))
}

/// Removes a file from the share's folder. Doing so again changes nothing. It needs the `write_token`.
#[utoipa::path(delete, path = "/shares/{share}/files/{path}",
    responses((status = OK, body = WriteResponse), (status = ACCEPTED, body = WriteResponse)))]
async fn delete(
    State(shares): State<RunningShares>,
    Path((share, path)): Path<(String, String)>,
    headers: HeaderMap,
) -> Answer<Response> {
    let share = authorize(
        shares.folders.get(&share),
        &headers,
        "folder's write_token",
        |one| &one.tokens().write,
    )?;
    unconditional(&headers)?;
    Ok(write_response(
        share.delete(parse_path(&path)?).await?,
        StatusCode::OK,
    ))
}

fn message_response(node: &Node, body: Body) -> Answer<Response> {
    let json = towpath_wire::to_json(&Message::new(node.name.clone(), None, body))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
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
#[utoipa::path(get, path = "/shares/{share}/files", params(ListFilesParams), responses((status = OK, body = Object)))]
async fn files(
    State(shares): State<RunningShares>,
    Path(name): Path<String>,
    headers: HeaderMap,
    asked: Answer<Query<ListFilesParams>>,
) -> Answer<Response> {
    let share = authorize(
        shares.folders.get(&name),
        &headers,
        "folder's read_token",
        |one| &one.tokens().read,
    )?;
    let Query(ListFilesParams {
        epoch,
        seq,
        began,
        heard,
        content,
        topics,
    }) = asked?;
    let topics = topics.split_terminator(',').map(str::to_owned).collect();
    let filter = Filter {
        topics,
        ..Filter::default()
    };
    Selector::new(filter.clone()).map_err(|why| Refusal::mistaken(why.to_string()))?;
    let after = optional(&epoch)?.map(|epoch| Position { epoch, seq, began });
    let list = List {
        after,
        heard,
        content,
        ..List::new(parsed(&name)?, filter)
    };
    message_response(
        &shares.node,
        Body::Page(share.page(&shares.node.name, &list).await?),
    )
}

async fn query_rows(
    shares: &RunningShares,
    name: &str,
    headers: &HeaderMap,
    want: Answer<Want>,
) -> Answer<Response> {
    let share = authorize(
        shares.tables.get(name),
        headers,
        "tables' read_token",
        |one| &one.tokens().read,
    )?;
    let want = want?;
    if let Want::Page { table, .. } = &want
        && !share.has_table(table)
    {
        return Err(Refusal::unknown(format!("table {table:.200} in the share")));
    }
    let unread = |error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"));
    message_response(
        &shares.node,
        Body::Extract(share.extract(&want).await.map_err(unread)?),
    )
}

/// An `extract` message with each table's columns and key. It needs the `read_token`.
#[utoipa::path(get, path = "/shares/{share}/tables", responses((status = OK, body = Object)))]
async fn tables(
    State(shares): State<RunningShares>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<Response> {
    query_rows(&shares, &name, &headers, Ok(Want::Tables)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct TablePageParams {
    /// The `next` of the page before.
    from: Option<String>,
}

/// An `extract` message with a table's next rows, as they were at its `mark`. It needs the `read_token`.
#[utoipa::path(get, path = "/shares/{share}/tables/{table}", params(TablePageParams), responses((status = OK, body = Object)))]
async fn rows(
    State(shares): State<RunningShares>,
    Path((name, table)): Path<(String, String)>,
    headers: HeaderMap,
    asked: Answer<Query<TablePageParams>>,
) -> Answer<Response> {
    query_rows(
        &shares,
        &name,
        &headers,
        asked.map(|Query(TablePageParams { from })| Want::Page { table, from }),
    )
    .await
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
#[utoipa::path(get, path = "/shares/{share}/changes", params(ChangesParams), responses((status = OK, body = Object)))]
async fn changes(
    State(shares): State<RunningShares>,
    Path(name): Path<String>,
    headers: HeaderMap,
    asked: Answer<Query<ChangesParams>>,
) -> Answer<Response> {
    let want = asked.and_then(|Query(ChangesParams { epoch, seq })| {
        Ok(Want::Changes {
            after: Mark {
                epoch: parsed(&epoch)?,
                seq,
            },
            upto: None,
        })
    });
    query_rows(&shares, &name, &headers, want).await
}

//! The file server. It serves the versions that notices name, and nothing else.

use std::{ops::Range, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::{StreamExt, stream};

use super::content::{Content, Unavailable};
use crate::Shares;

const PIECE: u64 = 512 << 10;

type Refusal = (StatusCode, String);

pub(crate) fn routes(shares: Shares) -> Router {
    Router::new().route("/files/{share}/{ticket}", get(download)).with_state(shares)
}

async fn download(
    State(shares): State<Shares>,
    Path((share, ticket)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let unknown = || (StatusCode::NOT_FOUND, "no notice of this node has that URL".to_owned());
    let share = shares.get(&share).ok_or_else(unknown)?;
    let hash = share.redeem(&ticket).ok_or_else(unknown)?;
    let content = share.content(&hash).await.map_err(|unavailable| match unavailable {
        Unavailable::Gone => (StatusCode::GONE, "the file was deleted or replaced".to_owned()),
        Unavailable::NotNow(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    })?;

    let size = content.size;
    let asked = headers
        .get(header::RANGE)
        .and_then(|range| http_range_header::parse_range_header(range.to_str().ok()?).ok());
    let mut response = match asked.map(|asked| asked.validate(size)).as_ref().map(|ranges| ranges.as_deref())
    {
        None | Some(Ok([_, _, ..])) => bytes(content, 0..size),
        Some(Ok([range])) if *range.start() < size => {
            let (first, last) = (*range.start(), *range.end());
            let range = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{size}"))];
            (StatusCode::PARTIAL_CONTENT, range, bytes(content, first..last + 1)).into_response()
        }
        Some(_) => (StatusCode::RANGE_NOT_SATISFIABLE, [(header::CONTENT_RANGE, format!("bytes */{size}"))])
            .into_response(),
    };
    response.headers_mut().insert(header::ACCEPT_RANGES, header::HeaderValue::from_static("bytes"));
    Ok(response)
}

fn bytes(content: Content, Range { start, end }: Range<u64>) -> Response {
    let content = Arc::new(content);
    let pieces = stream::iter((start..end).step_by(PIECE as usize)).map(move |offset| {
        let content = content.clone();
        async move { content.read(offset, PIECE.min(end - offset) as usize).await }
    });
    let headers = [
        (header::CONTENT_LENGTH, (end - start).to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    (headers, Body::from_stream(pieces.buffered(2))).into_response()
}

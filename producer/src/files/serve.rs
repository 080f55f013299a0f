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
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use towpath_node::api::bearer;
use towpath_wire::{CHUNKS_TYPE, Chunk, Name, ZSTD_TYPE, cause, compress, compresses};

use super::content::{ContentUnavailable, OpenContent};
use crate::FolderShares;

const PIECE: u64 = 512 << 10;
const SAMPLE: u64 = 32 << 10;

type DownloadRefusal = (StatusCode, String);

pub(crate) fn routes(shares: FolderShares) -> Router {
    Router::new()
        .route("/files/{share}/{ticket}", get(download))
        .route("/files/{share}/{ticket}/chunks/{offset}", get(chunks))
        .with_state(shares)
}

/// With it comes the node that downloads, if the share needs approval.
async fn content(
    shares: &FolderShares,
    share: &str,
    ticket: &str,
    headers: &HeaderMap,
) -> Result<(OpenContent, Option<Name>), DownloadRefusal> {
    let unknown = || {
        (
            StatusCode::NOT_FOUND,
            "no notice of this node has that URL".to_owned(),
        )
    };
    let share = shares
        .get(share)
        .filter(|share| share.server().is_some())
        .ok_or_else(unknown)?;
    let (hash, trust) = (share.redeem(ticket).ok_or_else(unknown)?, &share.node.trust);
    let node = bearer(headers).and_then(|pass| trust.passed(&share.id, ticket, pass));
    if trust.protects(&share.id.share) {
        if !node
            .as_ref()
            .is_some_and(|node| trust.admits(&share.id.share, node))
        {
            return Err((
                StatusCode::FORBIDDEN,
                "the share is only for the nodes that are approved for it now".into(),
            ));
        } else if let Some(why) = trust.withholds(&share.id.share) {
            return Err((StatusCode::SERVICE_UNAVAILABLE, why.into()));
        }
    }
    let scope = shares.scope(share.id.share.as_str()).ok_or_else(unknown)?;
    let content = scope
        .attribute(
            cause!("task-serving", "serving {what}", what = share.id),
            share.content(&hash),
        )
        .await;
    let content = content.map_err(|unavailable| match unavailable {
        ContentUnavailable::Gone => (StatusCode::GONE, unavailable.to_string()),
        ContentUnavailable::NotNow(why) => (StatusCode::SERVICE_UNAVAILABLE, why.into()),
    });
    Ok((content?, node))
}

async fn chunks(
    State(shares): State<FolderShares>,
    Path((share, ticket, offset)): Path<(String, String, u64)>,
    headers: HeaderMap,
) -> Result<Response, DownloadRefusal> {
    let (content, _) = content(&shares, &share, &ticket, &headers).await?;
    let list = content.chunks(offset, Chunk::PER_LIST).await;
    let list = list.map_err(|error| {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot read the file: {error}"),
        )
    })?;
    content.count_sent(list.len());
    Ok(([(header::CONTENT_TYPE, CHUNKS_TYPE)], list).into_response())
}

async fn download(
    State(shares): State<FolderShares>,
    Path((share, ticket)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, DownloadRefusal> {
    let (content, node) = content(&shares, &share, &ticket, &headers).await?;
    let (size, text) = (content.size, |name| {
        headers.get(name).and_then(|value| value.to_str().ok())
    });
    let zstd = text(header::ACCEPT).is_some_and(|accepted| accepted.contains(ZSTD_TYPE));
    let asked = text(header::RANGE).and_then(|range| {
        Some(
            http_range_header::parse_range_header(range)
                .ok()?
                .validate(size),
        )
    });
    Ok(match asked.as_ref().map(|ranges| ranges.as_deref()) {
        None | Some(Ok([_, _, ..])) => bytes(content, node, 0..size, zstd).await,
        Some(Ok([range])) if *range.start() < size => {
            let (first, last) = (*range.start(), *range.end());
            let range = [(
                header::CONTENT_RANGE,
                format!("bytes {first}-{last}/{size}"),
            )];
            (
                StatusCode::PARTIAL_CONTENT,
                range,
                bytes(content, node, first..last + 1, zstd).await,
            )
                .into_response()
        }
        Some(_) => (
            StatusCode::RANGE_NOT_SATISFIABLE,
            [(header::CONTENT_RANGE, format!("bytes */{size}"))],
        )
            .into_response(),
    })
}

async fn bytes(
    content: OpenContent,
    node: Option<Name>,
    Range { start, end }: Range<u64>,
    zstd: bool,
) -> Response {
    let zstd = zstd && is_compressible(&content, start..end).await;
    let content = Arc::new(content);
    let pieces = stream::iter((start..end).step_by(PIECE as usize)).map(move |offset| {
        let (content, encode) = (
            content.clone(),
            move |piece: Bytes| if zstd { compress(&piece) } else { piece },
        );
        let is_allowed = content.is_for(node.as_ref());
        async move {
            // A revocation ends a download that has begun.
            is_allowed
                .then_some(())
                .ok_or(std::io::ErrorKind::PermissionDenied)?;
            content
                .read(offset..end.min(offset + PIECE), encode)
                .await
                .inspect(|piece| content.count_sent(piece.len()))
        }
    });
    let headers = [
        (
            header::CONTENT_TYPE,
            if zstd {
                ZSTD_TYPE
            } else {
                "application/octet-stream"
            },
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::ACCEPT_RANGES, "bytes"),
        (header::VARY, "accept"),
    ];
    let length = (!zstd).then(|| [(header::CONTENT_LENGTH, (end - start).to_string())]);
    (headers, length, Body::from_stream(pieces.buffered(2))).into_response()
}

/// Tries samples from three places, since many formats start with a header unlike the rest.
async fn is_compressible(content: &OpenContent, Range { start, end }: Range<u64>) -> bool {
    let places = if end - start > PIECE {
        &[2, 1, 3][..]
    } else {
        &[2]
    };
    for quarters in places {
        let first = (start + (end - start) / 4 * quarters)
            .saturating_sub(SAMPLE / 2)
            .max(start);
        if content
            .read(first..end.min(first + SAMPLE), |sample| compresses(&sample))
            .await
            .unwrap_or(false)
        {
            return true;
        }
    }
    false
}

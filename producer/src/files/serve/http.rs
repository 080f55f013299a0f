//! The HTTP file server. It serves the versions that notices and listings name, and nothing else.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_range_header::parse_range_header;
use towpath_http::api::bearer_token;
use towpath_wire::{
    CHUNK_LIST_MEDIA_TYPE, Chunk, Name, ZSTD_MEDIA_TYPE, cause, compress, is_compressible,
};

use super::content::{ContentUnavailable, OpenContent};
use crate::files::FolderShares;
use crate::files::root::ShareRoot;

/// A response is read, compressed and sent in pieces of this size.
const PIECE_BYTES: u64 = 512 << 10;
/// The size of a sample that tests whether content compresses.
const SAMPLE_BYTES: u64 = 32 << 10;

type DownloadRefusal = (StatusCode, String);

pub(crate) fn routes(shares: FolderShares) -> Router {
    Router::new()
        .route("/files/{share}/{ticket}", get(download))
        .route("/files/{share}/{ticket}/chunks/{offset}", get(list_chunks))
        .with_state(shares)
}

/// Serves the whole content, or one range of it.
async fn download(
    State(shares): State<FolderShares>,
    Path((share, ticket)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, DownloadRefusal> {
    let download = AuthorizedDownload::open(&shares, &share, &ticket, &headers).await?;
    let size = download.content.size;
    let header_text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let accepts_zstd =
        header_text(header::ACCEPT).is_some_and(|types| types.contains(ZSTD_MEDIA_TYPE));
    let ranges = header_text(header::RANGE)
        .and_then(|text| parse_range_header(text).ok())
        .map(|ranges| ranges.validate(size));

    Ok(match ranges.as_ref().map(|ranges| ranges.as_deref()) {
        // HTTP lets a server ignore a request for several ranges.
        None | Some(Ok([_, _, ..])) => download.stream(0..size, accepts_zstd).await,
        Some(Ok([range])) if *range.start() < size => {
            let first = *range.start();
            let last = *range.end();
            let headers = [(
                header::CONTENT_RANGE,
                format!("bytes {first}-{last}/{size}"),
            )];
            let body = download.stream(first..last + 1, accepts_zstd).await;
            (StatusCode::PARTIAL_CONTENT, headers, body).into_response()
        }
        Some(_) => {
            let headers = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
            (StatusCode::RANGE_NOT_SATISFIABLE, headers).into_response()
        }
    })
}

/// Serves the list of the content's chunks from `offset` on, for a delta download.
async fn list_chunks(
    State(shares): State<FolderShares>,
    Path((share, ticket, offset)): Path<(String, String, u64)>,
    headers: HeaderMap,
) -> Result<Response, DownloadRefusal> {
    let download = AuthorizedDownload::open(&shares, &share, &ticket, &headers).await?;
    let list = download
        .content
        .list_chunks(offset, Chunk::MAX_PER_LIST)
        .await;
    let list = list.map_err(|error| {
        let why = format!("cannot read the file: {error}");
        (StatusCode::SERVICE_UNAVAILABLE, why)
    })?;
    download.content.count_sent(list.len());
    Ok(([(header::CONTENT_TYPE, CHUNK_LIST_MEDIA_TYPE)], list).into_response())
}

/// Content that a client has been allowed to download.
struct AuthorizedDownload {
    root: Arc<ShareRoot>,
    content: OpenContent,
    /// The node that downloads, if it has proved its name. A share that needs approval requires it.
    client: Option<Name>,
}

impl AuthorizedDownload {
    /// Checks the ticket and the client's approval, and opens the content.
    async fn open(
        shares: &FolderShares,
        share_name: &str,
        ticket: &str,
        headers: &HeaderMap,
    ) -> Result<Self, DownloadRefusal> {
        let not_found = || {
            let why = "no notice of this node has that URL";
            (StatusCode::NOT_FOUND, why.to_owned())
        };
        let share = shares
            .get(share_name)
            .filter(|share| share.items.urls.server().is_some())
            .ok_or_else(not_found)?;
        let hash = share
            .items
            .urls
            .verify_ticket(ticket)
            .ok_or_else(not_found)?;

        let id = &share.root.id;
        let trust = &share.root.node.trust;
        let client =
            bearer_token(headers).and_then(|token| trust.verify_download_token(id, ticket, token));
        if trust.protects(&id.share) {
            let is_approved = client
                .as_ref()
                .is_some_and(|client| trust.admits(&id.share, client));
            if !is_approved {
                let why = "the share is only for the nodes that are approved for it now";
                return Err((StatusCode::FORBIDDEN, why.into()));
            }
            if let Some(why) = trust.why_withheld(&id.share) {
                return Err((StatusCode::SERVICE_UNAVAILABLE, why.into()));
            }
        }

        let scope = shares.scope(id.share.as_str()).ok_or_else(not_found)?;
        let task = cause!("task-serving", "serving {what}", what = id);
        match scope
            .attribute(task, share.items.contents.open(&hash))
            .await
        {
            Ok(content) => Ok(Self {
                root: share.root.clone(),
                content,
                client,
            }),
            Err(gone @ ContentUnavailable::Gone) => Err((StatusCode::GONE, gone.to_string())),
            Err(ContentUnavailable::NotNow(why)) => {
                Err((StatusCode::SERVICE_UNAVAILABLE, why.into()))
            }
        }
    }

    fn is_still_allowed(&self) -> bool {
        let trust = &self.root.node.trust;
        let share = &self.root.id.share;
        if trust.why_withheld(share).is_some() {
            return false;
        }
        match &self.client {
            Some(client) => trust.admits(share, client),
            None => !trust.protects(share),
        }
    }

    /// Responds with a range of the content, compressed if the client accepts that and it helps.
    async fn stream(self, range: Range<u64>, accepts_zstd: bool) -> Response {
        let Range { start, end } = range;
        let is_compressed = accepts_zstd && is_worth_compressing(&self.content, start..end).await;
        let encode = move |piece: Bytes| {
            if is_compressed {
                compress(&piece)
            } else {
                piece
            }
        };
        let download = Arc::new(self);
        let offsets = (start..end).step_by(PIECE_BYTES as usize);
        let pieces = stream::iter(offsets).map(move |offset| {
            let download = download.clone();
            // Each piece is checked, so that a revocation ends a download that has begun.
            let is_allowed = download.is_still_allowed();
            async move {
                if !is_allowed {
                    return Err(io::Error::from(io::ErrorKind::PermissionDenied));
                }
                let range = offset..end.min(offset + PIECE_BYTES);
                let piece = download.content.read(range, encode).await?;
                download.content.count_sent(piece.len());
                Ok(piece)
            }
        });

        let content_type = if is_compressed {
            ZSTD_MEDIA_TYPE
        } else {
            "application/octet-stream"
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::ACCEPT_RANGES, "bytes"),
            (header::VARY, "accept"),
        ];
        let length =
            (!is_compressed).then(|| [(header::CONTENT_LENGTH, (end - start).to_string())]);
        (headers, length, Body::from_stream(pieces.buffered(2))).into_response()
    }
}

/// Tests whether a range is worth compressing. Many formats start with a header that is unlike the
/// rest, so samples come from the middle, and for a long range also from the first and third
/// quarter.
async fn is_worth_compressing(content: &OpenContent, Range { start, end }: Range<u64>) -> bool {
    let length = end - start;
    let quarters: &[u64] = if length > PIECE_BYTES {
        &[2, 1, 3]
    } else {
        &[2]
    };
    for quarter in quarters {
        let centre = start + length / 4 * quarter;
        let first = centre.saturating_sub(SAMPLE_BYTES / 2).max(start);
        let sample = first..end.min(first + SAMPLE_BYTES);
        if let Ok(true) = content.read(sample, |bytes| is_compressible(&bytes)).await {
            return true;
        }
    }
    false
}

//! Fetches content from a URL: from a Towpath producer's file server, or from any web server.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{RequestBuilder, Response, StatusCode, Url, header};
use towpath_runtime::Failure;
use towpath_wire::{Cause, Chunk, ZSTD_MEDIA_TYPE, cause};
use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::address_guard::{ForbiddenAddress, GuardedClient};
use super::fetcher::{ContentStream, Fetcher, file_gone};
use super::rate_limiter::TrafficMeter;

/// Decompressed bytes come in pieces of at most this size, however well they were compressed.
const MAX_DECOMPRESSED_PIECE: usize = 256 << 10;
/// Bounds the memory that a server can make the decoder take, to 2^22 bytes.
const MAX_ZSTD_WINDOW_LOG: u32 = 22;

/// Reads the content at one URL.
pub(crate) struct HttpFetcher {
    client: GuardedClient,
    meter: Arc<TrafficMeter>,
    target: HttpTarget,
    /// The only part of the URL that logs and receipts may show. The rest is a secret token.
    origin: String,
}

/// What an [`HttpFetcher`] requests, and how.
pub(crate) struct HttpTarget {
    pub(crate) url: Url,
    /// Shows the producer of a share that needs approval which node this is.
    pub(crate) bearer_token: Option<String>,
    /// The URL has the form that a Towpath producer gives it.
    pub(crate) is_native: bool,
    pub(crate) accepts_zstd: bool,
}

#[async_trait]
impl Fetcher for HttpFetcher {
    async fn range(&self, range: Range<u64>, size: u64) -> Result<ContentStream, Failure> {
        let mut request = self.client.client.get(self.target.url.clone());
        if self.target.accepts_zstd {
            request = request.header(header::ACCEPT, format!("{ZSTD_MEDIA_TYPE}, */*"));
        }
        if range != (0..size) {
            let bytes = format!("bytes={}-{}", range.start, range.end - 1);
            request = request.header(header::RANGE, bytes);
        }
        let response = self.send(request).await?;
        let ignores_range = response.status() == StatusCode::OK;
        Ok(ContentStream {
            starts_at_zero: ignores_range && range.start > 0,
            pieces: self.body(response)?,
        })
    }

    async fn chunk_list(&self, offset: u64) -> Result<Bytes, Failure> {
        let url = format!("{}/chunks/{offset}", self.target.url);
        let response = self.send(self.client.client.get(url)).await?;
        let stream = ContentStream {
            starts_at_zero: false,
            pieces: self.body(response)?,
        };
        let list = stream
            .read_to_end(Chunk::MAX_PER_LIST * Chunk::ENCODED_BYTES)
            .await?;
        Ok(list.into())
    }
}

impl HttpFetcher {
    pub(crate) fn new(client: GuardedClient, meter: Arc<TrafficMeter>, target: HttpTarget) -> Self {
        Self {
            client,
            meter,
            origin: target.url.origin().ascii_serialization(),
            target,
        }
    }

    /// Whether the server is a Towpath producer, which also has packets and lists of chunks.
    pub(crate) fn is_native(&self) -> bool {
        self.target.is_native
    }

    /// Requests the file's size, for a notice that does not state it.
    pub(crate) async fn size(&self) -> Result<u64, Failure> {
        let response = self.send(self.head()).await?;
        let length = response.headers().get(header::CONTENT_LENGTH);
        let size = length.and_then(|length| length.to_str().ok()?.parse().ok());
        size.ok_or_else(|| {
            let why = cause!(
                "size-unknown",
                "neither the notice nor {server} tells its size",
                server = self.origin
            );
            Failure::Permanent(why)
        })
    }

    /// Whether the server has the file now. `None` if it gives no clear answer.
    pub(crate) async fn exists(&self) -> Option<bool> {
        self.client.guard.check(&self.target.url).await.ok()?;
        let response = self.head().send().await.ok()?;
        match response.status() {
            StatusCode::OK => Some(true),
            StatusCode::NOT_FOUND | StatusCode::GONE => Some(false),
            _ => None,
        }
    }

    fn head(&self) -> RequestBuilder {
        self.client.client.head(self.target.url.clone())
    }

    /// Sends a request if the address is allowed. Any status but 200 and 206 is an error.
    async fn send(&self, mut request: RequestBuilder) -> Result<Response, Failure> {
        if let Err(why) = self.client.guard.check(&self.target.url).await {
            return Err(self.forbidden(&why));
        }
        if let Some(token) = &self.target.bearer_token {
            request = request.bearer_auth(token);
        }
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(response),
            status => Err(self.status_error(status)),
        }
    }

    /// The response's body, throttled, and decompressed if need be.
    fn body(
        &self,
        response: Response,
    ) -> Result<BoxStream<'static, Result<Bytes, Failure>>, Failure> {
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let is_zstd = content_type.is_some_and(|kind| kind == ZSTD_MEDIA_TYPE);
        let body = MeteredBody {
            response,
            meter: self.meter.clone(),
            origin: self.origin.clone(),
        };
        let pieces = stream::try_unfold(body, MeteredBody::next_piece).boxed();
        if !is_zstd {
            return Ok(pieces);
        }
        Ok(stream::try_unfold(ZstdBody::new(pieces)?, ZstdBody::next_piece).boxed())
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let error = anyhow::Error::from(error.without_url());
        match error.root_cause().downcast_ref() {
            Some(why) => self.forbidden(why),
            None => Failure::Unreachable(cause!(
                "cannot-reach",
                "cannot reach {server}: {why}",
                server = self.origin,
                why = Cause::of_single_error(error.root_cause())
            )),
        }
    }

    fn forbidden(&self, why: &ForbiddenAddress) -> Failure {
        let why = cause!(
            "server-forbidden",
            "{server} is not asked: {why}",
            server = self.origin,
            why
        );
        // A Towpath producer's files can still come over the broker.
        if self.is_native() {
            Failure::Unreachable(why)
        } else {
            Failure::Persistent(why)
        }
    }

    /// Explains a status. The body is never read, because the reason goes into receipts, and
    /// whoever chose the URL may see those.
    fn status_error(&self, status: StatusCode) -> Failure {
        let why = |advice: Cause| {
            cause!(
                "server-answers",
                "{server} answers {status}{advice}",
                server = self.origin,
                status,
                advice
            )
        };
        match (status, self.is_native()) {
            (StatusCode::GONE, true) => file_gone(),
            (StatusCode::SERVICE_UNAVAILABLE, true) => {
                let advice = cause!(
                    "advice-file-unavailable",
                    "; the file is changing or unreadable, or the share is halted: see `towpath status` at the producer"
                );
                Failure::Transient(why(advice))
            }
            (StatusCode::FORBIDDEN, true) => {
                let advice = cause!(
                    "advice-only-approved",
                    "; the share may be only for approved nodes"
                );
                Failure::Unreachable(why(advice))
            }
            (StatusCode::NOT_FOUND | StatusCode::GONE, false) => {
                let advice = cause!(
                    "advice-file-removed",
                    "; the file was removed before it was fetched, or its notice has the wrong URL"
                );
                Failure::Persistent(why(advice))
            }
            (_, false) if status.is_redirection() => {
                let advice = cause!(
                    "advice-no-redirects",
                    "; redirects are not followed, so its notices must have the final URL"
                );
                Failure::Persistent(why(advice))
            }
            _ => Failure::Unreachable(why(Cause::default())),
        }
    }
}

/// A response whose bytes count against the subscription's `bandwidth` as they are read.
struct MeteredBody {
    response: Response,
    meter: Arc<TrafficMeter>,
    origin: String,
}

impl MeteredBody {
    async fn next_piece(mut self) -> Result<Option<(Bytes, Self)>, Failure> {
        let read = self.response.chunk().await;
        let piece = read.map_err(|error| connection_lost(&self.origin, error))?;
        self.meter
            .throttle(piece.as_ref().map_or(0, Bytes::len))
            .await;
        Ok(piece.map(|piece| (piece, self)))
    }
}

fn connection_lost(origin: &str, error: reqwest::Error) -> Failure {
    let why = Cause::of_single_error(anyhow::Error::from(error.without_url()).root_cause());
    Failure::Transient(cause!(
        "lost-connection",
        "lost the connection to {server}: {why}",
        server = origin,
        why
    ))
}

/// A compressed body that is decompressed piece by piece.
struct ZstdBody {
    compressed: BoxStream<'static, Result<Bytes, Failure>>,
    decoder: Decoder<'static>,
    /// What has arrived, and the decoder has yet to read.
    input: Bytes,
    /// After a full piece the decoder may have more output, even without more input.
    last_piece_was_full: bool,
}

impl ZstdBody {
    fn new(compressed: BoxStream<'static, Result<Bytes, Failure>>) -> Result<Self, Failure> {
        let mut decoder = Decoder::new().map_err(bad_zstd)?;
        decoder
            .set_parameter(DParameter::WindowLogMax(MAX_ZSTD_WINDOW_LOG))
            .map_err(bad_zstd)?;
        Ok(Self {
            compressed,
            decoder,
            input: Bytes::new(),
            last_piece_was_full: false,
        })
    }

    async fn next_piece(mut self) -> Result<Option<(Bytes, Self)>, Failure> {
        if self.input.is_empty() && !self.last_piece_was_full {
            let Some(more) = self.compressed.try_next().await? else {
                return Ok(None);
            };
            self.input = more;
        }
        let mut piece = vec![0; MAX_DECOMPRESSED_PIECE];
        let step = self
            .decoder
            .run_on_buffers(&self.input, &mut piece)
            .map_err(bad_zstd)?;
        self.input.advance(step.bytes_read);
        piece.truncate(step.bytes_written);
        self.last_piece_was_full = step.bytes_written == MAX_DECOMPRESSED_PIECE;
        Ok(Some((piece.into(), self)))
    }
}

fn bad_zstd(error: std::io::Error) -> Failure {
    Failure::Transient(cause!(
        "bad-zstd",
        "what came is not sound zstd: {why}",
        why = error
    ))
}

//! Content from a file server.

use std::{ops::Range, sync::Arc};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, header};
use towpath_node::lock;
use towpath_store::Fault;
use towpath_wire::{Cause, ZSTD_TYPE, cause};
use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::source::{ContentStream, FetchError, gone};
use crate::{
    files::{FileFeed, FileTask},
    guard::{AddressGuard, AddressPolicy, ForbiddenAddress, GuardedClient},
};

pub(super) struct HttpFetcher {
    feed: Arc<FileFeed>,
    client: Client,
    guard: AddressGuard,
    url: Url,
    /// The rest of the URL is its token, which stays out of logs and receipts.
    origin: String,
    /// What shows the producer of an approved share which node this is.
    pass: Option<String>,
    /// The URL has the form that a Towpath producer gives it.
    pub(super) is_native: bool,
}

impl HttpFetcher {
    pub(super) fn new(feed: &Arc<FileFeed>, task: &FileTask, url: &str) -> Result<Self, Fault> {
        let ticket = ticket_in(feed, url);
        let moved = lock(&feed.view)
            .server
            .clone()
            .filter(|server| server.epoch != task.epoch);
        // A producer that has restarted may have moved its server, or made a new certificate.
        let (url, pin) = match (
            moved.and_then(|server| Some((server.url?, server.pin))),
            ticket,
        ) {
            (Some((server, pin)), Some(ticket)) => (server + ticket, pin),
            _ => (url.to_owned(), task.pin.clone()),
        };
        let url = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Fault::Park(cause!(
                "url-not-http",
                "the notice's `url` is not an http or https URL"
            ))
        })?;
        let policy = policy(feed);
        let client =
            feed.common
                .link
                .clients
                .get(&feed.common.node.clients, &url, pin.as_deref(), policy);
        let GuardedClient { client, guard } = client.map_err(|error| {
            Fault::Retry(cause!(
                "cannot-set-up-tls",
                "cannot set up TLS: {why}",
                why = error
            ))
        })?;
        let trust = &feed.common.node.trust;
        let needs_pass =
            url.scheme() == "https" && trust.view().directory.shares.contains_key(&feed.share);
        Ok(Self {
            pass: ticket
                .filter(|_| needs_pass)
                .and_then(|ticket| trust.download_pass(&feed.share, ticket)),
            feed: feed.clone(),
            client,
            guard,
            origin: url.origin().ascii_serialization(),
            url,
            is_native: ticket.is_some(),
        })
    }

    pub(super) async fn range(
        &self,
        range: Range<u64>,
        size: u64,
    ) -> Result<ContentStream, FetchError> {
        let mut request = self.client.get(self.url.clone());
        if self.feed.common.settings.compress {
            request = request.header(header::ACCEPT, format!("{ZSTD_TYPE}, */*"));
        }
        if range != (0..size) {
            request = request.header(
                header::RANGE,
                format!("bytes={}-{}", range.start, range.end - 1),
            );
        }
        let flow = self.send(request).await?;
        Ok(ContentStream {
            starts_at_zero: flow.starts_at_zero && range.start > 0,
            ..flow
        })
    }

    /// For a notice that does not state it.
    pub(super) async fn size(&self) -> Result<u64, FetchError> {
        let response = self.answer(self.client.head(self.url.clone())).await?;
        let size = response
            .headers()
            .get(header::CONTENT_LENGTH)
            .and_then(|size| size.to_str().ok()?.parse().ok());
        Ok(size.ok_or_else(|| {
            Fault::Park(cause!(
                "size-unknown",
                "neither the notice nor {server} tells its size",
                server = self.origin
            ))
        })?)
    }

    /// Whether the server has the file. `None` if it does not tell.
    pub(super) async fn exists(&self) -> Option<bool> {
        self.guard.check(&self.url).await.ok()?;
        match self
            .client
            .head(self.url.clone())
            .send()
            .await
            .ok()?
            .status()
        {
            StatusCode::OK => Some(true),
            StatusCode::NOT_FOUND | StatusCode::GONE => Some(false),
            _ => None,
        }
    }

    pub(super) async fn chunks(&self, offset: u64) -> Result<ContentStream, FetchError> {
        self.send(self.client.get(format!("{}/chunks/{offset}", self.url)))
            .await
    }

    async fn answer(&self, request: RequestBuilder) -> Result<Response, FetchError> {
        self.guard
            .check(&self.url)
            .await
            .map_err(|why| self.forbidden(&why))?;
        let response = self
            .pass
            .iter()
            .fold(request, RequestBuilder::bearer_auth)
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        if !matches!(
            response.status(),
            StatusCode::OK | StatusCode::PARTIAL_CONTENT
        ) {
            return Err(self.refusal(response.status()));
        }
        Ok(response)
    }

    async fn send(&self, request: RequestBuilder) -> Result<ContentStream, FetchError> {
        let response = self.answer(request).await?;
        let anew = response.status() == StatusCode::OK;
        let is_zstd = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind == ZSTD_TYPE);
        let pieces = stream::try_unfold(
            (response, self.feed.clone(), self.origin.clone()),
            async |(mut response, feed, origin)| {
                let piece = response
                    .chunk()
                    .await
                    .map_err(|error| Fault::Retry(broken(&origin, error)))?;
                feed.session
                    .throttle(piece.as_ref().map_or(0, Bytes::len))
                    .await;
                Ok(piece.map(|piece| (piece, (response, feed, origin))))
            },
        );
        Ok(ContentStream {
            starts_at_zero: anew,
            pieces: if is_zstd {
                decompress(pieces.boxed())?.boxed()
            } else {
                pieces.boxed()
            },
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> FetchError {
        let error = anyhow::Error::from(error.without_url());
        match error.root_cause().downcast_ref() {
            Some(why) => self.forbidden(why),
            None => FetchError::Unreachable(cause!(
                "cannot-reach",
                "cannot reach {server}: {why}",
                server = self.origin,
                why = Cause::of_link(error.root_cause())
            )),
        }
    }

    /// A Towpath producer's files can still come as packets.
    fn forbidden(&self, why: &ForbiddenAddress) -> FetchError {
        let why = cause!(
            "server-forbidden",
            "{server} is not asked: {why}",
            server = self.origin,
            why
        );
        if self.is_native {
            FetchError::Unreachable(why)
        } else {
            Fault::Unlikely(why).into()
        }
    }

    /// The answer's body is never read. The reason goes into receipts, which whoever chose the URL may see.
    fn refusal(&self, status: StatusCode) -> FetchError {
        let why = |advice: Cause| {
            cause!(
                "server-answers",
                "{server} answers {status}{advice}",
                server = self.origin,
                status,
                advice
            )
        };
        match (status, self.is_native) {
            (StatusCode::GONE, true) => gone().into(),
            (StatusCode::SERVICE_UNAVAILABLE, true) => {
                Fault::Retry(why(cause!("advice-file-unavailable", "; the file is changing or unreadable, or the share is halted: see `towpath status` at the producer"))).into()
            }
            (StatusCode::FORBIDDEN, true) => {
                FetchError::Unreachable(why(cause!("advice-only-approved", "; the share may be only for approved nodes")))
            }
            (StatusCode::NOT_FOUND | StatusCode::GONE, false) => Fault::Unlikely(why(
                cause!("advice-file-removed", "; the file was removed before it was fetched, or its notice has the wrong URL"),
            ))
            .into(),
            (_, false) if status.is_redirection() => {
                Fault::Unlikely(why(cause!("advice-no-redirects", "; redirects are not followed, so its notices must have the final URL")))
                    .into()
            }
            _ => FetchError::Unreachable(why(Cause::default())),
        }
    }
}

/// What follows the share's name, if the URL has the form that a Towpath producer gives it.
fn ticket_in<'a>(feed: &FileFeed, url: &'a str) -> Option<&'a str> {
    let (_, ticket) = url.rsplit_once(&format!("/files/{}/", feed.share.share))?;
    let is_native =
        feed.common.settings.sr3.is_none() && !url.contains(['?', '#']) && !ticket.contains('/');
    is_native.then_some(ticket)
}

/// Which addresses the feed may download from. That goes by the broker that the feed's notices come from.
fn policy(feed: &FileFeed) -> AddressPolicy {
    let foreign_broker = feed
        .common
        .settings
        .sr3
        .as_ref()
        .map(|sr3| &sr3.exchange.broker);
    AddressPolicy::new(
        foreign_broker.unwrap_or(&feed.common.node.clients.broker),
        &feed.into.allow_hosts,
    )
}

fn broken(origin: &str, error: reqwest::Error) -> Cause {
    let why = Cause::of_link(anyhow::Error::from(error.without_url()).root_cause());
    cause!(
        "lost-connection",
        "lost the connection to {server}: {why}",
        server = origin,
        why
    )
}

/// Gives the bytes in bounded pieces, however much a few of them stand for.
fn decompress(
    packed: impl Stream<Item = Result<Bytes, Fault>> + Unpin,
) -> Result<impl Stream<Item = Result<Bytes, Fault>>, Fault> {
    const PIECE: usize = 256 << 10;
    let damaged = |error: std::io::Error| {
        Fault::Retry(cause!(
            "bad-zstd",
            "what came is not sound zstd: {why}",
            why = error
        ))
    };
    let mut decoder = Decoder::new().map_err(damaged)?;
    decoder
        .set_parameter(DParameter::WindowLogMax(22))
        .map_err(damaged)?;
    Ok(stream::try_unfold(
        (packed, decoder, Bytes::new(), false),
        move |(mut packed, mut decoder, mut input, was_full)| async move {
            // After a full piece the decoder may have more, though it has had all the input.
            if input.is_empty() && !was_full {
                let Some(more) = packed.try_next().await? else {
                    return Ok(None);
                };
                input = more;
            }
            let mut piece = vec![0; PIECE];
            let step = decoder
                .run_on_buffers(&input, &mut piece)
                .map_err(damaged)?;
            input.advance(step.bytes_read);
            piece.truncate(step.bytes_written);
            Ok(Some((
                piece.into(),
                (packed, decoder, input, step.bytes_written == PIECE),
            )))
        },
    ))
}

//! Content from a file server.

use std::{ops::Range, sync::Arc};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, header};
use towpath_node::lock;
use towpath_store::Fault;
use towpath_wire::ZSTD_TYPE;
use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::source::{Flow, Miss, gone};
use crate::files::{Feed, Task};

pub(super) struct Http {
    feed: Arc<Feed>,
    client: Client,
    url: Url,
    /// The rest of the URL is its token, which stays out of logs and receipts.
    origin: String,
    /// What shows the producer of an approved share which node this is.
    pass: Option<String>,
    /// The URL has the form that a Towpath producer gives it.
    pub(super) is_native: bool,
}

impl Http {
    pub(super) fn new(feed: &Arc<Feed>, task: &Task, url: &str) -> Result<Self, Fault> {
        let ticket = url.rsplit_once(&format!("/files/{}/", feed.share.share)).map(|(_, ticket)| ticket);
        let moved = lock(&feed.view).server.clone().filter(|server| server.epoch != task.epoch);
        // A producer that has restarted may have moved its server, or made a new certificate.
        let (url, pin) = match (moved.and_then(|server| Some((server.url?, server.pin))), ticket) {
            (Some((server, pin)), Some(ticket)) => (server + ticket, pin),
            _ => (url.to_owned(), task.pin.clone()),
        };
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Fault::Park("the notice's `url` is not an http or https URL".into()))?;
        let client = feed.common.node.clients.for_url(url.as_str(), pin.as_deref());
        let client = client.map_err(|error| Fault::Retry(format!("cannot set up TLS: {error:#}")))?;
        let trust = &feed.common.node.trust;
        let needs_pass = url.scheme() == "https" && trust.view().directory.shares.contains_key(&feed.share);
        Ok(Self {
            pass: ticket.filter(|_| needs_pass).and_then(|ticket| trust.download_pass(&feed.share, ticket)),
            feed: feed.clone(),
            client,
            origin: url.origin().ascii_serialization(),
            url,
            is_native: ticket.is_some(),
        })
    }

    pub(super) async fn range(&self, range: Range<u64>, size: u64) -> Result<Flow, Miss> {
        let mut request = self.client.get(self.url.clone());
        if self.feed.common.settings.compress {
            request = request.header(header::ACCEPT, format!("{ZSTD_TYPE}, */*"));
        }
        if range != (0..size) {
            request = request.header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        let flow = self.send(request).await?;
        Ok(Flow { anew: flow.anew && range.start > 0, ..flow })
    }

    /// For a notice that does not state it.
    pub(super) async fn size(&self) -> Result<u64, Miss> {
        let response = self.answer(self.client.head(self.url.clone())).await?;
        let size =
            response.headers().get(header::CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
        Ok(size
            .ok_or_else(|| Fault::Park(format!("neither the notice nor {} tells its size", self.origin)))?)
    }

    pub(super) async fn chunks(&self, offset: u64) -> Result<Flow, Miss> {
        self.send(self.client.get(format!("{}/chunks/{offset}", self.url))).await
    }

    async fn answer(&self, request: RequestBuilder) -> Result<Response, Miss> {
        let response = self
            .pass
            .iter()
            .fold(request, RequestBuilder::bearer_auth)
            .send()
            .await
            .map_err(|error| Miss::Unreachable(broken("cannot reach", &self.origin, error)))?;
        if !matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Err(self.refusal(response).await);
        }
        Ok(response)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Flow, Miss> {
        let response = self.answer(request).await?;
        let anew = response.status() == StatusCode::OK;
        let is_zstd = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == ZSTD_TYPE);
        let pieces = stream::try_unfold(
            (response, self.feed.clone(), self.origin.clone()),
            async |(mut response, feed, origin)| {
                let piece = response
                    .chunk()
                    .await
                    .map_err(|error| Fault::Retry(broken("lost the connection to", &origin, error)))?;
                feed.line.pay_for(piece.as_ref().map_or(0, Bytes::len)).await;
                Ok(piece.map(|piece| (piece, (response, feed, origin))))
            },
        );
        Ok(Flow { anew, pieces: if is_zstd { decompress(pieces.boxed())?.boxed() } else { pieces.boxed() } })
    }

    async fn refusal(&self, mut response: Response) -> Miss {
        let said = response.chunk().await.ok().flatten().unwrap_or_default();
        let said = String::from_utf8_lossy(&said).trim().escape_debug().to_string();
        let why = format!("{} answers {}: {said:.200}", self.origin, response.status());
        match response.status() {
            StatusCode::GONE => gone().into(),
            StatusCode::SERVICE_UNAVAILABLE => Fault::Retry(why).into(),
            _ => Miss::Unreachable(why),
        }
    }
}

fn broken(what: &str, origin: &str, error: reqwest::Error) -> String {
    format!("{what} {origin}: {}", anyhow::Error::from(error.without_url()).root_cause())
}

/// Gives the bytes in bounded pieces, however much a few of them stand for.
fn decompress(
    packed: impl Stream<Item = Result<Bytes, Fault>> + Unpin,
) -> Result<impl Stream<Item = Result<Bytes, Fault>>, Fault> {
    const PIECE: usize = 256 << 10;
    let damaged = |error: std::io::Error| Fault::Retry(format!("what came is not sound zstd: {error}"));
    let mut decoder = Decoder::new().map_err(damaged)?;
    decoder.set_parameter(DParameter::WindowLogMax(22)).map_err(damaged)?;
    Ok(stream::try_unfold(
        (packed, decoder, Bytes::new(), false),
        move |(mut packed, mut decoder, mut input, was_full)| async move {
            // After a full piece the decoder may have more, though it has had all the input.
            if input.is_empty() && !was_full {
                let Some(more) = packed.try_next().await? else { return Ok(None) };
                input = more;
            }
            let mut piece = vec![0; PIECE];
            let step = decoder.run_on_buffers(&input, &mut piece).map_err(damaged)?;
            input.advance(step.bytes_read);
            piece.truncate(step.bytes_written);
            Ok(Some((piece.into(), (packed, decoder, input, step.bytes_written == PIECE))))
        },
    ))
}

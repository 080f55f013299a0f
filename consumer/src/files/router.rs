//! Chooses how a file's content travels: over HTTP if that works, or else over the broker.
//!
//! When a producer's URL cannot be reached, the whole feed falls back to the broker. From time to
//! time one download tries the URL again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Url;
use towpath_config::DownloadVia;
use towpath_runtime::time::Instant;
use towpath_runtime::{Failure, lock};
use towpath_wire::{Cause, Epoch, Put, cause};

use super::settings::FileFeedSettings;
use super::view::ProducerInfo;
use crate::feed::session::ProducerSession;
use crate::fetch::address_guard::{AddressPolicy, GuardedClients};
use crate::fetch::broker::BrokerFetcher;
use crate::fetch::delta::{self, DeltaBases};
use crate::fetch::fetcher::{ContentStream, Fetcher, file_gone};
use crate::fetch::http::{HttpFetcher, HttpTarget};
use crate::sink::file_sink::ContentSource;
use crate::state::file_task::FileTask;

/// After this long on the broker, one download tries the URL again.
const FALLBACK_COOLDOWN: Duration = Duration::from_secs(30);

/// Makes the fetchers of one feed.
pub(crate) struct ContentRouter {
    settings: Arc<FileFeedSettings>,
    session: Arc<ProducerSession>,
    http_clients: Arc<GuardedClients>,
    producer: Mutex<Option<ProducerInfo>>,
    fallback: Mutex<Option<BrokerFallback>>,
}

/// Says that the producer's URL could not be reached.
struct BrokerFallback {
    why: Cause,
    tried_at: Instant,
}

impl ContentRouter {
    pub(crate) fn new(
        settings: Arc<FileFeedSettings>,
        session: Arc<ProducerSession>,
        http_clients: Arc<GuardedClients>,
    ) -> Self {
        Self {
            settings,
            session,
            http_clients,
            producer: Mutex::default(),
            fallback: Mutex::default(),
        }
    }

    /// The source of a task's content. The route is chosen only when the source is opened.
    pub(crate) fn source<'a>(&'a self, task: &'a FileTask, put: &'a Put) -> RoutedSource<'a> {
        RoutedSource {
            router: self,
            task,
            put,
        }
    }

    /// Records where the producer's file server is now.
    pub(crate) fn set_producer(&self, producer: ProducerInfo) {
        let mut known = lock(&self.producer);
        // A producer that has restarted may be within reach now.
        if known
            .as_ref()
            .is_some_and(|known| known.epoch != producer.epoch)
        {
            *lock(&self.fallback) = None;
        }
        *known = Some(producer);
    }

    /// Why the feed has fallen back to the broker, if it has.
    pub(crate) fn fallback_reason(&self) -> Option<Cause> {
        lock(&self.fallback)
            .as_ref()
            .map(|fallback| fallback.why.clone())
    }

    /// The fetcher for a URL that was announced in `epoch`, with the certificate `pin`.
    pub(crate) fn http_fetcher(
        &self,
        url: &str,
        epoch: &Epoch,
        pin: Option<&str>,
    ) -> Result<HttpFetcher, Failure> {
        let node = &self.session.node;
        let share = &self.settings.share;
        let ticket = self.ticket_in(url);
        // A producer that has restarted since may have moved its server, or made a new certificate.
        let restarted = lock(&self.producer)
            .clone()
            .filter(|producer| producer.epoch != *epoch);
        let (url, pin) = match (&restarted, ticket) {
            (
                Some(ProducerInfo {
                    url: Some(server),
                    pin,
                    ..
                }),
                Some(ticket),
            ) => (format!("{server}{ticket}"), pin.as_deref()),
            _ => (url.to_owned(), pin),
        };
        let url = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let Some(url) = url else {
            return Err(Failure::Permanent(cause!(
                "url-not-http",
                "the notice's `url` is not an http or https URL"
            )));
        };
        let client = self
            .http_clients
            .get(&node.clients, &url, pin, self.address_policy());
        let client = client.map_err(|error| {
            Failure::Transient(cause!(
                "cannot-set-up-tls",
                "cannot set up TLS: {why}",
                why = error
            ))
        })?;
        let needs_token =
            url.scheme() == "https" && node.trust.view().directory.shares.contains_key(share);
        let bearer_token = match ticket {
            Some(ticket) if needs_token => node.trust.download_token(share, ticket),
            _ => None,
        };
        let target = HttpTarget {
            url,
            bearer_token,
            is_native: ticket.is_some(),
            accepts_zstd: self.settings.subscription.compress,
        };
        Ok(HttpFetcher::new(client, self.session.meter.clone(), target))
    }

    /// What follows the share's name, if the URL has the form that a Towpath producer gives it.
    fn ticket_in<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (_, ticket) = url.rsplit_once(&format!("/files/{}/", self.settings.share.share))?;
        let is_native =
            self.settings.source.is_towpath && !url.contains(['?', '#']) && !ticket.contains('/');
        is_native.then_some(ticket)
    }

    /// Which addresses the feed may download from. That depends on the broker of its notices.
    fn address_policy(&self) -> AddressPolicy {
        let external = self.settings.source.external_broker.as_ref();
        let broker = external.unwrap_or(&self.session.node.broker);
        AddressPolicy::new(broker, &self.settings.into.allow_hosts)
    }

    /// Whether a download should skip the URL. Once in each cooldown, the answer is no.
    fn should_skip_http(&self) -> bool {
        let mut fallback = lock(&self.fallback);
        let Some(fallback) = &mut *fallback else {
            return false;
        };
        if fallback.tried_at.elapsed() < FALLBACK_COOLDOWN {
            return true;
        }
        fallback.tried_at = Instant::now();
        false
    }

    fn start_fallback(&self, why: Cause) {
        let fallback = BrokerFallback {
            why: why.clone(),
            tried_at: Instant::now(),
        };
        if lock(&self.fallback).replace(fallback).is_none() {
            tracing::info!(
                "{}: content comes over the broker: {why}",
                self.settings.name
            );
        }
    }

    fn end_fallback(&self) {
        if lock(&self.fallback).take().is_some() {
            tracing::info!(
                "{}: the producer's URL can be reached again",
                self.settings.name
            );
        }
    }
}

/// A content with a known hash, which may come by either route.
pub(crate) struct RoutedSource<'a> {
    router: &'a ContentRouter,
    task: &'a FileTask,
    put: &'a Put,
}

#[async_trait]
impl ContentSource for RoutedSource<'_> {
    async fn open(&self, offset: u64, bases: DeltaBases) -> Result<ContentStream, Failure> {
        if let Some(stream) = self.open_http(offset, &bases).await? {
            return Ok(stream);
        }
        let version = self.put.version;
        let fetcher = BrokerFetcher::new(self.router.session.clone(), version.hash, file_gone);
        delta::open(Arc::new(fetcher), bases, offset, version.size).await
    }
}

impl RoutedSource<'_> {
    /// `None` if the content is to come over the broker.
    async fn open_http(
        &self,
        offset: u64,
        bases: &DeltaBases,
    ) -> Result<Option<ContentStream>, Failure> {
        let Self { router, task, put } = *self;
        let via = router.settings.into.via;
        let url = match &put.url {
            Some(url) if via != DownloadVia::Broker => url,
            _ => return Ok(None),
        };
        let fetcher = router.http_fetcher(url, &task.epoch, task.pin.as_deref())?;
        // Only a Towpath producer serves packets and lists of chunks.
        let is_native = fetcher.is_native();
        let may_fall_back = is_native && via == DownloadVia::Auto;
        if may_fall_back && router.should_skip_http() {
            return Ok(None);
        }
        let bases = if is_native {
            bases.clone()
        } else {
            DeltaBases::default()
        };
        match delta::open(Arc::new(fetcher), bases, offset, put.version.size).await {
            Ok(stream) => {
                if is_native {
                    router.end_fallback();
                }
                Ok(Some(stream))
            }
            Err(Failure::Unreachable(why)) if may_fall_back => {
                router.start_fallback(why);
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }
}

/// A content that comes from one fetcher, with no fallback and no delta transfer.
pub(crate) struct DirectSource {
    pub(crate) fetcher: Arc<dyn Fetcher>,
    pub(crate) size: u64,
}

#[async_trait]
impl ContentSource for DirectSource {
    async fn open(&self, offset: u64, _bases: DeltaBases) -> Result<ContentStream, Failure> {
        self.fetcher.range(offset..self.size, self.size).await
    }
}

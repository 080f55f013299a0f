//! Getting and keeping a connection.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use lapin::{
    Channel, Connection, ConnectionBuilder, ConnectionProperties, Event,
    options::ConfirmSelectOptions,
    tcp::OwnedTLSConfig,
    uri::{AMQPUri, SASLMechanism},
};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use towpath_wire::{Backoff, Cause, Exchange, cause};
use url::Url;

use super::{
    RabbitOptions, amqp,
    call_deadlines::CallDeadlines,
    certificate,
    reader_pool::{ReaderChannel, ReaderPool, channel_budget},
};
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_SECONDS: u16 = 15;
/// Calls that each open a channel for a moment, or set up a reader.
const MAX_CONCURRENT_CALLS: usize = 32;
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(5);

pub(super) struct ConnectionState {
    pub(super) address: String,
    pub(super) connection: Result<Arc<BrokerConnection>, Error>,
}

impl ConnectionState {
    pub(super) fn connecting(options: &RabbitOptions) -> Self {
        Self::disconnected(
            options,
            Error(cause!("broker-connecting", "still connecting")),
        )
    }

    fn disconnected(options: &RabbitOptions, why: Error) -> Self {
        Self {
            address: options
                .brokers
                .iter()
                .map(display_address)
                .collect::<Vec<_>>()
                .join(", "),
            connection: Err(why),
        }
    }
}

/// A broker's URL without its password.
pub(super) fn display_address(url: &Url) -> String {
    let mut url = url.clone();
    // This fails only for a URL that cannot have a password.
    let _ = url.set_password(None);
    url.set_query(None);
    url.into()
}

/// Two connections to one broker, and more for many readers. An overloaded broker stops reading from one that publishes,
/// and acknowledgements, which relieve it, must not be stuck in there.
pub(super) struct BrokerConnection {
    sending: Arc<Connection>,
    receiving: Arc<Connection>,
    readers: ReaderPool,
    /// For further connections.
    url: Url,
    options: RabbitOptions,
    /// Turns at the channels of `receiving` that no reader has, and at those of `sending`.
    call_permits: Semaphore,
    pub(super) publisher_permits: Semaphore,
    pub(super) deadlines: Arc<CallDeadlines>,
    publisher: Mutex<Option<Channel>>,
    /// Channels for publishing that nobody has borrowed.
    pub(super) idle_publishers: Mutex<Vec<Channel>>,
    /// Unknown where a certificate is the login and the URL names no user.
    pub(super) login: Option<String>,
    /// Until then, the broker may count the readers of the link before this one.
    pub(super) stale_readers_until: Instant,
    lost: CancellationToken,
}

impl BrokerConnection {
    pub(super) async fn open(url: &Url, options: &RabbitOptions) -> Result<Self, Error> {
        let opening = async {
            let sending = Arc::new(
                connect(
                    url,
                    options,
                    if options.is_guest { "guest" } else { "sending" },
                )
                .await?,
            );
            // A guest does only one of the two.
            let receiving = if options.is_guest {
                sending.clone()
            } else {
                connect(url, options, "receiving").await?.into()
            };
            let knows_login = !(logs_in_by_certificate(url, options) && url.username().is_empty());
            let login = knows_login.then(|| sending.status().username());
            let link = Self {
                readers: ReaderPool::new(Arc::clone(&receiving)),
                url: url.clone(),
                options: options.clone(),
                call_permits: Semaphore::new(
                    (channel_budget(&receiving) / 4).clamp(1, MAX_CONCURRENT_CALLS),
                ),
                publisher_permits: Semaphore::new(channel_budget(&sending)),
                deadlines: Arc::default(),
                sending,
                receiving,
                publisher: Mutex::default(),
                idle_publishers: Mutex::default(),
                login,
                stale_readers_until: Instant::now(),
                lost: CancellationToken::new(),
            };
            if !options.is_guest {
                link.publisher().await?;
            }
            Ok(link)
        };
        timeout(CONNECT_TIMEOUT, opening).await.unwrap_or_else(|_| {
            Err(Error(cause!(
                "broker-connect-timeout",
                "the broker did not answer within 10 s; check its address, and any firewall between"
            )))
        })
    }

    /// The channel for publishing, opened again if the broker has closed it.
    pub(super) async fn publisher(&self) -> Result<Channel, Error> {
        let mut slot = self.publisher.lock().await;
        if let Some(channel) = slot.as_ref().filter(|channel| channel.status().connected()) {
            return Ok(channel.clone());
        }
        Ok(slot.insert(self.new_publisher().await?).clone())
    }

    /// A channel that first met a quorum queue while its leader was dead refuses every message for it from then on.
    pub(super) async fn replace_publisher(&self) {
        self.publisher.lock().await.take();
    }

    pub(super) async fn take_idle_publisher(&self) -> Option<Channel> {
        self.idle_publishers
            .lock()
            .await
            .pop()
            .filter(|channel| channel.status().connected())
    }

    /// A channel for publishing that nobody else uses, until it is put back among the spares.
    pub(super) async fn borrow_publisher(&self) -> Result<Channel, Error> {
        match self.take_idle_publisher().await {
            Some(channel) => Ok(channel),
            None => self.new_publisher().await,
        }
    }

    async fn new_publisher(&self) -> Result<Channel, Error> {
        self.new_publisher_to(&Exchange::ALL.map(Exchange::name))
            .await
    }

    /// A channel with confirms. The exchanges are made if they are missing.
    pub(super) async fn new_publisher_to(&self, exchanges: &[&str]) -> Result<Channel, Error> {
        let channel = amqp::channel_with_exchanges(&self.sending, exchanges).await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        Ok(channel)
    }

    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        Ok(self.receiving.create_channel().await?)
    }

    /// A channel that a reader may keep.
    pub(super) async fn reader_channel(&self) -> Result<ReaderChannel, Error> {
        self.readers
            .channel(self.open_extra_connection("receiving"))
            .await
    }

    /// One more connection to the same broker.
    pub(super) async fn open_extra_connection(&self, purpose: &str) -> Result<Connection, Error> {
        connect(&self.url, &self.options, purpose).await
    }

    pub(super) fn node(&self) -> &str {
        &self.options.node
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.sending.status().blocked()
    }

    pub(super) fn lost(&self) -> impl Future<Output = ()> + use<> {
        self.lost.clone().cancelled_owned()
    }

    /// As [`Self::call`], for work that opens channels to read from. Only a few such calls run at once.
    pub(super) async fn call_with_permit<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.call(async {
            let _turn = self.call_permits.acquire().await;
            work.await
        })
        .await
    }

    /// Gives up on `work` when a connection is lost, or the broker does not answer.
    pub(super) async fn call<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let work = self.deadlines.run(Box::pin(work), || self.is_blocked());
        let outcome = self.lost.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| {
            Err(Error(cause!(
                "broker-connection-lost",
                "the connection to the broker was lost"
            )))
        })
    }

    async fn until_broken(&self) -> Error {
        let mut events = stream::select(
            self.sending.events_listener().boxed(),
            self.receiving.events_listener().boxed(),
        );
        let mut cause = Error(cause!(
            "broker-closed-connection",
            "the broker closed the connection"
        ));
        while self.sending.status().connected() && self.readers.are_connected() {
            // Errors of single channels come this way too, so the status has the last word.
            if let Ok(Some(Event::Error(error))) =
                timeout(Duration::from_secs(1), events.next()).await
            {
                cause = error.into();
            }
        }
        cause
    }

    /// Ends the connections that are left. A reader on one of them could else keep messages from its successor.
    fn close(&self) {
        for connection in self
            .readers
            .all_connections()
            .into_iter()
            .chain([self.sending.clone()])
        {
            if connection.status().connected() {
                tokio::spawn(async move {
                    timeout(CONNECT_TIMEOUT, connection.close(200, "done".into())).await
                });
            }
        }
    }
}

fn logs_in_by_certificate(url: &Url, options: &RabbitOptions) -> bool {
    options.certificate.is_some() && url.password().is_none()
}

async fn connect(url: &Url, options: &RabbitOptions, purpose: &str) -> Result<Connection, Error> {
    // The parser's own message would repeat the URL, password and all.
    let mut uri: AMQPUri = url.as_str().parse().map_err(|_| {
        Error(cause!(
            "broker-url-invalid",
            "the broker's URL is not valid"
        ))
    })?;
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    let is_login = logs_in_by_certificate(url, options);
    if is_login {
        uri.query.auth_mechanism = Some(SASLMechanism::External);
    }
    let identity = match &options.certificate {
        Some(certificate) => Some(certificate.load().await?),
        None => None,
    };
    let label = format!("towpath {} ({purpose})", options.node);
    let builder = ConnectionBuilder::new()?
        .with_uri(uri)
        .with_properties(ConnectionProperties::default().with_connection_name(label.into()))
        .with_tls_config(OwnedTLSConfig {
            identity,
            cert_chain: options.trust.clone(),
        });
    builder.connect().await.map_err(|error| {
        let refusal = certificate::explain_refusal(&error, options.certificate.is_some(), is_login);
        refusal
            .filter(|_| url.scheme() == "amqps")
            .unwrap_or_else(|| error.into())
    })
}

/// Keeps `state` connected to one of the brokers, for as long as it runs.
pub(super) async fn keep_connected(options: RabbitOptions, state: watch::Sender<ConnectionState>) {
    let mut backoff = Backoff::new(MIN_RECONNECT_DELAY, MAX_RECONNECT_DELAY);
    let mut haunting = Duration::ZERO;
    loop {
        let why = match connect_to_any(&options).await {
            Ok((address, mut link)) => {
                link.stale_readers_until += haunting;
                haunting = 4 * Duration::from_secs(HEARTBEAT_SECONDS.into());
                tracing::info!("connected to {address}");
                let (link, since) = (Arc::new(link), Instant::now());
                let _lost = link.lost.clone().drop_guard();
                state.send_replace(ConnectionState {
                    address,
                    connection: Ok(link.clone()),
                });
                let why = link.until_broken().await;
                link.close();
                if since.elapsed() > MAX_RECONNECT_DELAY {
                    backoff.reset();
                }
                why
            }
            Err(why) => why,
        };
        if state
            .send_replace(ConnectionState::disconnected(&options, why.clone()))
            .connection
            .err()
            .as_ref()
            != Some(&why)
        {
            tracing::warn!("no broker: {why}");
        }
        sleep(backoff.pause()).await;
    }
}

pub(super) async fn connect_to_any(
    options: &RabbitOptions,
) -> Result<(String, BrokerConnection), Error> {
    let mut failures = Vec::new();
    for url in &options.brokers {
        match BrokerConnection::open(url, options).await {
            Ok(link) => return Ok((display_address(url), link)),
            Err(error) if options.brokers.len() == 1 => return Err(error),
            Err(error) => failures.push(error.0.about(display_address(url))),
        }
    }
    Err(Error(Cause::joined("; ", failures)))
}

//! A node's connection to one broker: its AMQP connections, its channels, and the limits on calls.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lapin::options::ConfirmSelectOptions;
use lapin::tcp::OwnedTLSConfig;
use lapin::uri::{AMQPUri, SASLMechanism};
use lapin::{Channel, Connection, ConnectionBuilder, ConnectionProperties, Event};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};
use towpath_runtime::time::{self, Instant, timeout};
use towpath_wire::{Exchange, cause};
use url::Url;

use super::call_deadlines::CallDeadlines;
use super::options::RabbitOptions;
use super::reader_pool::{ReaderChannel, ReaderPool, channel_budget};
use super::{amqp, certificate};
use crate::BusError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// A connection can break without an event, so its status is read this often.
const STATUS_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The limit on calls that each open a channel for a moment, or set up a reader.
const MAX_CONCURRENT_CALLS: usize = 32;

/// The AMQP connections to one broker: one for sending, one for receiving, and more if there are
/// many readers. When one of them breaks, all are replaced.
///
/// Sending has its own because an overloaded broker stops reading from a connection that publishes.
/// Acknowledgements relieve the broker, so they must not be stuck behind a publish.
pub(super) struct BrokerConnection {
    sending: Arc<Connection>,
    receiving: Arc<Connection>,
    readers: ReaderPool,
    /// The URL and the options are kept for opening further connections.
    url: Url,
    options: RabbitOptions,
    /// Limits the channels on `receiving` that belong to short calls and not to readers.
    call_permits: Semaphore,
    /// Limits the channels on `sending`. Hold a permit while using [`Self::borrow_publisher`].
    pub(super) publisher_permits: Semaphore,
    pub(super) deadlines: Arc<CallDeadlines>,
    /// The channel that all ordinary publishes share.
    publisher: Mutex<Option<Channel>>,
    /// Channels for publishing that have been borrowed and returned.
    idle_publishers: Mutex<Vec<Channel>>,
    /// The user's name on the broker. It is unknown if a certificate is the login and the URL names
    /// no user.
    pub(super) login: Option<String>,
    /// Until this time, the broker may still count the readers of the previous connection.
    pub(super) stale_readers_until: Instant,
    lost: CancellationToken,
}

impl BrokerConnection {
    /// Connects and logs in. Unless the broker is external, this also declares Towpath's exchanges.
    pub(super) async fn open(url: &Url, options: &RabbitOptions) -> Result<Self, BusError> {
        match timeout(CONNECT_TIMEOUT, Self::open_without_timeout(url, options)).await {
            Ok(result) => result,
            Err(_) => Err(BusError(cause!(
                "broker-connect-timeout",
                "the broker did not answer within 10 s; check its address, and any firewall between"
            ))),
        }
    }

    async fn open_without_timeout(url: &Url, options: &RabbitOptions) -> Result<Self, BusError> {
        let sending;
        let receiving;
        if options.is_external {
            // A client of an external broker either sends or receives, so one connection is enough.
            sending = Arc::new(connect(url, options, "guest").await?);
            receiving = sending.clone();
        } else {
            sending = Arc::new(connect(url, options, "sending").await?);
            receiving = Arc::new(connect(url, options, "receiving").await?);
        }
        let knows_login = !(logs_in_by_certificate(url, options) && url.username().is_empty());
        let max_calls = (channel_budget(&receiving) / 4).clamp(1, MAX_CONCURRENT_CALLS);
        let connection = Self {
            readers: ReaderPool::new(Arc::clone(&receiving)),
            url: url.clone(),
            options: options.clone(),
            call_permits: Semaphore::new(max_calls),
            publisher_permits: Semaphore::new(channel_budget(&sending)),
            deadlines: Arc::default(),
            publisher: Mutex::default(),
            idle_publishers: Mutex::default(),
            login: knows_login.then(|| sending.status().username()),
            stale_readers_until: Instant::now(),
            lost: CancellationToken::new(),
            sending,
            receiving,
        };
        if !options.is_external {
            connection.publisher().await?;
        }
        Ok(connection)
    }

    /// Runs a call to the broker. The call fails if the connection is lost, or if the broker stops
    /// answering.
    pub(super) async fn call<T>(
        &self,
        work: impl Future<Output = Result<T, BusError>>,
    ) -> Result<T, BusError> {
        let work = self.deadlines.run(Box::pin(work), || self.is_blocked());
        match self.lost.run_until_cancelled(work).await {
            Some(result) => result,
            None => Err(BusError(cause!(
                "broker-connection-lost",
                "the connection to the broker was lost"
            ))),
        }
    }

    /// Like [`Self::call`], for work that opens a [`Self::channel`]. Only a few such calls run at
    /// once, so that they cannot use up the connection's channels.
    pub(super) async fn call_with_permit<T>(
        &self,
        work: impl Future<Output = Result<T, BusError>>,
    ) -> Result<T, BusError> {
        self.call(async {
            let _permit = self.call_permits.acquire().await;
            work.await
        })
        .await
    }

    /// The shared channel for publishing. It is opened again if the broker has closed it.
    pub(super) async fn publisher(&self) -> Result<Channel, BusError> {
        let mut slot = self.publisher.lock().await;
        if let Some(channel) = &*slot
            && channel.status().connected()
        {
            return Ok(channel.clone());
        }
        Ok(slot.insert(self.new_publisher().await?).clone())
    }

    /// Discards the shared channel after a refusal. If a channel first meets a quorum queue while
    /// the queue's leader is dead, it refuses every message for that queue from then on.
    pub(super) async fn replace_publisher(&self) {
        self.publisher.lock().await.take();
    }

    /// A channel for publishing that nobody else uses until [`Self::return_publisher`].
    pub(super) async fn borrow_publisher(&self) -> Result<Channel, BusError> {
        match self.take_idle_publisher().await {
            Some(channel) => Ok(channel),
            None => self.new_publisher().await,
        }
    }

    pub(super) async fn return_publisher(&self, channel: Channel) {
        self.idle_publishers.lock().await.push(channel);
    }

    pub(super) async fn take_idle_publisher(&self) -> Option<Channel> {
        let channel = self.idle_publishers.lock().await.pop()?;
        channel.status().connected().then_some(channel)
    }

    async fn new_publisher(&self) -> Result<Channel, BusError> {
        let exchanges = Exchange::ALL.map(Exchange::name);
        self.new_publisher_to(&exchanges).await
    }

    /// Opens a channel with confirms, and declares those of the exchanges that are missing.
    pub(super) async fn new_publisher_to(&self, exchanges: &[&str]) -> Result<Channel, BusError> {
        let channel = amqp::channel_with_exchanges(&self.sending, exchanges).await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        Ok(channel)
    }

    /// Opens a channel on the first connection for receiving.
    pub(super) async fn channel(&self) -> Result<Channel, BusError> {
        Ok(self.receiving.create_channel().await?)
    }

    /// Opens a channel that a reader may keep, on whichever connection has room.
    pub(super) async fn reader_channel(&self) -> Result<ReaderChannel, BusError> {
        let connect = self.open_extra_connection("receiving");
        self.readers.channel(connect).await
    }

    /// Opens one more AMQP connection to the same broker. `purpose` appears in its label there.
    pub(super) async fn open_extra_connection(
        &self,
        purpose: &str,
    ) -> Result<Connection, BusError> {
        connect(&self.url, &self.options, purpose).await
    }

    /// Asks the broker how many readers a queue has. Fails if the queue does not exist.
    pub(super) async fn reader_count(&self, queue: &str) -> Result<u32, BusError> {
        let channel = self.channel().await?;
        let found = amqp::inspect_queue(&channel, amqp::short_string(queue)?).await?;
        amqp::close(&channel).await?;
        Ok(found.consumer_count())
    }

    pub(super) fn node(&self) -> &str {
        &self.options.node
    }

    /// Whether the broker has stopped taking messages because it is low on memory or disk.
    pub(super) fn is_blocked(&self) -> bool {
        self.sending.status().blocked()
    }

    /// Completes when the connection is given up.
    pub(super) fn lost(&self) -> impl Future<Output = ()> + use<> {
        self.lost.clone().cancelled_owned()
    }

    /// When the guard is dropped, every call on this connection fails and every stream ends.
    pub(super) fn mark_lost_on_drop(&self) -> DropGuard {
        self.lost.clone().drop_guard()
    }

    /// Waits until one of the AMQP connections breaks, and returns the last error that was seen.
    pub(super) async fn until_broken(&self) -> BusError {
        let mut events = stream::select(
            self.sending.events_listener().boxed(),
            self.receiving.events_listener().boxed(),
        );
        let mut last_error = BusError(cause!(
            "broker-closed-connection",
            "the broker closed the connection"
        ));
        // The events also have the errors of single channels, so only the status can end the wait.
        while self.sending.status().connected() && self.readers.are_connected() {
            let event = timeout(STATUS_POLL_INTERVAL, events.next()).await;
            if let Ok(Some(Event::Error(error))) = event {
                last_error = error.into();
            }
        }
        last_error
    }

    /// Closes the AMQP connections that are still open. A reader on one of them would otherwise
    /// keep messages from the reader that replaces it.
    pub(super) fn close(&self) {
        let mut connections = self.readers.all_connections();
        connections.push(self.sending.clone());
        for connection in connections {
            if connection.status().connected() {
                tokio::spawn(async move {
                    timeout(CONNECT_TIMEOUT, amqp::close_connection(&connection)).await
                });
            }
        }
    }
}

/// A broker's URL without its password and query, for the log and the status.
pub(super) fn display_address(url: &Url) -> String {
    let mut url = url.clone();
    // This fails only for a URL that cannot have a password.
    let _ = url.set_password(None);
    url.set_query(None);
    url.into()
}

fn logs_in_by_certificate(url: &Url, options: &RabbitOptions) -> bool {
    options.certificate.is_some() && url.password().is_none()
}

/// Opens one AMQP connection.
async fn connect(
    url: &Url,
    options: &RabbitOptions,
    purpose: &str,
) -> Result<Connection, BusError> {
    // The parser's own message would repeat the URL with its password.
    let invalid = |_| {
        BusError(cause!(
            "broker-url-invalid",
            "the broker's URL is not valid"
        ))
    };
    let mut uri: AMQPUri = url.as_str().parse().map_err(invalid)?;
    // AMQP counts whole seconds, and 0 would turn the heartbeat off.
    let heartbeat = time::real(HEARTBEAT_INTERVAL).as_secs_f64().ceil();
    uri.query.heartbeat.get_or_insert(heartbeat as u16);
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    let is_certificate_login = logs_in_by_certificate(url, options);
    if is_certificate_login {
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
            cert_chain: options.trusted_certificates.clone(),
        });
    builder.connect().await.map_err(|error| {
        let has_certificate = options.certificate.is_some();
        match certificate::explain_refusal(&error, has_certificate, is_certificate_login) {
            Some(explained) if url.scheme() == "amqps" => explained,
            _ => error.into(),
        }
    })
}

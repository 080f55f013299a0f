//! Keeps a node connected to one of its brokers, and fails over to the next when it is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use towpath_runtime::Backoff;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::{Cause, cause};

use super::connection::{BrokerConnection, HEARTBEAT_INTERVAL, display_address};
use super::options::RabbitOptions;
use crate::BusError;

const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(5);
/// A broker has noticed a dead connection by the time that four heartbeats are missing.
const STALE_READER_TIMEOUT: Duration = HEARTBEAT_INTERVAL.saturating_mul(4);

/// The present connection, or the reason why there is none.
pub(super) struct ConnectionState {
    /// The address of the connected broker, or else the addresses of all.
    pub(super) address: String,
    pub(super) connection: Result<Arc<BrokerConnection>, BusError>,
}

impl ConnectionState {
    pub(super) fn connecting(options: &RabbitOptions) -> Self {
        let why = BusError(cause!("broker-connecting", "still connecting"));
        Self::disconnected(options, why)
    }

    fn disconnected(options: &RabbitOptions, why: BusError) -> Self {
        let addresses = Vec::from_iter(options.brokers.iter().map(display_address));
        Self {
            address: addresses.join(", "),
            connection: Err(why),
        }
    }
}

/// Connects, and reconnects after every loss, until the task is aborted. Each change is published
/// in `state`.
pub(super) async fn keep_connected(options: RabbitOptions, state: watch::Sender<ConnectionState>) {
    let mut backoff = Backoff::new(MIN_RECONNECT_DELAY, MAX_RECONNECT_DELAY);
    let mut is_reconnect = false;
    loop {
        let why = match connect_to_any(&options).await {
            Ok((address, mut connection)) => {
                if is_reconnect {
                    connection.stale_readers_until += STALE_READER_TIMEOUT;
                }
                is_reconnect = true;
                tracing::info!("connected to {address}");
                let connection = Arc::new(connection);
                let connected_at = Instant::now();
                let _lost_on_drop = connection.mark_lost_on_drop();
                state.send_replace(ConnectionState {
                    address,
                    connection: Ok(connection.clone()),
                });
                let why = connection.until_broken().await;
                connection.close();
                // A connection that breaks at once does not count as a success.
                if connected_at.elapsed() > MAX_RECONNECT_DELAY {
                    backoff.reset();
                }
                why
            }
            Err(why) => why,
        };
        let previous = state.send_replace(ConnectionState::disconnected(&options, why.clone()));
        let previous_error = previous.connection.err();
        if previous_error.as_ref() != Some(&why) {
            tracing::warn!("no broker: {why}");
        }
        sleep(backoff.next_delay()).await;
    }
}

/// Tries the brokers in order. Returns the first that answers, with its address.
pub(super) async fn connect_to_any(
    options: &RabbitOptions,
) -> Result<(String, BrokerConnection), BusError> {
    let mut failures = Vec::new();
    for url in &options.brokers {
        match BrokerConnection::open(url, options).await {
            Ok(connection) => return Ok((display_address(url), connection)),
            Err(error) if options.brokers.len() == 1 => return Err(error),
            Err(error) => failures.push(error.0.with_subject(display_address(url))),
        }
    }
    Err(BusError(Cause::joined("; ", failures)))
}

//! Fetches content as packets over the broker, with a bounded number of requests in flight.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use towpath_messaging::RequestError;
use towpath_runtime::time::Instant;
use towpath_runtime::{Failure, lock};
use towpath_wire::{Body, Cause, Hash, RequestRefusal, cause};

use super::fetcher::{ContentStream, Fetcher, read_ahead};
use super::rate_limiter::TrafficMeter;

/// The most bytes that a feed may have requested and not yet received.
const MAX_BYTES_IN_FLIGHT: u32 = 4 << 20;
const MAX_PACKETS_IN_FLIGHT: u32 = 64;
/// The window grows while answers are quicker than this range, and shrinks while they are slower.
const TARGET_LATENCY: Range<Duration> = Duration::from_secs(2)..Duration::from_secs(6);

/// Reads the content with one hash from a Towpath producer.
#[derive(Clone)]
pub(crate) struct BrokerFetcher {
    client: Arc<dyn PacketClient>,
    hash: Hash,
    /// Makes the failure for a content that the producer no longer has.
    gone: fn() -> Failure,
}

/// A feed's way to request packets from its producer. All the feed's fetchers share one.
#[async_trait]
pub(crate) trait PacketClient: Send + Sync {
    /// Sends one request and returns the producer's answer, or fails after a timeout.
    async fn request_packet(&self, request: PacketRange) -> Result<Body, RequestError>;

    fn window(&self) -> &PacketWindow;

    fn meter(&self) -> &TrafficMeter;
}

pub(crate) struct PacketRange {
    pub(crate) hash: Hash,
    pub(crate) offset: u64,
    /// The packet may have fewer bytes.
    pub(crate) max_length: u32,
    /// Requests the list of chunks from `offset` on, in place of the bytes.
    pub(crate) wants_chunks: bool,
}

#[async_trait]
impl Fetcher for BrokerFetcher {
    async fn range(&self, range: Range<u64>, _size: u64) -> Result<ContentStream, Failure> {
        Ok(ContentStream {
            starts_at_zero: false,
            pieces: self.packets(range),
        })
    }

    async fn chunk_list(&self, offset: u64) -> Result<Bytes, Failure> {
        let request = PacketRange {
            hash: self.hash,
            offset,
            max_length: self.client.window().packet_size,
            wants_chunks: true,
        };
        self.request(request).await
    }
}

impl BrokerFetcher {
    pub(crate) fn new(client: Arc<dyn PacketClient>, hash: Hash, gone: fn() -> Failure) -> Self {
        Self { client, hash, gone }
    }

    /// The bytes of a range, in order. Nothing is requested until the stream is polled.
    pub(crate) fn packets(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes, Failure>> {
        let fetcher = self.clone();
        let window = self.client.window();
        let packet_size = window.packet_size;
        let end = range.end;
        let reads = range.step_by(packet_size as usize).map(move |offset| {
            let packet_end = end.min(offset + u64::from(packet_size));
            Ok(fetcher.clone().read(offset..packet_end))
        });
        read_ahead(stream::iter(reads), window.max_size.div_ceil(2)).boxed()
    }

    /// Reads one packet's worth. That takes several requests if the producer's packets are smaller.
    async fn read(self, range: Range<u64>) -> Result<Bytes, Failure> {
        let length = (range.end - range.start) as usize;
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let request = PacketRange {
                hash: self.hash,
                offset: range.start + bytes.len() as u64,
                max_length: (length - bytes.len()) as u32,
                wants_chunks: false,
            };
            let packet = self.request(request).await?;
            if packet.len() == length {
                return Ok(packet);
            }
            if packet.is_empty() {
                return Err(Failure::Transient(cause!(
                    "packet-empty",
                    "a packet is empty"
                )));
            }
            bytes.extend_from_slice(&packet);
        }
        Ok(bytes.into())
    }

    async fn request(&self, request: PacketRange) -> Result<Bytes, Failure> {
        let window = self.client.window();
        let max_length = request.max_length;
        let permit = window.permits.acquire().await.map_err(retry)?;
        let sent_at = Instant::now();
        let packet = match self.client.request_packet(request).await {
            Ok(Body::Packet(packet)) => packet,
            Ok(_) => {
                return Err(retry(cause!(
                    "answer-not-packet",
                    "the producer answers with something other than a packet"
                )));
            }
            Err(RequestError::Refused(_, RequestRefusal { gone: true, .. })) => {
                return Err((self.gone)());
            }
            Err(error) => return Err(retry(error)),
        };
        let latency = sent_at.elapsed();
        self.client.meter().throttle(packet.payload_size()).await;
        window.adapt(permit, latency);
        packet.unpack(max_length).map_err(retry)
    }
}

fn retry(why: impl std::fmt::Display) -> Failure {
    Failure::Transient(Cause::from_display(&why))
}

/// How many packets a feed may be waiting for. On a slow connection the window stays small, so that
/// notices and answers do not queue behind packets for long.
pub(crate) struct PacketWindow {
    packet_size: u32,
    permits: Semaphore,
    size: Mutex<usize>,
    max_size: usize,
}

impl PacketWindow {
    /// With a `bandwidth`, no more than one second's worth of bytes is in flight.
    pub(crate) fn new(packet_size: u32, bandwidth: Option<u64>) -> Self {
        let max_bytes = bandwidth.map_or(MAX_BYTES_IN_FLIGHT, |rate| {
            rate.min(MAX_BYTES_IN_FLIGHT.into()) as u32
        });
        let packet_size = packet_size.min(max_bytes);
        Self {
            packet_size,
            permits: Semaphore::new(1),
            size: Mutex::new(1),
            max_size: (max_bytes / packet_size).min(MAX_PACKETS_IN_FLIGHT) as usize,
        }
    }

    /// Returns the permit of an answered request, and resizes the window by that request's latency.
    fn adapt(&self, permit: SemaphorePermit, latency: Duration) {
        let mut size = lock(&self.size);
        if latency < TARGET_LATENCY.start && *size < self.max_size {
            *size += 1;
            self.permits.add_permits(1);
        } else if latency > TARGET_LATENCY.end && *size > 1 {
            *size -= 1;
            permit.forget();
        }
    }
}

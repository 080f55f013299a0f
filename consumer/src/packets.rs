//! Content as packets over the broker, a bounded window of them at a time.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use towpath_node::{AskError, lock};
use towpath_store::Fault;
use towpath_wire::{Body, Cause, Hash, Read, Refusal, cause};

use crate::line::ProducerSession;

/// Long enough for one packet on a very thin link. A producer that restarts answers at once.
const PACKET_TIMEOUT: Duration = Duration::from_secs(120);
/// The most bytes that a feed has asked for and not yet been given.
const MAX_BYTES_IN_FLIGHT: u32 = 4 << 20;
/// The window grows while answers come quicker than the first, and shrinks while they are slower than the second.
const TARGET_LATENCY: Range<Duration> = Duration::from_secs(2)..Duration::from_secs(6);

/// How many packets a feed may be waiting for. On a thin link that is few, so that notices and
/// answers do not queue behind them for long.
pub(crate) struct PacketWindow {
    packet_size: u32,
    permits: Semaphore,
    size: Mutex<usize>,
    max_size: usize,
}

impl PacketWindow {
    pub(crate) fn new(packet_size: u32, bandwidth: Option<u64>) -> Self {
        let second = bandwidth.map_or(MAX_BYTES_IN_FLIGHT, |rate| {
            rate.min(MAX_BYTES_IN_FLIGHT.into()) as u32
        });
        let packet_size = packet_size.min(second);
        Self {
            packet_size,
            permits: Semaphore::new(1),
            size: Mutex::new(1),
            max_size: (second / packet_size).min(64) as usize,
        }
    }

    fn adapt(&self, permit: SemaphorePermit, took: Duration) {
        let mut size = lock(&self.size);
        if took < TARGET_LATENCY.start && *size < self.max_size {
            *size += 1;
            self.permits.add_permits(1);
        } else if took > TARGET_LATENCY.end && *size > 1 {
            *size -= 1;
            permit.forget();
        }
    }
}

#[derive(Clone)]
pub(crate) struct BrokerFetcher {
    line: Arc<ProducerSession>,
    hash: Hash,
    /// What it means if the producer no longer has the content.
    gone: fn() -> Fault,
}

impl BrokerFetcher {
    pub(crate) fn new(line: &Arc<ProducerSession>, hash: Hash, gone: fn() -> Fault) -> Self {
        Self {
            line: line.clone(),
            hash,
            gone,
        }
    }

    pub(crate) fn range(
        &self,
        Range { start, end }: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes, Fault>> {
        let (packets, window) = (self.clone(), &self.line.window);
        let size = window.packet_size;
        let reads = (start..end).step_by(size as usize).map(move |offset| {
            Ok(packets
                .clone()
                .read(offset..end.min(offset + u64::from(size))))
        });
        read_ahead(stream::iter(reads), window.max_size.div_ceil(2)).boxed()
    }

    /// It takes several packets if the producer's `packet_size` is the smaller.
    async fn read(self, range: Range<u64>) -> Result<Bytes, Fault> {
        let (mut bytes, length) = (Vec::new(), (range.end - range.start) as usize);
        while bytes.len() < length {
            match self
                .request(
                    range.start + bytes.len() as u64,
                    (length - bytes.len()) as u32,
                    false,
                )
                .await?
            {
                whole if whole.len() == length => return Ok(whole),
                empty if empty.is_empty() => {
                    return Err(Fault::Retry(cause!("packet-empty", "a packet is empty")));
                }
                some => bytes.extend_from_slice(&some),
            }
        }
        Ok(bytes.into())
    }

    pub(crate) async fn chunks(&self, offset: u64) -> Result<Bytes, Fault> {
        self.request(offset, self.line.window.packet_size, true)
            .await
    }

    async fn request(&self, offset: u64, length: u32, chunks: bool) -> Result<Bytes, Fault> {
        let (line, window) = (&self.line, &self.line.window);
        let read = Read {
            share: line.share.share.clone(),
            blake3: self.hash,
            offset,
            length,
            chunks,
            zstd: line.common.settings.compress,
        };
        let (permit, asked_at) = (
            window.permits.acquire().await.map_err(failed)?,
            Instant::now(),
        );
        let packet = match line
            .common
            .node
            .post
            .ask(&line.share.source, Body::Read(read), PACKET_TIMEOUT)
            .await
        {
            Ok(Body::Packet(packet)) => packet,
            Ok(_) => {
                return Err(failed(cause!(
                    "answer-not-packet",
                    "the producer answers with something other than a packet"
                )));
            }
            Err(AskError::Refused(_, Refusal { gone: true, .. })) => return Err((self.gone)()),
            Err(error) => return Err(failed(error)),
        };
        let took = asked_at.elapsed();
        line.note_message();
        line.throttle(packet.weight()).await;
        window.adapt(permit, took);
        packet.open(length).map_err(failed)
    }
}

fn failed(why: impl std::fmt::Display) -> Fault {
    Fault::Retry(Cause::shown(&why))
}

/// Runs a few reads ahead, each as a task of its own, and gives their results in order.
pub(crate) fn read_ahead<F>(
    reads: impl Stream<Item = Result<F, Fault>>,
    ahead: usize,
) -> impl Stream<Item = Result<Bytes, Fault>>
where
    F: Future<Output = Result<Bytes, Fault>> + Send + 'static,
{
    let started = reads.map_ok(|read| AbortOnDropHandle::new(tokio::spawn(read)));
    let joined = started.map_ok(async |task| {
        task.await.unwrap_or_else(|error| {
            Err(Fault::Unlikely(cause!("bug", "a bug: {why}", why = error)))
        })
    });
    joined.try_buffered(ahead)
}

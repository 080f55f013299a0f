//! Answers the requests of other nodes.
//!
//! Requests are sorted into lanes, such as one for each share's transfers. A request waits only for
//! others of its own lane, and has a deadline, so one stuck share cannot silence the whole node.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towpath_bus::Ack;
use towpath_runtime::time::timeout;
use towpath_runtime::{Scope, lock};
use towpath_wire::command::{Command, RemoteCommand};
use towpath_wire::{
    Body, DigestRequest, ListRequest, Message, Name, PacketRequest, Queue, RequestRefusal,
    RowQuery, RowRequest, cause, decode_envelope,
};

use crate::inbound::Incoming;
use crate::messenger::Messenger;
use crate::reader::{QueueEvent, QueueReader};

/// The time from a request's arrival to its response. No node waits longer than this for one.
const DEADLINE: Duration = Duration::from_secs(300);
/// How many requests of one lane are worked on at once.
const LANE_WIDTH: usize = 8;
/// The memory for the requests of one lane.
const LANE_BYTES: usize = 32 << 20;
/// The memory that a request takes besides its message.
const REQUEST_OVERHEAD: usize = 4 << 10;
/// A request that has had no response for this long counts as slow.
const SLOW_AFTER: Duration = Duration::from_secs(1);

/// Works out the responses to other nodes' requests.
#[async_trait]
pub trait RequestHandler: Send + Sync {
    /// An error is sent back as a refusal. Several calls run at once, and each may be cancelled. A
    /// request can come again after a crash.
    async fn respond(self: Arc<Self>, request: &Message) -> Result<Body>;
}

/// Starts a task in `scope` that answers requests through `handler`.
pub fn serve_requests(messenger: &Messenger, scope: &Scope, handler: Arc<dyn RequestHandler>) {
    let prefetch = usize::from(Queue::requests(messenger.node()).prefetch);
    let server = Arc::new(RequestServer {
        messenger: messenger.clone(),
        scope: scope.clone(),
        handler,
        lanes: Mutex::default(),
        slow_deliveries: Semaphore::new(prefetch / 2),
    });
    let task = cause!("task-answering-nodes", "answering other nodes");
    scope.supervise(task, &server, RequestServer::run);
}

struct RequestServer {
    messenger: Messenger,
    scope: Scope,
    handler: Arc<dyn RequestHandler>,
    /// A lane lasts while it has requests.
    lanes: Mutex<HashMap<LaneKey, Weak<RequestLane>>>,
    /// The broker delivers only a limited number of unacknowledged requests. Slow ones may take up
    /// half of that number.
    slow_deliveries: Semaphore,
}

impl RequestServer {
    async fn run(self: Arc<Self>) -> Result<()> {
        let queue = Queue::requests(self.messenger.node());
        let mut reader = QueueReader::new(&self.messenger, queue, 1);
        loop {
            match reader.next().await? {
                QueueEvent::Opened => self.messenger.set_answering(true),
                QueueEvent::Closed => self.messenger.set_answering(false),
                QueueEvent::Batch(batch) => {
                    for incoming in batch.0 {
                        self.scope.spawn(self.clone().handle(incoming));
                    }
                }
            }
        }
    }

    async fn handle(
        self: Arc<Self>,
        Incoming {
            frame,
            message,
            ack,
        }: Incoming,
    ) {
        let request = match message {
            Ok(request) => request,
            Err(why) => {
                match decode_envelope(&frame) {
                    Some(request) => self.reply(&request, Err(why.into())).await,
                    None => tracing::warn!("a request was ignored: {why}"),
                }
                return ack.done();
            }
        };
        let lane = self.lane(LaneKey::of(&request.body));
        let Some(_memory) = lane.reserve(frame.body.len()) else {
            let why = cause!(
                "too-many-requests",
                "too many such requests are waiting; see its `towpath status`"
            );
            self.reply(&request, Err(anyhow!(why))).await;
            return ack.done();
        };
        drop(frame);
        self.acknowledge_around(&lane, ack, self.answer_in_time(&lane, &request))
            .await;
    }

    /// Acknowledges a request after its response, so that one which a crash cuts short is answered
    /// after the restart. If too many are slow, it acknowledges first, since they would keep the
    /// broker from delivering any other.
    async fn acknowledge_around(
        &self,
        lane: &RequestLane,
        ack: Ack,
        answering: impl Future<Output = ()>,
    ) {
        let mut answering = pin!(answering);
        let may_be_quick = lane.slow_requests.load(Relaxed) < LANE_WIDTH;
        if may_be_quick && timeout(SLOW_AFTER, &mut answering).await.is_ok() {
            return ack.done();
        }
        lane.slow_requests.fetch_add(1, Relaxed);
        if let Ok(_delivery) = self.slow_deliveries.try_acquire() {
            answering.await;
            ack.done();
        } else {
            ack.done();
            answering.await;
        }
        lane.slow_requests.fetch_sub(1, Relaxed);
    }

    async fn answer_in_time(&self, lane: &RequestLane, request: &Message) {
        if timeout(DEADLINE, self.answer(lane, request)).await.is_err() {
            let why = cause!(
                "request-timed-out",
                "it had no answer after {seconds} s; see its `towpath status`",
                seconds = DEADLINE.as_secs()
            );
            self.reply(request, Err(anyhow!(why))).await;
        }
    }

    async fn answer(&self, lane: &RequestLane, request: &Message) {
        let _slot = lane.slots.acquire().await;
        let responding = AssertUnwindSafe(self.handler.clone().respond(request));
        let response = responding.catch_unwind().await.unwrap_or_else(|_panic| {
            Err(anyhow!(cause!(
                "bug-in-request",
                "it met a bug; its log has more"
            )))
        });
        self.reply(request, response).await;
    }

    async fn reply(&self, request: &Message, response: Result<Body>) {
        let response = response.unwrap_or_else(|error| {
            Body::Refusal(RequestRefusal {
                reason: error.into(),
                gone: false,
            })
        });
        // Boxing keeps the futures of requests that only wait in their lane small.
        if let Err(error) = Box::pin(self.messenger.reply(request, response)).await {
            tracing::debug!("an answer to {} was lost: {error:#}", request.source);
        }
    }

    fn lane(&self, key: LaneKey) -> Arc<RequestLane> {
        let mut lanes = lock(&self.lanes);
        if let Some(lane) = lanes.get(&key).and_then(Weak::upgrade) {
            return lane;
        }
        lanes.retain(|_, lane| lane.strong_count() > 0);
        let lane = Arc::new(RequestLane {
            slots: Semaphore::new(LANE_WIDTH),
            memory: Arc::new(Semaphore::new(LANE_BYTES)),
            slow_requests: AtomicUsize::new(0),
        });
        lanes.insert(key, Arc::downgrade(&lane));
        lane
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum LaneKey {
    /// Listings and reads of one share.
    Transfers(Name),
    /// A verification reads whole tables, and must not hold up the share's transfers.
    Verifications(Name),
    Status,
    Orders,
    /// Share keys, the outbox, and a monitor's directory.
    Other,
}

impl LaneKey {
    fn of(request: &Body) -> Self {
        match request {
            Body::DigestRequest(DigestRequest { share, .. })
            | Body::RowRequest(RowRequest {
                share,
                query: RowQuery::Digests { .. },
                ..
            }) => Self::Verifications(share.clone()),
            Body::ListRequest(ListRequest { share, .. })
            | Body::RowRequest(RowRequest { share, .. })
            | Body::PacketRequest(PacketRequest { share, .. }) => Self::Transfers(share.clone()),
            Body::RemoteCommand(RemoteCommand {
                command: Command::Status,
                ..
            }) => Self::Status,
            Body::RemoteCommand(_) => Self::Orders,
            _ => Self::Other,
        }
    }
}

struct RequestLane {
    slots: Semaphore,
    memory: Arc<Semaphore>,
    slow_requests: AtomicUsize,
}

impl RequestLane {
    /// Reserves the memory for one request. Returns `None` if the lane is full.
    fn reserve(&self, message_bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(message_bytes + REQUEST_OVERHEAD).ok()?;
        self.memory.clone().try_acquire_many_owned(bytes).ok()
    }
}

//! Answers the requests of other nodes. Each waits only for requests of its own lane, and has a deadline.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::{FutureExt, StreamExt};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use towpath_bus::Ack;
use towpath_wire::{
    Body, DigestRequest, ListRequest, Message, Name, PacketRequest, Queue, RequestRefusal,
    RowQuery, RowRequest, cause,
    command::{Command, RemoteCommand},
    decode_envelope,
};

use crate::{Incoming, lock, outbox, running::Running};

/// From a request's arrival to its answer. No node waits longer than this for one.
const DEADLINE: Duration = Duration::from_secs(300);
/// The requests of one lane that are worked on at once.
const LANE_WIDTH: usize = 8;
/// The memory for the requests of one lane, and what each takes besides its message.
const LANE_BYTES: usize = 32 << 20;
const REQUEST_BYTES: usize = 4 << 10;
/// A request that is unanswered for this long is slow.
const SLOW_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
enum LaneKey {
    Transfers(Name),
    /// A verification reads whole tables, and must not hold up the share's transfers.
    Verifications(Name),
    Status,
    Orders,
    /// Share keys, the outbox, and a monitor's directory.
    Other,
}

struct Lane {
    slots: Semaphore,
    memory: Arc<Semaphore>,
    slow_requests: AtomicUsize,
}

pub(crate) struct Lanes {
    /// A lane lasts while it has requests.
    open: Mutex<HashMap<LaneKey, Weak<Lane>>>,
    /// The broker delivers only so many requests that are not acknowledged. Slow ones may take up half of those.
    slow_deliveries: Semaphore,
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

impl Lanes {
    pub(crate) fn new(node: &Name) -> Self {
        let prefetch = usize::from(Queue::requests(node).prefetch);
        Self {
            open: Mutex::default(),
            slow_deliveries: Semaphore::new(prefetch / 2),
        }
    }

    fn get(&self, key: LaneKey) -> Arc<Lane> {
        let mut open = lock(&self.open);
        if let Some(lane) = open.get(&key).and_then(Weak::upgrade) {
            return lane;
        }
        open.retain(|_, lane| lane.strong_count() > 0);
        let lane = Arc::new(Lane {
            slots: Semaphore::new(LANE_WIDTH),
            memory: Arc::new(Semaphore::new(LANE_BYTES)),
            slow_requests: AtomicUsize::new(0),
        });
        open.insert(key, Arc::downgrade(&lane));
        lane
    }

    /// Acknowledges a request after its answer, so that one which a crash cuts short is answered after the restart.
    /// If too many are slow it acknowledges first, since they would keep the broker from delivering any other.
    async fn acknowledge(&self, lane: &Lane, ack: Ack, answering: impl Future<Output = ()>) {
        let mut answering = pin!(answering);
        if lane.slow_requests.load(Relaxed) < LANE_WIDTH
            && timeout(SLOW_AFTER, &mut answering).await.is_ok()
        {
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
}

impl Lane {
    /// `None` if the lane is full.
    fn reserve(&self, message_bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(message_bytes + REQUEST_BYTES).ok()?;
        self.memory.clone().try_acquire_many_owned(bytes).ok()
    }
}

impl Running {
    pub(crate) async fn answer_requests(self: Arc<Self>) -> Result<()> {
        loop {
            let mut requests = self
                .node
                .messenger
                .listen(&Queue::requests(&self.node.name))
                .await?;
            self.node.answering.send_replace(true);
            while let Some(incoming) = requests.next().await {
                self.node.scope.spawn(self.clone().handle(incoming));
            }
            self.node.answering.send_replace(false);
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
        let lane = self.lanes.get(LaneKey::of(&request.body));
        let Some(_memory) = lane.reserve(frame.body.len()) else {
            let why = anyhow!(cause!(
                "too-many-requests",
                "too many such requests are waiting; see its `towpath status`"
            ));
            self.reply(&request, Err(why)).await;
            return ack.done();
        };
        drop(frame);
        self.lanes
            .acknowledge(&lane, ack, self.answer_in(&lane, &request))
            .await;
    }

    async fn answer_in(self: &Arc<Self>, lane: &Lane, request: &Message) {
        let answering = async {
            let _slot = lane.slots.acquire().await;
            let answer = AssertUnwindSafe(Box::pin(self.ask_roles(request)))
                .catch_unwind()
                .await;
            self.reply(
                request,
                answer.unwrap_or_else(|_| {
                    Err(anyhow!(cause!(
                        "bug-in-request",
                        "it met a bug; its log has more"
                    )))
                }),
            )
            .await;
        };
        if timeout(DEADLINE, answering).await.is_err() {
            let why = anyhow!(cause!(
                "request-timed-out",
                "it had no answer after {seconds} s; see its `towpath status`",
                seconds = DEADLINE.as_secs()
            ));
            self.reply(request, Err(why)).await;
        }
    }

    async fn ask_roles(self: &Arc<Self>, request: &Message) -> Result<Body> {
        match &request.body {
            Body::RemoteCommand(order) => return self.obey(&request.source, order).await,
            Body::ResendRequest(resend) => {
                return outbox::resend(&self.node, &request.source, resend).await;
            }
            Body::ShareKeyRequest { key_id } => return self.node.trust.give_key(request, key_id),
            _ => {}
        }
        for role in &self.roles {
            if let Some(answer) = role.answer_request(request).await {
                return answer;
            }
        }
        Err(anyhow!(cause!(
            "unknown-request",
            "this release does not know that kind of request"
        )))
    }

    async fn reply(&self, request: &Message, answer: Result<Body>) {
        let answer = answer.unwrap_or_else(|error| {
            Body::Refusal(RequestRefusal {
                reason: error.into(),
                gone: false,
            })
        });
        if let Err(error) = Box::pin(self.node.messenger.reply(request, answer)).await {
            tracing::debug!("an answer to {} was lost: {error:#}", request.source);
        }
    }
}

//! Sends a node's messages, and makes its requests to other nodes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use towpath_bus::{DeliveryStream, SharedBus};
use towpath_runtime::Scope;
use towpath_runtime::time::{sleep, timeout};
use towpath_wire::{Body, Cause, Frame, Message, Name, Notice, Queue, RowNotice, cause};

use crate::best_effort::BestEffortQueue;
use crate::name_claim::NameClaim;
use crate::pending_requests::PendingRequests;
use crate::request::RequestError;
use crate::silent_queues::SilentQueues;
use crate::trust::{Trust, outbound};

/// How long the bus may take to notice that its connection is lost.
const DISCONNECT_DELAY: Duration = Duration::from_millis(250);

/// A node's handle on the bus. Clones share everything.
#[derive(Clone)]
pub struct Messenger(Arc<MessengerState>);

struct MessengerState {
    node: Name,
    bus: SharedBus,
    trust: Arc<Trust>,
    name_claim: NameClaim,
    requests: PendingRequests,
    best_effort: BestEffortQueue,
    silent_queues: SilentQueues,
    /// Whether the queue of other nodes' requests is being read.
    is_answering: watch::Sender<bool>,
}

impl Messenger {
    /// Starts the background tasks in `scope`. Requests get replies only while
    /// [`read_replies`](crate::read_replies) runs.
    pub fn start(node: Name, bus: SharedBus, trust: Arc<Trust>, scope: &Scope) -> Self {
        let messenger = Self(Arc::new(MessengerState {
            name_claim: NameClaim::new(&node, bus.clone()),
            best_effort: BestEffortQueue::start(bus.clone(), scope),
            node,
            bus,
            trust,
            requests: PendingRequests::default(),
            silent_queues: SilentQueues::default(),
            is_answering: watch::Sender::new(false),
        }));
        let claimant = messenger.clone();
        scope.spawn(async move { claimant.0.name_claim.claim().await });
        messenger
    }

    pub fn node(&self) -> &Name {
        &self.0.node
    }

    pub fn bus(&self) -> &SharedBus {
        &self.0.bus
    }

    pub fn trust(&self) -> &Arc<Trust> {
        &self.0.trust
    }

    /// Encodes, seals and signs a message of this node.
    pub fn frame(&self, message: &Message) -> Result<Frame> {
        outbound::frame(self.trust(), message)
    }

    /// Publishes to everyone, in order. This succeeds when the broker has confirmed them all.
    pub async fn announce(&self, bodies: impl IntoIterator<Item = Body>) -> Result<()> {
        let bodies = Vec::from_iter(bodies);
        // A revocation from while the broker was away must change the key before more is sealed.
        if let Some(Body::Files(Notice { share, .. }) | Body::Rows(RowNotice { share, .. })) =
            bodies.first()
            && self.trust().protects(share)
        {
            self.trust().directory.until_current().await;
        }
        let frames = bodies
            .into_iter()
            .map(|body| self.frame(&self.message(None, body)));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        Ok(self.bus().publish(&frames).await?)
    }

    /// Sends to one node, or to everyone. This succeeds when the broker has confirmed the message.
    pub async fn send(&self, to: Option<Name>, body: Body) -> Result<()> {
        let frame = self.frame(&self.message(to, body))?;
        Ok(self.bus().publish(&[frame]).await?)
    }

    /// Sends a message that may be lost, without waiting. A few are kept while the broker is away or
    /// refuses them. What must not be lost goes through the [`Outbox`](crate::Outbox).
    pub fn send_best_effort<'a>(&self, to: impl Into<Option<&'a Name>>, body: Body) {
        match self.frame(&self.message(to.into().cloned(), body)) {
            Ok(frame) => self.0.best_effort.push(frame),
            Err(why) => tracing::warn!("a message was not sent: {why}"),
        }
    }

    /// Waits until all that [`Self::send_best_effort`] has been given is published or given up.
    pub async fn flush(&self) {
        self.0.best_effort.flush().await;
    }

    /// Sends a request to one node, and waits for its response for up to `time_limit`.
    pub async fn request(
        &self,
        to: &Name,
        request: Body,
        time_limit: Duration,
    ) -> Result<Body, RequestError> {
        match timeout(time_limit, self.exchange(Some(to.clone()), request)).await {
            Ok(Ok(Body::Refusal(refusal))) => Err(RequestError::Refused(to.clone(), refusal)),
            Ok(response) => response.map_err(RequestError::NotSent),
            Err(_) => Err(match self.bus().status().problem {
                Some(problem) => RequestError::NotSent(anyhow!(problem)),
                None => RequestError::NoAnswer(to.clone()),
            }),
        }
    }

    /// Sends a request to all monitors, and takes the first response. There may be no monitor.
    pub async fn request_from_any_monitor(
        &self,
        request: Body,
        time_limit: Duration,
    ) -> Option<Body> {
        timeout(time_limit, self.exchange(None, request))
            .await
            .ok()?
            .ok()
    }

    async fn exchange(&self, to: Option<Name>, request: Body) -> Result<Body> {
        let request = self.message(to, request);
        let response = self.0.requests.register(&request).await;
        self.bus().publish(&[self.frame(&request)?]).await?;
        response.await.map_err(|_| {
            anyhow!(cause!(
                "broker-connection-lost",
                "the connection to the broker was lost"
            ))
        })
    }

    /// Sends the response to another node's request.
    pub async fn reply(&self, request: &Message, response: Body) -> Result<()> {
        let reply = self.reply_message(request, response);
        let frame = match request.body {
            // A node that asks to join does not have the keys that the directory may list for it.
            Body::Join(_) => outbound::unsealed_frame(self.trust(), &reply)?,
            _ => self.frame(&reply)?,
        };
        Ok(self.bus().publish(&[frame]).await?)
    }

    /// Sends a response that anyone can read and that may be lost, to a sender that has no keys.
    pub(crate) fn reply_unsealed(&self, request: &Message, response: Body) {
        let reply = self.reply_message(request, response);
        if let Ok(frame) = outbound::unsealed_frame(self.trust(), &reply) {
            self.0.best_effort.push(frame);
        }
    }

    /// Passes on an error of the bus, unless a lost connection explains it. `status` reports a lost
    /// connection already, and the caller should simply try again.
    pub async fn unless_disconnected(&self, error: anyhow::Error) -> Result<()> {
        sleep(DISCONNECT_DELAY).await;
        if self.bus().status().connected {
            Err(error)
        } else {
            Ok(())
        }
    }

    /// Waits until another node's request would reach this one.
    pub async fn until_answering(&self) {
        let _ = self
            .0
            .is_answering
            .subscribe()
            .wait_for(|is_answering| *is_answering)
            .await;
    }

    /// Whether this node has been the only one with its name at some time since its start. Until
    /// then it reads no queue, and so announces and answers nothing.
    pub fn has_claimed_name(&self) -> bool {
        self.0.name_claim.is_claimed()
    }

    /// How many other nodes on the broker have this one's name.
    pub async fn nodes_with_same_name(&self) -> u32 {
        self.0.name_claim.other_holders().await
    }

    /// Names a queue that the broker does not let the node read, if there is one.
    pub fn problem(&self) -> Option<Cause> {
        self.0.silent_queues.problem()
    }

    /// Waits for the node's name and for the broker, and then starts to read a queue. The deliveries
    /// have not been checked.
    pub(crate) async fn consume(&self, queue: &Queue) -> Result<DeliveryStream> {
        self.0.name_claim.until_claimed().await;
        loop {
            self.bus().connected().await;
            match self
                .0
                .silent_queues
                .watch(&queue.name, self.bus().consume(queue))
                .await
            {
                Ok(deliveries) => return Ok(deliveries),
                Err(error) => self.unless_disconnected(error.into()).await?,
            }
        }
    }

    pub(crate) fn pending_requests(&self) -> &PendingRequests {
        &self.0.requests
    }

    pub(crate) fn set_answering(&self, is_answering: bool) {
        self.0.is_answering.send_replace(is_answering);
    }

    pub(crate) fn message(&self, to: Option<Name>, body: Body) -> Message {
        Message::new(self.0.node.clone(), to, body)
    }

    fn reply_message(&self, request: &Message, response: Body) -> Message {
        let mut reply = self.message(Some(request.source.clone()), response);
        reply.reply_to = Some(request.id.clone());
        reply
    }
}

//! A node's messages: sending them, and asking another node for an answer.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use towpath_bus::{DeliveryStream, SharedBus};
use towpath_wire::{
    Body, Cause, Frame, Message, Name, Notice, Queue, RequestRefusal, RowNotice, cause,
};

use crate::{Incoming, RefusalBackoff, Scope, Trust, lock, silent_queues::SilentQueues};

/// How long a queue is left unread while the node cannot tell whether a newer directory waits for it.
const DIRECTORY_WAIT: Duration = Duration::from_secs(5);
/// Another node with this name may be away for this long before this one takes its place.
const NAMESAKE_GRACE: Duration = Duration::from_secs(30);

pub type IncomingStream = BoxStream<'static, Incoming>;

#[derive(Clone)]
pub struct Messenger(Arc<Inner>);

struct Inner {
    node: Name,
    bus: SharedBus,
    trust: Arc<Trust>,
    /// By the id of their request.
    askers: Mutex<HashMap<String, Asker>>,
    /// No other node had this name at some time since the start. Until then no queue is read, and so nothing is
    /// announced or answered.
    has_name: watch::Sender<bool>,
    /// Whether the reply queue is being read.
    listening: watch::Sender<bool>,
    silent_queues: SilentQueues,
    unsent: mpsc::Sender<Note>,
}

struct Asker {
    /// No other node's answer counts.
    asked: Option<Name>,
    answer: oneshot::Sender<Body>,
}

enum Note {
    Frame(Frame),
    /// Dropped once all before it is sent.
    Mark(oneshot::Sender<()>),
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{}", cause!("node-does-not-answer", "{node} does not answer; check that it is running, and on the same broker", node = .0))]
    NoAnswer(Name),
    #[error("{}", quoted(.0, .1))]
    Refused(Name, RequestRefusal),
    #[error("{}", Cause::of(.0))]
    NotSent(anyhow::Error),
}

fn quoted(node: &Name, refusal: &RequestRefusal) -> Cause {
    cause!(
        "node-says",
        "{node} says: {reason}",
        node,
        reason = refusal.reason.on_one_line().truncated(500)
    )
}

impl Messenger {
    pub(crate) fn start(node: Name, bus: SharedBus, trust: Arc<Trust>, scope: &Scope) -> Self {
        let (unsent, notes) = mpsc::channel(256);
        let post = Self(Arc::new(Inner {
            node,
            bus,
            trust,
            askers: Mutex::default(),
            has_name: watch::channel(false).0,
            listening: watch::channel(false).0,
            silent_queues: SilentQueues::default(),
            unsent,
        }));
        scope.spawn(post.clone().claim_name());
        scope.spawn(post.clone().send_notes(notes));
        scope.supervise(
            cause!("task-reading-replies", "reading replies"),
            &post,
            Self::read_replies,
        );
        post
    }

    pub fn bus(&self) -> &SharedBus {
        &self.0.bus
    }

    pub fn trust(&self) -> &Arc<Trust> {
        &self.0.trust
    }

    /// A message of this node's, as it must travel.
    pub fn frame(&self, message: &Message) -> Result<Frame> {
        self.0.trust.frame(message, true)
    }

    /// Sends to everyone, in order. It succeeds when the broker has confirmed them all.
    pub async fn announce(&self, bodies: impl IntoIterator<Item = Body>) -> Result<()> {
        let bodies = Vec::from_iter(bodies);
        // A revocation from while the broker was away must change the key before anything more is sealed.
        if let Some(Body::Files(Notice { share, .. }) | Body::Rows(RowNotice { share, .. })) =
            bodies.first()
            && self.0.trust.protects(share)
        {
            self.0.trust.until_current().await;
        }
        let frames = bodies
            .into_iter()
            .map(|body| self.frame(&Message::new(self.0.node.clone(), None, body)));
        let frames = frames.collect::<Result<Vec<_>, _>>()?;
        Ok(self.0.bus.publish(&frames).await?)
    }

    /// Sends to one node, or to everyone. It succeeds when the broker has confirmed it.
    pub async fn send(&self, to: Option<Name>, body: Body) -> Result<()> {
        Ok(self
            .0
            .bus
            .publish(&[self.frame(&Message::new(self.0.node.clone(), to, body))?])
            .await?)
    }

    /// Sends a message that may be lost, without waiting. While the broker is away, or refuses them for a time, a few are kept.
    /// What must not be lost goes through the [`Outbox`](crate::Outbox).
    pub fn send_best_effort<'a>(&self, to: impl Into<Option<&'a Name>>, body: Body) {
        match self.frame(&Message::new(self.0.node.clone(), to.into().cloned(), body)) {
            Ok(frame) => self.send_later(frame),
            Err(why) => tracing::warn!("a message was not sent: {why}"),
        }
    }

    pub(crate) fn send_later(&self, frame: Frame) {
        let _ = self.0.unsent.try_send(Note::Frame(frame));
    }

    /// Waits until the broker has all that [`Self::send_best_effort`] was given.
    pub(crate) async fn flush(&self) {
        let (mark, passed) = oneshot::channel();
        let _ = self.0.unsent.send(Note::Mark(mark)).await;
        let _ = passed.await;
    }

    pub async fn request(
        &self,
        to: &Name,
        request: Body,
        patience: Duration,
    ) -> Result<Body, RequestError> {
        match timeout(patience, self.exchange(Some(to.clone()), request)).await {
            Ok(Ok(Body::Refusal(refusal))) => Err(RequestError::Refused(to.clone(), refusal)),
            Ok(answer) => answer.map_err(RequestError::NotSent),
            Err(_) => Err(match self.0.bus.status().problem {
                Some(problem) => RequestError::NotSent(anyhow::anyhow!(problem)),
                None => RequestError::NoAnswer(to.clone()),
            }),
        }
    }

    /// Takes the first answer of any monitor. There may be none.
    pub async fn request_from_any_monitor(
        &self,
        request: Body,
        patience: Duration,
    ) -> Option<Body> {
        timeout(patience, self.exchange(None, request))
            .await
            .ok()?
            .ok()
    }

    async fn exchange(&self, to: Option<Name>, request: Body) -> Result<Body> {
        let request = Message::new(self.0.node.clone(), to, request);
        let (sender, answer) = oneshot::channel();
        {
            let mut askers = lock(&self.0.askers);
            askers.retain(|_, asker| !asker.answer.is_closed());
            askers.insert(
                request.id.clone(),
                Asker {
                    asked: request.to.clone(),
                    answer: sender,
                },
            );
        }
        self.0
            .listening
            .subscribe()
            .wait_for(|listening| *listening)
            .await
            .map(drop)?;
        self.0.bus.publish(&[self.frame(&request)?]).await?;
        answer.await.map_err(|_| {
            anyhow::anyhow!(cause!(
                "broker-connection-lost",
                "the connection to the broker was lost"
            ))
        })
    }

    pub async fn reply(&self, request: &Message, answer: Body) -> Result<()> {
        let mut reply = Message::new(self.0.node.clone(), Some(request.source.clone()), answer);
        reply.reply_to = Some(request.id.clone());
        // A node that asks to join does not have the keys that the directory may have for it.
        let frame = self
            .0
            .trust
            .frame(&reply, !matches!(request.body, Body::Join(_)))?;
        Ok(self.0.bus.publish(&[frame]).await?)
    }

    /// Waits for the broker, then reads a queue until the connection is lost or the queue deleted.
    /// What is forged, replayed or sealed for others is left out.
    pub async fn listen(&self, queue: &Queue) -> Result<IncomingStream> {
        let deliveries = self.consume(queue).await?;
        // Open shares and letters go on in any case. Approved shares are withheld until the directory is confirmed.
        let _ = timeout(DIRECTORY_WAIT, self.0.trust.until_queue_is_read()).await;
        // Only a queue that lasts is worth a record of what it has brought.
        let name = if queue.temporary { "" } else { &queue.name };
        Ok(self.admitted(deliveries, Some(name.into())))
    }

    fn admitted(&self, deliveries: DeliveryStream, queue: Option<Arc<str>>) -> IncomingStream {
        let post = self.clone();
        let admit = move |delivery| {
            let (post, queue) = (post.clone(), queue.clone());
            async move { post.admit(queue, delivery).await }
        };
        deliveries.filter_map(admit).boxed()
    }

    /// How many other nodes on the broker have this one's name. It is 0 where the broker cannot tell.
    pub(crate) async fn namesakes(&self) -> u32 {
        let readers = self
            .0
            .bus
            .reader_count(&Queue::replies(&self.0.node).name)
            .await
            .unwrap_or(0);
        readers.saturating_sub(self.has_name().into())
    }

    pub(crate) fn has_name(&self) -> bool {
        *self.0.has_name.borrow()
    }

    /// Waits until no other node has this name. A copy of a producer would otherwise roll its mirrors back.
    async fn claim_name(self) {
        self.0.bus.connected().await;
        let began = Instant::now();
        let mut last_seen = began;
        loop {
            if self.namesakes().await > 0 {
                last_seen = Instant::now();
            // What was there only briefly is this node's own last connection, which the broker had yet to drop.
            } else if last_seen.elapsed() >= NAMESAKE_GRACE.min((last_seen - began) / 2) {
                break;
            }
            sleep((began.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1)))
                .await;
            self.0.bus.connected().await;
        }
        self.0.has_name.send_replace(true);
    }

    pub(crate) async fn consume(&self, queue: &Queue) -> Result<DeliveryStream> {
        let _ = self
            .0
            .has_name
            .subscribe()
            .wait_for(|has_name| *has_name)
            .await;
        loop {
            self.0.bus.connected().await;
            match self
                .0
                .silent_queues
                .watch(&queue.name, self.0.bus.consume(queue))
                .await
            {
                Ok(deliveries) => return Ok(deliveries),
                Err(error) => self.unless_disconnected(error.into()).await?,
            }
        }
    }

    /// Names a queue that the broker does not let the node read.
    pub(crate) fn problem(&self) -> Option<Cause> {
        self.0.silent_queues.problem()
    }

    /// Passes on an error of the bus, unless a lost connection explains it: `status` tells of that already.
    pub async fn unless_disconnected(&self, error: anyhow::Error) -> Result<()> {
        // The bus may take a moment to notice.
        sleep(Duration::from_millis(250)).await;
        if self.0.bus.status().connected {
            Err(error)
        } else {
            Ok(())
        }
    }

    async fn read_replies(self) -> Result<()> {
        loop {
            // An answer counts once, and only while its request waits, so a replay is no danger here.
            let mut replies =
                self.admitted(self.consume(&Queue::replies(&self.0.node)).await?, None);
            self.0.listening.send_replace(true);
            while let Some(delivery) = replies.next().await {
                match delivery.message {
                    Ok(Message {
                        reply_to: Some(id),
                        source,
                        body,
                        ..
                    }) => {
                        if let Entry::Occupied(asker) = lock(&self.0.askers).entry(id)
                            && asker
                                .get()
                                .asked
                                .as_ref()
                                .is_none_or(|asked| *asked == source)
                        {
                            let _ = asker.remove().answer.send(body);
                        }
                    }
                    Ok(_) => {}
                    Err(why) => tracing::warn!("a reply was ignored: {why}"),
                }
                delivery.ack.done();
            }
            self.0.listening.send_replace(false);
            // Their answers may have been lost, so they had better ask again now.
            lock(&self.0.askers).clear();
        }
    }

    async fn send_notes(self, mut unsent: mpsc::Receiver<Note>) {
        let (mut notes, mut refusals) = (Vec::new(), RefusalBackoff::default());
        while unsent.recv_many(&mut notes, 64).await > 0 {
            let (mut frames, mut marks) = (Vec::new(), Vec::new());
            for note in notes.drain(..) {
                match note {
                    Note::Frame(frame) => frames.push(frame),
                    Note::Mark(mark) => marks.push(mark),
                }
            }
            loop {
                self.0.bus.connected().await;
                let Err(error) = self.0.bus.publish(&frames).await else {
                    break;
                };
                match refusals.next_delay(Instant::now()) {
                    Some(pause) => sleep(pause).await,
                    None => break tracing::debug!("messages were lost: {error}"),
                }
            }
        }
    }
}

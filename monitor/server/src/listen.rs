//! The monitor's three queues.

use std::future::ready;

use anyhow::Result;
use chrono::Utc;
use futures_util::StreamExt;
use towpath_bus::Ack;
use towpath_node::{Incoming, crash};
use towpath_wire::{Binding, Body, Clock, Exchange, Message, Queue, Refusal};

use crate::Monitor;

impl Monitor {
    pub(crate) async fn read_health_queue(self) -> Result<()> {
        self.read(
            &Queue::alerts(&self.node.name),
            || ready(Ok(())),
            |messages| async {
                self.receive_health(messages)
                    .await
                    .inspect(|()| crash::point("health-heard"))
            },
        )
        .await
    }

    pub(crate) async fn read_ledger_queue(self) -> Result<()> {
        let (node, queue) = (&self.node, Queue::ledger(&self.node.name));
        // Release 0.1 bound the queue to progress messages, which would fill it while the monitor is away.
        let progress = Binding {
            exchange: Exchange::Status,
            pattern: "*.progress.*.*".into(),
        };
        let prepare = || async {
            node.post.bus().connected().await;
            if let Err(error) = node.post.bus().unbind(&queue.name, &progress).await {
                node.post.unless_disconnected(error.into()).await?;
            }
            self.ledger.resume().await?;
            self.update_awaited_nodes().await
        };
        self.read(&queue, prepare, |messages| async {
            let register = self.directory.settled_register().await;
            let directory = node.trust.view();
            let voice = self.pager.voice(None);
            let horizon = Utc::now() - self.setup().settings.keep_for;
            let requests = self
                .ledger
                .record(messages, &node.name, &directory, &register, voice, horizon)
                .await?;
            crash::point("ledger-written");
            // A request that is lost is made again at the node's next head.
            requests
                .into_iter()
                .for_each(|(to, request)| node.post.tell(&to, Body::Resend(request)));
            self.update_awaited_nodes().await
        })
        .await
    }

    pub(crate) async fn answer_enquiries(self) -> Result<()> {
        self.read(
            &Queue::enquiries(&self.node.name),
            || ready(Ok(())),
            |requests| async {
                futures_util::future::join_all(
                    requests
                        .into_iter()
                        .map(|request| self.answer_enquiry(request)),
                )
                .await;
                Ok(())
            },
        )
        .await
    }

    async fn answer_enquiry(&self, request: Message) {
        let answer = match self.directory.answer(&request).await {
            Some(answer) => answer.unwrap_or_else(|error| {
                Body::Refusal(Refusal {
                    reason: error.into(),
                    gone: false,
                })
            }),
            None => Body::Clock(Clock { now: Utc::now() }),
        };
        // Whoever gets no answer asks again.
        let _ = self.node.post.reply(&request, answer).await;
    }

    /// Messages are acknowledged once `handle` has dealt with them. `prepare` comes before each connection's first.
    async fn read<P: Future<Output = Result<()>>, F: Future<Output = Result<()>>>(
        &self,
        queue: &Queue,
        prepare: impl Fn() -> P,
        handle: impl Fn(Vec<Message>) -> F,
    ) -> Result<()> {
        let mut is_first = true;
        loop {
            prepare().await?;
            let mut groups = self
                .node
                .post
                .listen(queue)
                .await?
                .ready_chunks(queue.prefetch.into());
            if std::mem::take(&mut is_first) {
                self.queues
                    .send_modify(|read| *read = read.saturating_add(1));
            }
            while let Some(group) = groups.next().await {
                let (mut messages, mut acks) = (Vec::new(), Vec::new());
                for Incoming {
                    frame,
                    message,
                    ack,
                } in group
                {
                    let complain =
                        |why: &_| tracing::warn!("{} was ignored: {why}", frame.key.escape_debug());
                    messages.extend(message.inspect_err(complain));
                    acks.push(ack);
                }
                handle(messages).await?;
                acks.into_iter().for_each(Ack::done);
            }
            self.reset_read_position().await;
        }
    }
}

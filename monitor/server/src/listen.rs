//! The monitor's three queues.

use anyhow::Result;
use chrono::Utc;
use futures_util::StreamExt;
use towpath_bus::Ack;
use towpath_node::{Incoming, crash};
use towpath_wire::{Body, Clock, Message, Queue, Refusal};

use crate::Monitor;

impl Monitor {
    pub(crate) async fn read_health(self) -> Result<()> {
        self.read(Queue::alerts(&self.node.name), |messages| async {
            self.hear_health(messages).await.inspect(|()| crash::point("health-heard"))
        })
        .await
    }

    pub(crate) async fn keep_ledger(self) -> Result<()> {
        self.read(Queue::ledger(&self.node.name), |messages| async {
            self.ledger
                .record(messages, &self.node.name, self.pager.voice(None))
                .await
                .inspect(|()| crash::point("ledger-written"))
        })
        .await
    }

    pub(crate) async fn answer_enquiries(self) -> Result<()> {
        self.read(Queue::enquiries(&self.node.name), |requests| async {
            futures_util::future::join_all(requests.into_iter().map(|request| self.answer_enquiry(request)))
                .await;
            Ok(())
        })
        .await
    }

    async fn answer_enquiry(&self, request: Message) {
        let answer = match self.directory.answer(&request).await {
            Some(answer) => answer
                .unwrap_or_else(|error| Body::Refusal(Refusal { reason: format!("{error:#}"), gone: false })),
            None => Body::Clock(Clock { now: Utc::now() }),
        };
        // Whoever gets no answer asks again.
        let _ = self.node.post.reply(&request, answer).await;
    }

    /// Messages are acknowledged once `handle` has dealt with them.
    async fn read<F: Future<Output = Result<()>>>(
        &self,
        queue: Queue,
        handle: impl Fn(Vec<Message>) -> F,
    ) -> Result<()> {
        let mut is_first = true;
        loop {
            let mut groups = self.node.post.listen(&queue).await?.ready_chunks(queue.prefetch.into());
            if std::mem::take(&mut is_first) {
                self.queues.send_modify(|read| *read = read.saturating_add(1));
            }
            while let Some(group) = groups.next().await {
                let (mut messages, mut acks) = (Vec::new(), Vec::new());
                for Incoming { frame, message, ack } in group {
                    let complain =
                        |why: &_| tracing::warn!("{} was ignored: {why}", frame.key.escape_debug());
                    messages.extend(message.inspect_err(complain));
                    acks.push(ack);
                }
                handle(messages).await?;
                acks.into_iter().for_each(Ack::done);
            }
            self.lose_place().await;
        }
    }
}

//! The monitor's three queues.

use anyhow::Result;
use chrono::Utc;
use futures_util::StreamExt;
use towpath_wire::{Body, Clock, Message, Queue, decode};

use crate::Monitor;

impl Monitor {
    pub(crate) async fn read_health(self) -> Result<()> {
        self.read(Queue::alerts(&self.node.name), |messages| async {
            let (setup, mut board) = (self.setup(), self.board.lock().await);
            for message in messages {
                board.hear(message, &setup, Utc::now());
            }
            board.save(&self.node.store, &self.pager).await
        })
        .await
    }

    pub(crate) async fn keep_ledger(self) -> Result<()> {
        self.read(Queue::ledger(&self.node.name), |messages| async {
            self.ledger.record(messages, &self.node.name, self.pager.voice(None)).await
        })
        .await
    }

    pub(crate) async fn tell_time(self) -> Result<()> {
        self.read(Queue::clock(&self.node.name), |requests| async {
            let answer =
                async |request| self.node.post.reply(&request, Body::Clock(Clock { now: Utc::now() })).await;
            futures_util::future::join_all(requests.into_iter().map(answer)).await;
            Ok(())
        })
        .await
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
                let messages = group.iter().filter_map(|delivery| {
                    decode(&delivery.frame)
                        .inspect_err(|why| {
                            tracing::warn!("{} was ignored: {why}", delivery.frame.key.escape_debug())
                        })
                        .ok()
                });
                handle(messages.collect()).await?;
                group.into_iter().for_each(|delivery| delivery.ack.done());
            }
            self.board.lock().await.lose_place(Utc::now());
        }
    }
}

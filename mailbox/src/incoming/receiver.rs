//! The task that reads a mailbox's urgent and normal queues, and puts their letters into IN.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Result;

use super::fairness::{QueueChoice, QueueFairness};
use super::queue_reader::MailQueueReader;
use super::{reassembly, round};
use crate::context::MailboxContext;
use crate::duplicate_address;

/// The receiving side of one mailbox.
pub(crate) struct MailReceiver {
    mailbox: Arc<MailboxContext>,
    is_receiving: AtomicBool,
    received_count: AtomicU64,
}

impl MailReceiver {
    pub(crate) fn new(mailbox: &Arc<MailboxContext>) -> Self {
        Self {
            mailbox: mailbox.clone(),
            is_receiving: AtomicBool::new(false),
            received_count: AtomicU64::new(0),
        }
    }

    /// Receives letters, and opens the queues again whenever the connection is lost.
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let mailbox = &self.mailbox;
        loop {
            self.is_receiving.store(false, Relaxed);
            // No round is running, so even the newest work file without a record is an orphan.
            reassembly::remove_orphans(mailbox, i64::MAX).await?;
            mailbox.wait_until_registered().await?;
            duplicate_address::require_no_other_reader(mailbox).await?;
            let mut urgent = MailQueueReader::open(mailbox, true).await?;
            let mut normal = MailQueueReader::open(mailbox, false).await?;
            self.is_receiving.store(true, Relaxed);
            self.receive(&mut urgent, &mut normal).await?;
        }
    }

    /// Serves both queues until one of them can no longer be read.
    async fn receive(
        &self,
        urgent: &mut MailQueueReader,
        normal: &mut MailQueueReader,
    ) -> Result<()> {
        let mailbox = &self.mailbox;
        let mut fairness = QueueFairness::default();
        while normal.fill(mailbox).await? && urgent.fill(mailbox).await? {
            let has_urgent = !urgent.entries.is_empty();
            let has_normal = !normal.entries.is_empty();
            match fairness.choose(has_urgent, has_normal) {
                QueueChoice::Urgent => {
                    round::run(mailbox, &mut urgent.entries, &self.received_count).await?
                }
                QueueChoice::Normal => {
                    round::run(mailbox, &mut normal.entries, &self.received_count).await?
                }
                QueueChoice::Wait => {
                    let (reader, event) = tokio::select! {
                        event = urgent.next_event() => (&mut *urgent, event?),
                        event = normal.next_event() => (&mut *normal, event?),
                    };
                    if !reader.handle(mailbox, event).await? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether both queues are being read.
    pub(crate) fn is_receiving(&self) -> bool {
        self.is_receiving.load(Relaxed)
    }

    /// How many letters have entered IN since the mailbox started.
    pub(crate) fn received_count(&self) -> u64 {
        self.received_count.load(Relaxed)
    }
}

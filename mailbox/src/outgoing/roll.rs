//! Finds out which copies were lost, and has them posted again.
//!
//! A roll call joins a line behind the copies that have no receipt. When it is answered, those still
//! without one were lost, damaged or dropped for coming too early, or their receipts were lost. So a
//! recipient that is away for days is sent a few small calls, and no letter twice.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;
use towpath_bus::Fate;
use towpath_node::lock;
use towpath_store::{Batch, now};
use towpath_wire::{
    Body, Message, cause,
    mail::{Lacking, Line, Roll, Stage},
};

use super::{
    RouteBackoff,
    copies::{DeliveryTable, MailDelivery},
};
use crate::{mailbox::Mailbox, ranges::ByteRanges};

/// A receipt gets the first of these to come by itself.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(300)];

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    let (out, node) = (&mailbox.out, mailbox.node());
    loop {
        sleep(Duration::from_secs(1)).await;
        out.listening
            .subscribe()
            .wait_for(|listening| *listening)
            .await
            .map(drop)?;
        let (lines, mut due) = (out.deliveries.posted_lines().await?, Vec::new());
        let is_idle = lines.is_empty();
        {
            let mut calls = lock(&out.calls);
            calls.retain(|line, _| lines.iter().any(|(posted, _)| posted == line));
            for (line, [lowest, mark]) in lines {
                let is_late = now().abs_diff(lowest) > PAUSES[0].as_millis() as u64;
                if is_late
                    && calls
                        .get(&line)
                        .is_none_or(|call| call.next_try(PAUSES) <= Instant::now())
                {
                    let call = RouteBackoff::after(calls.get(&line), Instant::now());
                    calls.insert(line.clone(), call);
                    due.push(Roll { line, mark });
                }
            }
        }
        if is_idle {
            out.to_call.notified().await;
        }
        if due.is_empty() {
            continue;
        }
        let frames = due.iter().map(|roll| {
            node.post.frame(&Message::new(
                node.name.clone(),
                None,
                Body::Roll(roll.clone()),
            ))
        });
        match node
            .post
            .bus()
            .hand_over(&frames.collect::<Result<Vec<_>, _>>()?)
            .await
        {
            Ok(fates) => {
                // The queue is gone, with all that it held.
                for (roll, _) in due
                    .iter()
                    .zip(fates)
                    .filter(|(_, fate)| *fate == Fate::Unrouted)
                {
                    mailbox.post_again(&roll.line, roll.mark, &[]).await?;
                }
            }
            Err(error) => node.post.unless_disconnected(error.into()).await?,
        }
    }
}

impl Mailbox {
    /// Has the line's copies up to a mark wait again, with their turn worked out anew.
    pub(super) async fn post_again(
        &self,
        line: &Line,
        mark: i64,
        lacking: &[Lacking],
    ) -> Result<()> {
        lock(&self.out.calls).remove(line);
        while let lost @ [_, ..] = &self.out.deliveries.posted_upto(line, mark, 2000).await?[..] {
            let records = self
                .out
                .letters
                .numbered(lost.iter().map(|copy| copy.letter))
                .await?;
            let letters: HashMap<_, _> = records
                .iter()
                .map(|record| (record.seq, &record.letter))
                .collect();
            let again = Vec::from_iter(lost.iter().cloned().map(|copy| {
                let letter = letters[&copy.letter];
                let asked = lacking.iter().find(|lacking| lacking.id == copy.id);
                let unsent =
                    asked.map(|lacking| ByteRanges::requested(&lacking.ranges, letter.size));
                let why = if unsent.is_some() {
                    cause!("packets-lost", "some of its packets did not arrive whole")
                } else {
                    cause!("letter-or-receipt-lost", "it or its receipt was lost")
                };
                let (turn, _) = letter.standing(&self.config, now());
                MailDelivery {
                    unsent,
                    turn,
                    ..copy.moved_on(Stage::Waiting, Some(why))
                }
            }));
            let mut batch = Batch::from([
                DeliveryTable::advance(Stage::Posted, &again),
                DeliveryTable::promote_predecessors(again.iter()),
            ]);
            self.add_trails(&mut batch, &records, &again);
            self.store().commit(batch).await?;
            tracing::info!(
                "mailbox {}: posting {} again to {}",
                self.address(),
                again.len(),
                line.address
            );
            self.out.to_post.notify_one();
        }
        Ok(())
    }
}

//! Answers a subscriber that asks for rows.

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use towpath_sql::source::{self, Answer};
use towpath_wire::{Body, Extract, Mark, Name, Read, Select, Want};

use super::TableShare;
use crate::subscribers;

/// Changes are given up to about this weight at a time.
const CHANGES: usize = 1 << 20;
/// More than this is pulled as packets, which are compressed and which `bandwidth` can pace.
const INLINE: usize = 64 << 10;

impl TableShare {
    pub(crate) async fn select(
        &self,
        asker: &Name,
        Select { subscription, want, .. }: &Select,
    ) -> Result<Body> {
        if let Some(subscription) = subscription.as_ref().filter(|_| *want == Want::Tables) {
            subscribers::enrol_at(
                &self.node.store,
                &self.id.share,
                asker,
                subscription,
                self.journal.end().seq,
            )
            .await?;
        }
        let mut extract = self.extract(want).await?;
        let most = INLINE.min(self.node.packet_size as usize);
        if let Some(tables) = extract.tables.take_if(|tables| tables.len() > most) {
            extract.parcel = Some(self.parcels.keep(&self.node.state_dir, tables).await?);
        }
        Ok(Body::Extract(extract))
    }

    /// With its rows, however many they are.
    pub(crate) async fn extract(&self, want: &Want) -> Result<Extract> {
        let (mark, answer) = match want {
            Want::Changes { after, upto } => self.changes(after, upto.unwrap_or(u64::MAX)).await?,
            Want::Sums { table, from, lens, buckets } => (
                self.journal.end(),
                Some(source::sums(&self.settings, table, from.as_deref(), lens, buckets.as_deref()).await?),
            ),
            _ => {
                let (asker, answer) = oneshot::channel();
                let _ = self.questions.send((want.clone(), asker)).await;
                answer.await.ok().context("the share is being restarted")??
            }
        };
        let (reset, Answer { tables, next }) =
            (answer.is_none(), answer.unwrap_or(Answer { tables: b"[]".into(), next: None }));
        let (share, head) = (self.id.share.clone(), self.journal.end().seq);
        Ok(Extract { share, mark, head, reset, next, parcel: None, tables: Some(tables.into()) })
    }

    /// The batches that follow a mark, as one. If the journal does not go on from there, only its end.
    async fn changes(&self, after: &Mark, upto: u64) -> Result<(Mark, Option<Answer>)> {
        let (end, mut mark, mut sections) = (self.journal.end(), after.clone(), Vec::new());
        let mut weight = 0;
        for batch in
            self.journal.after(after.seq, upto.max(after.seq.saturating_add(1)), CHANGES, usize::MAX).await?
        {
            let follows = batch.after == mark && weight < CHANGES;
            weight += batch.weight();
            let Some(tables) = batch.tables.filter(|_| follows) else { break };
            sections.push(tables[1..tables.len() - 1].to_vec());
            mark = batch.mark;
        }
        let tables = [b"[", &sections.join(&b',')[..], b"]"].concat();
        Ok(if sections.is_empty() && *after != end {
            (end, None)
        } else {
            (mark, Some(Answer { tables, next: None }))
        })
    }

    pub(crate) async fn packet(&self, read: &Read) -> Result<Body> {
        self.parcels.packet(read, self.node.packet_size).await
    }
}

//! Answers a subscriber that asks for rows.

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use towpath_sql::source::{self, ChecksumQuery, EncodedRows};
use towpath_wire::{Body, Extract, Mark, Name, Read, Rows, Select, Want, cause};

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
        Select {
            subscription, want, ..
        }: &Select,
    ) -> Result<Body> {
        if let Some(subscription) = subscription.as_ref().filter(|_| *want == Want::Tables) {
            subscribers::register_row_subscriber(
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
            extract.parcel = Some(self.parcels.store(&self.node.state_dir, tables).await?);
        }
        Ok(Body::Extract(extract))
    }

    /// With its rows, however many they are.
    pub(crate) async fn extract(&self, want: &Want) -> Result<Extract> {
        let (mark, answer) = match want {
            Want::Changes { after, upto } => {
                return self.changes(after, upto.unwrap_or(u64::MAX)).await;
            }
            Want::Sums {
                table,
                from,
                lens,
                buckets,
            } => {
                let summing = ChecksumQuery {
                    table,
                    from: from.as_deref(),
                    projection: lens,
                    buckets: buckets.as_deref(),
                };
                (
                    self.journal.end(),
                    Some(
                        source::read_checksums(
                            &self.settings,
                            self.journal.capture_state().as_deref(),
                            summing,
                        )
                        .await?,
                    ),
                )
            }
            _ => {
                let (asker, answer) = oneshot::channel();
                let _ = self.questions.send((want.clone(), asker)).await;
                answer
                    .await
                    .ok()
                    .with_context(|| cause!("share-restarting", "the share is being restarted"))??
            }
        };
        let EncodedRows { tables, next } =
            answer.with_context(|| cause!("share-silent", "the share has not answered"))?;
        Ok(Extract {
            next,
            ..self.extract_of(mark, tables)
        })
    }

    fn extract_of(&self, mark: Mark, tables: Vec<u8>) -> Extract {
        Extract {
            share: self.id.share.clone(),
            mark,
            head: self.journal.end().seq,
            reset: false,
            partial: false,
            batch_sizes: Vec::new(),
            next: None,
            parcel: None,
            tables: Some(tables.into()),
        }
    }

    /// The batches that follow a mark, as one. If the journal does not go on from there, only its end.
    async fn changes(&self, after: &Mark, upto: u64) -> Result<Extract> {
        let end = self.journal.end();
        let mut run: Vec<Rows> = Vec::new();
        let mut weight = 0;
        for batch in self
            .journal
            .batches_after(
                after.seq,
                upto.max(after.seq.saturating_add(1)),
                CHANGES,
                usize::MAX,
            )
            .await?
        {
            // An answer has one epoch, which the receipts for its batches name.
            let is_of_another_epoch = run
                .last()
                .is_some_and(|last| last.mark.epoch != batch.mark.epoch);
            if batch.after != *run.last().map_or(after, |last| &last.mark)
                || is_of_another_epoch
                || weight >= CHANGES
            {
                break;
            }
            weight += batch.weight();
            run.push(batch);
        }
        let partial = Vec::from_iter(run.iter().map(|batch| batch.partial));
        run.truncate(Rows::together(
            self.journal.is_partial(after.seq).await?,
            &partial,
        ));
        let Some(last) = run.last() else {
            return Ok(Extract {
                reset: *after != end,
                ..self.extract_of(end, b"[]".into())
            });
        };
        let sections = run
            .iter()
            .flat_map(|batch| &batch.tables)
            .map(|tables| &tables[1..tables.len() - 1]);
        let sections = Vec::from_iter(sections);
        let tables = [b"[", &sections.join(&b',')[..], b"]"].concat();
        Ok(Extract {
            partial: last.partial,
            batch_sizes: sections.iter().map(|batch| batch.len()).collect(),
            ..self.extract_of(last.mark.clone(), tables)
        })
    }

    pub(crate) async fn packet(&self, read: &Read) -> Result<Body> {
        self.parcels.read_packet(read, self.node.packet_size).await
    }
}

//! Asks the producer for rows.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::time::sleep;
use towpath_node::{AskError, lock};
use towpath_store::Fault;
use towpath_wire::{Body, Cause, Extract, Hash, MAX_PARCEL, Parcel, Select, Want, cause, jitter};

use super::RowFeed;
use crate::packets::BrokerFetcher;

/// A producer that is in the middle of a huge transaction answers only after it.
const MAX_QUERY_TIMEOUT: Duration = Duration::from_secs(240);
/// A request for sums that has had no answer for this long may be lost, or only slow. So it is sent once more, and either
/// answer will do.
const SUMS_AGAIN_AFTER: Duration = Duration::from_secs(20);

impl RowFeed {
    /// Returns the answer, and its tables.
    pub(super) async fn query(&self, want: Want, patience: Duration) -> Result<(Extract, Bytes)> {
        let (share, post) = (&self.session.share, &self.session.common.node.post);
        let is_for_sums = matches!(want, Want::Sums { .. });
        let select = Select {
            share: share.share.clone(),
            subscription: Some(self.session.common.settings.id()),
            want,
        };
        let request = || post.ask(&share.source, Body::Select(select.clone()), patience);
        let second_request = async {
            sleep(SUMS_AGAIN_AFTER).await;
            request().await.ok()
        };
        let answer = tokio::select! {
            answer = request() => answer,
            Some(answer) = second_request, if is_for_sums => Ok(answer),
        };
        let Body::Extract(mut extract) = answer? else {
            bail!(cause!(
                "answer-not-rows",
                "{node} answers with something other than rows",
                node = share.source
            ))
        };
        ensure!(
            extract.mark.seq.max(extract.head) <= i64::MAX as u64,
            cause!(
                "impossible-position",
                "{node} answers with a position that cannot be",
                node = share.source
            )
        );
        self.session.note_message();
        let tables = match extract.parcel {
            Some(parcel) => self.pull(parcel).await.map_err(AskError::Unsent)?,
            None => {
                let tables = extract.tables.take().unwrap_or(Bytes::from_static(b"[]"));
                self.session.throttle(tables.len()).await;
                tables
            }
        };
        Ok((extract, tables))
    }

    async fn pull(&self, Parcel { blake3, size }: Parcel) -> Result<Bytes> {
        ensure!(
            size <= MAX_PARCEL,
            cause!(
                "parcel-too-large",
                "the producer offers {size} bytes of rows at once, and the limit is {limit}",
                size,
                limit = MAX_PARCEL
            )
        );
        let gone = || {
            Fault::Retry(cause!(
                "rows-dropped-at-source",
                "the producer has dropped the rows that were asked for"
            ))
        };
        let (mut packets, mut content) = (
            BrokerFetcher::new(&self.session, blake3, gone).range(0..size),
            Vec::new(),
        );
        while let Some(packet) = packets
            .try_next()
            .await
            .map_err(|fault| anyhow!(fault.reason().clone()))?
        {
            content.extend_from_slice(&packet);
        }
        ensure!(
            Hash::of(&content) == blake3,
            cause!("rows-damaged", "some rows were damaged on their way")
        );
        Ok(content.into())
    }

    /// Asks until it is answered or refused.
    pub(super) async fn query_until_answered(&self, want: Want) -> Result<(Extract, Bytes)> {
        // An open feed hears from the producer's heads when the database is slow to describe its tables.
        let is_quick = matches!(want, Want::Changes { .. })
            || (want == Want::Tables && !lock(&self.view).is_open);
        let mut patience = Duration::from_secs(if is_quick { 15 } else { 60 });
        loop {
            // A producer that has never run has no queue yet, so what it was asked before its first head is lost.
            let (may_be_lost, first_word) = (
                self.session.last_message_at().is_none() && want == Want::Tables,
                async {
                    while self.session.last_message_at().is_none() {
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            );
            let answer = tokio::select! {
                answer = self.query(want.clone(), jitter(patience)) => answer,
                () = first_word, if may_be_lost => continue,
            };
            let error = match answer {
                Ok(answer) => {
                    lock(&self.view).head = answer.0.head;
                    self.session.set_unanswered(None);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            match error.downcast_ref() {
                Some(AskError::Silence(_)) => patience = MAX_QUERY_TIMEOUT.min(patience * 2),
                Some(AskError::Unsent(_)) => sleep(jitter(Duration::from_secs(1))).await,
                _ => return Err(error),
            }
            self.session.note_unanswered(Cause::shown(&error));
        }
    }
}

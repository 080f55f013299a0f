//! Answers a subscriber that asks for content over the broker.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use towpath_wire::{Body, Cause, Chunk, Packet, Read, Refusal, cause};

use super::{FolderShare, content::ContentUnavailable};

impl FolderShare {
    /// It needs no token: whoever can ask for this can ask for the list of files too.
    pub(crate) async fn packet(self: &Arc<Self>, read: &Read) -> Result<Body> {
        let content = match self.content(&read.blake3).await {
            Err(gone @ ContentUnavailable::Gone) => {
                return Ok(Body::Refusal(Refusal {
                    reason: Cause::shown(&gone),
                    gone: true,
                }));
            }
            content => content?,
        };
        let (offset, zstd, length) = (
            read.offset,
            read.zstd,
            read.length.min(self.node.packet_size),
        );
        ensure!(
            offset < content.size && length > 0,
            cause!("no-such-bytes", "the content has no such bytes")
        );
        let packet = match read.chunks {
            true => content
                .chunks(offset, length as usize / Chunk::BYTES)
                .await
                .map(|list| Packet::new(list, false)),
            false => {
                content
                    .read(
                        offset..content.size.min(offset + u64::from(length)),
                        move |bytes| Packet::new(bytes, zstd),
                    )
                    .await
            }
        };
        let packet = packet.with_context(|| cause!("cannot-read-file", "cannot read the file"))?;
        content.count_sent(packet.weight());
        Ok(Body::Packet(packet))
    }
}

//! Serves content as packets over the broker, for subscribers that cannot use HTTP.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use towpath_wire::{Body, Cause, Chunk, Packet, PacketRequest, RequestRefusal, cause};

use super::content::{ContentStore, ContentUnavailable};

/// Responds with one packet of at most `packet_size` bytes: a range of content, or a list of
/// chunks.
///
/// The request needs no ticket, because whoever may send it may also list the share's files.
pub(in crate::files) async fn read_packet(
    contents: &Arc<ContentStore>,
    request: &PacketRequest,
    packet_size: u32,
) -> Result<Body> {
    let content = match contents.open(&request.blake3).await {
        Err(gone @ ContentUnavailable::Gone) => {
            return Ok(Body::Refusal(RequestRefusal {
                reason: Cause::from_display(&gone),
                gone: true,
            }));
        }
        content => content?,
    };
    let PacketRequest { offset, zstd, .. } = *request;
    let length = request.length.min(packet_size);
    ensure!(
        offset < content.size && length > 0,
        cause!("no-such-bytes", "the content has no such bytes")
    );
    let packet = if request.chunks {
        let list = content
            .list_chunks(offset, length as usize / Chunk::ENCODED_BYTES)
            .await;
        list.map(|list| Packet::new(list, false))
    } else {
        let end = content.size.min(offset + u64::from(length));
        content
            .read(offset..end, move |bytes| Packet::new(bytes, zstd))
            .await
    };
    let packet = packet.with_context(|| cause!("cannot-read-file", "cannot read the file"))?;
    content.count_sent(packet.payload_size());
    Ok(Body::Packet(packet))
}

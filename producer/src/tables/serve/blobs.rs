//! Keeps query results that are too large for one message in temporary files, until subscribers
//! have pulled them as packets.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use towpath_fs::blobs::BlobStore;
use towpath_platform::PositionedIo;
use towpath_runtime::time::Instant;
use towpath_runtime::{blocking, lock};
use towpath_wire::{BlobRef, Body, Hash, Packet, PacketRequest, RequestRefusal, cause};

/// A blob is dropped when nobody has read it for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Beyond this number, the blob that has been idle longest is dropped. Its reader queries again.
const MAX_BLOBS: usize = 256;

/// The waiting results of one share, by the hash of their content.
#[derive(Default)]
pub(crate) struct ResultBlobs(Mutex<HashMap<Hash, ResultBlob>>);

struct ResultBlob {
    file: Arc<File>,
    size: u64,
    /// The bytes that all readers together have yet to pull. The blob is dropped at zero.
    unread_bytes: u64,
    used_at: Instant,
}

impl ResultBlobs {
    /// Writes a result to a temporary blob, and returns the reference for one reader.
    pub(super) async fn store(&self, state_dir: &Path, content: Bytes) -> Result<BlobRef> {
        let state_dir = state_dir.to_owned();
        let size = content.len() as u64;
        let write = move || {
            let mut file = BlobStore::temporary(&state_dir)?;
            file.write_all(&content)?;
            io::Result::Ok((Arc::new(file), Hash::of(&content)))
        };
        let (file, blake3) = blocking(write)
            .await
            .with_context(|| cause!("cannot-write-state", "cannot write to the state folder"))?;

        let mut blobs = lock(&self.0);
        if blobs.len() >= MAX_BLOBS
            && let Some((&idlest, _)) = blobs.iter().min_by_key(|(_, blob)| blob.used_at)
        {
            blobs.remove(&idlest);
        }
        let blob = blobs.entry(blake3).or_insert(ResultBlob {
            file,
            size,
            unread_bytes: 0,
            used_at: Instant::now(),
        });
        blob.unread_bytes += size;
        blob.used_at = Instant::now();
        Ok(BlobRef { blake3, size })
    }

    /// Reads a packet of at most `packet_size` bytes, or refuses if the blob has been dropped.
    pub(super) async fn read_packet(&self, read: &PacketRequest, packet_size: u32) -> Result<Body> {
        let (file, length) = {
            let mut blobs = lock(&self.0);
            let Some(blob) = blobs.get_mut(&read.blake3) else {
                return Ok(Body::Refusal(RequestRefusal {
                    reason: cause!("rows-no-longer-waiting", "those rows are no longer waiting"),
                    gone: true,
                }));
            };
            ensure!(
                read.offset < blob.size && read.length > 0 && !read.chunks,
                cause!("no-such-row-bytes", "the rows have no such bytes")
            );
            let length = (blob.size - read.offset).min(read.length.min(packet_size).into());
            blob.unread_bytes = blob.unread_bytes.saturating_sub(length);
            blob.used_at = Instant::now();
            let file = blob.file.clone();
            blobs.retain(|_, blob| blob.unread_bytes > 0);
            (file, length)
        };
        let PacketRequest { offset, zstd, .. } = *read;
        let mut bytes = vec![0; length as usize];
        let packet = blocking(move || {
            file.read_exact_at(&mut bytes, offset)?;
            io::Result::Ok(Packet::new(bytes.into(), zstd))
        });
        Ok(Body::Packet(packet.await?))
    }

    pub(crate) fn drop_idle(&self) {
        lock(&self.0).retain(|_, blob| blob.used_at.elapsed() < IDLE_TIMEOUT);
    }
}

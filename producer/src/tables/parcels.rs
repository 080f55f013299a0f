//! Answers that are too large for one message wait in temporary files until they are pulled as packets.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use towpath_node::{blocking, lock};
use towpath_wire::{Body, Hash, Packet, Parcel, Read, Refusal, cause};

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Beyond so many, the one that has been idle longest goes. Its asker asks again.
const MAX_BLOBS: usize = 256;

#[derive(Default)]
pub(super) struct ResultBlobs(Mutex<HashMap<Hash, ResultBlob>>);

struct ResultBlob {
    file: Arc<File>,
    size: u64,
    /// The bytes that those who were told of it have yet to pull.
    unread_bytes: u64,
    used_at: Instant,
}

impl ResultBlobs {
    pub(super) async fn store(&self, folder: &Path, content: Bytes) -> Result<Parcel> {
        let (folder, size) = (folder.to_owned(), content.len() as u64);
        let written = blocking(move || {
            let mut file = tempfile::tempfile_in(folder)?;
            file.write_all(&content)
                .map(|()| (Arc::new(file), Hash::of(&content)))
        });
        let (file, blake3) = written
            .await
            .with_context(|| cause!("cannot-write-state", "cannot write to the state folder"))?;
        let mut all = lock(&self.0);
        let idlest = all
            .iter()
            .filter(|_| all.len() >= MAX_BLOBS)
            .min_by_key(|(_, waiting)| waiting.used_at)
            .map(|(hash, _)| *hash);
        all.retain(|hash, _| Some(*hash) != idlest);
        let waiting = all.entry(blake3).or_insert(ResultBlob {
            file,
            size,
            unread_bytes: 0,
            used_at: Instant::now(),
        });
        (waiting.unread_bytes, waiting.used_at) = (waiting.unread_bytes + size, Instant::now());
        Ok(Parcel { blake3, size })
    }

    pub(super) async fn read_packet(&self, read: &Read, packet_size: u32) -> Result<Body> {
        let (file, length) = {
            let mut all = lock(&self.0);
            let Some(waiting) = all.get_mut(&read.blake3) else {
                return Ok(Body::Refusal(Refusal {
                    reason: cause!("rows-no-longer-waiting", "those rows are no longer waiting"),
                    gone: true,
                }));
            };
            ensure!(
                read.offset < waiting.size && read.length > 0 && !read.chunks,
                cause!("no-such-row-bytes", "the rows have no such bytes")
            );
            let length = (waiting.size - read.offset).min(read.length.min(packet_size).into());
            (waiting.unread_bytes, waiting.used_at) =
                (waiting.unread_bytes.saturating_sub(length), Instant::now());
            let file = waiting.file.clone();
            all.retain(|_, waiting| waiting.unread_bytes > 0);
            (file, length)
        };
        let (offset, zstd, mut bytes) = (read.offset, read.zstd, vec![0; length as usize]);
        let packet = blocking(move || {
            file.read_exact_at(&mut bytes, offset)
                .map(|()| Packet::new(bytes.into(), zstd))
        });
        Ok(Body::Packet(packet.await?))
    }

    pub(super) fn drop_idle(&self) {
        lock(&self.0).retain(|_, waiting| waiting.used_at.elapsed() < IDLE_TIMEOUT);
    }
}

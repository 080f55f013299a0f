//! Finds the bytes of a version, wherever in the share they now lie.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use towpath_node::blocking;
use towpath_wire::Hash;

use super::FolderShare;

pub(super) struct Content {
    share: Arc<FolderShare>,
    file: Arc<File>,
    pub(super) size: u64,
}

pub(super) enum Unavailable {
    /// No file of the share has this content any more.
    Gone,
    NotNow(String),
}

impl FolderShare {
    /// The last part of a download URL: the hash, and proof that a notice named it.
    pub(super) fn ticket(&self, hash: &Hash) -> String {
        format!("{hash}-{}", Hash::from(blake3::keyed_hash(&self.journal.secret, &hash.0)).short())
    }

    pub(super) fn redeem(&self, ticket: &str) -> Option<Hash> {
        let hash = ticket.split_once('-')?.0.parse().ok()?;
        aws_lc_rs::constant_time::verify_slices_are_equal(ticket.as_bytes(), self.ticket(&hash).as_bytes())
            .ok()?;
        Some(hash)
    }

    pub(super) async fn content(self: &Arc<Self>, hash: &Hash) -> Result<Content, Unavailable> {
        let holders =
            self.journal.holders(hash).await.map_err(|error| Unavailable::NotNow(error.to_string()))?;
        if holders.is_empty() {
            return Err(Unavailable::Gone);
        }
        let opened = self.in_tree(move |_, tree| {
            let mut why = "the file is changing".to_owned();
            for entry in holders {
                match tree.open_file(&entry.path) {
                    Ok((file, stat)) if stat.stamp.unwritten_since(&entry.stat.stamp) => {
                        return Ok((file, stat.stamp.size));
                    }
                    Err(error) if !towpath_disk::is_absent(&error) => {
                        why = format!("cannot read the file: {error}")
                    }
                    _ => {}
                }
            }
            Err(why)
        });
        let (file, size) =
            opened.await.unwrap_or(Err("the share is halted".into())).map_err(Unavailable::NotNow)?;
        Ok(Content { share: self.clone(), file: Arc::new(file), size })
    }
}

impl Content {
    /// The file may change while it is read. Whoever receives it checks the hash.
    pub(super) async fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let (file, mut piece) = (self.file.clone(), vec![0; length]);
        let piece = blocking(move || file.read_exact_at(&mut piece, offset).map(|()| piece)).await?;
        self.share.sent_bytes.fetch_add(length as u64, Relaxed);
        Ok(piece.into())
    }
}

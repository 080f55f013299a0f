//! Limits the bytes that the blobs and drafts of one store take together.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The limit of one [`BlobStore`](super::BlobStore). It counts the sizes that callers state, and
/// never asks the disk.
pub struct BlobQuota {
    limit: u64,
    used_bytes: AtomicU64,
}

/// The bytes that one draft takes. Dropping this gives them back.
pub(super) struct QuotaReservation {
    quota: Arc<BlobQuota>,
    bytes: u64,
}

impl BlobQuota {
    /// `used_bytes` is the size of the blobs that rows refer to already. It may be over the limit.
    pub fn new(limit: u64, used_bytes: u64) -> Self {
        Self {
            limit,
            used_bytes: AtomicU64::new(used_bytes),
        }
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    /// Takes `bytes` of the quota, or returns `None` if fewer are left.
    pub(super) fn reserve(self: &Arc<Self>, bytes: u64) -> Option<QuotaReservation> {
        let add = |used: u64| used.checked_add(bytes).filter(|&used| used <= self.limit);
        self.used_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(QuotaReservation {
            quota: self.clone(),
            bytes,
        })
    }

    pub(super) fn release(&self, bytes: u64) {
        self.used_bytes.fetch_sub(bytes, Relaxed);
    }
}

impl QuotaReservation {
    /// Leaves the bytes taken, until [`BlobQuota::release`] is called for them.
    pub(super) fn keep(mut self) {
        self.bytes = 0;
    }
}

impl Drop for QuotaReservation {
    fn drop(&mut self) {
        self.quota.release(self.bytes);
    }
}

//! Hashes, chunks and copies the bytes of an open file, which another program may be changing.

mod chunks;
mod hash;
mod prefix;
mod sparse;

pub use chunks::for_each_chunk;
pub use hash::hash_file;
pub use prefix::{FilePrefix, PrefixSamples, RunningHash};
pub use sparse::{append_sparse, copy_contents};

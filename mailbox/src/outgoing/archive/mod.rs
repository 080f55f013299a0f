//! Archives letters: moves each one's file from OUT to BAK when it is sent, or to ERR if it fails.
//!
//! Start with the task `archiver`. For each letter, `item` decides where the file belongs, and
//! `staging` moves it there.
//!
//! Once a file has left OUT, a lost state could no longer make its letter again. So `manifest`
//! first writes the letter down beside the file, and `recovery` reads that at the start.
//! `moved_files` handles a mailbox that has moved to another disk, and `late_writes` notices a file
//! that grows after it was sent.

pub(crate) mod archiver;
mod item;
pub(crate) mod late_writes;
mod manifest;
mod moved_files;
pub(crate) mod recovery;
mod staging;

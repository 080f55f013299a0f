//! Copies large files from OUT to the spool in the background, so that they hold up no other file.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::task::{JoinError, JoinSet};
use towpath_platform::FileStat;
use towpath_wire::RelPath;

use super::out_round::{FinishedFile, read_file};
use crate::context::MailboxContext;

const MAX_CONCURRENT_READS: usize = 2;

#[derive(Default)]
pub(super) struct LargeFileReader {
    /// Every file that is waiting or being read, as it was last seen.
    pending: HashMap<RelPath, FileStat>,
    waiting: VecDeque<RelPath>,
    reads: JoinSet<FinishedFile>,
}

impl LargeFileReader {
    /// Queues files. A file that is already pending is not queued again.
    pub(super) fn add(&mut self, files: Vec<FinishedFile>) {
        for FinishedFile { path, stat, .. } in files {
            if self.pending.insert(path.clone(), stat).is_none() {
                self.waiting.push_back(path);
            }
        }
    }

    /// Starts to read waiting files, as far as there is room.
    pub(super) fn start_reads(&mut self, mailbox: &Arc<MailboxContext>) {
        while self.reads.len() < MAX_CONCURRENT_READS
            && let Some(path) = self.waiting.pop_front()
        {
            let mailbox = mailbox.clone();
            let stat = self.pending[&path];
            self.reads.spawn_blocking(move || {
                let result = match mailbox.out_folder.open() {
                    Ok(mut out) => read_file(&mailbox, &mut out, &path, &stat),
                    // While OUT's disk is away, the file is not unreadable but only out of sight.
                    Err(_) => Ok(None),
                };
                FinishedFile {
                    path,
                    stat,
                    read_result: Some(result),
                }
            });
        }
    }

    /// Waits for a read to end. Returns `None` if none is running. Cancelling this loses nothing.
    pub(super) async fn next_read(&mut self) -> Option<Result<FinishedFile, JoinError>> {
        let result = self.reads.join_next().await?;
        if let Ok(file) = &result {
            self.pending.remove(&file.path);
        }
        Some(result)
    }

    pub(super) fn pending_count(&self) -> usize {
        self.pending.len()
    }
}

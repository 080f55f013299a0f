//! The task that makes letters of the finished files in OUT.
//!
//! Each file stays in OUT until the archiver moves it to BAK or ERR.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use towpath_cargo::{MAX_CARGO_BYTES, RouteTable};
use towpath_runtime::lock;
use towpath_runtime::time::sleep;
use towpath_wire::split_by_weight;

use super::large_files::LargeFileReader;
use super::out_round::{FinishedFile, IntakeChanges, IntakeRound};
use super::out_watcher::OutWatcher;
use crate::outgoing::sender::MailSender;

const MAX_BYTES_PER_ROUND: usize = 8 << 20;
const MAX_FILES_PER_ROUND: usize = 500;
/// How often a mailbox without a usable route table looks for one.
const ROUTE_TABLE_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(sender: Arc<MailSender>) -> Result<()> {
    let mailbox = &sender.mailbox;
    let mut watcher = OutWatcher::start(&mailbox.config, mailbox.out_folder.clone()).await?;
    let mut large_files = LargeFileReader::default();
    let mut finished = Vec::new();
    loop {
        if let Some(routes) = sender.route_table.current(mailbox).await? {
            let found = watcher.take_finished().await?.into_iter();
            finished.extend(found.map(|(path, stat)| FinishedFile {
                path,
                stat,
                read_result: None,
            }));
            if !finished.is_empty() {
                let files = std::mem::take(&mut finished);
                make_letters(&sender, &routes, files, &mut watcher, &mut large_files).await?;
            }
        } else {
            sleep(ROUTE_TABLE_RETRY_INTERVAL).await;
        }
        large_files.start_reads(mailbox);

        if let Some(problems) = watcher.review_unsent().await? {
            *lock(&sender.unsent_problems) = problems;
        }
        let pending = watcher.pending_count() + large_files.pending_count();
        sender.pending_files.store(pending as u64, Relaxed);
        tokio::select! {
            () = watcher.wait() => {}
            Some(file) = large_files.next_read() => finished.push(file?),
        }
    }
}

/// Reads and records files in rounds, all under one hold of the intake lock. A file that has
/// changed goes back to `watcher`, and a large one that is not yet read goes to `large_files`.
async fn make_letters(
    sender: &MailSender,
    routes: &Arc<RouteTable>,
    files: Vec<FinishedFile>,
    watcher: &mut OutWatcher,
    large_files: &mut LargeFileReader,
) -> Result<()> {
    let _intake = sender.lock_intake().await;
    // Giving each file a minimum weight also limits the number of files in a round.
    let min_weight = MAX_BYTES_PER_ROUND / MAX_FILES_PER_ROUND;
    let weight =
        |file: &FinishedFile| (file.stat.stamp.size as usize).clamp(min_weight, MAX_CARGO_BYTES);
    let mut uncommitted = IntakeChanges::default();
    for files in split_by_weight(files, MAX_BYTES_PER_ROUND, weight) {
        // Each round is read while the one before it is committed.
        let (round, ()) = tokio::try_join!(
            IntakeRound::read(sender, routes, files),
            uncommitted.commit(sender)
        )?;
        for path in round.changed_files {
            watcher.recheck(path);
        }
        large_files.add(round.large_files);
        uncommitted = round.changes;
    }
    uncommitted.commit(sender).await
}

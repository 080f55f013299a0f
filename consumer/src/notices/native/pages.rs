//! Reads the pages of a producer's journal: their items, and what they say about the producer.

use std::mem::take;

use anyhow::Result;
use towpath_runtime::time::Instant;
use towpath_store::Batch;
use towpath_wire::{Epoch, Item, JournalPage, MAX_INLINE_BYTES};

use crate::files::parts::FileFeedParts;
use crate::files::round::FileRound;
use crate::files::view::{OverdueChange, ProducerInfo};
use crate::sink::file_sink::SinkOperation;
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_task::FileTask;

/// Moves the page's items into `tasks`, and the checkpoint in memory to the page's end.
pub(super) async fn read_page(
    feed: &FileFeedParts,
    checkpoint: &mut FileCheckpoint,
    page: &mut JournalPage,
    tasks: &mut Vec<FileTask>,
    batch: &mut Batch,
) -> Result<()> {
    let items = take(&mut page.items);
    let epoch = &page.next.epoch;
    feed.malformed
        .park_items(&feed.settings.share, epoch, &items.rejected)
        .await?;
    if page.reset || (checkpoint.has_unconfirmed && checkpoint.offset.is_none()) {
        tracing::info!(
            "{}: comparing all files with the producer's list",
            feed.settings.name
        );
        // What earlier pages said is unconfirmed too, and is about to be listed again.
        tasks.clear();
        batch.push(
            feed.state
                .records
                .mark_unconfirmed(epoch, page.next.listing_start_seq),
        );
        checkpoint.has_unconfirmed = true;
    }
    if checkpoint.has_unconfirmed {
        let paths = items.valid.iter().map(|item| &item.path);
        batch.push(feed.state.records.confirm(paths));
    }
    if page.reset || !checkpoint.has_adopted(epoch) {
        checkpoint.highest_seq = 0;
    }
    checkpoint.offset = Some(page.next.clone());
    feed.session.note_message();
    tasks.extend(to_tasks(epoch, &page.pin, items.valid));
    Ok(())
}

/// Records what a page says about the producer itself.
pub(super) fn note_producer(feed: &FileFeedParts, page: &JournalPage) {
    let producer = ProducerInfo {
        epoch: page.next.epoch.clone(),
        url: page.base_url.clone(),
        pin: page.pin.clone(),
        holds: page.holds_versions,
    };
    feed.router.set_producer(producer.clone());
    let mut view = feed.view.lock();
    view.producer = Some(producer);
    view.group_backlog = page.outstanding;
    view.overdue = page.overdue.clone().map(|change| OverdueChange {
        change,
        reported_at: Instant::now(),
    });
    view.head = page.head;
}

pub(super) fn to_tasks(
    epoch: &Epoch,
    pin: &Option<String>,
    items: Vec<Item>,
) -> impl Iterator<Item = FileTask> {
    items
        .into_iter()
        .map(|item| FileTask::new(epoch.clone(), pin.clone(), item))
}

/// How many of the round's downloads are small enough to come inside a page.
pub(super) fn count_small_downloads(round: &FileRound) -> usize {
    let versions = round
        .downloads
        .iter()
        .filter_map(|task| task.item.version());
    versions
        .filter(|version| version.size <= MAX_INLINE_BYTES)
        .count()
}

/// How many of the round's items need work that a hard link cannot do.
pub(super) fn count_missing(round: &FileRound) -> usize {
    let unlinked = round
        .changes
        .iter()
        .filter(|(_, operation)| !matches!(operation, SinkOperation::Link(_)));
    unlinked.count() + round.downloads.len()
}

//! The run loop of a feed of files: the one task that accepts and commits, whatever the source.

use std::convert::Infallible;
use std::mem::take;
use std::sync::Arc;

use anyhow::Result;
use towpath_runtime::{Failure, crash};

use super::commit::EndedDownload;
use super::input::{FileFeedInput, FileLoopReceivers};
use super::parts::FileFeedParts;
use super::pipeline::FilePipeline;
use super::upkeep::FileUpkeep;
use crate::notices::source::NoticeSource;

const MAX_INPUTS_PER_ROUND: usize = 32;

pub(crate) async fn run(
    feed: Arc<FileFeedParts>,
    mut source: Box<dyn NoticeSource>,
    receivers: &mut FileLoopReceivers,
) -> Result<Infallible> {
    let mut pipeline = FilePipeline::recover(feed.clone()).await?;
    source.resume().await?;
    let mut upkeep = FileUpkeep::new(feed.clone());
    let mut inputs = Vec::new();
    feed.view.request_report();
    loop {
        pipeline.downloads.start_due().await?;
        publish_view(&feed, &*source);
        tokio::select! {
            () = source.ready() => source.step(&mut pipeline).await?,
            _ = receivers.inputs.recv_many(&mut inputs, MAX_INPUTS_PER_ROUND) => {
                handle_inputs(&mut pipeline, &mut *source, take(&mut inputs)).await?;
            }
            ended = pipeline.downloads.finished() => commit_downloads(&mut pipeline, ended).await?,
            Some(reply) = receivers.progress_requests.recv() => {
                let checkpoint = source.checkpoint();
                upkeep.run(&checkpoint, pipeline.downloads.is_idle(), reply).await?;
            }
        }
    }
}

fn publish_view(feed: &FileFeedParts, source: &dyn NoticeSource) {
    let mut view = feed.view.lock();
    view.checkpoint = source.checkpoint();
    view.is_catching_up = source.is_catching_up();
}

/// Passes the source its messages last and all at once, so that their notices make one round.
async fn handle_inputs(
    pipeline: &mut FilePipeline,
    source: &mut dyn NoticeSource,
    inputs: Vec<FileFeedInput>,
) -> Result<()> {
    let mut messages = Vec::new();
    for input in inputs {
        match input {
            FileFeedInput::ForSource(message) => messages.push(message),
            FileFeedInput::Expire {
                paths,
                horizon,
                done,
            } => {
                let _ = done.send(pipeline.feed.expirer.expire(&paths, horizon).await?);
            }
            FileFeedInput::Repair {
                epoch,
                items,
                accepted,
            } => {
                let checkpoint = source.checkpoint();
                if checkpoint.has_adopted(&epoch) {
                    pipeline.repair(&checkpoint, &epoch, items).await?;
                }
                let _ = accepted.send(());
            }
        }
    }
    source.handle_messages(pipeline, messages).await
}

async fn commit_downloads(
    pipeline: &mut FilePipeline,
    mut ended: Vec<EndedDownload>,
) -> Result<()> {
    if ended.is_empty() {
        return Ok(());
    }
    crash::point("fetched");
    // The next downloads run while these are flushed.
    pipeline.downloads.start_due().await?;
    allow_more_tries(&mut ended, pipeline.feed.settings.source.min_download_tries);
    let round = pipeline.feed.committer().download_round(ended).await?;
    pipeline.commit(round).await
}

/// Treats the first failures of a download as temporary, even if they look lasting.
fn allow_more_tries(ended: &mut [EndedDownload], min_tries: u32) {
    for (job, result) in ended {
        if let Err(Failure::Persistent(why)) = result
            && job.attempts + 1 < min_tries
        {
            *result = Err(Failure::Transient(why.clone()));
        }
    }
}

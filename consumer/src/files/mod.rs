//! The feed of a shared folder.
//!
//! Items arrive by notice or by [`catch_up`], and are handled in *rounds*:
//!
//! 1. [`accept`] calls [`plan`](crate::plan) for each item, and builds a [`round`].
//! 2. [`commit`] has the sink change the destination, and then records that with the receipts.
//! 3. A file whose content did not come inline becomes a job. [`download`] fetches it by way of the
//!    [`router`], and a later round commits it.
//! 4. [`hooks`] runs `on_saved`.
//!
//! One task does all accepting and committing, so no two rounds can cross. That task is [`run`] for
//! a Towpath producer, or [`sr3`] for Sarracenia; start reading there. Other tasks send it an
//! [`input`], and read its progress from the [`view`]. [`feed`] puts the parts together.

mod accept;
pub(crate) mod catch_up;
mod commit;
mod download;
mod expire;
mod feed;
mod hooks;
pub(crate) mod input;
mod jobs;
mod lag;
mod orphans;
mod pipeline;
mod progress;
mod renames;
mod round;
mod router;
mod run;
pub(crate) mod settings;
mod sr3;
mod status;
mod trim;
pub(crate) mod view;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Mutex, mpsc};
use towpath_config::FolderDestinationConfig;
use towpath_runtime::Scope;
use towpath_wire::{ShareId, cause};

use self::feed::FileFeed;
use self::hooks::HookRunner;
use self::input::{FileFeedInput, FileInbox};
use self::renames::LinkSeparator;
use crate::feed::RunningFeed;
use crate::feed::context::SubscriptionContext;
use crate::verify::files::FileVerifier;
use crate::verify::files::drift::DriftWatcher;

/// Opens the feed of one share, and starts its tasks in the subscription's scope.
pub(crate) async fn start(
    context: &SubscriptionContext,
    into: Arc<FolderDestinationConfig>,
    share: ShareId,
) -> Result<Arc<dyn RunningFeed>> {
    let (inbox, inputs) = FileInbox::channel();
    let feed = Arc::new(FileFeed::open(context, into, share, inbox).await?);
    start_run_loop(&context.scope, &feed, inputs);
    start_background_tasks(&context.scope, &feed);
    Ok(feed)
}

fn start_run_loop(scope: &Scope, feed: &Arc<FileFeed>, inputs: mpsc::Receiver<FileFeedInput>) {
    // The receiver outlives the loop, so that a loop that is restarted finds the waiting inputs.
    let inputs = Arc::new(Mutex::new(inputs));
    let task = cause!("task-saving", "saving {feed}", feed = feed.settings.name);
    scope.supervise(task, feed, move |feed| {
        let inputs = inputs.clone();
        async move {
            let mut inputs = inputs.lock().await;
            match feed.settings.subscription.sr3.clone() {
                Some(settings) => sr3::run(feed, settings, &mut inputs).await,
                None => run::run(feed, &mut inputs).await,
            }
        }
    });
}

/// A task that the settings do not call for ends at once.
fn start_background_tasks(scope: &Scope, feed: &FileFeed) {
    let name = &feed.settings.name;

    let hooks = HookRunner {
        settings: feed.settings.clone(),
        state: feed.state.clone(),
        session: feed.session.clone(),
        view: feed.view.clone(),
        folder: feed.folder.clone(),
    };
    let task = cause!(
        "task-running-on-saved",
        "running on_saved for {feed}",
        feed = name
    );
    scope.supervise(task, &Arc::new(hooks), HookRunner::run);

    let task = cause!("task-expiring", "applying keep_for to {feed}", feed = name);
    scope.supervise(task, &feed.expirer, expire::FileExpirer::run);

    let task = cause!("task-verifying", "verifying {feed}", feed = name);
    scope.supervise(task, &feed.verifier, FileVerifier::run_on_schedule);

    let task = cause!(
        "task-checking-folder",
        "checking the folder of {feed}",
        feed = name
    );
    scope.supervise(task, &feed.verifier, FileVerifier::run_when_needed);

    let watcher = DriftWatcher {
        settings: feed.settings.clone(),
        state: feed.state.clone(),
        view: feed.view.clone(),
        folder: feed.folder.clone(),
    };
    let task = cause!(
        "task-watching-folder",
        "watching the folder of {feed}",
        feed = name
    );
    scope.supervise(task, &Arc::new(watcher), DriftWatcher::run);

    let separator = LinkSeparator {
        state: feed.state.clone(),
        view: feed.view.clone(),
        inbox: feed.inbox.clone(),
        folder: feed.folder.clone(),
    };
    let task = cause!(
        "task-separating-links",
        "separating links of {feed}",
        feed = name
    );
    scope.supervise(task, &Arc::new(separator), LinkSeparator::run);

    let task = cause!(
        "task-trimming-records",
        "trimming the records of {feed}",
        feed = name
    );
    let parts = (feed.settings.clone(), feed.state.clone());
    scope.supervise(task, &parts, |(settings, state)| {
        trim::run_daily(settings, state)
    });
}

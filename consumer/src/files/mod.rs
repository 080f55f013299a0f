//! The feed of a shared folder.
//!
//! Items come from a [source of notices](crate::notices), and are handled in *rounds*:
//!
//! 1. [`accept`] calls [`plan`](crate::plan) for each item, and builds a [`round`].
//! 2. [`commit`] has the sink change the destination, and then records that with the receipts.
//! 3. A file whose content did not come inline becomes a job. [`download`] fetches it by way of the
//!    [`router`], and a later round commits it.
//! 4. [`hooks`] runs `on_saved`.
//!
//! One task does all accepting and committing, so no two rounds can cross. That task is [`run`];
//! start reading there. Other tasks send it an [`input`], and read its progress from the [`view`].
//! [`parts`] puts the parts together, and [`feed`] makes a `Feed` of them.

mod accept;
mod commit;
mod download;
mod expire;
mod feed;
mod hooks;
pub(crate) mod input;
mod jobs;
mod lag;
mod orphans;
pub(crate) mod parts;
pub(crate) mod pipeline;
mod renames;
pub(crate) mod round;
pub(crate) mod router;
mod run;
#[cfg(test)]
mod run_tests;
pub(crate) mod settings;
mod status;
mod trim;
mod upkeep;
pub(crate) mod view;

use std::sync::Arc;

use anyhow::Result;
use towpath_config::FolderDestinationConfig;
use towpath_runtime::Scope;
use towpath_wire::cause;

use self::feed::FileFeed;
use self::hooks::HookRunner;
use self::input::FileInbox;
use self::parts::FileFeedParts;
use self::renames::LinkSeparator;
use crate::feed::Feed;
use crate::feed::context::SubscriptionContext;
use crate::feed::session::ProducerSession;
use crate::verify::files::FileVerifier;
use crate::verify::files::drift::DriftWatcher;

/// Opens the feed of one share, and starts the tasks that only a feed of files has.
pub(crate) async fn open(
    context: &SubscriptionContext,
    into: Arc<FolderDestinationConfig>,
    session: Arc<ProducerSession>,
) -> Result<Arc<dyn Feed>> {
    let (inbox, receivers) = FileInbox::channel();
    let parts = Arc::new(FileFeedParts::open(context, into, session, inbox).await?);
    start_background_tasks(&context.scope, &parts);
    Ok(Arc::new(FileFeed {
        parts,
        receivers: receivers.into(),
    }))
}

/// A task that the settings do not call for ends at once.
fn start_background_tasks(scope: &Scope, feed: &Arc<FileFeedParts>) {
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
    scope.supervise(task, feed, trim::run_daily);
}

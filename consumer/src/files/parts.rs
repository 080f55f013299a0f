//! Builds the parts of a feed of files.
//!
//! The run loop and its source of notices are given all of them. Each part gets just what it needs.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;
use towpath_config::FolderDestinationConfig;

use super::accept::FileAcceptor;
use super::commit::FileCommitter;
use super::download::FileDownloader;
use super::expire::FileExpirer;
use super::input::FileInbox;
use super::router::ContentRouter;
use super::settings::FileFeedSettings;
use super::view::SharedFileView;
use crate::feed::context::SubscriptionContext;
use crate::feed::malformed::MalformedParking;
use crate::feed::session::ProducerSession;
use crate::fetch::content_locks::ContentLocks;
use crate::sink::file_sink::FileSink;
use crate::sink::folder::FolderSink;
use crate::sink::folder::root::{FolderRoot, FolderSetup};
use crate::state::checkpoint::{CheckpointTerms, FileCheckpoint};
use crate::state::feed_record::FeedRecord;
use crate::state::file_state::FileState;
use crate::verify::files::FileVerifier;

pub(crate) struct FileFeedParts {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) inbox: FileInbox,
    pub(crate) sink: Arc<dyn FileSink>,
    /// The sink's root, for what only a local folder has: `on_saved`, hard links, a watch for local
    /// changes, and notices of folders.
    pub(crate) folder: Arc<FolderRoot>,
    pub(crate) router: Arc<ContentRouter>,
    pub(crate) malformed: Arc<MalformedParking>,
    pub(crate) downloader: Arc<FileDownloader>,
    pub(crate) expirer: Arc<FileExpirer>,
    pub(crate) verifier: Arc<FileVerifier>,
}

impl FileFeedParts {
    pub(crate) async fn open(
        context: &SubscriptionContext,
        into: Arc<FolderDestinationConfig>,
        session: Arc<ProducerSession>,
        inbox: FileInbox,
    ) -> Result<Self> {
        let node = &context.node;
        let share = session.share.clone();
        let subscription = context.settings.id();
        let record = FeedRecord::open(
            &node.store,
            &node.state_dir,
            &context.settings,
            &share,
            context.source.has_listing(),
        )
        .await?;
        let state = Arc::new(FileState::new(&node.store, record, &subscription, &share));
        let content_locks = Arc::new(ContentLocks::default());
        let setup = FolderSetup {
            settings: into.clone(),
            mode: context.settings.mode,
            node: &node.name,
            subscription: &subscription,
            share: &share,
            state_dir: &node.state_dir,
            state: state.clone(),
            writers: &context.folder_writers,
            content_locks: content_locks.clone(),
            scope: context.scope.clone(),
        };
        let folder = FolderRoot::open(setup).await;
        let sink: Arc<dyn FileSink> = Arc::new(FolderSink::new(folder.clone()));
        let settings = Arc::new(FileFeedSettings::new(context, into, share));
        let view = Arc::new(SharedFileView::default());
        // A feed whose terms have changed starts afresh, and so expects its share again.
        let stored: FileCheckpoint = state.feed.checkpoint().await?.unwrap_or_default();
        let has_same_terms = stored.terms == CheckpointTerms::of(&settings.into);
        view.signals.set_retired(stored.retired && has_same_terms);
        let router = Arc::new(ContentRouter::new(
            settings.clone(),
            session.clone(),
            context.http_clients.clone(),
        ));
        let downloader = FileDownloader {
            settings: settings.clone(),
            state: state.clone(),
            sink: sink.clone(),
            router: router.clone(),
            content_locks,
            small_slots: Semaphore::new(settings.into.parallel),
            subscription_slots: context.download_slots.clone(),
        };
        let expirer = FileExpirer {
            keep_for: settings.into.keep_for,
            state: state.clone(),
            sink: sink.clone(),
            view: view.clone(),
            inbox: inbox.clone(),
        };
        let verifier = FileVerifier {
            settings: settings.clone(),
            state: state.clone(),
            session: session.clone(),
            sink: sink.clone(),
            folder: folder.clone(),
            view: view.clone(),
            inbox: inbox.clone(),
            running: Default::default(),
        };
        Ok(Self {
            settings,
            state,
            session,
            view,
            inbox,
            sink,
            folder,
            router,
            malformed: context.malformed.clone(),
            downloader: Arc::new(downloader),
            expirer: Arc::new(expirer),
            verifier: Arc::new(verifier),
        })
    }

    pub(crate) fn acceptor(&self) -> FileAcceptor<'_> {
        FileAcceptor {
            settings: &self.settings,
            state: &self.state,
            content_locks: &self.downloader.content_locks,
            capabilities: self.sink.capabilities(),
        }
    }

    pub(crate) fn committer(&self) -> FileCommitter<'_> {
        FileCommitter {
            settings: &self.settings,
            state: &self.state,
            sink: &*self.sink,
            session: &self.session,
            view: &self.view,
        }
    }
}

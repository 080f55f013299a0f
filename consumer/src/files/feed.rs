//! Builds the parts of a feed of files, and connects them to the subscription.
//!
//! Only the run loops are given the whole [`FileFeed`]. Each part gets just what it needs.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Semaphore;
use towpath_bus::Ack;
use towpath_config::FolderDestinationConfig;
use towpath_node::commands::ReplySender;
use towpath_wire::command::Verification;
use towpath_wire::status::SubscriptionStatus;
use towpath_wire::{Body, ShareId};

use super::accept::FileAcceptor;
use super::catch_up::FileLister;
use super::commit::FileCommitter;
use super::download::FileDownloader;
use super::expire::FileExpirer;
use super::input::{FileFeedInput, FileInbox};
use super::progress::FileProgressReporter;
use super::router::ContentRouter;
use super::settings::FileFeedSettings;
use super::status::FileStatusReader;
use super::view::SharedFileView;
use crate::feed::RunningFeed;
use crate::feed::context::SubscriptionContext;
use crate::feed::malformed::MalformedParking;
use crate::feed::session::ProducerSession;
use crate::fetch::content_locks::ContentLocks;
use crate::sink::file_sink::FileSink;
use crate::sink::folder::FolderSink;
use crate::sink::folder::root::{FolderRoot, FolderSetup};
use crate::state::feed_record::FeedRecord;
use crate::state::file_state::FileState;
use crate::verify::files::FileVerifier;

pub(crate) struct FileFeed {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) inbox: FileInbox,
    pub(crate) sink: Arc<dyn FileSink>,
    /// The sink's root, for what only a local folder has: `on_saved`, hard links, a watch for local
    /// changes, and Sarracenia's folders.
    pub(crate) folder: Arc<FolderRoot>,
    pub(crate) router: Arc<ContentRouter>,
    pub(crate) malformed: Arc<MalformedParking>,
    pub(crate) downloader: Arc<FileDownloader>,
    pub(crate) expirer: Arc<FileExpirer>,
    pub(crate) verifier: Arc<FileVerifier>,
}

impl FileFeed {
    pub(crate) async fn open(
        context: &SubscriptionContext,
        into: Arc<FolderDestinationConfig>,
        share: ShareId,
        inbox: FileInbox,
    ) -> Result<Self> {
        let node = &context.node;
        let subscription = context.settings.id();
        let record =
            FeedRecord::open(&node.store, &node.state_dir, &context.settings, &share).await?;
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
        let session = ProducerSession::new(context, &share);
        let settings = Arc::new(FileFeedSettings::new(context, into, share));
        let view = Arc::new(SharedFileView::default());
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

    pub(crate) fn lister(&self) -> FileLister {
        FileLister {
            settings: self.settings.clone(),
            state: self.state.clone(),
            session: self.session.clone(),
            inbox: self.inbox.clone(),
        }
    }

    pub(crate) fn progress_reporter(&self) -> FileProgressReporter {
        FileProgressReporter {
            settings: self.settings.clone(),
            state: self.state.clone(),
            sink: self.sink.clone(),
            session: self.session.clone(),
            view: self.view.clone(),
            last_run: None,
            last_sent: None,
        }
    }
}

#[async_trait]
impl RunningFeed for FileFeed {
    async fn deliver(&self, body: Body, ack: Ack) {
        match body {
            Body::Files(notice) => {
                self.session
                    .meter
                    .throttle(notice.items.content_bytes())
                    .await;
                self.inbox.send(FileFeedInput::Notice(notice, ack)).await;
            }
            Body::Head(head) => {
                self.inbox.send(FileFeedInput::Head(head)).await;
                ack.done();
            }
            _ => ack.done(),
        }
    }

    async fn catch_up(&self) {
        self.inbox.send(FileFeedInput::CatchUp(None)).await;
    }

    async fn retire(&self) {
        self.inbox.send(FileFeedInput::Retire).await;
    }

    fn is_retired(&self) -> bool {
        self.view.lock().checkpoint.retired
    }

    async fn offers_in_progress(&self) -> Result<usize> {
        Ok(self.state.seqs_in_progress().await?.len())
    }

    async fn verify_on_request(&self, repair: bool, replies: &ReplySender) -> Result<Verification> {
        self.verifier.verify_on_request(repair, replies).await
    }

    async fn status(&self) -> Result<SubscriptionStatus> {
        let reader = FileStatusReader {
            settings: &self.settings,
            state: &self.state,
            session: &self.session,
            view: &self.view,
            router: &self.router,
        };
        reader.status(self.sink.location()).await
    }
}

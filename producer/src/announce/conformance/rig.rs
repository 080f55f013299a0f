//! Runs the announcers of one folder share, on a node in a temporary folder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use tempfile::TempDir;
use tokio::sync::mpsc;
use towpath_config::Config;
use towpath_messaging::{Messenger, RequestHandler, serve_requests};
use towpath_node::Node;
use towpath_runtime::Scope;
use towpath_runtime::log::NodeLog;
use towpath_runtime::time::{Instant, timeout};
use towpath_wire::{Body, Message};

use super::broker::{HeldPublish, HoldingBroker};
use crate::announce::Announcers;
use crate::announce::announcer::Announcer;
use crate::announce::native::NativeAnnouncer;
use crate::announce::sr3::Sr3Announcer;
use crate::files::test_support::TestFolderShare;

const CONFIG: &str = "
node = 'producer'
broker = 'embedded'
state_dir = 'state'

[[share]]
name = 'weather'
path = 'weather'
";
/// Only a case that fails waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum NoticeProtocol {
    Native,
    Sr3,
}

pub(super) struct AnnouncerRig {
    pub(super) share: TestFolderShare,
    node: Arc<Node>,
    config: Config,
    /// Has the announcers' tasks.
    scope: Scope,
    sr3_broker: HoldingBroker,
    native_publishes: mpsc::UnboundedReceiver<HeldPublish>,
    sr3_publishes: mpsc::UnboundedReceiver<HeldPublish>,
    _folder: TempDir,
}

/// The native announcer waits until its node reads requests, though no case sends one.
struct NoRequests;

#[async_trait]
impl RequestHandler for NoRequests {
    async fn respond(self: Arc<Self>, _: &Message) -> Result<Body> {
        bail!("no request was expected")
    }
}

impl AnnouncerRig {
    /// Opens a node with an empty share. No announcer runs yet.
    pub(super) async fn open() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("weather")).unwrap();
        let config_file = folder.path().join("towpath.toml");
        std::fs::write(&config_file, CONFIG).unwrap();
        let config = Config::load(&config_file).unwrap();

        let (native_broker, native_publishes) = HoldingBroker::new();
        let (sr3_broker, sr3_publishes) = HoldingBroker::new();
        let node = open_node(&config, native_broker).await;
        Self {
            share: TestFolderShare::open(&node, config.shares[0].clone()).await,
            node,
            config,
            scope: Scope::default(),
            sr3_broker,
            native_publishes,
            sr3_publishes,
            _folder: folder,
        }
    }

    pub(super) fn start(&self, protocol: NoticeProtocol) {
        let notices = self.share.notices();
        let announcer: Arc<dyn Announcer> = match protocol {
            NoticeProtocol::Native => {
                let id = notices.root.id.clone();
                Arc::new(NativeAnnouncer::new(self.node.clone(), id, notices))
            }
            NoticeProtocol::Sr3 => {
                let broker = self.sr3_broker.clone();
                let connect = move || broker.clone();
                Arc::new(Sr3Announcer::new(
                    "xpublic".into(),
                    connect,
                    notices.root,
                    notices.items,
                ))
            }
        };
        Announcers(vec![announcer]).start(&self.scope);
    }

    /// Drops the announcers wherever they are, and opens the share again from its stored state.
    pub(super) async fn crash(&mut self) {
        std::mem::take(&mut self.scope).stop().await;
        self.share = TestFolderShare::open(&self.node, self.config.shares[0].clone()).await;
    }

    pub(super) async fn next_publish(&mut self, protocol: NoticeProtocol) -> HeldPublish {
        let publishes = match protocol {
            NoticeProtocol::Native => &mut self.native_publishes,
            NoticeProtocol::Sr3 => &mut self.sr3_publishes,
        };
        let publish = timeout(WAIT_TIMEOUT, publishes.recv()).await;
        publish.expect("nothing was published").unwrap()
    }

    pub(super) async fn stored_offset(&self, protocol: NoticeProtocol) -> u64 {
        let sql = match protocol {
            NoticeProtocol::Native => "SELECT published FROM shares",
            NoticeProtocol::Sr3 => "SELECT told_sr3 FROM shares",
        };
        let store = &self.node.store;
        store.wait_for_commits().await.unwrap();
        sqlx::query_scalar(sql)
            .fetch_one(store.reader())
            .await
            .unwrap()
    }

    /// An announcer may store its offset only after a pause, so this lets time pass.
    pub(super) async fn until_stored_offset_is(&self, protocol: NoticeProtocol, seq: u64) {
        let began = Instant::now();
        while self.stored_offset(protocol).await != seq {
            assert!(began.elapsed() < WAIT_TIMEOUT, "the offset was not stored");
            self.pass_seconds(1).await;
        }
    }

    /// Moves the clock on. It is paused only meanwhile, because a paused clock jumps to the next
    /// timeout whenever all tasks wait for SQLite's threads.
    pub(super) async fn pass_seconds(&self, seconds: u32) {
        tokio::time::pause();
        for _ in 0..seconds * 20 {
            tokio::time::advance(Duration::from_millis(50)).await;
        }
        tokio::time::resume();
    }
}

/// Opens a node whose own broker is `broker`.
async fn open_node(config: &Config, broker: HoldingBroker) -> Arc<Node> {
    let mut node = Node::open(config, NodeLog::new(config, None))
        .await
        .unwrap();
    node.store
        .migrate("producer", crate::state::MIGRATIONS)
        .await
        .unwrap();
    let name = node.name.clone();
    let messenger = Messenger::start(name, Arc::new(broker), node.trust.clone(), &node.scope);
    serve_requests(&messenger, &node.scope, Arc::new(NoRequests));
    Arc::get_mut(&mut node).unwrap().messenger = messenger;
    node
}

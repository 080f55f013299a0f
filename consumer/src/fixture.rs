//! What unit tests share: notices, acknowledgements, and a feed in a temporary folder.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use chrono::DateTime;
use futures_util::StreamExt;
use tempfile::TempDir;
use towpath_bus::{Ack, Bus, EmbeddedBus};
use towpath_config::{Config, DestinationConfig, SubscriptionConfig};
use towpath_node::Node;
use towpath_runtime::log::NodeLog;
use towpath_wire::{
    Change, Epoch, Exchange, Frame, Hash, Item, ItemList, Notice, Put, Queue, RelPath, Version,
};

use crate::feed::context::SubscriptionContext;
use crate::feed::session::ProducerSession;
use crate::files::input::{FileInbox, FileLoopReceivers};
use crate::files::parts::FileFeedParts;
use crate::notices::capabilities::SourceCapabilities;
use crate::state;

/// A mirror on a node that has only its embedded bus. None of the feed's tasks run.
pub(crate) struct MirrorFixture {
    pub(crate) feed: Arc<FileFeedParts>,
    home: TempDir,
}

impl MirrorFixture {
    /// `source_keys` are the lines of the `[[subscribe]]` that name its source.
    pub(crate) async fn open(
        source_keys: &str,
        capabilities_of: fn(&SubscriptionConfig) -> SourceCapabilities,
    ) -> (Self, FileLoopReceivers) {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("towpath.toml");
        let text =
            format!("node = 'n'\n[[subscribe]]\npath = 'in'\nmode = 'mirror'\n{source_keys}");
        std::fs::write(&file, text).unwrap();
        let config = Config::load(&file).unwrap();
        let node = Node::open(&config, NodeLog::new(&config, None))
            .await
            .unwrap();
        state::migrate(&node.store).await.unwrap();

        let settings = Arc::new(config.subscriptions[0].clone());
        let DestinationConfig::Folder(into) = settings.destination.clone() else {
            unreachable!()
        };
        let source = capabilities_of(&settings);
        let context = SubscriptionContext::start(
            &node,
            &node.scope,
            &settings,
            source,
            None,
            &Arc::default(),
        );
        let session = ProducerSession::new(&context, &settings.from.exact().unwrap());
        let (inbox, receivers) = FileInbox::channel();
        let feed = FileFeedParts::open(&context, into, session, inbox).await;
        let feed = Arc::new(feed.unwrap());
        (Self { feed, home }, receivers)
    }

    /// The content of a file in the mirror, if it is there.
    pub(crate) fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.home.path().join("in").join(path)).ok()
    }

    pub(crate) fn saved_files(&self) -> u64 {
        self.feed.view.saved_files.load(Relaxed)
    }
}

pub(crate) fn version_of(content: &str) -> Version {
    Version {
        hash: Hash::of(content.as_bytes()),
        size: content.len() as u64,
        mtime: DateTime::from_timestamp(1_000_000, 0).unwrap(),
        mode: 0o644,
    }
}

/// The item that brings a file inline, or without `content` removes it.
pub(crate) fn item_of(seq: u64, path: &str, content: Option<&'static str>) -> Item {
    let change = content.map_or(Change::Remove, |content| {
        Change::Put(Put {
            content: Some(content.into()),
            ..version_of(content).into()
        })
    });
    let path = RelPath::new(path).unwrap();
    Item { seq, path, change }
}

pub(crate) fn notice_of(epoch: Epoch, items: Vec<Item>) -> Notice {
    Notice {
        share: "s".parse().unwrap(),
        epoch,
        root: String::new(),
        pin: None,
        offer: None,
        items: ItemList {
            valid: items,
            rejected: Vec::new(),
        },
    }
}

pub(crate) fn frame_of(routing_key: &str, body: Bytes) -> Frame {
    Frame {
        exchange: Exchange::Control,
        routing_key: routing_key.into(),
        headers: Default::default(),
        body,
        expires_after: None,
    }
}

/// An acknowledgement, and whether it has been given. Only a bus can make one.
pub(crate) async fn tracked_ack() -> (Ack, Arc<AtomicBool>) {
    let bus = EmbeddedBus::default();
    let queue = Queue::replies(&"n".parse().unwrap());
    let mut deliveries = bus.consume(&queue).await.unwrap();
    let frame = frame_of("n.n.reply", Bytes::new());
    bus.publish(&[frame]).await.unwrap();
    let ack = deliveries.next().await.unwrap().ack;
    let is_done = Arc::new(AtomicBool::new(false));
    let shown = is_done.clone();
    (ack.on_done(move || shown.store(true, Relaxed)), is_done)
}

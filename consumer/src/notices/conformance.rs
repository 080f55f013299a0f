//! The tests that every [`NoticeSource`] must pass, with a real store and a real folder.
//!
//! Each source has an [`Announcer`], which plays its producer in memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use towpath_bus::{Ack, Delivery};
use towpath_wire::sr3::{self, Sr3Checksum, Sr3OfferedFile};
use towpath_wire::{Epoch, InvalidValue, JournalOffset, RejectedItem, RelPath};

use super::source::NoticeSource;
use super::sr3::Sr3Source;
use super::{capabilities_of, source_for};
use crate::files::input::SourceMessage;
use crate::files::parts::FileFeedParts;
use crate::files::pipeline::FilePipeline;
use crate::fixture::{MirrorFixture, frame_of, item_of, notice_of, tracked_ack, version_of};
use crate::state::checkpoint::{CheckpointTerms, FileCheckpoint};

#[tokio::test(flavor = "multi_thread")]
async fn the_native_source_conforms() {
    let (mirror, _receivers) = MirrorFixture::open("from = 'n.s'", capabilities_of).await;
    let epoch = Epoch::random();
    let after_first_listing = FileCheckpoint {
        terms: CheckpointTerms::of(&mirror.feed.settings.into),
        offset: Some(JournalOffset {
            epoch: epoch.clone(),
            seq: 0,
            listing_start_seq: 0,
        }),
        first_listing_done: true,
        ..FileCheckpoint::default()
    };
    let record = &mirror.feed.state.feed;
    record.save_checkpoint(&after_first_listing).await.unwrap();
    conforms(&mirror, &mut NativeAnnouncer(epoch)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sarracenia_source_conforms() {
    // The config needs a broker. The test never connects to it.
    let keys =
        "format = 'sr3'\nname = 's'\nbroker = 'amqps://a:b@broker.invalid'\ntopics = ['v03.#']";
    let (mirror, _receivers) = MirrorFixture::open(keys, capabilities_of).await;
    conforms(&mirror, &mut Sr3Announcer(None)).await;
}

async fn conforms(mirror: &MirrorFixture, announcer: &mut dyn Announcer) {
    use Announced::*;
    let mut run = SourceRun::start(&mirror.feed, announcer).await;
    let first = [File(1, "a", "a1"), File(2, "b", "b2"), File(4, "c", "c4")];
    run.receive(announcer, &first).await;
    assert_eq!(mirror.read("a").as_deref(), Some("a1"));
    assert_eq!(mirror.saved_files(), 3);

    run.receive(announcer, &first).await;
    assert_eq!(mirror.saved_files(), 3, "a repeat saves nothing");

    run.receive(announcer, &[Malformed, Removal(6, "b")]).await;
    assert_eq!(mirror.read("b"), None, "a bad notice holds up no other");
    let parked = mirror.feed.malformed.problem().await.unwrap();
    assert_eq!(parked.map(|(count, _)| count), Some(1));

    let committed = run.source.checkpoint();
    assert!(committed.seq() > 0);
    drop(run);
    let mut run = SourceRun::start(&mirror.feed, announcer).await;
    assert_eq!(run.source.checkpoint(), committed);

    let late = [File(3, "c", "c3"), File(5, "b", "b5"), File(7, "a", "a7")];
    run.receive(announcer, &late).await;
    assert_eq!(mirror.read("c").as_deref(), Some("c4"), "c3 is outdated");
    assert_eq!(mirror.read("b"), None, "b5 was removed");
    assert_eq!(mirror.read("a").as_deref(), Some("a7"));
}

/// A notice. The number is the change's place in the producer's order, and the path follows.
#[derive(Clone, Copy)]
enum Announced {
    File(u64, &'static str, &'static str),
    Removal(u64, &'static str),
    Malformed,
}

#[async_trait]
trait Announcer: Send {
    fn new_source(&mut self, feed: &Arc<FileFeedParts>) -> Box<dyn NoticeSource>;

    /// Lets these notices arrive together, and returns when the source has acted on them.
    async fn announce(&mut self, run: &mut SourceRun, notices: Vec<(Announced, Ack)>);
}

/// One run of a source, from its start to a failure or a restart.
struct SourceRun {
    source: Box<dyn NoticeSource>,
    pipeline: FilePipeline,
}

impl SourceRun {
    async fn start(feed: &Arc<FileFeedParts>, announcer: &mut dyn Announcer) -> Self {
        let mut source = announcer.new_source(feed);
        let pipeline = FilePipeline::recover(feed.clone()).await.unwrap();
        source.resume().await.unwrap();
        Self { source, pipeline }
    }

    /// Also checks that a cancelled wait does no harm, and that every notice is acknowledged.
    async fn receive(&mut self, announcer: &mut dyn Announcer, notices: &[Announced]) {
        let _ = self.source.ready().now_or_never();
        let mut deliveries = Vec::new();
        let mut acknowledged = Vec::new();
        for &notice in notices {
            let (ack, is_done) = tracked_ack().await;
            deliveries.push((notice, ack));
            acknowledged.push(is_done);
        }
        announcer.announce(self, deliveries).await;
        assert!(acknowledged.iter().all(|is_done| is_done.load(Relaxed)));
    }
}

struct NativeAnnouncer(Epoch);

#[async_trait]
impl Announcer for NativeAnnouncer {
    fn new_source(&mut self, feed: &Arc<FileFeedParts>) -> Box<dyn NoticeSource> {
        source_for(feed)
    }

    async fn announce(&mut self, run: &mut SourceRun, notices: Vec<(Announced, Ack)>) {
        let mut messages = Vec::new();
        for (announced, ack) in notices {
            let mut notice = notice_of(self.0.clone(), Vec::new());
            let items = &mut notice.items;
            match announced {
                Announced::File(seq, path, text) => {
                    items.valid.push(item_of(seq, path, Some(text)))
                }
                Announced::Removal(seq, path) => items.valid.push(item_of(seq, path, None)),
                Announced::Malformed => items.rejected.push(RejectedItem {
                    seq: 0,
                    path: String::new(),
                    reason: InvalidValue("it has no path".into()),
                }),
            }
            messages.push(SourceMessage::Notice(notice, ack));
        }
        let handled = run.source.handle_messages(&mut run.pipeline, messages);
        handled.await.unwrap();
    }
}

/// Has the sending end of the latest source's deliveries.
struct Sr3Announcer(Option<mpsc::Sender<Vec<Delivery>>>);

#[async_trait]
impl Announcer for Sr3Announcer {
    fn new_source(&mut self, feed: &Arc<FileFeedParts>) -> Box<dyn NoticeSource> {
        let (sender, mut receiver) = mpsc::channel(1);
        self.0 = Some(sender);
        let deliveries = stream::poll_fn(move |context| receiver.poll_recv(context));
        let settings = feed.settings.subscription.sr3.clone().unwrap();
        Box::new(Sr3Source::new(feed.clone(), settings, deliveries.boxed()))
    }

    async fn announce(&mut self, run: &mut SourceRun, notices: Vec<(Announced, Ack)>) {
        let mut group = Vec::new();
        for (announced, ack) in notices {
            let body = match announced {
                Announced::File(second, path, text) => sr3_body(second, path, Some(text)),
                Announced::Removal(second, path) => sr3_body(second, path, None),
                Announced::Malformed => "{".into(),
            };
            let frame = frame_of("v03.x", body.into());
            group.push(Delivery { frame, ack });
        }
        assert!(self.0.as_ref().unwrap().send(group).await.is_ok());
        run.source.ready().await;
        run.source.step(&mut run.pipeline).await.unwrap();
    }
}

fn sr3_body(second: u64, path: &str, content: Option<&'static str>) -> String {
    let file = content.map(|content| Sr3OfferedFile {
        version: version_of(content),
        retrieve_path: path.into(),
        checksum: Sr3Checksum::of(content.as_bytes()).ok(),
        content: Some(content.into()),
    });
    let path = RelPath::new(path).unwrap();
    let (_, body) = sr3::encode("https://files.invalid/", &path, file).unwrap();
    let mut notice: serde_json::Value = serde_json::from_slice(&body).unwrap();
    notice["pubTime"] = format!("20200101T0000{second:02}.0").into();
    notice.to_string()
}

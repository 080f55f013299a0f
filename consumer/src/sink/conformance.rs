//! The tests that every [`FileSink`] must pass. They see the destination only through the trait.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::DateTime;
use towpath_config::{Config, DestinationConfig};
use towpath_runtime::{Failure, Scope};
use towpath_store::Store;
use towpath_wire::{Change, Epoch, Hash, Item, RelPath, ShareId, Version};

use super::file_sink::{
    ContentSource, FileSink, FileToInspect, SinkChange, SinkOperation, SinkOutcome,
};
use super::folder::FolderSink;
use super::folder::root::{FolderRoot, FolderSetup};
use crate::fetch::delta::{self, DeltaBases};
use crate::fetch::fetcher::ContentStream;
use crate::fetch::memory::{MemoryFetcher, sample_content, unlimited_meter};
use crate::state;
use crate::state::feed_record::FeedRecord;
use crate::state::file_records::SavedFile;
use crate::state::file_state::FileState;
use crate::state::file_task::FileTask;

const SIZE: usize = 200_000;

#[tokio::test(flavor = "multi_thread")]
async fn the_folder_sink_conforms() {
    let home = tempfile::tempdir().unwrap();
    let sink = folder_sink(home.path()).await;
    let capabilities = sink.capabilities();
    assert!(capabilities.atomic_rename && capabilities.mtime);
    conforms(&sink).await;
}

async fn conforms(sink: &dyn FileSink) {
    let content = sample_content(SIZE);
    let version = Version {
        hash: Hash::of(&content),
        size: SIZE as u64,
        mtime: DateTime::from_timestamp(1_000_000, 0).unwrap(),
        mode: 0o644,
    };
    let put = task(Change::Put(version.into()));
    let unsaved = SavedFile {
        version,
        stamp: Default::default(),
        at: 0,
        expired: false,
        growing: false,
    };

    let damaged = source(vec![1; SIZE].into());
    let received = sink.receive(&put, version, &damaged).await;
    assert!(
        matches!(received, Err(Failure::Transient(_))),
        "the hash is checked"
    );

    let operation = sink.receive(&put, version, &source(content)).await.unwrap();
    let change = SinkChange::new(put.clone(), None, None);
    let staged = sink.stage(vec![(change, operation)]).await;
    let committed = sink.find_committed(vec![put.clone()]).await.unwrap();
    assert!(committed.is_empty(), "a staged file is out of sight");
    assert_eq!(inspect(sink, unsaved).await, None);

    let (_, outcome) = staged.commit().await.unwrap().remove(0);
    let Ok(SinkOutcome::Saved(stamp)) = outcome else {
        panic!("{outcome:?}")
    };
    let saved = SavedFile { stamp, ..unsaved };
    assert_eq!(inspect(sink, saved).await, Some(version.hash));
    let committed = sink.find_committed(vec![put]).await.unwrap();
    assert_eq!(committed.len(), 1, "recovery finds a committed file");

    if sink.capabilities().delete {
        let outcome = remove(sink, None).await;
        assert!(
            matches!(outcome, SinkOutcome::NotRemoved(_)),
            "a file without a record stays"
        );
        assert!(matches!(
            remove(sink, Some(saved)).await,
            SinkOutcome::Removed
        ));
        assert_eq!(inspect(sink, saved).await, None);
        assert!(matches!(
            remove(sink, Some(saved)).await,
            SinkOutcome::Absent
        ));
    }
}

fn path() -> RelPath {
    RelPath::new("folder/file").unwrap()
}

fn task(change: Change) -> FileTask {
    FileTask::new(
        Epoch::random(),
        None,
        Item {
            seq: 1,
            path: path(),
            change,
        },
    )
}

async fn inspect(sink: &dyn FileSink, saved: SavedFile) -> Option<Hash> {
    let file = FileToInspect {
        path: path(),
        saved,
        must_read: true,
    };
    sink.inspect(vec![file]).await.remove(0)
}

async fn remove(sink: &dyn FileSink, saved: Option<SavedFile>) -> SinkOutcome {
    let change = SinkChange::new(task(Change::Remove), None, saved);
    let staged = sink.stage(vec![(change, SinkOperation::Remove)]).await;
    let (_, outcome) = staged.commit().await.unwrap().remove(0);
    outcome.unwrap()
}

fn source(content: Bytes) -> MemoryFetcher {
    MemoryFetcher {
        content: Some(content),
        meter: unlimited_meter(),
    }
}

#[async_trait]
impl ContentSource for MemoryFetcher {
    async fn open(&self, offset: u64, bases: DeltaBases) -> Result<ContentStream, Failure> {
        delta::open(Arc::new(self.clone()), bases, offset, SIZE as u64).await
    }
}

async fn folder_sink(home: &Path) -> FolderSink {
    let file = home.join("towpath.toml");
    let text = "node = 'n'\n[[subscribe]]\nfrom = 'n.s'\npath = 'in'\nmode = 'mirror'";
    std::fs::write(&file, text).unwrap();
    let config = Config::load(&file).unwrap();
    let settings = Arc::new(config.subscriptions[0].clone());
    let DestinationConfig::Folder(into) = settings.destination.clone() else {
        unreachable!()
    };
    let share: ShareId = "n.s".parse().unwrap();
    let state_dir = &config.state_dir;
    std::fs::create_dir_all(state_dir).unwrap();
    let store = Store::open(state_dir).await.unwrap();
    state::migrate(&store).await.unwrap();
    let record = FeedRecord::open(&store, state_dir, &settings, &share, true)
        .await
        .unwrap();
    let setup = FolderSetup {
        settings: into,
        mode: settings.mode,
        node: &share.source,
        subscription: "n.s",
        share: &share,
        state_dir,
        state: Arc::new(FileState::new(&store, record, "n.s", &share)),
        writers: &Arc::default(),
        content_locks: Arc::default(),
        scope: Scope::default(),
    };
    FolderSink::new(FolderRoot::open(setup).await)
}

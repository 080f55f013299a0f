//! The tests that every [`RowSink`] must pass. The share has one table, `t (id, name)`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use serde_json::json;
use towpath_config::{Config, DestinationConfig};
use towpath_runtime::lock;
use towpath_sql::{Database, OpenMode};
use towpath_wire::{ShareId, StreamOffset};

use super::memory::{MemoryDestination, REFUSED_TEXT};
use super::{
    AppliedEdits, BoxedRowSink, EditsOrigin, REQUESTED_ROWS_SEQ, RowEdits, RowSink, TableAltered,
    TransactionSpill,
};
use crate::sink::database::pool::TargetConnector;
use crate::sink::database::target::{DatabaseSink, TargetSettings};

/// The offset at which every sink is opened.
const START: u64 = 10;

/// An empty destination that refuses the name [`REFUSED_TEXT`].
trait TestDestination {
    /// Opens a sink for the same feed each time.
    async fn open(&self) -> BoxedRowSink;

    /// The names in the stored rows, in the order of their ids.
    async fn names(&self) -> Vec<String>;
}

#[tokio::test]
async fn the_memory_sink_conforms() {
    conforms(async |_| MemoryDestination::default()).await;
}

#[tokio::test]
async fn the_database_sink_conforms() {
    conforms(async |home| SqliteDestination::new(home).await).await;
}

async fn conforms<D: TestDestination>(create: impl AsyncFn(&Path) -> D) {
    let homes: [_; 8] = std::array::from_fn(|_| tempfile::tempdir().unwrap());
    let mut unused = homes.iter();
    let mut fresh = async || create(unused.next().unwrap().path()).await;
    a_first_load_goes_on_after_a_restart(fresh().await).await;
    batches_move_the_offset_and_may_be_repeated(fresh().await).await;
    a_spilled_transaction_is_applied_in_order(fresh().await).await;
    a_refused_row_is_reported_before_the_commit(fresh().await).await;
    the_checkpoint_stays_if_the_caller_cannot_save_its_part(fresh().await).await;
    a_checkpoint_that_has_moved_is_not_overwritten(fresh().await).await;
    a_reset_leaves_the_table_to_be_loaded_or_compared(fresh().await).await;
    an_altered_source_table_is_noticed(fresh().await).await;
}

async fn a_first_load_goes_on_after_a_restart(destination: impl TestDestination) {
    let mut sink = destination.open().await;
    assert_eq!(sink.table_names(), ["t"]);
    assert_eq!(sink.next_load(), Some(("t".into(), None)));
    load_page(&mut *sink, &[(1, "a")], Some("after 1")).await;

    let mut sink = destination.open().await;
    assert_eq!(sink.next_load(), Some(("t".into(), Some("after 1".into()))));
    load_page(&mut *sink, &[(2, "b")], None).await;
    assert_eq!(sink.next_load(), None);
    assert_eq!(*sink.offset(), offset(START), "a page moves no offset");
    assert_eq!(destination.names().await, ["a", "b"]);
}

async fn batches_move_the_offset_and_may_be_repeated(destination: impl TestDestination) {
    let mut sink = loaded(&destination).await;
    let batch = message(&[(1, "changed"), (3, "c")], &[2]);
    let applied = apply_batch(&mut *sink, 11, &batch).await.unwrap();
    assert_eq!(applied.written, 3);
    let count = applied.counts[&(11, "t".to_owned())];
    assert_eq!((count.stored, count.removed), (2, 1));
    assert_eq!(*sink.offset(), offset(11));

    apply_batch(&mut *sink, 12, &batch).await.unwrap();
    assert_eq!(destination.names().await, ["changed", "c"]);
    assert_eq!(*destination.open().await.offset(), offset(12));
}

async fn a_spilled_transaction_is_applied_in_order(destination: impl TestDestination) {
    let mut sink = loaded(&destination).await;
    let folder = tempfile::tempdir().unwrap();
    let mut spill = TransactionSpill::default();
    let first = message(&[(1, "early"), (3, "c")], &[]);
    let edits = decode(&*sink, &first, 11);
    let unmapped = sink.unmapped(&edits);
    spill
        .add_part(folder.path(), &[(11, first)], &edits, unmapped)
        .unwrap();
    assert_eq!(
        destination.names().await,
        ["a", "b"],
        "decoding writes nothing"
    );

    let edits = decode(&*sink, &message(&[(1, "late")], &[]), 12);
    let applied = apply(&mut *sink, &edits, EditsOrigin::Batch(&offset(12), &spill))
        .await
        .unwrap();
    assert_eq!(applied.counts[&(11, "t".to_owned())].stored, 2);
    assert_eq!(destination.names().await, ["late", "b", "c"]);
}

async fn a_refused_row_is_reported_before_the_commit(destination: impl TestDestination) {
    let mut sink = loaded(&destination).await;
    let edits = decode(&*sink, &message(&[(3, REFUSED_TEXT), (4, "d")], &[]), 11);
    let reported = Mutex::new(Vec::new());
    let before_commit = |applied: AppliedEdits| {
        *lock(&reported) = applied.refused;
        std::future::ready(Ok(())).boxed()
    };
    let no_spill = TransactionSpill::default();
    let end = offset(11);
    let applied = sink
        .apply(&edits, EditsOrigin::Batch(&end, &no_spill), &before_commit)
        .await
        .unwrap();

    let reported = lock(&reported).clone();
    assert_eq!(reported.len(), 1);
    assert_eq!(reported[0].row.key, [json!(3)]);
    assert_eq!(reported[0].seq, Some(11));
    assert!(reported[0].by_destination);
    assert_eq!(applied.counts[&(11, "t".to_owned())].stored, 1);
    assert_eq!(destination.names().await, ["a", "b", "d"]);

    let edits = decode(&*sink, &message(&[(3, "c")], &[]), REQUESTED_ROWS_SEQ);
    apply(&mut *sink, &edits, EditsOrigin::Repair)
        .await
        .unwrap();
    assert_eq!(destination.names().await, ["a", "b", "c", "d"]);
    assert_eq!(*sink.offset(), end, "a retry moves no offset");
}

async fn the_checkpoint_stays_if_the_caller_cannot_save_its_part(
    destination: impl TestDestination,
) {
    let mut sink = loaded(&destination).await;
    let edits = decode(&*sink, &message(&[(3, "c")], &[]), 11);
    let fail = |_| std::future::ready(Err(anyhow!("the disk is full"))).boxed();
    let no_spill = TransactionSpill::default();
    let result = sink
        .apply(&edits, EditsOrigin::Batch(&offset(11), &no_spill), &fail)
        .await;
    assert!(result.is_err());
    assert_eq!(*destination.open().await.offset(), offset(START));
}

async fn a_checkpoint_that_has_moved_is_not_overwritten(destination: impl TestDestination) {
    let mut stale = loaded(&destination).await;
    stale.check_offset().await.unwrap();
    let mut other = destination.open().await;
    let batch = message(&[(1, "newer")], &[]);
    apply_batch(&mut *other, 12, &batch).await.unwrap();

    assert!(stale.check_offset().await.is_err());
    let batch = message(&[(1, "older")], &[]);
    assert!(apply_batch(&mut *stale, 11, &batch).await.is_err());
    assert_eq!(*destination.open().await.offset(), offset(12));
    assert_eq!(destination.names().await, ["newer", "b"]);
}

async fn a_reset_leaves_the_table_to_be_loaded_or_compared(destination: impl TestDestination) {
    let has_work =
        |sink: &dyn RowSink| sink.next_load().is_some() || !sink.pending_comparisons().is_empty();
    let mut sink = loaded(&destination).await;
    assert!(!has_work(&*sink));
    sink.reset(&offset(50)).await.unwrap();

    let sink = destination.open().await;
    assert_eq!(*sink.offset(), offset(50));
    assert!(has_work(&*sink));
}

async fn an_altered_source_table_is_noticed(destination: impl TestDestination) {
    let mut sink = loaded(&destination).await;
    sink.review().await.unwrap();
    let heading = message(&[], &[]);
    assert!(sink.is_ready_for(&heading).unwrap());

    let altered = String::from_utf8(heading)
        .unwrap()
        .replace("int32", "int16");
    assert!(!sink.is_ready_for(altered.as_bytes()).unwrap());
    let decoded = sink.decode(&mut RowEdits::default(), altered.as_bytes(), 11);
    assert!(decoded.unwrap_err().is::<TableAltered>());
}

fn offset(seq: u64) -> StreamOffset {
    StreamOffset {
        epoch: "a".parse().unwrap(),
        seq,
    }
}

/// The `tables` of a message with these rows, and with the ids of those that are `gone`.
fn message(rows: &[(i64, &str)], gone: &[i64]) -> Vec<u8> {
    let section = json!({
        "table": "t",
        "columns": [{ "name": "id", "type": "int32" }, { "name": "name", "type": "text" }],
        "key": ["id"],
        "rows": rows,
        "gone": Vec::from_iter(gone.iter().map(|id| [id])),
    });
    serde_json::to_vec(&[section]).unwrap()
}

fn decode(sink: &dyn RowSink, message: &[u8], seq: u64) -> RowEdits {
    let mut edits = RowEdits::default();
    sink.decode(&mut edits, message, seq).unwrap();
    edits
}

async fn apply(
    sink: &mut dyn RowSink,
    edits: &RowEdits,
    origin: EditsOrigin<'_>,
) -> Result<AppliedEdits> {
    let before_commit = |_| std::future::ready(Ok(())).boxed();
    sink.apply(edits, origin, &before_commit).await
}

async fn apply_batch(sink: &mut dyn RowSink, seq: u64, message: &[u8]) -> Result<AppliedEdits> {
    let edits = decode(sink, message, seq);
    let no_spill = TransactionSpill::default();
    apply(sink, &edits, EditsOrigin::Batch(&offset(seq), &no_spill)).await
}

async fn load_page(sink: &mut dyn RowSink, rows: &[(i64, &str)], next: Option<&str>) {
    let edits = decode(sink, &message(rows, &[]), REQUESTED_ROWS_SEQ);
    let origin = EditsOrigin::Page("t", next.map(String::from));
    apply(sink, &edits, origin).await.unwrap();
}

/// A sink whose first load has brought the rows `a` and `b`.
async fn loaded(destination: &impl TestDestination) -> BoxedRowSink {
    let mut sink = destination.open().await;
    load_page(&mut *sink, &[(1, "a"), (2, "b")], None).await;
    sink
}

impl TestDestination for MemoryDestination {
    async fn open(&self) -> BoxedRowSink {
        Box::new(self.open(&message(&[], &[]), &offset(START)).unwrap())
    }

    async fn names(&self) -> Vec<String> {
        self.rows().iter().map(|row| row[1].to_string()).collect()
    }
}

struct SqliteDestination {
    config: Config,
    connector: Arc<TargetConnector>,
}

impl SqliteDestination {
    async fn new(home: &Path) -> Self {
        let url = format!("sqlite://{}", home.join("target.db").display());
        let mut db = Database::open(&url, OpenMode::Write).await.unwrap();
        let name = format!("name TEXT CHECK (name <> '{REFUSED_TEXT}')");
        db.run(format!("CREATE TABLE t (id INTEGER PRIMARY KEY, {name})"))
            .await
            .unwrap();

        let file = home.join("towpath.toml");
        let subscription = format!("from = 'n.s'\ndatabase = '{url}'\nmode = 'mirror'");
        std::fs::write(&file, format!("node = 'n'\n[[subscribe]]\n{subscription}")).unwrap();
        let config = Config::load(&file).unwrap();
        std::fs::create_dir_all(&config.state_dir).unwrap();
        let DestinationConfig::Tables(into) = config.subscriptions[0].destination.clone() else {
            unreachable!()
        };
        let connector = Arc::new(TargetConnector::new(Arc::default(), into));
        Self { config, connector }
    }
}

impl TestDestination for SqliteDestination {
    async fn open(&self) -> BoxedRowSink {
        let share: ShareId = "n.s".parse().unwrap();
        let settings = TargetSettings {
            node: &share.source,
            subscription: "n.s",
            share: &share,
            into: &self.connector.settings,
            is_mirror: true,
            state_created_at: 0,
            running: &[],
            folder: &self.config.state_dir,
        };
        let heading = message(&[], &[]);
        let sink =
            DatabaseSink::open(self.connector.clone(), settings, &heading, &offset(START)).await;
        Box::new(sink.unwrap())
    }

    async fn names(&self) -> Vec<String> {
        let mut connection = self.connector.connect().await.unwrap();
        connection
            .db
            .texts("SELECT name FROM t ORDER BY id")
            .await
            .unwrap()
    }
}

//! One suite for the contract of [`ChangeSource`], run against every implementation on SQLite.

use std::collections::BTreeSet;

use tempfile::TempDir;
use towpath_config::{Config, TableShareConfig};
use towpath_runtime::time::Instant;
use towpath_sql::value::cell::JsonCell;
use towpath_sql::{Database, OpenMode};
use towpath_wire::ShareId;

use super::change_source::{ChangeSource, ReadContext};
use crate::tables::capture::published_table::PublishedTable;
use crate::tables::capture::{InstallOptions, TriggerInstaller, trigger_logs};

/// The shared table, and a change table that the application's own triggers fill.
const SCHEMA: &[&str] = &[
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, version INTEGER NOT NULL)",
    "CREATE TABLE sync_log (entry INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER)",
    "CREATE TRIGGER inserted AFTER INSERT ON orders
        BEGIN INSERT INTO sync_log (id) VALUES (NEW.id); END",
    "CREATE TRIGGER updated AFTER UPDATE ON orders
        BEGIN INSERT INTO sync_log (id) VALUES (NEW.id); END",
    "CREATE TRIGGER deleted AFTER DELETE ON orders
        BEGIN INSERT INTO sync_log (id) VALUES (OLD.id); END",
];

/// One implementation, as a config selects it.
struct SourceUnderTest {
    settings: &'static str,
    sees_deletes: bool,
}

/// Defines a module in which every case runs against one implementation.
macro_rules! conformance_suite {
    ($module:ident, $source:expr) => {
        conformance_suite!($module, $source, [
            reports_inserts_and_updates,
            reports_deletes_if_it_can,
            does_not_repeat_acknowledged_changes,
            repeats_unacknowledged_changes_after_a_crash,
            acknowledges_only_what_was_read,
            reports_changes_made_while_it_was_closed,
            reports_a_late_commit_with_a_lower_number,
            reports_more_keys_than_fit_in_memory,
            pending_query_shows_exactly_the_unacknowledged_changes
        ]);
    };
    ($module:ident, $source:expr, [$($case:ident),*]) => {
        mod $module {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    super::$case(CaptureFixture::new($source).await).await;
                }
            )*
        }
    };
}

conformance_suite!(
    triggers,
    SourceUnderTest {
        settings: "capture = 'triggers'",
        sees_deletes: true
    }
);
conformance_suite!(
    change_table_with_delete,
    SourceUnderTest {
        settings: "capture = 'change-table'\nchanges = { table = 'sync_log', delete = true }",
        sees_deletes: true
    }
);
conformance_suite!(
    change_table_with_cursor,
    SourceUnderTest {
        settings: "capture = 'change-table'\ncursor = 'entry'\nchanges = { table = 'sync_log' }",
        sees_deletes: true
    }
);
conformance_suite!(
    cursor,
    SourceUnderTest {
        settings: "capture = 'cursor'\ncursor = 'version'",
        sees_deletes: false
    }
);

async fn reports_inserts_and_updates(mut fixture: CaptureFixture) {
    assert!(fixture.round().await.is_empty());
    fixture.write(1).await;
    fixture.write(2).await;
    assert_eq!(fixture.round().await, [1, 2]);
    fixture.write(2).await;
    assert_eq!(fixture.round().await, [2]);
}

async fn reports_deletes_if_it_can(mut fixture: CaptureFixture) {
    fixture.write(1).await;
    fixture.write(2).await;
    fixture.round().await;
    fixture.execute("DELETE FROM orders WHERE id = 1").await;
    let expected: &[i64] = if fixture.sees_deletes { &[1] } else { &[] };
    assert_eq!(fixture.round().await, expected);
}

async fn does_not_repeat_acknowledged_changes(mut fixture: CaptureFixture) {
    fixture.write(1).await;
    assert_eq!(fixture.round().await, [1]);
    let dialect = fixture.db.dialect;
    assert!(fixture.source.take_acknowledgement(dialect).is_empty());
    assert!(fixture.round().await.is_empty());
}

async fn repeats_unacknowledged_changes_after_a_crash(mut fixture: CaptureFixture) {
    fixture.write(1).await;
    assert_eq!(fixture.read().await, [1]);
    fixture.reopen().await;
    assert_eq!(fixture.round().await, [1]);
}

async fn acknowledges_only_what_was_read(mut fixture: CaptureFixture) {
    fixture.write(1).await;
    assert_eq!(fixture.read().await, [1]);
    fixture.write(1).await;
    fixture.write(2).await;
    fixture.acknowledge().await;
    assert_eq!(fixture.round().await, [1, 2]);
}

async fn reports_changes_made_while_it_was_closed(mut fixture: CaptureFixture) {
    fixture.write(1).await;
    fixture.round().await;
    // These are more rows than a source without an offset would go back for.
    fixture.insert_range(2, 10_100).await;
    fixture.reopen().await;
    let mut keys = fixture.round().await;
    // The acknowledged key may come again.
    keys.retain(|key| *key != 1);
    assert_eq!(keys, Vec::from_iter(2..=10_100));
}

async fn reports_a_late_commit_with_a_lower_number(mut fixture: CaptureFixture) {
    fixture.write(1).await;
    assert_eq!(fixture.read().await, [1]);
    // SQLite has one writer at a time, so the late commit is imitated by renumbering its entries.
    fixture.execute("INSERT INTO orders VALUES (2, -1)").await;
    fixture
        .execute("UPDATE sync_log SET entry = -1 WHERE id = 2")
        .await;
    if let Some(log) = fixture.trigger_log.clone() {
        fixture
            .execute(&format!("UPDATE {log} SET id = -id WHERE c0 = 2"))
            .await;
    }
    fixture.acknowledge().await;
    assert_eq!(fixture.round().await, [2]);
}

async fn reports_more_keys_than_fit_in_memory(mut fixture: CaptureFixture) {
    fixture.insert_range(1, 5000).await;
    assert_eq!(fixture.round().await, Vec::from_iter(1..=5000));
    assert!(fixture.round().await.is_empty());
}

async fn pending_query_shows_exactly_the_unacknowledged_changes(mut fixture: CaptureFixture) {
    let Some(query) = fixture.source.pending_query().map(str::to_owned) else {
        return;
    };
    assert_eq!(fixture.db.rows(query.clone()).await.unwrap().len(), 0);
    fixture.insert_range(1, 2).await;
    fixture.read().await;
    assert_eq!(fixture.db.rows(query.clone()).await.unwrap().len(), 1);
    fixture.acknowledge().await;
    assert_eq!(fixture.db.rows(query).await.unwrap().len(), 0);
}

/// A database with an application that writes to it, and a source that is driven as a round would
/// drive it.
struct CaptureFixture {
    folder: TempDir,
    sees_deletes: bool,
    application: Database,
    db: Database,
    table: PublishedTable,
    /// The quoted name of the log of Towpath's triggers, if there is one.
    trigger_log: Option<String>,
    source: Box<dyn ChangeSource>,
    /// What the journal would have stored.
    stored_offset: Option<JsonCell>,
}

impl CaptureFixture {
    async fn new(under_test: SourceUnderTest) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = load_config(&folder, under_test.settings);
        let url = config.database.with_password();
        let mut application = Database::open(url, OpenMode::Capture).await.unwrap();
        for statement in SCHEMA {
            application.run(*statement).await.unwrap();
        }
        let options = InstallOptions {
            wants_triggers: true,
            is_for_dba: false,
        };
        let installer = TriggerInstaller::plan(&config, &share_id(), options)
            .await
            .unwrap();
        installer.run(|| {}).await.unwrap();

        // A source that claims not to write gets a read-only connection.
        let writes = super::writes_to_database(&config.tables[0].capture);
        let access = if writes {
            OpenMode::Capture
        } else {
            OpenMode::Read
        };
        let mut db = Database::open(url, access).await.unwrap();
        let table = PublishedTable::describe(&mut db, &config.tables[0])
            .await
            .unwrap();
        let (source, trigger_log) = open_source(&mut db, &table, None).await;
        Self {
            folder,
            sees_deletes: under_test.sees_deletes,
            application,
            db,
            table,
            trigger_log,
            stored_offset: source.offset(),
            source,
        }
    }

    async fn execute(&mut self, sql: &str) {
        self.application.run(sql.to_owned()).await.unwrap();
    }

    /// Inserts or updates one row, and gives it the highest version.
    async fn write(&mut self, id: i64) {
        let sql = format!(
            "INSERT INTO orders VALUES ({id}, (SELECT coalesce(max(version), 0) + 1 FROM orders))
            ON CONFLICT DO UPDATE SET version = excluded.version"
        );
        self.execute(&sql).await;
    }

    /// Inserts these ids in one transaction, each as its own version.
    async fn insert_range(&mut self, first: i64, last: i64) {
        let sql = format!(
            "WITH RECURSIVE ids(id) AS
                (SELECT {first} UNION ALL SELECT id + 1 FROM ids WHERE id < {last})
            INSERT INTO orders SELECT id, id FROM ids"
        );
        self.execute(&sql).await;
    }

    /// Reads in a snapshot. Returns the changed ids sorted and without duplicates, because the
    /// contract promises neither.
    async fn read(&mut self) -> Vec<i64> {
        let context = ReadContext {
            table: &self.table,
            temp_dir: self.folder.path(),
            snapshot_started_at: Instant::now(),
        };
        let begin = self.db.dialect.snapshot(&[]);
        self.db.run_script(&begin).await.unwrap();
        let changes = self
            .source
            .read_changes(&mut self.db, context)
            .await
            .unwrap();
        self.db.run("COMMIT").await.unwrap();

        // No case gives a source a reason to fall back on a comparison.
        assert!(changes.comparison.is_none() && !changes.has_lost_keys && !changes.has_null_key);
        let mut ids = BTreeSet::new();
        for chunk in changes.keys.chunks().unwrap() {
            for change in chunk.unwrap() {
                // A 64-bit integer is encoded as a JSON string.
                let id: i64 = change.key[0].as_str().unwrap().parse().unwrap();
                ids.insert(id);
            }
        }
        ids.into_iter().collect()
    }

    async fn acknowledge(&mut self) {
        for statement in self.source.take_acknowledgement(self.db.dialect) {
            self.db.run(statement).await.unwrap();
        }
        self.stored_offset = self.source.offset();
    }

    async fn round(&mut self) -> Vec<i64> {
        let ids = self.read().await;
        self.acknowledge().await;
        ids
    }

    /// Replaces the source with a new one at the stored offset, as after a crash.
    async fn reopen(&mut self) {
        let offset = self.stored_offset.clone();
        (self.source, _) = open_source(&mut self.db, &self.table, offset).await;
    }
}

fn share_id() -> ShareId {
    ShareId {
        source: "shop".parse().unwrap(),
        share: "orders".parse().unwrap(),
    }
}

/// Creates an empty database, and loads a config that shares its table `orders`.
fn load_config(folder: &TempDir, capture_settings: &str) -> TableShareConfig {
    let database = folder.path().join("shop.db");
    std::fs::write(&database, "").unwrap();
    let text = format!(
        "node = 'shop'
        state_dir = 'state'
        [[share]]
        name = 'orders'
        database = 'sqlite://{}'
        tables = ['orders']
        {capture_settings}",
        database.display()
    );
    let file = folder.path().join("towpath.toml");
    std::fs::write(&file, text).unwrap();
    Config::load(&file).unwrap().table_shares.remove(0)
}

/// Opens the table's source. Also returns the quoted name of its trigger log, if it has one.
async fn open_source(
    db: &mut Database,
    table: &PublishedTable,
    offset: Option<JsonCell>,
) -> (Box<dyn ChangeSource>, Option<String>) {
    let with_triggers = if table.has_triggers() {
        vec![table]
    } else {
        Vec::new()
    };
    let logs = trigger_logs::plan_logs(db, &share_id(), with_triggers)
        .await
        .unwrap();
    let log = logs.first();
    let source = super::open(db, table, log, offset).await.unwrap().unwrap();
    (source, log.map(|log| db.dialect.quote_table(&log.name)))
}

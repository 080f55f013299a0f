//! The shared tables whose changes are hard to see or to apply, and how their two sides are compared.

use std::collections::HashMap;
use std::time::Instant;

use fastrand::Rng;

use super::scene::{SOURCE, SUBSCRIBER, Scene};
use crate::harness::*;

pub(super) const HARD_TABLES: [&str; 5] = ["stock", "basin", "well", "reading", "entry"];

/// Each gives the same text on either engine.
const QUERIES: [&str; 5] = [
    "SELECT 'stock', id, size, v FROM stock",
    "SELECT 'basin', id, slot, code FROM basin",
    "SELECT 'well', id, basin_id, v FROM well",
    "SELECT 'reading', id, v FROM reading",
    ENTRIES,
];
const ENTRIES: &str =
    "SELECT 'entry', amount, count(*), sum(id) FROM entry GROUP BY amount ORDER BY amount";

/// The amounts sum to 0 after each transaction.
pub(super) const BALANCE: &str = "SELECT sum(amount) FROM entry";
/// With their notes, these rows are several batches. They are few, since MariaDB is sent a statement for each that changes.
const ENTRY_ROWS: u32 = 400;

// No table that loses rows has over 100. After a restore, a larger one could be left for an operator to repair.
const STOCKS: u32 = 30;
const BASINS: u32 = 20;
const WELLS_EACH: u32 = 4;
const READINGS: u32 = 80;

/// The tables that the target has from the start too, with the same constraints as the source.
pub(super) fn common_schema(engine: Engine) -> String {
    let half = READINGS / 2;
    let partitions = match engine {
        Engine::Postgres => format!(
            "; CREATE TABLE reading_low PARTITION OF reading FOR VALUES FROM (MINVALUE) TO ({half});
            CREATE TABLE reading_high PARTITION OF reading FOR VALUES FROM ({half}) TO (MAXVALUE)"
        ),
        _ => format!(
            "(PARTITION reading_low VALUES LESS THAN ({half}), PARTITION reading_high VALUES LESS THAN MAXVALUE)"
        ),
    };
    // A basin's id changes, so the writer finds it by its slot.
    format!(
        "CREATE TABLE basin (id bigint PRIMARY KEY, slot int NOT NULL UNIQUE, code int NOT NULL UNIQUE);
        CREATE TABLE well (id int PRIMARY KEY, basin_id bigint NOT NULL, v bigint,
            FOREIGN KEY (basin_id) REFERENCES basin (id) ON UPDATE CASCADE ON DELETE CASCADE);
        CREATE TABLE reading (id int PRIMARY KEY, v bigint) PARTITION BY RANGE (id) {partitions}"
    )
}

/// All of the tables, with their first rows.
pub(super) fn source_schema(engine: Engine) -> String {
    let (own_type, size) = match engine {
        Engine::Postgres => ("CREATE TYPE size AS ENUM ('S', 'M', 'L');", "size"),
        _ => ("", "enum('S', 'M', 'L')"),
    };
    let note = "n".repeat(2200);
    let mut statements = vec![
        common_schema(engine),
        format!(
            "{own_type} CREATE TABLE stock (id int, size {size}, v bigint, PRIMARY KEY (id, size))"
        ),
        "CREATE TABLE entry (id int PRIMARY KEY, amount bigint NOT NULL, note text)".into(),
        insert("stock", 0..STOCKS, |id| sizes(id, 0)),
        insert("reading", 0..READINGS, |id| format!("({id}, 0)")),
        insert("entry", 0..ENTRY_ROWS, |id| format!("({id}, 0, '{note}')")),
        insert("basin", 0..BASINS, |slot| {
            format!("({slot}, {slot}, {slot} + 1)")
        }),
    ];
    statements.extend((0..BASINS).map(|slot| dig_wells(slot, slot.into())));
    statements.join("; ")
}

fn insert(table: &str, ids: std::ops::Range<u32>, row: impl Fn(u32) -> String) -> String {
    format!(
        "INSERT INTO {table} VALUES {}",
        Vec::from_iter(ids.map(row)).join(", ")
    )
}

fn sizes(id: u32, value: u64) -> String {
    ["S", "M", "L"]
        .map(|size| format!("({id}, '{size}', {value})"))
        .join(", ")
}

fn dig_wells(slot: u32, basin: u64) -> String {
    insert("well", slot * WELLS_EACH..(slot + 1) * WELLS_EACH, |id| {
        format!("({id}, {basin}, {basin})")
    })
}

/// The statements of one transaction. They need no knowledge of the rows, so they outlast a restore.
pub(super) fn hard_change(engine: Engine, rng: &mut Rng) -> String {
    let value = rng.u64(BASINS.into()..1 << 62);
    let stock = rng.u32(..STOCKS);
    let slot = rng.u32(..BASINS);
    let reading = rng.u32(..READINGS / 2 - 5);
    let low = if engine == Engine::Postgres {
        "reading_low"
    } else {
        "reading PARTITION (reading_low)"
    };
    match rng.u32(..20) {
        0..2 => format!("UPDATE stock SET v = {value} WHERE id BETWEEN {stock} AND {stock} + 2"),
        2 => format!("DELETE FROM stock WHERE id = {stock} AND size <> 'M'"),
        3..5 => {
            format!(
                "DELETE FROM stock WHERE id = {stock}; INSERT INTO stock VALUES {}",
                sizes(stock, value)
            )
        }
        5..8 => format!("UPDATE basin SET id = {value} WHERE slot = {slot}"),
        8 => format!("DELETE FROM basin WHERE slot = {slot}"),
        9..11 => {
            let wells = dig_wells(slot, value);
            format!(
                "DELETE FROM basin WHERE slot = {slot};
                INSERT INTO basin SELECT {value}, {slot}, coalesce(max(code), 0) + 1 FROM basin; {wells}"
            )
        }
        11..14 => exchange_codes(engine, slot, (slot + rng.u32(1..BASINS)) % BASINS),
        14 => format!("UPDATE {low} SET v = {value} WHERE id >= {reading}"),
        15..17 => {
            let rows = insert(low, reading..reading + 5, |id| format!("({id}, {value})"));
            format!("DELETE FROM {low} WHERE id BETWEEN {reading} AND {reading} + 5; {rows}")
        }
        17..19 => {
            // It must not wait long for a reader that a fault holds up. On MariaDB it commits by itself.
            let truncate = match engine {
                Engine::Postgres => "SET LOCAL lock_timeout = 2000; TRUNCATE reading",
                _ => "TRUNCATE reading WAIT 2",
            };
            let first = rng.u32(..READINGS);
            format!(
                "{truncate}; {}",
                insert("reading", first..READINGS, |id| format!("({id}, {value})"))
            )
        }
        _ => {
            let amount = value % 1_000_000 + 1;
            format!(
                "UPDATE entry SET amount = CASE WHEN id < {} THEN {amount} ELSE -{amount} END",
                ENTRY_ROWS / 2
            )
        }
    }
}

/// Each of two basins gets the other's code, by way of its negative.
fn exchange_codes(engine: Engine, one: u32, other: u32) -> String {
    let both = format!("slot IN ({one}, {other})");
    let total = format!("(SELECT min(code) + max(code) AS total FROM basin WHERE {both}) AS pair");
    let exchange = match engine {
        Engine::Postgres => {
            format!("UPDATE basin SET code = code - total FROM {total} WHERE {both}")
        }
        _ => format!("UPDATE basin, {total} SET code = code - total WHERE {both}"),
    };
    format!("UPDATE basin SET code = -code WHERE {both}; {exchange}")
}

/// The rows that only one side has had each time that both were read, each with the first such time.
#[derive(Default)]
pub(super) struct Differences(HashMap<String, Instant>);

impl Differences {
    /// Returns since when the oldest of these has lasted.
    pub(super) fn note(&mut self, found: Vec<String>, now: Instant) -> Option<Instant> {
        let since = |row: &String| self.0.get(row).copied().unwrap_or(now);
        self.0 = found.iter().map(|row| (row.clone(), since(row))).collect();
        self.0.values().min().copied()
    }
}

impl Scene {
    /// The rows that only one side has. It fails if a database is away or a table is locked.
    pub(super) fn unequal_hard_rows(&self) -> sqlx::Result<Vec<String>> {
        let source = self.read_without_waiting(SOURCE, &QUERIES.join("; "))?;
        let target = self.read_without_waiting(SUBSCRIBER, &QUERIES.join("; "))?;
        let only = |side: &str, rows: &[String], others: &[String]| {
            let own = rows.iter().filter(|row| !others.contains(row));
            Vec::from_iter(own.map(|row| format!("only the {side} has the row {row}")))
        };
        Ok([
            only("source", &source, &target),
            only("target", &target, &source),
        ]
        .concat())
    }

    /// It gives up on a lock after a second.
    pub(super) fn read_without_waiting(&self, site: usize, sql: &str) -> sqlx::Result<Vec<String>> {
        let database = &self.databases[site].0;
        let never_wait = match database.engine {
            Engine::Postgres => "SET lock_timeout = 1000",
            _ => "SET lock_wait_timeout = 1",
        };
        database
            .try_connect()?
            .try_run(&format!("{never_wait}; {sql}"))
    }

    /// For a fault after which the tables are loaded or compared, which is not atomic.
    pub(super) fn excuse_sums(&self) {
        let mut record = self.record();
        record.follows_stream = false;
        record.streamed_after = None;
    }

    /// Ends that excuse, once the subscription has only its stream to follow. No harm may be left.
    pub(super) fn see_rows_follow(&mut self) {
        if self.record().follows_stream {
            return;
        }
        self.wait("the rows to follow their stream", |scene| {
            let [source, target] =
                [SOURCE, SUBSCRIBER].map(|site| scene.read_without_waiting(site, ENTRIES).ok());
            let status = scene.status_of(SUBSCRIBER);
            let name = format!("{}.rain", scene.sites[SOURCE].name);
            let mut subscriptions = status["subscriptions"].as_array().into_iter().flatten();
            let is_in_sync =
                subscriptions.any(|one| one["name"] == name && one["state"] == "in_sync");
            if is_in_sync && source.is_some() && source == target {
                Ok(())
            } else {
                Err((source, target, status))
            }
        });
        self.evidence.tell("the rows follow their stream");
        self.record().follows_stream = true;
    }
}

#[test]
fn a_difference_lasts_while_the_same_row_differs() {
    let start = Instant::now();
    let at = |second| start + std::time::Duration::from_secs(second);
    let mut differences = Differences::default();
    let mut note = |rows: &[&str], second| {
        differences.note(rows.iter().map(|row| row.to_string()).collect(), at(second))
    };
    assert_eq!(note(&["a"], 0), Some(at(0)));
    assert_eq!(note(&["a", "b"], 2), Some(at(0)));
    assert_eq!(note(&["b"], 4), Some(at(2)));
    assert_eq!(note(&[], 6), None);
    assert_eq!(note(&["b"], 8), Some(at(8)));
}

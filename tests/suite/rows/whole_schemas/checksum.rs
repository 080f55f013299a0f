//! Reads a table so that equal values give equal text on every engine. No code of Towpath's has a part in it.

use std::collections::BTreeSet;

use crate::harness::Engine::*;
use crate::harness::*;

/// Each table's columns. After a colon stands how a column is read, unless that is as it prints.
#[rustfmt::skip]
pub(super) const TABLES: [(&str, &str); 11] = [
    ("region", "id name last_update:time"),
    ("airport", "code region_id call_sign:padded location:geometry last_update:time"),
    ("depot", "id airport_code chief_id last_update:time"),
    ("handler", "id depot_id mentor_id badge is_active:flag photo:bytes hired_on last_update:time"),
    ("bay", "id region_id door"),
    ("shipment", "id serial_no waybill origin handler_id service handling tariff_year kilograms grams is_heavy:flag \
        details:json goods words booked_at:time last_update:time"),
    ("shipment_search", "shipment_id waybill goods"),
    ("commodity", "id name"),
    ("content", "shipment_id commodity_id pieces last_update:time"),
    ("inspection", "shipment_id commodity_id stage has_passed:flag"),
    ("charge", "id due_on shipment_id region_id amount entered_at:time"),
];

pub(super) const VIEW: (&str, &str) = ("airport_load", "code shipments heaviest:unsized");

/// What a source and a target must agree on.
pub(super) struct Comparison {
    /// The columns that one side lacks, or that the subscription ignores.
    pub(super) left_out: &'static [&'static str],
    /// A `char(n)` column pads as its own engine does, so padding counts only where the target has another type.
    pub(super) ignores_padding: bool,
}

impl Comparison {
    /// Names each table whose checksums differ, with a few of the rows that make them differ.
    pub(super) fn compare(
        &self,
        source: &Database,
        target: &Database,
        tables: &[(&str, &str)],
    ) -> Result<(), Vec<String>> {
        let mut sides = [source, target].map(|database| (database.engine, database.connect()));
        let mut complaints = Vec::new();
        for (table, columns) in tables {
            let [wanted, found] = sides
                .each_mut()
                .map(|(engine, session)| self.rows(*engine, session, table, columns));
            let wanted = wanted.unwrap();
            match found {
                Err(error) => complaints.push(format!("{table}: {error}")),
                Ok(found) if checksum(&found) == checksum(&wanted) => {}
                Ok(found) => complaints.push(describe(table, &wanted, &found)),
            }
        }
        if complaints.is_empty() {
            Ok(())
        } else {
            Err(complaints)
        }
    }

    /// Sorted, since engines order differently.
    fn rows(
        &self,
        engine: Engine,
        session: &mut Session,
        table: &str,
        columns: &str,
    ) -> sqlx::Result<Vec<String>> {
        let columns = columns
            .split_whitespace()
            .map(|column| column.split_once(':').unwrap_or((column, "")));
        let columns = Vec::from_iter(columns.filter(|(name, _)| !self.left_out.contains(name)));
        let list = Vec::from_iter(
            columns
                .iter()
                .map(|(name, kind)| expression(engine, name, kind)),
        );
        let rows = session.try_run(&format!("SELECT {} FROM {table}", list.join(", ")))?;
        // No value of the workload has a `|`.
        let even_out = |row: &String| {
            let values = row
                .split('|')
                .zip(&columns)
                .map(|(value, (_, kind))| match *kind {
                    "json" if value != "NULL" => sorted_json(value),
                    // A decimal without a size gets as many places as the target's engine has.
                    "unsized" if value.contains('.') => value.trim_end_matches('0').to_owned(),
                    "padded" if self.ignores_padding => value.trim_end().to_owned(),
                    _ => value.to_owned(),
                });
            Vec::from_iter(values).join("|")
        };
        let mut rows = Vec::from_iter(rows.iter().map(even_out));
        rows.sort();
        Ok(rows)
    }
}

fn expression(engine: Engine, column: &str, kind: &str) -> String {
    match (kind, engine) {
        ("time", Postgres) => format!("to_char({column}, 'YYYY-MM-DD HH24:MI:SS.US')"),
        ("time", _) => format!("date_format({column}, '%Y-%m-%d %H:%i:%s.%f')"),
        ("flag", Postgres) => format!("{column}::int"),
        // PostGIS casts a geometry to extended WKB, which is also what a `bytea` column gets.
        ("bytes" | "geometry", Postgres) => format!("upper(encode({column}::bytea, 'hex'))"),
        ("bytes", _) => format!("hex({column})"),
        // MySQL stores the SRID and then WKB. Extended WKB has a flag in the type, and the SRID after that.
        ("geometry", _) => {
            let stored = format!("hex({column})");
            format!(
                "concat(substr({stored}, 9, 8), '20', substr({stored}, 1, 8), substr({stored}, 19))"
            )
        }
        _ => column.to_owned(),
    }
}

fn sorted_json(text: &str) -> String {
    let mut document: serde_json::Value = serde_json::from_str(text).unwrap();
    document.sort_all_objects();
    document.to_string()
}

fn checksum(rows: &[String]) -> blake3::Hash {
    blake3::hash(rows.join("\n").as_bytes())
}

fn describe(table: &str, wanted: &[String], found: &[String]) -> String {
    let only = |rows: &[String], others: &[String]| {
        let others = BTreeSet::from_iter(others);
        Vec::from_iter(
            rows.iter()
                .filter(|row| !others.contains(row))
                .take(2)
                .map(|row| format!("{row:.300}")),
        )
    };
    format!(
        "{table} has {} rows for the source's {}; it lacks {:?} and has {:?}",
        found.len(),
        wanted.len(),
        only(wanted, found),
        only(found, wanted)
    )
}

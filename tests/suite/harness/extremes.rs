//! A table with a column of every type, and values at the edges of each.

use super::Engine::*;
use super::{Database, ENGINES, Engine};

const POINT: &str = "0101000000000000000000F03F0000000000000040";

/// A column's name, its type in each engine, and a low and a high value.
type Kind = (&'static str, [&'static str; 3], [&'static str; 2]);

#[rustfmt::skip]
const TYPES: [Kind; 18] = [
    ("flag", ["boolean", "boolean", "BOOLEAN"], ["0", "1"]),
    ("small", ["smallint", "smallint", "INTEGER"], ["-32768", "32767"]),
    ("medium", ["bigint", "int unsigned", "INTEGER"], ["0", "4294967295"]),
    ("big", ["bigint", "bigint", "INTEGER"], ["-9223372036854775808", "9223372036854775807"]),
    ("huge", ["numeric(20,0)", "bigint unsigned", "DECIMAL_TEXT(20,0)"], ["0", "18446744073709551615"]),
    ("exact", ["numeric(40,10)", "decimal(40,10)", "DECIMAL_TEXT(40,10)"], ["-0.0000000001", "999999999999999999999999999999.9999999999"]),
    ("single", ["real", "float", "REAL"], ["0.1", "3.4028233e38"]),
    ("wide", ["double precision", "double", "REAL"], ["0.30000000000000004", "1.7976931348623157e308"]),
    ("words", ["text", "longtext", "TEXT"], ["", " 水位 🌧 'a' \"b\" \\n\t007 "]),
    ("octets", ["bytea", "longblob", "BLOB"], ["", "00FF275C00"]),
    ("day", ["date", "date", "DATE"], ["0009-12-04", "9999-12-31"]),
    ("clock", ["time", "time(6)", "TIME"], ["00:00:00.000001", "23:59:59.999999"]),
    ("local", ["timestamp", "datetime(6)", "DATETIME"], ["0001-01-01 00:00:00.000001", "9999-12-31 23:59:59.999999"]),
    ("instant", ["timestamptz", "timestamp(6) NULL", "TIMESTAMPTZ"], ["1970-01-01 00:00:01.000001", "2038-01-19 03:14:07.999999"]),
    ("document", ["json", "json", "JSON_TEXT"], ["1.10", "{\"b\": [1e999, \"雨\"],  \"a\": null}"]),
    ("tag", ["uuid", "uuid", "UUID_TEXT"], ["00000000-0000-0000-0000-000000000000", "123e4567-e89b-12d3-a456-426614174000"]),
    ("state", ["wetness", "enum('dry', 'it''s wet')", "TEXT"], ["dry", "it's wet"]),
    ("place", ["bytea", "geometry", "GEOMETRY"], [POINT, POINT]),
];

/// MySQL itself has no type for a UUID, and keeps JSON in a spelling of its own, with numbers that a double holds.
fn kinds() -> [Kind; 18] {
    TYPES.map(|(name, types, values)| match name {
        "tag" if MariaDb.is_real_mysql() => (name, [types[0], "char(36)", types[2]], values),
        "document" if MariaDb.is_real_mysql() => (
            name,
            types,
            ["1.1", "{\"a\": null, \"b\": [1e300, \"雨\"]}"],
        ),
        _ => (name, types, values),
    })
}

fn literal(engine: Engine, column: &str, value: &str) -> String {
    match (column, engine) {
        ("octets" | "place", Postgres) => format!("'\\x{value}'"),
        ("place", MariaDb) => format!("ST_GeomFromWKB(x'{value}')"),
        ("octets" | "place", _) => format!("x'{value}'"),
        ("instant", Postgres | Sqlite) => format!("'{value}+00:00'"),
        _ => format!("'{}'", value.replace('\'', "''")),
    }
}

/// An expression that is true if the column has that value.
fn has(from: Engine, engine: Engine, column: &str, value: &str) -> String {
    let name = format!("\"{column}\"");
    match (column, engine) {
        ("single", Postgres) => format!("{name}::text::float8 = {value}"),
        ("single", MariaDb) if from != Sqlite => format!("{name} = CAST({value} AS FLOAT)"),
        ("place", MariaDb) if from == Postgres => format!("{name} = x'{value}'"),
        ("place", MariaDb) => format!("ST_AsWKB({name}) = x'{value}'"),
        ("document", Postgres) => format!("{name}::text = {}", literal(engine, column, value)),
        ("document", MariaDb) => {
            format!("CAST({name} AS CHAR) = {}", literal(engine, column, value))
        }
        ("huge" | "exact", MariaDb) | ("flag", Sqlite) => format!("{name} = {value}"),
        _ => format!("{name} = {}", literal(engine, column, value)),
    }
}

/// Makes the table `t`.
pub(crate) fn table(engine: Engine) -> String {
    let place = ENGINES.iter().position(|other| *other == engine).unwrap();
    let columns = kinds()
        .map(|(name, types, _)| format!("\"{name}\" {}", types[place]))
        .join(", ");
    let own_type = if engine == Postgres {
        "CREATE TYPE wetness AS ENUM ('dry', 'it''s wet');"
    } else {
        ""
    };
    format!("{own_type} CREATE TABLE t (id int PRIMARY KEY, {columns});")
}

/// Adds three rows with ids from `first` on: the low values, the high ones, and NULLs.
pub(crate) fn rows(engine: Engine, first: usize) -> String {
    let [low, high] = [0, 1].map(|n| {
        kinds()
            .map(|(name, _, values)| literal(engine, name, values[n]))
            .join(", ")
    });
    format!(
        "INSERT INTO t VALUES ({first}, {low}), ({}, {high}); INSERT INTO t (id) VALUES ({});",
        first + 1,
        first + 2
    )
}

/// The target has so many of those rows, by its own engine's judgement.
#[track_caller]
pub(crate) fn assert_arrived(from: Engine, target: &Database, count: usize) {
    let mut session = target.connect();
    for (name, _, values) in kinds() {
        let [low, high] = values.map(|value| has(from, target.engine, name, value));
        let right = format!(
            "id % 3 = 0 AND {low} OR id % 3 = 1 AND {high} OR id % 3 = 2 AND \"{name}\" IS NULL"
        );
        let found = session.run(&format!("SELECT count(*) FROM t WHERE {right}"));
        assert_eq!(
            found,
            [count.to_string()],
            "{name}, {from:?} to {:?}",
            target.engine
        );
    }
}

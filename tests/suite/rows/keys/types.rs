//! The types that can be a key on each engine, and values for them as SQL.

use fastrand::Rng;

use crate::harness::Engine::*;
use crate::harness::*;

pub(super) struct KeyType {
    /// Its tables are named after it.
    pub(super) name: &'static str,
    pub(super) declared: &'static str,
    /// Values at the edges, with `;` between them.
    pub(super) edges: &'static str,
    pub(super) random: Option<fn(&mut Rng) -> String>,
    /// It has values that other engines are documented to refuse.
    pub(super) stays_on_its_engine: bool,
}

/// A type whose `edges` are all the values that are tried.
fn few(name: &'static str, declared: &'static str, edges: &'static str) -> KeyType {
    KeyType {
        name,
        declared,
        edges,
        random: None,
        stays_on_its_engine: false,
    }
}

fn many(
    name: &'static str,
    declared: &'static str,
    edges: &'static str,
    random: fn(&mut Rng) -> String,
) -> KeyType {
    KeyType {
        random: Some(random),
        ..few(name, declared, edges)
    }
}

impl KeyType {
    fn on_its_engine(self) -> Self {
        Self {
            stays_on_its_engine: true,
            ..self
        }
    }
}

/// What the types of `engine` need first.
pub(super) fn prelude(engine: Engine) -> &'static str {
    match engine {
        Postgres => {
            "CREATE EXTENSION citext;
            CREATE TYPE size AS ENUM ('S', 'M', 'L', '', '2', '1', 'it''s, \"big\"');
            CREATE TYPE place AS (basin text, number int);
            CREATE DOMAIN depth AS numeric(8, 3) CHECK (VALUE >= 0);
            CREATE DOMAIN code AS char(5);"
        }
        MariaDb | MySql => "ALTER DATABASE CHARACTER SET utf8mb4;",
        Sqlite => "",
    }
}

pub(super) fn of(engine: Engine) -> Vec<KeyType> {
    match engine {
        Postgres => postgres(),
        Sqlite => sqlite(),
        _ if engine.is_real_mysql() => mysql(),
        _ => mysql().into_iter().chain(only_mariadb()).collect(),
    }
}

const BIGINTS: &str =
    "-9223372036854775808; 9223372036854775807; 9007199254740992; 9007199254740993; 0";
const DECIMALS: &str =
    "0; -0.0000000001; 99999999999999999999.9999999999; 99999999999999999999.9999999998";
const FLOATS: &str = "0; 0.1; 0.3; 16777216; 1.0000001; 1.0000002; 1.17549435e-38; 3.4028233e38";
const DOUBLES: &str =
    "0; 0.3; 0.30000000000000004; 2.2250738585072014e-308; -1.7976931348623157e308";
const TEXTS: &str = r#"''; ' '; 'a'; 'A'; 'a '; ' a'; 'ä'; 'ß'; 'ss'; '1'; '01'; '1.0'; 'NULL'; '水'; '🌧'; '🌦'; 'a''"\'; '%_'; '{,}'"#;
const LATIN: &str = "''; 'a'; 'A'; 'a '; 'å'; 'ä'; 'ö'; 'z'; 'ÿ'; '€'";
const CHINESE: &str = "''; 'a'; '啊'; '水'; '水位'; '雨'; '座'; '丂'";
const BYTES: &str =
    "x''; x'00'; x'0000'; x'20'; x'61'; x'6100'; x'6120'; x'41'; x'ff'; x'5c27'; x'c328'";
const DATES: &str = "'0001-01-01'; '1582-10-10'; '1969-12-31'; '2024-02-29'; '9999-12-31'";
const TIMES: &str = "'00:00:00'; '00:00:00.000001'; '12:00:00.5'; '23:59:59.999999'";
const DATETIMES: &str =
    "'1000-01-01 00:00:00'; '2026-03-08 02:30:00'; '9999-12-31 23:59:59.999999'";
const INSTANTS: &str = "'1970-01-01 00:00:01'; '2026-11-01 03:45:00'; '2026-11-01 04:45:00'; '2038-01-19 03:14:07.999999'";
const UUIDS: &str =
    "'00000000-0000-0000-0000-000000000000'; 'ffffffff-ffff-4fff-bfff-ffffffffffff'";

#[rustfmt::skip]
fn postgres() -> Vec<KeyType> {
    vec![
        few("boolean", "boolean", "true; false"),
        many("smallint", "smallint", "-32768; 32767", |rng| rng.i16(..).to_string()),
        many("bigint", "bigint", BIGINTS, bigint),
        many("oid", "oid", "0; 4294967295", |rng| rng.u32(..).to_string()),
        many("decimal", "numeric(30, 10)", DECIMALS, decimal),
        many("numeric", "numeric", "1.0; 1.10; 100; 1e30", decimal),
        few("odd_numeric", "numeric", "'NaN'; 'Infinity'; '-Infinity'; 1e100; 1e-100").on_its_engine(),
        many("money", "money", "'-92233720368547758.08'; '0.01'; '1000'", |rng| format!("'{}.25'", rng.i32(..))),
        many("real", "real", FLOATS, float),
        many("double", "double precision", DOUBLES, double),
        few("odd_double", "double precision", "'NaN'; 'Infinity'; '-Infinity'; '-0'; 5e-324").on_its_engine(),
        many("char", "char(6)", TEXTS, text),
        many("varchar", "varchar(6)", TEXTS, text),
        many("text", "text", TEXTS, text),
        many("icu", "text COLLATE \"und-x-icu\"", TEXTS, text),
        many("citext", "citext", TEXTS, text),
        many("name", "name", TEXTS, text),
        many("bytea", "bytea", r"''; '\x00'; '\x0000'; '\x20'; '\x5c27'; '\xff'", |rng| format!("'\\x{}'", hex_digits(rng))),
        many("bit", "bit(9)", "B'000000000'; B'111111111'", |rng| format!("B'{:09b}'", rng.u16(..512))),
        many("varbit", "varbit(9)", "B''; B'0'; B'00'; B'01'", |rng| format!("B'{:b}'", rng.u16(..512))),
        many("date", "date", DATES, date),
        few("odd_date", "date", "'infinity'; '-infinity'; '0044-03-15 BC'; '0044-03-15'; '10000-01-01'").on_its_engine(),
        many("time", "time", TIMES, time),
        few("odd_time", "time", "'00:00'; '23:59:59.999999'; '24:00'").on_its_engine(),
        many("timetz", "timetz", "'12:00+08'; '04:00+00'; '00:30-03:30'", time),
        many("timestamp", "timestamp", DATETIMES, datetime),
        many("timestamptz", "timestamptz", INSTANTS, datetime),
        many("interval", "interval", "'0'; '1 mon'; '-1 day +1 us'; '25 hours'; '100 years'", |rng| {
            format!("'{} months {} days {} us'", rng.i8(..), rng.i8(..), rng.i32(..))
        }),
        many("uuid", "uuid", UUIDS, uuid),
        many("inet", "inet", "'10.0.0.1'; '10.0.0.1/8'; '::1'; '::ffff:10.0.0.1'; '::1/64'", ipv4),
        many("cidr", "cidr", "'0.0.0.0/0'; '10.0.0.0/8'; '2001:db8::/32'", ipv4),
        many("macaddr", "macaddr", "'ff:ff:ff:ff:ff:ff'", |rng| format!("'{:012x}'", rng.u64(..1 << 48))),
        few("enum", "size", r#"'S'; 'M'; 'L'; ''; '2'; '1'; 'it''s, "big"'"#),
        many("domain", "depth", "0; 99999.999", |rng| format!("{}.5", rng.u16(..))),
        many("char_domain", "code", TEXTS, text),
        many("int_array", "int[]", "'{}'; '{NULL}'; '{{1,2},{3,4}}'; '[0:1]={1,2}'; '{1,2}'", |rng| {
            format!("'{{{},{}}}'", rng.i8(..), rng.i32(..))
        }),
        many("text_array", "text[]", r#"'{}'; '{""}'; '{NULL}'; '{"NULL"}'; '{"a,b"}'; '{a,b}'"#, |rng| {
            format!("ARRAY[{}, {}]", text(rng), text(rng))
        }),
        many("range", "int4range", "'empty'; '(,)'; '[1,)'", |rng| format!("'[{},{}]'", rng.i8(..0), rng.u8(..))),
        many("composite", "place", r#"'(,)'; '("",1)'; '(a,)'"#, |rng| format!("ROW({}, {})", text(rng), rng.i8(..))),
        many("jsonb", "jsonb", r#"'null'; '1.50'; '"1.50"'; '[]'; '{}'"#, |rng| format!(r#"'{{"b": {}, "a": []}}'"#, rng.i32(..))),
    ]
}

#[rustfmt::skip]
fn mysql() -> Vec<KeyType> {
    vec![
        few("boolean", "boolean", "0; 1"),
        many("odd_boolean", "tinyint(1)", "0; 1; 2; -1; -128; 127", |rng| rng.i8(..).to_string()).on_its_engine(),
        many("tinyint", "tinyint unsigned", "0; 255", |rng| rng.u8(..).to_string()),
        many("zerofill", "mediumint(7) zerofill", "0; 16777215", |rng| rng.u16(..).to_string()),
        many("bigint", "bigint", BIGINTS, bigint),
        many("unsigned", "bigint unsigned", "0; 9223372036854775808; 18446744073709551614; 18446744073709551615", |rng| {
            rng.u64(..).to_string()
        }),
        few("one_bit", "bit(1)", "0; 1"),
        many("bit", "bit(10)", "0; 48; 49; 1023", |rng| rng.u16(..1024).to_string()),
        many("wide_bit", "bit(64)", "0; 18446744073709551614; 18446744073709551615", |rng| rng.u64(..).to_string()),
        many("decimal", "decimal(30, 10)", DECIMALS, decimal),
        many("float", "float", FLOATS, float),
        many("fixed_float", "float(7, 2)", "0; 0.1; 99999.99", |rng| format!("{}.37", rng.i16(..))),
        many("double", "double", DOUBLES, double),
        many("char", "char(6)", TEXTS, text),
        many("varchar", "varchar(6)", TEXTS, text),
        many("bin_collation", "varchar(6) COLLATE utf8mb4_bin", TEXTS, text),
        many("unicode_collation", "varchar(6) COLLATE utf8mb4_unicode_ci", TEXTS, text),
        many("utf16", "varchar(6) CHARSET utf16", TEXTS, text),
        many("latin1", "varchar(6) CHARSET latin1", LATIN, letters),
        many("gbk", "char(6) CHARSET gbk", CHINESE, letters),
        many("binary", "binary(6)", BYTES, bytes),
        many("varbinary", "varbinary(6)", BYTES, bytes),
        few("enum", "enum('S', 'M', 'L')", "'S'; 'M'; 'L'"),
        few("odd_enum", "enum('3', '1', '', '0', 'it''s, 大')", "1; 2; 3; 4; 5"),
        many("set", "set('z', 'y', '4', '1', 'c c', 'b', '雨')", "0; 127", |rng| rng.u8(..128).to_string()),
        many("year", "year", "0; 1901; 2000; 2155", |rng| rng.u16(1901..2156).to_string()),
        many("date", "date", DATES, date),
        many("time", "time(6)", TIMES, time),
        many("odd_time", "time(3)", "'-838:59:59'; '838:59:59'; '-00:00:00.001'; '24:00:00'", |rng| {
            format!("'{}:30:00.{}'", rng.i16(-800..800), rng.u16(..1000))
        }).on_its_engine(),
        many("whole_datetime", "datetime", "'9999-12-31 23:59:59'", date),
        many("datetime", "datetime(6)", DATETIMES, datetime),
        many("timestamp", "timestamp(6) DEFAULT '2000-01-01'", INSTANTS, datetime),
    ]
}

fn only_mariadb() -> [KeyType; 3] {
    [
        many("uuid", "uuid", UUIDS, uuid),
        many("inet4", "inet4", "'0.0.0.0'; '255.255.255.255'", ipv4),
        many("inet6", "inet6", "'::'; '::ffff:10.0.0.1'", |rng| {
            format!("'2001:db8::{:x}'", rng.u16(..))
        }),
    ]
}

#[rustfmt::skip]
fn sqlite() -> Vec<KeyType> {
    vec![
        few("boolean", "BOOLEAN", "0; 1"),
        many("integer", "INTEGER", BIGINTS, bigint),
        many("real", "REAL", DOUBLES, double),
        few("odd_real", "REAL", "9e999; -9e999; 0; 5e-324").on_its_engine(),
        many("numeric", "NUMERIC", "0; 0.1; 9223372036854775807", |rng| format!("{}.25", rng.i32(..))),
        many("decimal", "DECIMAL_TEXT(30,10)", "'0.0000000001'", |rng| format!("'{}'", decimal(rng))),
        many("text", "TEXT", TEXTS, text),
        many("nocase", "TEXT COLLATE NOCASE", TEXTS, text),
        many("rtrim", "TEXT COLLATE RTRIM", TEXTS, text),
        many("blob", "BLOB", BYTES, bytes),
        many("date", "DATE", DATES, date),
        many("time", "TIME", "'00:00:00'; '23:59:59.999999'", time),
        many("datetime", "DATETIME", DATETIMES, datetime),
        many("uuid", "UUID_TEXT", UUIDS, uuid),
        many("untyped", "", "1; 1.5; 'a'; x'ff'", bigint).on_its_engine(),
    ]
}

fn bigint(rng: &mut Rng) -> String {
    rng.i64(..).to_string()
}

/// Neighbours differ only in digits that a float does not have.
fn decimal(rng: &mut Rng) -> String {
    format!("1234567890123456789{}.{:09}1", rng.u8(..2), rng.u32(..1000))
}

fn float(rng: &mut Rng) -> String {
    format!("{:e}", (rng.f32() - 0.5) * 10f32.powi(rng.i32(-20..20)))
}

fn double(rng: &mut Rng) -> String {
    format!("{:e}", (rng.f64() - 0.5) * 10f64.powi(rng.i32(-200..200)))
}

fn word(rng: &mut Rng, signs: &str) -> String {
    let signs = Vec::from_iter(signs.chars());
    format!(
        "'{}'",
        String::from_iter((0..rng.usize(2..6)).map(|_| signs[rng.usize(..signs.len())]))
    )
}

/// Collations disagree on the order of these signs, and on which are equal.
fn text(rng: &mut Rng) -> String {
    word(rng, "aAbBzZéÉ 0_-\t\\水🌧")
}

fn letters(rng: &mut Rng) -> String {
    word(rng, "aAbBzZé 0_")
}

fn hex_digits(rng: &mut Rng) -> String {
    hex::encode(noise(rng.u64(..), rng.usize(1..=6)))
}

fn bytes(rng: &mut Rng) -> String {
    format!("x'{}'", hex_digits(rng))
}

fn date(rng: &mut Rng) -> String {
    format!(
        "'{}-{:02}-{:02}'",
        rng.u16(1971..2038),
        rng.u8(1..=12),
        rng.u8(1..=28)
    )
}

/// Many share their second, and differ only in its fraction.
fn time(rng: &mut Rng) -> String {
    format!("'{:02}:59:59.{:05}1'", rng.u8(..24), rng.u32(..100_000))
}

fn datetime(rng: &mut Rng) -> String {
    format!("'2026-11-01 {}", &time(rng)[1..])
}

/// Of version 1, which MariaDB orders by its last group first.
fn uuid(rng: &mut Rng) -> String {
    format!(
        "'{:08x}-{:04x}-1000-8000-{:012x}'",
        rng.u32(..),
        rng.u16(..),
        rng.u64(..1 << 48)
    )
}

fn ipv4(rng: &mut Rng) -> String {
    format!("'{}'", std::net::Ipv4Addr::from(rng.u32(..)))
}

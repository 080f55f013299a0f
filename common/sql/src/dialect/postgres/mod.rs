//! The dialect of PostgreSQL. Values are sent and read as text, and each column of a batch is sent
//! as one array.
//!
//! [`catalogue`] has the queries that describe tables, and [`types`] reads declared types.

mod catalogue;
mod types;

use std::fmt::Write;
use std::ops::Range;

use anyhow::Result;
use towpath_wire::{Cause, cause};

use self::types::parse_type;
use super::catalogue::{CatalogueQueries, SessionQueries};
use super::interface::{
    DatabaseKind, Dialect, ForeignKeySwitch, LOCK_TIMEOUT_SECONDS, RequiredRight, SwitchRight,
};
use super::shape::TableShape;
use super::statement::{Parameter, Statement, join_sql};
use crate::postgres_table_query;
use crate::table::Column;
use crate::value::{ColumnLength, ColumnType, Row, Value};

/// With these settings, a value prints the same on every server.
pub const OUTPUT_SETTINGS: [&str; 4] = [
    "SET TimeZone = 'UTC'",
    "SET DateStyle = 'ISO, YMD'",
    "SET IntervalStyle = 'postgres'",
    "SET extra_float_digits = 3",
];

pub struct Postgres;

/// Appends a value's text to `buffer`, and returns its range there. `None` for NULL.
fn append_text(buffer: &mut String, value: &Value, kind: &ColumnType) -> Option<Range<usize>> {
    let start = buffer.len();
    match value {
        Value::Null => return None,
        Value::Bytes(wkb) if *kind == ColumnType::Geometry => buffer.push_str(&hex::encode(wkb)),
        value => _ = write!(buffer, "{value}"),
    }
    Some(start..buffer.len())
}

impl Postgres {
    /// Binds the columns at `indexes` of some rows as the table `given`. `around` makes the
    /// statement from the SQL for that table.
    fn with_values_table(
        shape: TableShape,
        rows: &[&Row],
        indexes: &[usize],
        around: impl FnOnce(String) -> String,
    ) -> Vec<Statement> {
        let array = |&index: &usize| {
            let kind = &shape.columns[index].kind;
            let mut buffer = String::new();
            let ranges = rows
                .iter()
                .map(|row| append_text(&mut buffer, &row[index], kind))
                .collect();
            Parameter::TextArray(buffer, ranges)
        };
        let cast =
            |&index: &usize| format!("c{index}::{} AS c{index}", shape.columns[index].declared);
        let casts = join_sql(indexes.iter().map(cast), ", ");
        let arrays = join_sql(
            (1..=indexes.len()).map(|number| format!("${number}::text[]")),
            ", ",
        );
        let names = join_sql(indexes.iter().map(|index| format!("c{index}")), ", ");
        let given = format!("(SELECT {casts} FROM unnest({arrays}) AS texts ({names})) AS given");
        vec![Statement {
            sql: around(given),
            parameters: indexes.iter().map(array).collect(),
        }]
    }
}

impl Dialect for Postgres {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::Postgres
    }

    fn check_name(&self, name: &str) -> Result<()> {
        anyhow::ensure!(
            name.len() <= 63,
            cause!(
                "name-too-long-for-postgres",
                "PostgreSQL would cut the name {name} to 63 bytes, and could take it for another; choose a shorter one",
                name
            )
        );
        Ok(())
    }

    fn setup(&self) -> Vec<String> {
        // Rows are looked up by key, in tables that may grow a thousandfold while the connection
        // lasts. So plans are not cached, and indexes are preferred.
        let planning = [
            "SET jit = off",
            "SET plan_cache_mode = force_custom_plan",
            "SET random_page_cost = 1.1",
        ];
        let lock_timeout = format!("SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'");
        // With this setting, a query fails if a policy would hide rows from it, even behind a view.
        let row_security = ["SET row_security = off"];
        OUTPUT_SETTINGS
            .into_iter()
            .chain(planning)
            .chain(row_security)
            .map(String::from)
            .chain([lock_timeout])
            .collect()
    }

    /// The id includes the start time, because a process id alone may be used again after a
    /// restart.
    fn session_queries(&self) -> Option<SessionQueries> {
        Some(SessionQueries {
            own_id: "SELECT pid || ' ' || backend_start FROM pg_stat_get_activity(pg_backend_pid())",
            is_busy:
                "SELECT 'x'::text FROM pg_stat_activity
                WHERE pid || ' ' || backend_start = $1 AND wait_event IS DISTINCT FROM 'ClientRead'",
            terminate: "SELECT format('SELECT pg_terminate_backend(%s)', pid) FROM pg_stat_activity WHERE pid || ' ' || backend_start = $1",
        })
    }

    fn foreign_key_switch(&self) -> Option<ForeignKeySwitch> {
        let attempt = "DO $$ BEGIN SET LOCAL session_replication_role = local; EXCEPTION WHEN insufficient_privilege THEN END $$";
        let succeeded =
            "SELECT 'x'::text WHERE current_setting('session_replication_role') = 'local'";
        Some(ForeignKeySwitch {
            off: "SET LOCAL session_replication_role = replica",
            on: "SET LOCAL session_replication_role = DEFAULT",
            spans_transaction: false,
            stops_triggers: true,
            right: Some(SwitchRight {
                name: "SET ON PARAMETER session_replication_role",
                attempt,
                succeeded,
            }),
        })
    }

    fn defers_constraints(&self) -> bool {
        true
    }

    fn retype(&self, table: &str, column: &Column, declared: &str, _: bool) -> Option<Vec<String>> {
        Some(vec![format!(
            "ALTER TABLE {table} ALTER {} TYPE {declared}",
            self.quote(&column.name)
        )])
    }

    fn account_query(&self) -> Option<&'static str> {
        Some("SELECT quote_ident(current_user)")
    }

    fn right_to_create(&self, schema: &str) -> String {
        format!("USAGE, CREATE ON SCHEMA {schema}")
    }

    fn schema_right(&self, schema: &str) -> Option<RequiredRight> {
        let trial = format!(
            "SELECT to_regclass(E'{}.towpath')::text",
            schema.replace('\\', "\\\\").replace('\'', "''")
        );
        Some(RequiredRight {
            right: format!("USAGE ON SCHEMA {schema}"),
            test_statements: vec![trial],
        })
    }

    fn own_tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE nspname = current_schema() AND relkind IN ('r', 'p') AND NOT relispartition
                AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = pg_class.oid AND deptype = 'e') ORDER BY 1",
        )
    }

    fn short_lock_timeout(&self) -> &'static [&'static str] {
        &["SET lock_timeout = '300ms'"]
    }

    fn catalogue(&self) -> CatalogueQueries {
        catalogue::QUERIES
    }

    fn default_schema_query(&self) -> &'static str {
        "SELECT current_schema()::text"
    }

    /// The result covers several ways in which rows change without a trigger:
    ///
    /// - TRUNCATE and a rewrite give the table a new file.
    /// - `xmin` shows that a row of the catalogue was written, as when a trigger was disabled for a
    ///   moment.
    /// - A crash empties an unlogged table. It also ends every session, so the process id shows it.
    /// - A change of an enum or a composite type changes the values of that type, however deep
    ///   inside a column they are.
    fn storage_query(&self) -> &'static str {
        postgres_table_query!(
            ", used (id) AS (
                SELECT atttypid FROM pg_attribute JOIN asked ON attrelid = asked.oid WHERE attnum > 0
                UNION SELECT unnest(ARRAY[typbasetype, typelem] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid))
                FROM pg_type JOIN used ON oid = id)
            SELECT md5(string_agg(concat_ws(' ', oid, relfilenode, CASE relpersistence WHEN 'u' THEN pg_backend_pid() END,
                ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = tree.oid ORDER BY inhseqno),
                ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = tree.oid AND left(tgname, 8) = 'towpath_' ORDER BY tgname),
                ARRAY(SELECT concat(xmin, ARRAY(SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> ''))
                    FROM pg_attribute WHERE attrelid = tree.oid AND attnum > 0 ORDER BY attnum)
            ), ' ' ORDER BY oid)) FROM tree JOIN pg_class USING (oid)
            UNION ALL SELECT xmin::text FROM pg_enum WHERE enumtypid = ANY (ARRAY(TABLE used))
            UNION ALL SELECT xmin::text FROM pg_attribute
                WHERE attrelid = ANY (ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (ARRAY(TABLE used))))"
        )
    }

    fn files_query(&self) -> &'static str {
        postgres_table_query!("SELECT relfilenode::text FROM tree JOIN pg_class USING (oid)")
    }

    fn set_trail(&self) -> &'static str {
        "SELECT set_config('towpath.trail', $1, true)"
    }

    fn clear_trail(&self) -> &'static str {
        "SET LOCAL towpath.trail = ''"
    }

    /// The details are: the type without its length, an enum's labels, the kind of identity, NOT
    /// NULL, and whether the column has nothing but its type.
    fn column(&self, name: String, declared: &str, details: &[Value]) -> Column {
        let detail = |index: usize| details.get(index).map(Value::to_string);
        let labels = detail(1).and_then(|labels| serde_json::from_str(&labels).ok());
        let kind = labels.map_or_else(|| parse_type(declared), ColumnType::Enum);
        let mut cast = detail(0).unwrap_or(declared.to_owned());
        // Text would be read as money by the server's locale, whereas a number is not.
        if cast == "money" {
            cast = "numeric::money".into();
        }
        // A type that Towpath knows only as text may reformat or round a value. So does a numeric
        // with a negative scale.
        let may_alter = match kind {
            ColumnType::TEXT => !matches!(declared, "text" | "character varying"),
            ColumnType::Decimal(None) => declared != "numeric",
            _ => kind == ColumnType::Geometry,
        };
        Column {
            is_padded: matches!(kind, ColumnType::Text(ColumnLength::Fixed(_))),
            is_immutable: detail(2).as_deref() == Some("a"),
            is_required: detail(3).as_deref() == Some("true"),
            has_only_type: detail(4).as_deref() == Some("true"),
            may_alter,
            ..Column::new(name, kind, cast)
        }
    }

    fn declare(&self, name: &str, wanted: &ColumnType, key_length: usize) -> (Column, String) {
        let declared = match wanted {
            ColumnType::Bool => "boolean".into(),
            _ if wanted.fits_signed(16) => "smallint".into(),
            _ if wanted.fits_signed(32) => "integer".into(),
            _ if wanted.fits_signed(64) => "bigint".into(),
            ColumnType::Int { .. } => "numeric(20,0)".into(),
            ColumnType::Decimal(Some((digits, scale))) => format!("numeric({digits},{scale})"),
            ColumnType::Decimal(None) | ColumnType::Numeric => "numeric".into(),
            ColumnType::Float32 => "real".into(),
            ColumnType::Float64 => "double precision".into(),
            ColumnType::Text(ColumnLength::AtMost(max @ 1..)) => {
                format!("character varying({max})")
            }
            ColumnType::Text(ColumnLength::Fixed(size @ 1..)) => format!("character({size})"),
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any => "text".into(),
            ColumnType::Bytes(_) | ColumnType::Geometry => "bytea".into(),
            ColumnType::Date => "date".into(),
            ColumnType::Time(_) => "time without time zone".into(),
            ColumnType::DateTime(_) => "timestamp without time zone".into(),
            ColumnType::Instant(_) => "timestamp with time zone".into(),
            // A `json` column cannot be indexed.
            ColumnType::Json if key_length > 0 => "text".into(),
            ColumnType::Json => "json".into(),
            ColumnType::Uuid => "uuid".into(),
        };
        let cast = Value::Text(if declared.starts_with("character(") {
            "bpchar".into()
        } else {
            declared.clone()
        });
        (self.column(name.to_owned(), &declared, &[cast]), declared)
    }

    fn select(&self, column: &Column, raw: bool) -> String {
        let name = self.stored_column(column);
        match column.kind {
            ColumnType::Bytes(_) => format!("{name}::bytea"),
            _ if raw => format!("convert_to({name}::text, current_setting('server_encoding'))"),
            ColumnType::Geometry => format!("decode({name}::text, 'hex')"),
            ColumnType::Decimal(_) => format!("{name}::numeric::text"),
            _ => format!("{name}::text"),
        }
    }

    /// `substr` must count characters, whereas a text's length in bytes is known. So short texts
    /// skip it.
    fn truncate(&self, column: &Column, selected: String, max: usize) -> String {
        let cut = format!("substr({selected}, 1, {})", max + 1);
        match column.declared.as_str() {
            "text" | "character varying" => {
                format!("CASE WHEN octet_length({selected}) > {max} THEN {cut} ELSE {selected} END")
            }
            _ => cut,
        }
    }

    fn decode(&self, value: Value, column: &Column) -> Value {
        let Value::Text(text) = &value else {
            return value;
        };
        let decoded = match column.kind {
            // A float may have two shortest spellings, and PostgreSQL may not choose the one that
            // Towpath does.
            ColumnType::Float64 => text.parse().ok().map(Value::Float),
            ColumnType::Float32 => text
                .parse::<f32>()
                .ok()
                .and_then(|narrow| format!("{narrow:e}").parse().ok())
                .map(Value::Float),
            // The cast to text adds a netmask to a single address, which otherwise prints without
            // one.
            ColumnType::TEXT if column.declared == "inet" => {
                let whole = if text.contains(':') { "/128" } else { "/32" };
                text.strip_suffix(whole)
                    .map(|address| Value::Text(address.into()))
            }
            _ => None,
        };
        decoded.unwrap_or(value)
    }

    /// `IS NOT NULL` would also require that of each field of a composite value.
    fn is_not_null(&self, column: &Column) -> String {
        format!("{} IS DISTINCT FROM NULL", self.stored_column(column))
    }

    fn rewrites_json(&self, column: &Column) -> bool {
        column.declared == "jsonb"
    }

    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String {
        let mut text = String::new();
        let range = append_text(&mut text, value, &column.kind);
        statement.parameters.push(Parameter::One(
            range.map_or(Value::Null, |_| Value::Text(text)),
        ));
        format!("${}::text::{}", statement.parameters.len(), column.declared)
    }

    /// The tables are locked first, because one that is truncated or rewritten after a snapshot
    /// began would look empty in it. The wait for the locks is short, so that it ends before a
    /// deadlock could abort the application's transaction.
    fn snapshot(&self, tables: &[&str]) -> Vec<String> {
        let mut statements = Vec::from(
            [
                "BEGIN",
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
            ]
            .map(String::from),
        );
        if !tables.is_empty() {
            statements.push("SET LOCAL lock_timeout = '500ms'".into());
            statements.push(format!("LOCK {} IN ACCESS SHARE MODE", tables.join(", ")));
        }
        statements
    }

    fn refusal_reason(&self, value: &Value, _: &Column) -> Option<Cause> {
        matches!(value, Value::Text(text) if text.contains('\0')).then(|| {
            cause!(
                "value-has-nul",
                "has a NUL character, which PostgreSQL's text cannot hold"
            )
        })
    }

    /// PostgreSQL has dates outside the years 1 to 9999, and infinite ones.
    fn accepts_outside_type(&self, value: &Value, column: &Column) -> Option<Value> {
        let Value::Text(text) = value else {
            return None;
        };
        let kind = &column.kind;
        let is_out_of_range = text.ends_with(" BC")
            || text
                .find('-')
                .is_some_and(|year| year > 4 && text[..year].parse::<u32>().is_ok());
        // Like any other time, such a time must have an offset exactly if its column has a zone.
        let suits = match kind {
            ColumnType::Date => !text.contains(':'),
            ColumnType::DateTime(6) => !text.contains('+'),
            ColumnType::Instant(6) => text.contains('+'),
            _ => false,
        };
        let is_infinite =
            matches!(text.as_str(), "infinity" | "-infinity") && kind.family().starts_with("dates");
        ((is_out_of_range && suits) || is_infinite).then(|| value.clone())
    }

    fn create_schema(&self, schema: &str) -> Option<String> {
        (schema != "public").then(|| format!("CREATE SCHEMA IF NOT EXISTS {}", self.quote(schema)))
    }

    fn lookup(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        let selected = shape.select_list(self);
        Self::with_values_table(shape, rows, shape.key, |given| {
            format!(
                "SELECT {selected} FROM {given} JOIN {} kept ON {}",
                shape.table,
                shape.key_matches_given(self)
            )
        })
    }

    fn insert(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        let names = shape.column_list(self);
        Self::with_values_table(shape, rows, &shape.all_indexes(), |given| {
            format!(
                "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT * FROM {given}",
                shape.table
            )
        })
    }

    fn update(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        let changes = shape.assignments_from_given(self);
        Self::with_values_table(shape, rows, &shape.all_indexes(), |given| {
            format!(
                "UPDATE {} kept SET {changes} FROM {given} WHERE {}",
                shape.table,
                shape.key_matches_given(self)
            )
        })
    }

    fn delete(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        Self::with_values_table(shape, rows, shape.key, |given| {
            format!(
                "DELETE FROM {} kept USING {given} WHERE {}",
                shape.table,
                shape.key_matches_given(self)
            )
        })
    }
}

//! Capture triggers for PostgreSQL. They log keys as text, and send a notification.
//!
//! Triggers for each statement are the fastest. But they do not fire for a statement that names a
//! partition, a child or a parent, nor for the writes of a logical replica. A trigger for each row
//! covers those cases.

use towpath_sql::dialect::{Dialect, join_sql, postgres};
use towpath_sql::postgres_table_query;
use towpath_sql::table::{Column, TableName};
use towpath_sql::value::{ColumnType, Row};

use super::interface::TriggerDialect;
use super::log::{EVENTS, InstalledTrigger, LOST_TRAIL, TriggerLog, WantedTrigger};

pub(super) struct PostgresTriggers;

fn is_binary(column: &Column) -> bool {
    matches!(column.kind, ColumnType::Bytes(_) | ColumnType::Geometry)
}

/// Whether the column is logged by an expression that works only for its present type. Other
/// columns are cast to text, which works for any type.
fn needs_its_type(column: &Column) -> bool {
    is_binary(column) || column.declared.ends_with("money")
}

/// A text as an SQL string literal.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The rows of [`TriggerDialect::facts_query`] whose first value is this word.
fn facts<'a>(log: &'a TriggerLog, word: &'a str) -> impl Iterator<Item = &'a Row> {
    log.facts
        .iter()
        .filter(move |row| row[0].to_string() == word)
}

/// Whether the table has partitions, children or a parent.
fn has_relatives(log: &TriggerLog) -> bool {
    facts(log, "relative").next().is_some()
}

/// The name that a column's type has at installation, as an SQL literal.
fn type_name(log: &TriggerLog, column: &Column) -> String {
    let row = facts(log, "column").find(|row| row[1].to_string() == column.name);
    literal(&row.map(|row| row[2].to_string()).unwrap_or_default())
}

/// The statement that creates the function which all the log's triggers call.
///
/// The function catches no error. That would open a subtransaction for each call, and more than 64
/// of those slow down the whole server. Instead it looks at the catalogue first, and so does
/// nothing that a change of the table's columns could make fail.
fn trigger_function(log: &TriggerLog) -> String {
    let dialect = postgres::Postgres;
    let name = dialect.quote_table(&log.name);
    let tag = &log.name.name;
    let settings = postgres::OUTPUT_SETTINGS.join(" ");
    let type_now = |column: &Column| {
        format!(
            "(SELECT typname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid WHERE attrelid = TG_RELID AND attname = {})",
            literal(&column.name)
        )
    };
    let types_now = log.list_columns(|_, column| type_now(column), ",\n    ");
    let types_then = log.list_columns(|_, column| type_name(log, column), ", ");
    let is_unusable = |(column, number): (&Column, usize)| {
        if needs_its_type(column) {
            format!(
                "types[{number}] IS DISTINCT FROM {}",
                type_name(log, column)
            )
        } else {
            format!("types[{number}] IS NULL")
        }
    };
    let is_unusable = join_sql(log.columns.iter().zip(1..).map(is_unusable), " OR ");
    let key = |column: &Column| {
        if needs_its_type(column) {
            dialect.select(column, false)
        } else {
            format!("{}::text", dialect.stored_column(column))
        }
    };
    let keys = log.list_columns(|_, column| key(column), ", ");
    let row = |which| {
        format!(
            "(SELECT {})",
            log.list_columns(
                |_, column| format!("{which}.{}", dialect.quote(&column.name)),
                ", "
            )
        )
    };
    let [old, new] = ["OLD", "NEW"].map(row);
    let into = format!("INSERT INTO {name} {}", log.insert_columns());
    let replanned = literal(&format!("{into} SELECT $1, {keys} FROM "));
    let log_name = literal(&name);
    // A cached plan for OLD or NEW fails once a column has another type, so dynamic SQL is used
    // then. NOTIFY is left out where prepared transactions are enabled, since a transaction that
    // has notified cannot be prepared.
    format!(
        "CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET row_security = on {settings} AS ${tag}$
#variable_conflict use_variable
DECLARE
  passed text := nullif(current_setting('towpath.trail', true), '');
  types name[] := ARRAY[{types_now}];
BEGIN
  IF to_regclass({log_name}) IS NULL THEN
    RETURN NULL;
  ELSIF {is_unusable} THEN
    INSERT INTO {name} (trail) VALUES ('{LOST_TRAIL}');
  ELSIF TG_LEVEL = 'ROW' AND types = ARRAY[{types_then}]::name[] THEN
    {into} SELECT passed, {keys} FROM {old} kept WHERE TG_OP <> 'INSERT'
      UNION SELECT passed, {keys} FROM {new} kept WHERE TG_OP <> 'DELETE';
  ELSIF TG_LEVEL = 'ROW' THEN
    EXECUTE {replanned} || '(SELECT ($2).* WHERE $4 <> ''INSERT'' UNION ALL SELECT ($3).* WHERE $4 <> ''DELETE'') kept'
      USING passed, OLD, NEW, TG_OP;
  ELSIF TG_OP = 'INSERT' THEN
    {into} SELECT passed, {keys} FROM towpath_new kept;
  ELSIF TG_OP = 'UPDATE' THEN
    {into} SELECT passed, {keys} FROM towpath_old kept UNION SELECT passed, {keys} FROM towpath_new kept;
  ELSIF TG_OP = 'DELETE' THEN
    {into} SELECT passed, {keys} FROM towpath_old kept;
  ELSIF has_table_privilege(TG_RELID, 'SELECT') THEN
    EXECUTE {replanned} || TG_RELID::regclass || ' kept' USING passed;
  END IF;
  IF current_setting('max_prepared_transactions') = '0' THEN
    NOTIFY towpath;
  END IF;
  RETURN NULL;
END ${tag}$"
    )
}

impl TriggerDialect for PostgresTriggers {
    /// Each row begins with a word that says what it is:
    ///
    /// - `column`: a column and its type.
    /// - `relative`: the table has partitions, children or a parent.
    /// - `child`: a child table, which does not inherit triggers.
    /// - `reader`: a role that sees all the table's rows.
    fn facts_query(&self) -> Option<&'static str> {
        Some(postgres_table_query!(
            "SELECT 'column', attname::text, typname::text FROM pg_attribute JOIN asked ON attrelid = asked.oid
                JOIN pg_type ON pg_type.oid = atttypid WHERE attnum > 0
            UNION ALL SELECT 'relative', NULL, NULL FROM pg_class JOIN asked USING (oid)
                WHERE relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE asked.oid IN (inhparent, inhrelid))
            UNION ALL SELECT 'child', nspname::text, relname::text FROM pg_class JOIN tree USING (oid)
                JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE NOT relispartition AND tree.oid NOT IN (TABLE asked)
            UNION ALL SELECT DISTINCT 'reader', grantee::regrole::text, NULL::text FROM pg_class JOIN asked USING (oid), aclexplode(coalesce(relacl, acldefault('r', relowner)))
                WHERE privilege_type = 'SELECT' AND grantee <> 0 AND (grantee = relowner OR NOT relrowsecurity)"
        ))
    }

    fn wanted(&self, log: &TriggerLog) -> Vec<WantedTrigger> {
        let row = WantedTrigger {
            modes: if has_relatives(log) { "A" } else { "RA" },
            ..log.trigger("row")
        };
        let events = EVENTS.into_iter().filter(|_| !has_relatives(log));
        events
            .chain(["truncate"])
            .map(|event| log.trigger(event))
            .chain([row])
            .collect()
    }

    fn logs_ordinary_writes(&self, log: &TriggerLog, present: &[InstalledTrigger]) -> bool {
        log.trigger("row").is_among(present)
            || EVENTS
                .iter()
                .all(|event| log.trigger(event).is_among(present))
    }

    fn install(&self, log: &TriggerLog) -> Vec<String> {
        let dialect = postgres::Postgres;
        let name = dialect.quote_table(&log.name);
        let columns = log.list_columns(
            |name, column| name + if is_binary(column) { " bytea" } else { " text" },
            ", ",
        );
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {name} (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, trail text, {columns})"
        );
        let mut statements = vec![create, trigger_function(log)];
        let counter = dialect.quote_table(&TableName {
            name: format!("{}_id_seq", log.name.name),
            ..log.name.clone()
        });
        for role in self.readers(log) {
            statements.push(format!("GRANT SELECT ON {name}, {counter} TO {role}"));
        }
        statements.extend(statement_triggers(log));
        statements.extend(row_triggers(log));
        statements
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn removals_query(&self) -> &'static str {
        "SELECT proname::text, format('DROP FUNCTION %s CASCADE', oid::regprocedure) FROM pg_proc WHERE proname LIKE $1
        UNION ALL
        SELECT relname::text, format('DROP TABLE %s', oid::regclass) FROM pg_class WHERE relname LIKE $1 AND relkind = 'r'"
    }

    fn readers(&self, log: &TriggerLog) -> Vec<String> {
        facts(log, "reader").map(|row| row[1].to_string()).collect()
    }

    fn activity_query(&self) -> Option<&'static str> {
        Some(postgres_table_query!(
            "SELECT CASE WHEN current_setting('track_counts')::boolean
                THEN sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid))::text
                ELSE now()::text END FROM tree"
        ))
    }
}

/// Creates the triggers for each statement anew. A table with relatives gets only that for
/// TRUNCATE.
fn statement_triggers(log: &TriggerLog) -> Vec<String> {
    let name = postgres::Postgres.quote_table(&log.name);
    let table = postgres::Postgres.quote_table(&log.shared_table);
    let old = "OLD TABLE AS towpath_old";
    let new = "NEW TABLE AS towpath_new";
    let events = [
        (
            "insert",
            format!("AFTER INSERT ON {table} REFERENCING {new}"),
        ),
        (
            "update",
            format!("AFTER UPDATE ON {table} REFERENCING {old} {new}"),
        ),
        (
            "delete",
            format!("AFTER DELETE ON {table} REFERENCING {old}"),
        ),
        ("truncate", format!("BEFORE TRUNCATE ON {table}")),
    ];
    let mut statements = Vec::new();
    for (suffix, event) in events {
        let trigger = log.trigger(suffix).name;
        statements.push(format!("DROP TRIGGER IF EXISTS {trigger} ON {table}"));
        if suffix == "truncate" || !has_relatives(log) {
            statements.push(format!(
                "CREATE TRIGGER {trigger} {event} FOR EACH STATEMENT EXECUTE FUNCTION {name}()"
            ));
        }
    }
    statements
}

/// Creates the trigger for each row anew, on the table and on its children. On a table without
/// relatives, it fires only for a replica's writes.
fn row_triggers(log: &TriggerLog) -> Vec<String> {
    let name = postgres::Postgres.quote_table(&log.name);
    let trigger = log.trigger("row").name;
    let mode = if has_relatives(log) {
        "ALWAYS"
    } else {
        "REPLICA"
    };
    let children = facts(log, "child").map(|row| TableName {
        schema: Some(row[1].to_string()),
        name: row[2].to_string(),
    });
    let mut statements = Vec::new();
    for table in [log.shared_table.clone()].into_iter().chain(children) {
        let table = postgres::Postgres.quote_table(&table);
        statements.push(format!("DROP TRIGGER IF EXISTS {trigger} ON {table}"));
        statements.push(format!(
            "CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"
        ));
        statements.push(format!(
            "ALTER TABLE {table} ENABLE {mode} TRIGGER {trigger}"
        ));
    }
    statements
}

//! Triggers for each statement, which note their keys as text and send a notification.

use super::{LOST, Log, Triggers};
use crate::{
    engine::{Engine, postgres},
    value::Type,
};

pub(in crate::engine) struct Postgres;

impl Triggers for Postgres {
    fn home(&self) -> &'static str {
        "SELECT current_schema()::text"
    }

    fn suffixes(&self) -> &'static [&'static str] {
        &["insert", "update", "delete", "truncate"]
    }

    fn install(&self, log: &Log) -> Vec<String> {
        let engine = postgres::Postgres;
        let (name, table, tag) = (engine.quote_table(&log.name), engine.quote_table(&log.of), &log.name.name);
        let is_binary = |kind: &Type| matches!(kind, Type::Bytes(_) | Type::Geometry);
        let columns =
            log.each(|name, column| name + if is_binary(&column.kind) { " bytea" } else { " text" }, ", ");
        let (into, keys) = (
            format!("INSERT INTO {name} {}", log.filled()),
            log.each(|_, column| engine.select(column, false), ", "),
        );
        let everything = format!("{into} SELECT $1, {keys} FROM ").replace('\'', "''");
        let spelling = postgres::SPELLING.join(" ");
        let mut statements = vec![
            format!(
                "CREATE TABLE IF NOT EXISTS {name} (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, trail text, {columns})"
            ),
            // A transaction that has notified cannot be prepared for a two-phase commit.
            format!(
                "CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp {spelling} AS ${tag}$
DECLARE passed text := nullif(current_setting('towpath.trail', true), '');
BEGIN
  IF TG_OP = 'INSERT' THEN
    {into} SELECT passed, {keys} FROM towpath_new kept;
  ELSIF TG_OP = 'UPDATE' THEN
    {into} SELECT passed, {keys} FROM towpath_old kept UNION SELECT passed, {keys} FROM towpath_new kept;
  ELSIF TG_OP = 'DELETE' THEN
    {into} SELECT passed, {keys} FROM towpath_old kept;
  ELSE
    EXECUTE '{everything}' || TG_RELID::regclass || ' kept' USING passed;
  END IF;
  IF current_setting('max_prepared_transactions') = '0' THEN
    NOTIFY towpath;
  END IF;
  RETURN NULL;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
  BEGIN
    INSERT INTO {name} (trail) VALUES ('{LOST}');
  EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
  END;
  RETURN NULL;
END ${tag}$"
            ),
        ];
        let (old, new) = ("OLD TABLE AS towpath_old", "NEW TABLE AS towpath_new");
        let events = [
            format!("AFTER INSERT ON {table} REFERENCING {new}"),
            format!("AFTER UPDATE ON {table} REFERENCING {old} {new}"),
            format!("AFTER DELETE ON {table} REFERENCING {old}"),
            format!("BEFORE TRUNCATE ON {table}"),
        ];
        for (trigger, event) in self.suffixes().iter().map(|suffix| log.trigger(suffix)).zip(events) {
            statements.push(format!("DROP TRIGGER IF EXISTS {trigger} ON {table}"));
            statements.push(format!(
                "CREATE TRIGGER {trigger} {event} FOR EACH STATEMENT EXECUTE FUNCTION {name}()"
            ));
        }
        statements
    }

    fn removals(&self) -> &'static str {
        "SELECT proname::text, format('DROP FUNCTION %s CASCADE', oid::regprocedure) FROM pg_proc WHERE proname LIKE $1
        UNION ALL
        SELECT relname::text, format('DROP TABLE %s', oid::regclass) FROM pg_class WHERE relname LIKE $1 AND relkind = 'r'"
    }

    fn blind_spots(&self) -> &'static str {
        "SELECT DISTINCT 'a statement that names one of its partitions, children or parents fires none of its triggers'
        FROM pg_inherits WHERE to_regclass(concat(quote_ident($1) || '.', quote_ident($2))) IN (inhparent, inhrelid)"
    }

    fn set_trail(&self) -> &'static str {
        "SELECT set_config('towpath.trail', $1, true)"
    }

    fn clear_trail(&self) -> &'static str {
        "SET LOCAL towpath.trail = ''"
    }
}

//! Capture triggers for Oracle. They fire for each row, and log keys as text.
//!
//! A trigger that does not compile fails every write to its table. So these triggers name Towpath's
//! own tables only in dynamic SQL, and are enabled only after they have compiled.

use towpath_sql::dialect::{DiagnosticQuery, Dialect, oracle};
use towpath_sql::oracle_table_query;
use towpath_sql::table::{Column, TableName};
use towpath_sql::value::ColumnType;
use towpath_wire::cause;

use super::interface::TriggerDialect;
use super::log::{EVENTS, TriggerLog};

pub(super) struct OracleTriggers;

fn log_column_type(column: &Column) -> &'static str {
    match column.kind {
        ColumnType::Float32 => "binary_float",
        ColumnType::Float64 => "binary_double",
        ColumnType::Bytes(_) => "raw(2000)",
        _ => "nvarchar2(2000)",
    }
}

impl TriggerDialect for OracleTriggers {
    fn install(&self, log: &TriggerLog) -> Vec<String> {
        let dialect = oracle::Oracle;
        let name = dialect.quote_table(&log.name);
        let table = dialect.quote_table(&log.shared_table);
        let columns = log.list_columns(
            |name, column| format!("{name} {}", log_column_type(column)),
            ", ",
        );
        let value = |row: &str, column: &Column| {
            oracle::read_expression(&format!(":{row}.{}", dialect.quote(&column.name)), column)
        };
        let log_row = |row| {
            let values = log.list_columns(|_, column| value(row, column), ", ");
            let placeholders = log.list_columns(|name, _| format!(":{name}"), ", ");
            let insert = format!(
                "INSERT INTO {name} {} VALUES ((SELECT MAX(trail) FROM towpath_trail), {placeholders})",
                log.insert_columns()
            );
            format!(
                "EXECUTE IMMEDIATE '{}' USING {values};",
                insert.replace('\'', "''")
            )
        };
        let mut statements = Vec::from(
            [
                "CREATE GLOBAL TEMPORARY TABLE towpath_trail (trail varchar2(4000)) ON COMMIT DELETE ROWS".to_owned(),
                format!("CREATE TABLE {name} (id number(18,0) GENERATED ALWAYS AS IDENTITY PRIMARY KEY, trail varchar2(4000), {columns})"),
            ]
            .map(|create| dialect.if_absent(create)),
        );
        let is_same = log.list_columns(
            |_, column| format!("{} = {}", value("OLD", column), value("NEW", column)),
            " AND ",
        );
        let on_update = format!(
            "IF {is_same} THEN NULL; ELSE\n    {}\n  END IF;\n  {}",
            log_row("OLD"),
            log_row("NEW")
        );
        for (event, body) in EVENTS
            .into_iter()
            .zip([log_row("NEW"), on_update, log_row("OLD")])
        {
            let trigger = dialect.quote_table(&TableName {
                name: log.trigger(event).name,
                ..log.name.clone()
            });
            let event = event.to_uppercase();
            // ORA-00942 says that the log is missing. The trigger is then compiled inside a block,
            // where a failed compilation is an error.
            statements.push(format!(
                "CREATE OR REPLACE TRIGGER {trigger} AFTER {event} ON {table} FOR EACH ROW DISABLE BEGIN
  {body}
EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF;
END;"
            ));
            let [compile, enable] = ["COMPILE", "ENABLE"]
                .map(|verb| format!("ALTER TRIGGER {trigger} {verb}").replace('\'', "''"));
            statements.push(format!(
                "BEGIN EXECUTE IMMEDIATE '{compile}'; EXECUTE IMMEDIATE '{enable}'; END;"
            ));
        }
        statements
    }

    fn removals_query(&self) -> &'static str {
        "SELECT LOWER(object_name), 'DROP ' || object_type || ' \"' || object_name || '\"' FROM user_objects
        WHERE object_type IN ('TABLE', 'TRIGGER') AND LOWER(object_name) LIKE ? ORDER BY object_type DESC"
    }

    fn broken_trigger_query(&self) -> Option<DiagnosticQuery> {
        Some(DiagnosticQuery {
            query: oracle_table_query!("SELECT trigger_name
                FROM all_triggers own JOIN all_errors fault ON fault.owner = own.owner AND fault.name = trigger_name, asked
                WHERE table_owner = home AND table_name = asked.name AND fault.type = 'TRIGGER' AND attribute = 'ERROR'
                    AND status = 'ENABLED' AND SUBSTR(trigger_name, 1, 8) = 'TOWPATH_'"),
            explain: |trigger| {
                cause!(
                    "trigger-does-not-compile",
                    "the trigger {trigger} no longer compiles",
                    trigger
                )
            },
        })
    }

    fn blind_spots(&self) -> Option<&'static str> {
        Some("direct-path loads fire no trigger on Oracle")
    }

    fn script(&self, statements: &[String]) -> String {
        statements
            .iter()
            .map(|statement| format!("{statement}\n/\n\n"))
            .chain(["COMMIT;\n".into()])
            .collect()
    }
}

//! Capture triggers for SQL Server. They fire for each statement, and log keys as text.

use towpath_sql::dialect::{Dialect, sql_server};
use towpath_sql::table::{Column, TableName};
use towpath_sql::value::ColumnType;

use super::interface::TriggerDialect;
use super::log::{EVENTS, TriggerLog};

pub(super) struct SqlServerTriggers;

fn log_column_type(column: &Column) -> &'static str {
    match column.kind {
        ColumnType::Float32 => "real",
        ColumnType::Float64 => "float",
        ColumnType::Bytes(_) => "varbinary(max)",
        _ => "nvarchar(max)",
    }
}

impl TriggerDialect for SqlServerTriggers {
    fn install(&self, log: &TriggerLog) -> Vec<String> {
        let dialect = sql_server::SqlServer;
        let name = dialect.quote_table(&log.name);
        let table = dialect.quote_table(&log.shared_table);
        let columns = log.list_columns(
            |name, column| format!("{name} {}", log_column_type(column)),
            ", ",
        );
        let keys = log.list_columns(|_, column| dialect.select(column, false), ", ");
        let log_rows = |rows: &&str| {
            let trail = "CONVERT(nvarchar(4000), SESSION_CONTEXT(N'towpath_trail'))";
            format!(
                "  INSERT INTO {name} {} SELECT {trail}, {keys} FROM {rows} kept;\n",
                log.insert_columns()
            )
        };
        let create = format!(
            "CREATE TABLE {name} (id bigint IDENTITY PRIMARY KEY, trail nvarchar(4000), {columns})"
        );
        let mut statements = vec![dialect.if_absent(create)];
        for (event, rows) in
            EVENTS
                .iter()
                .zip([&["inserted"][..], &["deleted", "inserted"], &["deleted"]])
        {
            let trigger = TableName {
                name: log.trigger(event).name,
                ..log.shared_table.clone()
            };
            let event = event.to_uppercase();
            let trigger = dialect.quote_table(&trigger);
            let body = String::from_iter(rows.iter().map(log_rows));
            statements.push(format!("CREATE OR ALTER TRIGGER {trigger} ON {table} WITH EXECUTE AS SELF AFTER {event} AS BEGIN\n  SET NOCOUNT ON;\n{body}END"));
        }
        statements
    }

    fn removals_query(&self) -> &'static str {
        "SELECT name, CONCAT('DROP ', IIF(type = 'U', 'TABLE', 'TRIGGER'), ' ', QUOTENAME(SCHEMA_NAME(schema_id)), '.', QUOTENAME(name))
        FROM sys.objects WHERE type IN ('TR', 'U') AND name LIKE ? ORDER BY type"
    }

    fn blind_spots(&self) -> Option<&'static str> {
        Some("TRUNCATE, and BULK INSERT without FIRE_TRIGGERS, fire no trigger on SQL Server")
    }

    fn script(&self, statements: &[String]) -> String {
        statements
            .iter()
            .map(|statement| format!("{statement}\nGO\n\n"))
            .collect()
    }
}

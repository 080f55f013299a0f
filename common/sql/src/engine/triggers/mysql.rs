//! Triggers for each row. Their columns are wide enough for whatever the table's may become.

use super::{LOST, Log, Triggers};
use crate::{
    engine::{Engine, list, mysql},
    table::{Column, TableName},
    value::Type,
};

pub(in crate::engine) struct MySql;

fn declared(column: &Column) -> &'static str {
    match column.kind {
        // As text, it would be in the zone of whoever writes.
        _ if column.declared.starts_with("timestamp") => "timestamp(6) NULL",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Bytes(_) | Type::Geometry => "longblob",
        _ => "longtext CHARACTER SET utf8mb4",
    }
}

impl Triggers for MySql {
    fn home(&self) -> &'static str {
        "SELECT CAST(database() AS CHAR)"
    }

    fn install(&self, log: &Log) -> Vec<String> {
        let engine = mysql::MySql::Maria;
        let (name, table) = (engine.quote_table(&log.name), engine.quote_table(&log.of));
        let columns = log.each(|name, column| format!("{name} {}", declared(column)), ", ");
        let value = |of: &str, column: &Column| {
            format!(
                "{of}.{}{}",
                engine.quote(&column.name),
                if column.declared.starts_with("bit") { " + 0" } else { "" }
            )
        };
        let note = |of| {
            format!(
                "INSERT INTO {name} {} VALUES (@towpath_trail, {});",
                log.filled(),
                log.each(|_, column| value(of, column), ", ")
            )
        };
        let is_same = log.each(
            |_, column| {
                format!(
                    "CAST({} AS BINARY) <=> CAST({} AS BINARY)",
                    value("OLD", column),
                    value("NEW", column)
                )
            },
            " AND ",
        );
        let bodies = [
            note("NEW"),
            format!("IF NOT ({is_same}) THEN\n    {}\n  END IF;\n  {}", note("OLD"), note("NEW")),
            note("OLD"),
        ];
        let mut statements = vec![
            // A trigger keeps the mode that it was made in, and a strict one would refuse a zero date.
            "SET sql_mode = '', NAMES utf8mb4".to_owned(),
            format!(
                "CREATE TABLE IF NOT EXISTS {name} (id bigint AUTO_INCREMENT PRIMARY KEY, trail text, {columns}) ENGINE = InnoDB"
            ),
        ];
        for (event, body) in self.suffixes().iter().zip(bodies) {
            let trigger = engine.quote_table(&TableName { name: log.trigger(event), ..log.of.clone() });
            statements.push(format!("DROP TRIGGER IF EXISTS {trigger}"));
            // The errors are those of an unknown column, and of an unknown table.
            statements.push(format!(
                "CREATE TRIGGER {trigger} AFTER {} ON {table} FOR EACH ROW BEGIN
  DECLARE EXIT HANDLER FOR 1054, 1146 BEGIN
    DECLARE CONTINUE HANDLER FOR 1146 BEGIN END;
    INSERT INTO {name} (trail) VALUES ('{LOST}');
  END;
  {body}
END",
                event.to_uppercase()
            ));
        }
        statements
    }

    fn removals(&self) -> &'static str {
        "SELECT CAST(name AS CHAR), CAST(concat('DROP ', what, ' `', replace(home, '`', '``'), '`.`', replace(name, '`', '``'), '`') AS CHAR)
        FROM (SELECT 'TRIGGER' AS what, trigger_schema AS home, trigger_name AS name FROM information_schema.triggers
                WHERE locate(concat('`', replace(database(), '`', '``'), '`.`towpath'), action_statement)
            UNION ALL SELECT 'TABLE', table_schema, table_name FROM information_schema.tables WHERE table_schema = database()) AS things
        WHERE name LIKE ? ORDER BY what DESC"
    }

    fn blind_spots(&self) -> &'static str {
        "SELECT concat('TRUNCATE', IF(count(*) > 0, ', or a foreign key that cascades into it,', ''), ' fires no trigger on MySQL or MariaDB')
        FROM information_schema.referential_constraints WHERE constraint_schema = coalesce(?, database()) AND table_name = ?
            AND NOT (delete_rule IN ('RESTRICT', 'NO ACTION') AND update_rule IN ('RESTRICT', 'NO ACTION'))"
    }

    fn set_trail(&self) -> &'static str {
        "SET @towpath_trail = ?"
    }

    fn clear_trail(&self) -> &'static str {
        "SET @towpath_trail = NULL"
    }

    /// A range, or a scan, would go on to the next entry, and wait if that is not committed.
    fn delete_runs(&self, table: &str, id: &str, runs: &[(i64, i64)]) -> Vec<String> {
        let mut ids = runs.iter().flat_map(|&(first, last)| first..=last).map(|id| id.to_string());
        let lists =
            std::iter::from_fn(|| Some(list(ids.by_ref().take(900), ",")).filter(|some| !some.is_empty()));
        lists
            .map(|some| format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {id} IN ({some})"))
            .collect()
    }

    fn script(&self, statements: &[String]) -> String {
        let statements: String = statements.iter().map(|statement| format!("{statement} //\n\n")).collect();
        format!("DELIMITER //\n\n{statements}DELIMITER ;\n")
    }
}

//! Triggers for each row, which note their keys as text.

use super::{Log, Triggers};
use crate::{
    engine::{Engine, oracle},
    table::{Column, TableName},
    value::Type,
};

pub(in crate::engine) struct Oracle;

fn declared(column: &Column) -> &'static str {
    match column.kind {
        Type::Float32 => "binary_float",
        Type::Float64 => "binary_double",
        Type::Bytes(_) => "raw(2000)",
        _ => "nvarchar2(2000)",
    }
}

impl Triggers for Oracle {
    fn home(&self) -> &'static str {
        "SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual"
    }

    fn install(&self, log: &Log) -> Vec<String> {
        let engine = oracle::Oracle;
        let (name, table) = (engine.quote_table(&log.name), engine.quote_table(&log.of));
        let columns = log.each(|name, column| format!("{name} {}", declared(column)), ", ");
        let value = |of: &str, column: &Column| {
            oracle::spelt(&format!(":{of}.{}", engine.quote(&column.name)), column)
        };
        let note = |of| {
            let values = log.each(|_, column| value(of, column), ", ");
            format!(
                "INSERT INTO {name} {} VALUES ((SELECT MAX(trail) FROM towpath_trail), {values});",
                log.filled()
            )
        };
        let mut statements = Vec::from(
            [
                "CREATE GLOBAL TEMPORARY TABLE towpath_trail (trail varchar2(4000)) ON COMMIT DELETE ROWS".to_owned(),
                format!("CREATE TABLE {name} (id number(18,0) GENERATED ALWAYS AS IDENTITY PRIMARY KEY, trail varchar2(4000), {columns})"),
            ]
            .map(|create| engine.if_absent(create)),
        );
        let is_same =
            log.each(|_, column| format!("{} = {}", value("OLD", column), value("NEW", column)), " AND ");
        let moved =
            format!("IF {is_same} THEN NULL; ELSE\n    {}\n  END IF;\n  {}", note("OLD"), note("NEW"));
        for (event, body) in self.suffixes().iter().zip([note("NEW"), moved, note("OLD")]) {
            let (trigger, event) =
                (TableName { name: log.trigger(event), ..log.name.clone() }, event.to_uppercase());
            let trigger = engine.quote_table(&trigger);
            statements.push(format!("CREATE OR REPLACE TRIGGER {trigger} AFTER {event} ON {table} FOR EACH ROW BEGIN\n  {body}\nEND;"));
        }
        statements
    }

    fn removals(&self) -> &'static str {
        "SELECT LOWER(object_name), 'DROP ' || object_type || ' \"' || object_name || '\"' FROM user_objects
        WHERE object_type IN ('TABLE', 'TRIGGER') AND LOWER(object_name) LIKE ? ORDER BY object_type DESC"
    }

    fn blind_spots(&self) -> &'static str {
        "SELECT 'TRUNCATE and direct-path loads fire no trigger on Oracle' FROM dual WHERE CONCAT(?, ?) IS NOT NULL"
    }

    /// A table that is shared without triggers has no use for it.
    fn set_trail(&self) -> &'static str {
        "BEGIN EXECUTE IMMEDIATE 'INSERT INTO towpath_trail VALUES (:1)' USING ?;
        EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;"
    }

    fn clear_trail(&self) -> &'static str {
        "BEGIN EXECUTE IMMEDIATE 'DELETE FROM towpath_trail';
        EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;"
    }

    fn script(&self, statements: &[String]) -> String {
        statements.iter().map(|statement| format!("{statement}\n/\n\n")).chain(["COMMIT;\n".into()]).collect()
    }
}

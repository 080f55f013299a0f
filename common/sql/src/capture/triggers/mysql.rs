//! Triggers for each row. Their columns are wide enough for whatever the table's may become.
//!
//! A cascade fires no trigger. So each table from which one can start has triggers that note the
//! rows that it will reach.

use std::collections::BTreeSet;

use towpath_wire::cause;

use super::{
    cascades::{self, Cascade, CascadeChain, CascadeEvent},
    interface::{Definer, Triggers},
    log::{EVENTS, LOST, Log, Trigger, UNSEEN},
};
use crate::{
    dialect::{DiagnosticQuery, Engine, list, mysql},
    table::{Column, TableName},
    value::{Type, digest::fingerprint},
};

pub(super) struct MySqlTriggers(pub(super) mysql::MySql);

/// Both spell names alike.
const DIALECT: mysql::MySql = mysql::MySql::Maria;

const DEFINER: &str = "'towpath_triggers'@'localhost'";

struct MySqlTriggerDefinition {
    trigger: Trigger,
    /// As in `AFTER DELETE`.
    timing: String,
    body: String,
}

fn log_column_type(column: &Column) -> &'static str {
    match column.kind {
        // As text, it would be in the zone of whoever writes.
        _ if column.declared.starts_with("timestamp") => "timestamp(6)",
        Type::Float32 => "float",
        Type::Float64 => "double",
        Type::Bytes(_) | Type::Geometry => "longblob",
        _ => "longtext CHARACTER SET utf8mb4",
    }
}

/// What is noted of the row called `row`.
fn logged_values(log: &Log, row: &str) -> String {
    let value = |column: &Column| {
        let as_number = if column.declared.starts_with("bit") {
            " + 0"
        } else {
            ""
        };
        format!("{row}.{}{as_number}", DIALECT.quote(&column.name))
    };
    log.list_columns(|_, column| value(column), ", ")
}

/// It is never an `INSERT … SELECT`. That would lock the change table's counter until the
/// application's statement ends,
/// and so make all writers of the table wait for each other.
fn log_insert(log: &Log, values: &str) -> String {
    format!(
        "INSERT INTO {} {} VALUES (@towpath_trail, {values});",
        DIALECT.quote_table(&log.name),
        log.insert_columns()
    )
}

/// Has statements run only if an update changes one of these columns.
fn if_changed<'a>(columns: impl Iterator<Item = &'a String>, statements: &str) -> String {
    let is_same = |name: &String| {
        format!(
            "CAST(OLD.{0} AS BINARY) <=> CAST(NEW.{0} AS BINARY)",
            DIALECT.quote(name)
        )
    };
    format!(
        "IF NOT ({}) THEN\n    {statements}\n  END IF;",
        list(columns.map(is_same), " AND ")
    )
}

/// The statement that notes the rows that a chain leads to from the row called `row`.
///
/// It locks them as the cascade will, since a plain read could miss one that was committed a moment
/// ago.
fn log_chain(log: &Log, chain: &CascadeChain, row: &str) -> String {
    let mut tables = Vec::new();
    let mut conditions = Vec::new();
    let mut parent = row.to_owned();
    for (depth, key) in chain.keys.iter().enumerate() {
        let child = format!("t{depth}");
        tables.push(format!(
            "{} AS {child}",
            DIALECT.quote_table(&key.child.table)
        ));
        conditions.push(key.join_condition(&DIALECT, &child, &parent));
        parent = child;
    }
    let rows = format!(
        "FROM {} WHERE {}",
        tables.join(" STRAIGHT_JOIN "),
        conditions.join(" AND ")
    );
    if !chain.is_complete {
        let name = DIALECT.quote_table(&log.name);
        return format!(
            "IF EXISTS (SELECT 1 {rows} LOCK IN SHARE MODE) THEN INSERT INTO {name} (trail) VALUES ('{UNSEEN}'); END IF;"
        );
    }
    let declare =
        |name, column: &Column| format!("DECLARE towpath_{name} {};", log_column_type(column));
    let variables = log.list_columns(|name, _| format!("towpath_{name}"), ", ");
    format!(
        "BEGIN
    {}
    DECLARE towpath_rows CURSOR FOR SELECT {} {rows} LOCK IN SHARE MODE;
    DECLARE EXIT HANDLER FOR NOT FOUND BEGIN END;
    OPEN towpath_rows;
    LOOP
      FETCH towpath_rows INTO {variables};
      {}
    END LOOP;
  END;",
        log.list_columns(declare, " "),
        logged_values(log, &parent),
        log_insert(log, &variables)
    )
}

fn own_definitions(log: &Log) -> impl Iterator<Item = MySqlTriggerDefinition> {
    let [old, new] = ["OLD", "NEW"].map(|row| log_insert(log, &logged_values(log, row)));
    let moved = if_changed(log.columns.iter().map(|column| &column.name), &old);
    EVENTS
        .into_iter()
        .zip([new.clone(), format!("{moved}\n  {new}"), old])
        .map(|(event, body)| MySqlTriggerDefinition {
            trigger: log.trigger(event),
            timing: format!("AFTER {}", event.to_uppercase()),
            body,
        })
}

/// Their names come from their text, so those of an earlier schema count as missing.
fn cascade_definitions(log: &Log) -> Vec<MySqlTriggerDefinition> {
    let shared = TableName {
        schema: log.of.schema.clone().or(log.name.schema.clone()),
        ..log.of.clone()
    };
    // An update that changes what is noted of a row must note the row as it is afterwards too.
    let changes_noted = |chain: &&CascadeChain| {
        let changed = chain
            .keys
            .last()
            .filter(|_| chain.is_complete)
            .map_or(&[][..], |key| &key.child.columns);
        log.columns
            .iter()
            .any(|column| changed.contains(&column.name))
    };
    let mut definitions = Vec::new();
    for Cascade {
        ancestor,
        event,
        chains,
    } in cascades::leading_to(&shared, &log.foreign_keys)
    {
        let on_update = |chain: &CascadeChain, row| {
            if_changed(
                chain.keys[0].parent.columns.iter(),
                &log_chain(log, chain, row),
            )
        };
        let bodies = match event {
            CascadeEvent::Delete => vec![(
                "BEFORE DELETE",
                list(
                    chains.iter().map(|chain| log_chain(log, chain, "OLD")),
                    "\n  ",
                ),
            )],
            CascadeEvent::Update => vec![
                (
                    "BEFORE UPDATE",
                    list(chains.iter().map(|chain| on_update(chain, "OLD")), "\n  "),
                ),
                (
                    "AFTER UPDATE",
                    list(
                        chains
                            .iter()
                            .filter(changes_noted)
                            .map(|chain| on_update(chain, "NEW")),
                        "\n  ",
                    ),
                ),
            ],
        };
        for (timing, body) in bodies.into_iter().filter(|(_, body)| !body.is_empty()) {
            let suffix = format!("{:.8}", fingerprint(&(ancestor, timing, &body)));
            let trigger = Trigger {
                table: ancestor.clone(),
                ..log.trigger(&suffix)
            };
            definitions.push(MySqlTriggerDefinition {
                trigger,
                timing: timing.into(),
                body,
            });
        }
    }
    definitions
}

/// Its rights are on whole schemas, so they last when a table is renamed.
fn create_definer(schemas: &BTreeSet<String>) -> Vec<String> {
    let grant = |schema: &String| {
        format!(
            "GRANT SELECT, INSERT, TRIGGER ON {}.* TO {DEFINER}",
            DIALECT.quote(schema)
        )
    };
    [format!("CREATE USER IF NOT EXISTS {DEFINER} ACCOUNT LOCK")]
        .into_iter()
        .chain(schemas.iter().map(grant))
        .collect()
}

impl Triggers for MySqlTriggers {
    fn dialect(&self) -> &'static dyn Engine {
        match self.0 {
            mysql::MySql::Maria => &mysql::MySql::Maria,
            mysql::MySql::Oracle => &mysql::MySql::Oracle,
        }
    }

    fn misses_cascades(&self) -> bool {
        true
    }

    fn wanted(&self, log: &Log) -> Vec<Trigger> {
        own_definitions(log)
            .chain(cascade_definitions(log))
            .map(|definition| definition.trigger)
            .collect()
    }

    /// Only an account that may read the list of accounts learns this.
    fn broken(&self) -> Option<DiagnosticQuery> {
        Some(DiagnosticQuery {
            query: "SELECT CAST(definer AS CHAR) FROM information_schema.triggers
                WHERE event_object_schema = coalesce(?, database()) AND event_object_table = ? AND left(trigger_name, 8) = 'towpath_'
                    AND CAST(definer AS BINARY) NOT IN (SELECT CAST(concat(user, '@', host) AS BINARY) FROM mysql.user)",
            explain: |account| {
                cause!(
                    "triggers-definer-dropped",
                    "they run as {account}, and that account was dropped",
                    account
                )
            },
        })
    }

    fn right_to_see(&self) -> Option<&'static str> {
        Some("TRIGGER")
    }

    fn obstacle(&self) -> Option<DiagnosticQuery> {
        Some(DiagnosticQuery {
            query: "SELECT 'untrusted'
                FROM dual WHERE @@log_bin AND NOT @@log_bin_trust_function_creators
                    AND NOT EXISTS (SELECT 1 FROM information_schema.user_privileges WHERE grantee = ? AND privilege_type = 'SUPER')",
            explain: |_| {
                cause!(
                    "triggers-need-trust",
                    "with the binary log on, this account can make triggers only after SET GLOBAL log_bin_trust_function_creators = 1"
                )
            },
        })
    }

    fn definer(&self) -> Option<Definer> {
        let is_allowed =
            "SELECT 'x' FROM information_schema.user_privileges WHERE grantee = ? AND is_grantable = 'YES'
            HAVING sum(privilege_type IN ('CREATE USER', 'SELECT', 'INSERT', 'TRIGGER')) = 4
                AND sum(privilege_type IN ('SET USER', 'SET_USER_ID', 'SET_ANY_DEFINER')) > 0";
        Some(Definer {
            account: DEFINER,
            create: create_definer,
            is_allowed,
            lasting: "'root'@'localhost'",
        })
    }

    fn install(&self, log: &Log) -> Vec<String> {
        let name = DIALECT.quote_table(&log.name);
        let columns = log.list_columns(
            |name, column| format!("{name} {} NULL", log_column_type(column)),
            ", ",
        );
        let definer = log
            .definer
            .map(|account| format!(" DEFINER = {account}"))
            .unwrap_or_default();
        let mut statements = vec![
            // A trigger keeps the mode that it was made in, and a strict one would refuse a zero
            // date.
            "SET sql_mode = '', NAMES utf8mb4".to_owned(),
            format!(
                "CREATE TABLE IF NOT EXISTS {name} (id bigint AUTO_INCREMENT PRIMARY KEY, trail text, {columns}) ENGINE = InnoDB"
            ),
        ];
        for MySqlTriggerDefinition {
            trigger,
            timing,
            body,
        } in own_definitions(log).chain(cascade_definitions(log))
        {
            let table = DIALECT.quote_table(&trigger.table);
            let trigger = DIALECT.quote_table(&TableName {
                name: trigger.name,
                ..trigger.table
            });
            statements.push(format!("DROP TRIGGER IF EXISTS {trigger}"));
            // The errors are those of an unknown column, and of an unknown table.
            statements.push(format!(
                "CREATE{definer} TRIGGER {trigger} {timing} ON {table} FOR EACH ROW BEGIN
  DECLARE EXIT HANDLER FOR 1054, 1146 BEGIN
    DECLARE CONTINUE HANDLER FOR 1146 BEGIN END;
    INSERT INTO {name} (trail) VALUES ('{LOST}');
  END;
  {body}
END"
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

    /// The time of the last write has only seconds, so one that is recent counts as new each time.
    fn activity(&self) -> Option<&'static str> {
        Some(
            "SELECT CAST(concat_ws(' ', table_rows, data_length, IF(update_time >= now() - INTERVAL 1 SECOND, concat(uuid()), concat(update_time))) AS CHAR)
            FROM information_schema.tables WHERE table_schema = coalesce(?, database()) AND table_name = ?",
        )
    }

    /// A range, or a scan, would go on to the next entry, and wait if that is not committed.
    fn delete_runs(&self, table: &str, id: &str, runs: &[(i64, i64)]) -> Vec<String> {
        let mut ids = runs
            .iter()
            .flat_map(|&(first, last)| first..=last)
            .map(|id| id.to_string());
        let lists = std::iter::from_fn(|| {
            Some(list(ids.by_ref().take(900), ",")).filter(|some| !some.is_empty())
        });
        lists
            .map(|some| {
                format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {id} IN ({some})")
            })
            .collect()
    }

    fn script(&self, statements: &[String]) -> String {
        let statements: String = statements
            .iter()
            .map(|statement| format!("{statement} //\n\n"))
            .collect();
        format!("DELIMITER //\n\n{statements}DELIMITER ;\n")
    }
}

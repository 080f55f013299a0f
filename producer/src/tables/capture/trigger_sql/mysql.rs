//! Capture triggers for MySQL and MariaDB. They fire for each row, and the log's columns are wide
//! enough for whatever the shared table's may become.
//!
//! A cascade fires no trigger. So each table at which one can start gets triggers that log the rows
//! that it will reach.

use std::collections::BTreeSet;

use towpath_sql::dialect::{DiagnosticQuery, Dialect, join_sql, mysql};
use towpath_sql::table::{Column, TableName};
use towpath_sql::value::ColumnType;
use towpath_sql::value::digest::fingerprint;
use towpath_wire::cause;

use super::cascades::{self, Cascade, CascadeChain, CascadeEvent};
use super::interface::{TriggerDefiner, TriggerDialect};
use super::log::{EVENTS, LOST_TRAIL, TriggerLog, UNSEEN_TRAIL, WantedTrigger};

/// The triggers for one flavour of MySQL.
pub(super) struct MySqlTriggers;

/// For quoting names, which both flavours do alike.
const DIALECT: mysql::MySql = mysql::MySql::Maria;

const DEFINER: &str = "'towpath_triggers'@'localhost'";

struct MySqlTriggerDefinition {
    trigger: WantedTrigger,
    /// When the trigger fires, as in `AFTER DELETE`.
    timing: String,
    body: String,
}

fn log_column_type(column: &Column) -> &'static str {
    match column.kind {
        // As text, a timestamp would be in the time zone of whoever writes it.
        _ if column.declared.starts_with("timestamp") => "timestamp(6)",
        ColumnType::Float32 => "float",
        ColumnType::Float64 => "double",
        ColumnType::Bytes(_) | ColumnType::Geometry => "longblob",
        _ => "longtext CHARACTER SET utf8mb4",
    }
}

/// The expressions for the logged columns of the row with this alias.
fn logged_values(log: &TriggerLog, row: &str) -> String {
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

/// The statement that logs one row's values.
///
/// It is never an `INSERT … SELECT`. That would lock the log's counter until the application's
/// statement ends, and so make all writers of the table wait for each other.
fn log_insert(log: &TriggerLog, values: &str) -> String {
    format!(
        "INSERT INTO {} {} VALUES (@towpath_trail, {values});",
        DIALECT.quote_table(&log.name),
        log.insert_columns()
    )
}

/// Wraps statements so that they run only if an update changes one of these columns.
fn if_changed<'a>(columns: impl Iterator<Item = &'a String>, statements: &str) -> String {
    let is_same = |name: &String| {
        format!(
            "CAST(OLD.{0} AS BINARY) <=> CAST(NEW.{0} AS BINARY)",
            DIALECT.quote(name)
        )
    };
    format!(
        "IF NOT ({}) THEN\n    {statements}\n  END IF;",
        join_sql(columns.map(is_same), " AND ")
    )
}

/// The statement that logs the rows that a chain leads to, from the row with the alias `row`. For
/// an incomplete chain it logs an [`UNSEEN_TRAIL`] entry instead.
///
/// The rows are locked as the cascade will lock them, since a plain read could miss one that was
/// committed a moment ago.
fn log_chain(log: &TriggerLog, chain: &CascadeChain, row: &str) -> String {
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
            "IF EXISTS (SELECT 1 {rows} LOCK IN SHARE MODE) THEN INSERT INTO {name} (trail) VALUES ('{UNSEEN_TRAIL}'); END IF;"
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

/// The triggers on the shared table itself. An update that changes a logged value logs both the old
/// and the new one.
fn own_definitions(log: &TriggerLog) -> impl Iterator<Item = MySqlTriggerDefinition> {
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

/// The triggers on the shared table's ancestors.
///
/// Their names come from their text, so those made for an earlier schema count as missing.
fn cascade_definitions(log: &TriggerLog) -> Vec<MySqlTriggerDefinition> {
    let shared = TableName {
        schema: log.shared_table.schema.clone().or(log.name.schema.clone()),
        ..log.shared_table.clone()
    };
    let mut definitions = Vec::new();
    for cascade in cascades::leading_to(&shared, &log.foreign_keys) {
        let ancestor = cascade.ancestor;
        for (timing, statements) in cascade_statements(log, &cascade) {
            if statements.is_empty() {
                continue;
            }
            let body = statements.join("\n  ");
            let suffix = format!("{:.8}", fingerprint(&(ancestor, timing, &body)));
            let trigger = WantedTrigger {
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

/// When the triggers for one cascade fire, each with its statements.
fn cascade_statements(log: &TriggerLog, cascade: &Cascade) -> Vec<(&'static str, Vec<String>)> {
    let chains = cascade.chains.iter();
    if cascade.event == CascadeEvent::Delete {
        let before = chains.map(|chain| log_chain(log, chain, "OLD"));
        return vec![("BEFORE DELETE", before.collect())];
    }
    let on_update = |chain: &CascadeChain, row| {
        let referenced = chain.keys[0].parent.columns.iter();
        if_changed(referenced, &log_chain(log, chain, row))
    };
    let before = chains.clone().map(|chain| on_update(chain, "OLD"));
    // If the cascade changes a logged value, the row must also be logged as it is afterwards.
    let after = chains
        .filter(|chain| changes_logged_column(log, chain))
        .map(|chain| on_update(chain, "NEW"));
    vec![
        ("BEFORE UPDATE", before.collect()),
        ("AFTER UPDATE", after.collect()),
    ]
}

fn changes_logged_column(log: &TriggerLog, chain: &CascadeChain) -> bool {
    let Some(last) = chain.keys.last() else {
        return false;
    };
    let is_changed = |column: &Column| last.child.columns.contains(&column.name);
    chain.is_complete && log.columns.iter().any(is_changed)
}

/// The statements that create the definer. Its rights are on whole schemas, so that they last when
/// a table is renamed.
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

impl TriggerDialect for MySqlTriggers {
    fn misses_cascades(&self) -> bool {
        true
    }

    fn wanted(&self, log: &TriggerLog) -> Vec<WantedTrigger> {
        own_definitions(log)
            .chain(cascade_definitions(log))
            .map(|definition| definition.trigger)
            .collect()
    }

    /// Finds triggers whose definer was dropped. Only an account that may read the list of accounts
    /// can run this.
    fn broken_trigger_query(&self) -> Option<DiagnosticQuery> {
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

    fn obstacle_query(&self) -> Option<DiagnosticQuery> {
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

    fn definer(&self) -> Option<TriggerDefiner> {
        let is_allowed =
            "SELECT 'x' FROM information_schema.user_privileges WHERE grantee = ? AND is_grantable = 'YES'
            HAVING sum(privilege_type IN ('CREATE USER', 'SELECT', 'INSERT', 'TRIGGER')) = 4
                AND sum(privilege_type IN ('SET USER', 'SET_USER_ID', 'SET_ANY_DEFINER')) > 0";
        Some(TriggerDefiner {
            account: DEFINER,
            create: create_definer,
            is_allowed,
            permanent_account: "'root'@'localhost'",
        })
    }

    fn install(&self, log: &TriggerLog) -> Vec<String> {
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
            // A trigger keeps the SQL mode that it was created in, and a strict one would refuse a
            // zero date.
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
            // The handlers are for an unknown column (1054) and an unknown table (1146).
            statements.push(format!(
                "CREATE{definer} TRIGGER {trigger} {timing} ON {table} FOR EACH ROW BEGIN
  DECLARE EXIT HANDLER FOR 1054, 1146 BEGIN
    DECLARE CONTINUE HANDLER FOR 1146 BEGIN END;
    INSERT INTO {name} (trail) VALUES ('{LOST_TRAIL}');
  END;
  {body}
END"
            ));
        }
        statements
    }

    fn removals_query(&self) -> &'static str {
        "SELECT CAST(name AS CHAR), CAST(concat('DROP ', what, ' `', replace(home, '`', '``'), '`.`', replace(name, '`', '``'), '`') AS CHAR)
        FROM (SELECT 'TRIGGER' AS what, trigger_schema AS home, trigger_name AS name FROM information_schema.triggers
                WHERE locate(concat('`', replace(database(), '`', '``'), '`.`towpath'), action_statement)
            UNION ALL SELECT 'TABLE', table_schema, table_name FROM information_schema.tables WHERE table_schema = database()) AS things
        WHERE name LIKE ? ORDER BY what DESC"
    }

    /// The time of the last write has only whole seconds. So while it is recent, the result differs
    /// on each call.
    fn activity_query(&self) -> Option<&'static str> {
        Some(
            "SELECT CAST(concat_ws(' ', table_rows, data_length, IF(update_time >= now() - INTERVAL 1 SECOND, concat(uuid()), concat(update_time))) AS CHAR)
            FROM information_schema.tables WHERE table_schema = coalesce(?, database()) AND table_name = ?",
        )
    }

    /// Each id is named. A range or a scan would go on to the next entry, and wait if that is not
    /// committed yet.
    fn delete_ranges(&self, table: &str, id: &str, runs: &[(i64, i64)]) -> Vec<String> {
        let mut ids = runs
            .iter()
            .flat_map(|&(first, last)| first..=last)
            .map(|id| id.to_string())
            .peekable();
        let mut statements = Vec::new();
        while ids.peek().is_some() {
            let chunk = join_sql(ids.by_ref().take(900), ",");
            statements.push(format!(
                "DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {id} IN ({chunk})"
            ));
        }
        statements
    }

    fn script(&self, statements: &[String]) -> String {
        let statements: String = statements
            .iter()
            .map(|statement| format!("{statement} //\n\n"))
            .collect();
        format!("DELIMITER //\n\n{statements}DELIMITER ;\n")
    }
}

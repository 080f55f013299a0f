//! The queries that describe Oracle's tables, and the macros that convert names in them.

use towpath_wire::cause;

use crate::dialect::catalogue::{CatalogueQueries, DiagnosticQuery};

/// The SQL that converts a name from Towpath's spelling to Oracle's.
#[macro_export]
macro_rules! oracle_stored_name {
    ($name:literal) => {
        concat!(
            "CASE WHEN ",
            $name,
            " = LOWER(",
            $name,
            ") THEN UPPER(",
            $name,
            ") ELSE ",
            $name,
            " END"
        )
    };
}

/// The SQL that converts a name from Oracle's spelling to Towpath's.
macro_rules! known_name {
    ($name:literal) => {
        concat!(
            "CASE WHEN ",
            $name,
            " = UPPER(",
            $name,
            ") THEN LOWER(",
            $name,
            ") ELSE ",
            $name,
            " END"
        )
    };
}

/// Makes a query about a table. In it, `asked` has the table's schema as `home`, and its `name`.
#[macro_export]
macro_rules! oracle_table_query {
    ($($part:expr),*) => {
        concat!(
            "WITH asked AS (SELECT NVL(", $crate::oracle_stored_name!("home"), ", SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')) AS home, ",
            $crate::oracle_stored_name!("name"), " AS name FROM (SELECT TO_CHAR(?) AS home, TO_CHAR(?) AS name FROM dual)) ", $($part),*
        )
    };
}

pub(super) const QUERIES: CatalogueQueries = CatalogueQueries {
    columns: oracle_table_query!("SELECT ", known_name!("column_name"), ", LOWER(data_type) || CASE
                    WHEN data_type = 'NUMBER' AND data_scale IS NOT NULL THEN '(' || NVL(data_precision, 38) || ',' || data_scale || ')'
                    WHEN data_type = 'RAW' THEN '(' || data_length || ')'
                    WHEN char_length > 0 THEN '(' || char_length || ')' END,
                    CASE virtual_column WHEN 'YES' THEN '1' ELSE '0' END, nullable
                FROM all_tab_cols, asked WHERE owner = home AND table_name = name AND hidden_column = 'NO' ORDER BY column_id"),
    uniques: oracle_table_query!("SELECT part.constraint_name, ", known_name!("column_name"), "
                FROM all_constraints rule JOIN all_cons_columns part
                    ON part.owner = rule.owner AND part.constraint_name = rule.constraint_name, asked
                WHERE rule.owner = home AND rule.table_name = name AND constraint_type IN ('P', 'U') AND status = 'ENABLED'
                ORDER BY constraint_type, part.constraint_name, position"),
    parents: oracle_table_query!("SELECT ", known_name!("parent.table_name"), "
                FROM all_constraints child JOIN all_constraints parent
                    ON parent.owner = child.r_owner AND parent.constraint_name = child.r_constraint_name, asked
                WHERE child.owner = home AND child.table_name = name"),
    triggers: oracle_table_query!("SELECT LOWER(trigger_name), 'O', TO_CHAR(object_id)
                FROM all_triggers own JOIN all_objects thing ON thing.owner = own.owner AND object_name = trigger_name, asked
                WHERE table_owner = home AND table_name = name AND object_type = 'TRIGGER' AND own.status = 'ENABLED'"),
    user_triggers: oracle_table_query!("SELECT LOWER(trigger_name), NULL, CASE WHEN triggering_event LIKE '%DELETE%' THEN '1' ELSE '0' END, '1'
                FROM all_triggers, asked
                WHERE table_owner = home AND table_name = name AND status = 'ENABLED' AND SUBSTR(trigger_name, 1, 8) <> 'TOWPATH_'
                ORDER BY trigger_name"),
    stored_code: "SELECT 'routine', object_name, NULL FROM user_objects WHERE object_type IN ('PROCEDURE', 'FUNCTION', 'PACKAGE')
                UNION ALL SELECT 'table', table_name, NULL FROM user_triggers WHERE SUBSTR(trigger_name, 1, 8) <> 'TOWPATH_'",
    row_security: Some(DiagnosticQuery {
        query: oracle_table_query!("SELECT USER FROM all_policies, asked
                    WHERE object_owner = home AND object_name = name AND enable = 'YES' AND sel = 'YES'
                        AND NOT EXISTS (SELECT 1 FROM session_privs WHERE privilege = 'EXEMPT ACCESS POLICY')"),
        explain: |account| {
            cause!(
                "remedy-exempt-access-policy",
                "run GRANT EXEMPT ACCESS POLICY TO {account}",
                account
            )
        },
    }),
    deferrable_uniques: None,
    foreign_keys: oracle_table_query!("SELECT child.constraint_name, ",
        known_name!("child.owner"), ", ", known_name!("child.table_name"), ", ",
        known_name!("child.owner"), ", ", known_name!("child.table_name"), ", ",
        known_name!("theirs.owner"), ", ", known_name!("theirs.table_name"), ", ",
        known_name!("theirs.owner"), ", ", known_name!("theirs.table_name"), ", delete_rule, 'NO ACTION', ",
        known_name!("ours.column_name"), ", ", known_name!("theirs.column_name"), "
                FROM all_constraints child
                JOIN all_cons_columns ours ON ours.owner = child.owner AND ours.constraint_name = child.constraint_name
                JOIN all_cons_columns theirs ON theirs.owner = child.r_owner AND theirs.constraint_name = child.r_constraint_name
                    AND theirs.position = ours.position, asked
                WHERE child.owner = home AND constraint_type = 'R' AND status = 'ENABLED' ORDER BY child.constraint_name, ours.position"),
};

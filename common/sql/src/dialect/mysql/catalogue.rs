//! The queries that describe the tables of MySQL and MariaDB.

use crate::dialect::catalogue::CatalogueQueries;

pub(super) const QUERIES: CatalogueQueries = CatalogueQueries {
    columns: "SELECT CAST(column_name AS CHAR), CAST(column_type AS CHAR),
                    CAST(coalesce(generation_expression, '') <> '' AS CHAR), CAST(column_comment AS CHAR),
                    CAST(is_nullable AS CHAR), CAST(coalesce(column_default, 'NULL') = 'NULL' AND extra = ''
                        AND coalesce(collation_name, 'utf8mb4_nopad_bin') IN ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin') AS CHAR)
                FROM information_schema.columns WHERE table_schema = coalesce(?, database()) AND table_name = ?
                ORDER BY ordinal_position",
    uniques: "SELECT CAST(index_name AS CHAR), CAST(column_name AS CHAR) FROM information_schema.statistics
                WHERE table_schema = coalesce(?, database()) AND table_name = ? AND non_unique = 0
                ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index",
    parents: "SELECT CAST(referenced_table_name AS CHAR) FROM information_schema.referential_constraints
                WHERE constraint_schema = coalesce(?, database()) AND table_name = ?",
    triggers: "SELECT CAST(trigger_name AS CHAR), 'O', CAST(created AS CHAR) FROM information_schema.triggers
                WHERE event_object_schema = coalesce(?, database()) AND event_object_table = ?",
    user_triggers: "SELECT CAST(trigger_name AS CHAR), CAST(action_statement AS CHAR), CAST(event_manipulation = 'DELETE' AS CHAR), '1'
                FROM information_schema.triggers
                WHERE event_object_schema = coalesce(?, database()) AND event_object_table = ? AND left(trigger_name, 8) <> 'towpath_'
                ORDER BY trigger_name",
    stored_code: "SELECT 'table', CAST(event_object_table AS CHAR), CAST(action_statement AS CHAR) FROM information_schema.triggers
                    WHERE event_object_schema = database() AND left(trigger_name, 8) <> 'towpath_'
                UNION ALL SELECT 'routine', CAST(routine_name AS CHAR), CAST(routine_definition AS CHAR) FROM information_schema.routines
                    WHERE routine_schema <> 'sys'",
    row_security: None,
    deferrable_uniques: None,
    foreign_keys: "SELECT CAST(part.constraint_name AS CHAR),
                    CAST(part.table_schema AS CHAR), CAST(part.table_name AS CHAR),
                    CAST(part.table_schema AS CHAR), CAST(part.table_name AS CHAR),
                    CAST(referenced_table_schema AS CHAR), CAST(part.referenced_table_name AS CHAR),
                    CAST(referenced_table_schema AS CHAR), CAST(part.referenced_table_name AS CHAR),
                    CAST(delete_rule AS CHAR), CAST(update_rule AS CHAR), CAST(column_name AS CHAR), CAST(referenced_column_name AS CHAR)
                FROM information_schema.key_column_usage AS part LEFT JOIN (
                    SELECT DISTINCT constraint_name, table_name, delete_rule, update_rule FROM information_schema.referential_constraints
                    WHERE constraint_schema = coalesce(?, database())
                ) AS whole ON whole.constraint_name = part.constraint_name AND whole.table_name = part.table_name
                WHERE part.table_schema = coalesce(?, database()) AND part.referenced_table_name IS NOT NULL
                ORDER BY part.table_name, part.constraint_name, ordinal_position",
};

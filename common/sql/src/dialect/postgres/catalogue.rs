//! The queries that describe PostgreSQL's tables.

use towpath_wire::cause;

use crate::dialect::catalogue::{CatalogueQueries, DiagnosticQuery};

/// Makes a query about a table. In it, `asked` has the table's `oid`, and `tree` has the oids of
/// the table and of its partitions and children.
#[macro_export]
macro_rules! postgres_table_query {
    ($query:literal) => {
        concat!(
            "WITH RECURSIVE asked AS (SELECT to_regclass(concat(quote_ident($1) || '.', quote_ident($2)))::oid AS oid),
            tree AS (SELECT oid FROM asked UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) ",
            $query
        )
    };
}

pub(super) const QUERIES: CatalogueQueries = CatalogueQueries {
    // A domain counts as its base type. The type is selected again without its length, for
    // casts: a cast to a length would cut a value that an assignment refuses.
    columns: postgres_table_query!("SELECT attname::text, format_type(base, size), (attgenerated <> '')::int::text, format_type(base, -1),
                    (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum WHERE enumtypid = base),
                    attidentity::text, attnotnull::text, (NOT atthasdef AND base = atttypid AND attcollation IN (0, 100))::text
                FROM pg_attribute JOIN asked ON attrelid = asked.oid, LATERAL (
                    WITH RECURSIVE layer (base, size, depth) AS (
                        SELECT atttypid, atttypmod, 0
                        UNION ALL
                        SELECT typbasetype, greatest(size, typtypmod), depth + 1 FROM pg_type JOIN layer ON oid = base WHERE typtype = 'd')
                    SELECT base, size FROM layer ORDER BY depth DESC LIMIT 1) AS plain
                WHERE attnum > 0 AND NOT attisdropped ORDER BY attnum"),
    uniques: "SELECT indexrelid::text, attname::text
                FROM pg_index, unnest(indkey) WITH ORDINALITY AS part (number, place), pg_attribute
                WHERE indrelid = to_regclass(concat(quote_ident($1) || '.', quote_ident($2))) AND indisunique
                    AND indpred IS NULL AND indexprs IS NULL AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number
                ORDER BY indisprimary DESC, indexrelid, place",
    parents: postgres_table_query!("SELECT DISTINCT relname::text FROM pg_constraint JOIN tree ON conrelid = tree.oid
                JOIN pg_class ON pg_class.oid = coalesce(pg_partition_root(confrelid), confrelid)"),
    // A trigger counts as firing always only if it does so in every partition and child.
    triggers: postgres_table_query!("SELECT tgname::text, CASE WHEN tgenabled = 'A' AND EXISTS (
                        SELECT FROM tree LEFT JOIN pg_trigger AS copy ON copy.tgrelid = tree.oid AND copy.tgname = own.tgname
                        WHERE copy.tgenabled IS DISTINCT FROM 'A') THEN 'O' ELSE tgenabled::text END, own.oid::text
                FROM pg_trigger AS own JOIN asked ON tgrelid = asked.oid WHERE tgenabled <> 'D' AND NOT tgisinternal"),
    user_triggers: postgres_table_query!("SELECT tgname::text, prosrc, (tgtype & 8 > 0)::int::text, (tgenabled <> 'O')::int::text
                    FROM pg_trigger JOIN tree ON tgrelid = tree.oid JOIN pg_proc ON pg_proc.oid = tgfoid
                    WHERE tgenabled <> 'D' AND NOT tgisinternal AND left(tgname, 8) <> 'towpath_'
                UNION SELECT rulename::text, pg_get_ruledef(pg_rewrite.oid), (ev_type = '4')::int::text, (ev_enabled <> 'O')::int::text
                    FROM pg_rewrite JOIN tree ON ev_class = tree.oid WHERE ev_enabled <> 'D' AND ev_type <> '1'
                ORDER BY 1, 2"),
    // Only a volatile function can write. Objects with an oid below 16384 came with the
    // server.
    stored_code: "SELECT 'table', relname::text, prosrc FROM pg_trigger
                    JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_proc ON pg_proc.oid = tgfoid
                    WHERE tgenabled <> 'D' AND NOT tgisinternal AND left(tgname, 8) <> 'towpath_'
                UNION ALL SELECT 'table', tablename::text, definition FROM pg_rules
                UNION ALL SELECT 'routine', proname::text, CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END
                    FROM pg_proc WHERE provolatile = 'v' AND prokind IN ('f', 'p') AND oid >= 16384",
    row_security: Some(DiagnosticQuery {
        query: postgres_table_query!("SELECT quote_ident(current_user) FROM asked WHERE row_security_active(oid)"),
        explain: |account| {
            cause!("remedy-bypass-rls", "run ALTER ROLE {account} BYPASSRLS", account)
        },
    }),
    deferrable_uniques: Some(postgres_table_query!("SELECT conname::text, format(
                        'EXISTS (SELECT FROM %s other WHERE (other.tableoid, other.ctid) <> (written.tableoid, written.ctid) AND %s)',
                        conrelid::regclass, string_agg(format('other.%1$I = written.%1$I', attname), ' AND ' ORDER BY attnum))
                FROM pg_constraint JOIN asked ON conrelid = asked.oid JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
                WHERE condeferrable AND contype IN ('p', 'u') GROUP BY conname, conrelid ORDER BY conname")),
    // This lists the keys of every schema, and leaves out the copies that partitions get.
    foreign_keys: "WITH named AS (SELECT pg_class.oid, nspname::text AS home, relname::text AS name
                    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE relkind IN ('r', 'p')),
                action (code, words) AS (VALUES ('a', 'NO ACTION'), ('r', 'RESTRICT'), ('c', 'CASCADE'), ('n', 'SET NULL'), ('d', 'SET DEFAULT'))
                SELECT conname::text, child.home, child.name, child_root.home, child_root.name,
                    parent.home, parent.name, parent_root.home, parent_root.name,
                    (SELECT words FROM action WHERE code = confdeltype::text), (SELECT words FROM action WHERE code = confupdtype::text),
                    (SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ours),
                    (SELECT attname::text FROM pg_attribute WHERE attrelid = confrelid AND attnum = theirs)
                FROM pg_constraint JOIN named child ON child.oid = conrelid JOIN named parent ON parent.oid = confrelid
                JOIN named child_root ON child_root.oid = coalesce(pg_partition_root(conrelid), conrelid)
                JOIN named parent_root ON parent_root.oid = coalesce(pg_partition_root(confrelid), confrelid),
                unnest(conkey, confkey) WITH ORDINALITY AS part (ours, theirs, place)
                WHERE contype = 'f' AND conparentid = 0 AND $1::text IS NOT DISTINCT FROM $2::text
                ORDER BY pg_constraint.oid, place",
};

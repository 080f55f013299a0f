//! Rows that are out of sight are not deleted, withheld keys stay at home, and the application is not held up.

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn rows_that_a_policy_hides_halt_the_share_and_stay_in_the_mirror() {
    let mut link = Link::of(
        Postgres,
        Sqlite,
        &format!(
            "{}; CREATE VIEW v WITH (security_invoker) AS TABLE t",
            filled(Postgres, 3)
        ),
    );
    link.src.run(&["capture", "install"]).expect(0, "installed");
    let (whom, limited) = account(&link.world, &link.from, "user");
    link.from.run(&format!(
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO {whom}"
    ));
    link.src.configure(&share(&limited, "['t']"));
    link.src.start();
    link.dst.start();
    link.dst.wait_in_sync();

    link.from
        .run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; UPDATE t SET v = 1");
    let remedy = format!("ALTER ROLE {whom} BYPASSRLS");
    link.dst.wait_problem(&remedy);
    link.src.run(&["check"]).expect(1, &remedy);
    link.dst
        .run(&["verify", "--repair"])
        .expect(1, "row-level security");
    for table in ["t", "v"] {
        towpath(
            &link.world.path(""),
            &[
                "copy",
                &limited.address(),
                "sqlite://copy.db",
                "--table",
                table,
            ],
        )
        .expect(1, "row-level security");
    }
    assert_eq!(link.to.run(ALL), ["1|0", "2|0", "3|0"]);
    link.from.run(&remedy);
    link.wait_equal(ALL);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn verify_does_not_agree_while_the_tables_own_counts_do_not() {
    let link = Link::of(Sqlite, Postgres, &filled(Sqlite, 3))
        .with_target("CREATE TABLE t (id int UNIQUE, v int)")
        .in_sync();
    link.to.run("INSERT INTO t VALUES (NULL, 1)");
    link.dst
        .run(&["verify", "--repair"])
        .expect(1, "the source counts 3, and this table 4");
    link.dst.wait_problem("left 1 different");
    link.to.run("DELETE FROM t WHERE id IS NULL");
    link.assert_verified();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn no_withheld_key_leaves_by_a_change_table_or_with_the_end_of_a_page() {
    let schema = format!(
        "CREATE TABLE t (id text PRIMARY KEY, shown int); CREATE TABLE log (n serial PRIMARY KEY, id text);
        INSERT INTO t SELECT 'secret' || n, 0 FROM {}; INSERT INTO t VALUES ('a', 1), ('b', 1), ('z', 1)",
        series(Postgres, 200)
    );
    const TOKEN: &str = "0123456789abcdef-read";
    let keys = "['t']\ncapture = 'change-table'\nchanges = { table = 'log', delete = true }\ntable.t.only = { shown = 1 }";
    let link = Link::new(
        Postgres,
        Sqlite,
        &schema,
        &format!("{keys}\nread_token = '{TOKEN}'"),
        "",
    );
    let spy = link.world.spy();
    let link = link.in_sync();
    link.from
        .run("DELETE FROM t WHERE id IN ('secret1', 'a'); INSERT INTO log (id) VALUES ('secret1'), ('a')");
    link.to.wait_for(ALL, &["b|1", "z|1"]);
    link.from
        .run("UPDATE t SET shown = 0 WHERE id = 'b'; INSERT INTO log (id) VALUES ('b')");
    link.to.wait_for(ALL, &["z|1"]);

    let page = Console::of_share(&link.src, TOKEN).get("/shares/rain/tables/t");
    assert!(page["next"].is_string(), "{page}");
    let seen = format!("{page} {:?}", spy.all(json!({ "kind": "rows" })));
    assert!(!seen.contains("secret"), "{seen}");
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn installing_triggers_lets_the_application_write_while_it_waits() {
    for from in [Postgres, MariaDb] {
        let link = Link::of(from, Sqlite, PLAIN);
        let mut open = link.from.connect();
        open.run("BEGIN; INSERT INTO t VALUES (1, 1)");
        let mut installing = Process::spawn(
            &link.src.home,
            "install",
            &["towpath", "capture", "install"],
        );
        installing.wait_for("a table is in use");
        link.from.run("INSERT INTO t VALUES (2, 2)");
        assert!(!installing.has_ended());
        open.run("COMMIT");
        assert!(installing.wait().success(), "{}", installing.log());
        link.in_sync().wait_equal(ALL);
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_triggers_of_postgres_open_no_subtransaction_and_outlast_a_change_of_the_keys_type() {
    let partitioned =
        "CREATE TABLE t (id int, v int, part int DEFAULT 0, PRIMARY KEY (id, part)) PARTITION BY LIST (part);
        CREATE TABLE rest PARTITION OF t DEFAULT";
    for schema in [PLAIN, partitioned] {
        let link = Link::of(Postgres, Sqlite, schema);
        link.src.run(&["capture", "install"]).expect(0, "installed");
        let log = link
            .from
            .run("SELECT tablename FROM pg_tables WHERE tablename ~ '^towpath_.*_'")
            .remove(0);
        let mut application = link.from.connect();
        application.run(
            "BEGIN; INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (2, 2); UPDATE t SET v = 0; COMMIT",
        );
        assert_eq!(
            link.from
                .run(&format!("SELECT count(DISTINCT xmin::text) FROM {log}")),
            ["1"]
        );

        let link = link.in_sync();
        application.run("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (5000000000, 1); UPDATE t SET id = 3 WHERE id = 2");
        link.wait_equal(ALL);
        application.run(&format!("DROP TABLE {log}; DELETE FROM t"));
        link.src.wait_problem("its change table is gone");
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_triggers_of_mariadb_make_no_writer_wait_for_another() {
    let schema = "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2);
        CREATE TABLE t (id int PRIMARY KEY, v int, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
        INSERT INTO t VALUES (1, 0, 1), (2, 0, 2), (9, 0, NULL)";
    let link = Link::of(MariaDb, Sqlite, schema);
    link.src.run(&["capture", "install"]).expect(0, "installed");
    let first_row =
        "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT v FROM t WHERE id = 1";
    for slow in [
        "UPDATE t SET v = 1 WHERE id IN (1, 2)",
        "DELETE FROM p ORDER BY id",
    ] {
        let before = link.from.run(first_row);
        let mut holder = link.from.connect();
        holder.run("BEGIN; SELECT id FROM t WHERE id = 2 FOR UPDATE");
        std::thread::scope(|scope| {
            // It notes its first row, and then stands at the second.
            scope.spawn(|| link.from.run(slow));
            until("the first row to change", || {
                link.from.run(first_row) != before
            });
            link.from
                .run("SET innodb_lock_wait_timeout = 1; UPDATE t SET v = v + 1 WHERE id = 9");
            holder.run("COMMIT");
        });
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_triggers_of_sqlite_respect_a_partial_index_and_go_with_it() {
    let schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, doc text); INSERT INTO t VALUES (1, 'plain');
        CREATE UNIQUE INDEX by_name ON t (json_extract(doc, '$.name')) WHERE json_valid(t.doc) -- Others are notes.\n";
    let link = Link::of(Sqlite, Sqlite, schema).in_sync();
    let changes = [
        "INSERT INTO t VALUES (2, '{\"name\": 1}'), (3, 'plain too')",
        "REPLACE INTO t VALUES (4, '{\"name\": 1}')",
    ];
    link.follows(ALL, &changes);
    link.assert_never_compared();
    link.from.run("DROP INDEX by_name");
    link.src
        .run(&["capture", "install"])
        .expect(0, "are installed");
    assert_eq!(
        link.from
            .run("SELECT count(*) FROM sqlite_schema WHERE type = 'trigger'"),
        ["3"]
    );
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn an_ignored_column_does_not_leave_under_another_name() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, tax text, v int); INSERT INTO t VALUES (1, 'secret', 1)";
    let link = Link::new(
        Postgres,
        Sqlite,
        schema,
        "['t']\ntable.t.ignore = ['tax']",
        "",
    )
    .in_sync();
    link.from
        .run("ALTER TABLE t RENAME tax TO old_tax; ALTER TABLE t ADD tax text; UPDATE t SET v = 2");
    link.src
        .wait_problem("old_tax stands where the ignored column tax was");
    link.src.reload(&share(
        &link.from,
        "['t']\ntable.t.ignore = ['tax', 'old_tax']",
    ));
    link.to.wait_for(ALL, &["1|2"]);
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_column_that_the_account_may_no_longer_read_is_not_taken_for_dropped() {
    let keys = "['t']\ncapture = 'none'";
    let link = Link::new(MariaDb, Sqlite, &filled(MariaDb, 1), keys, "");
    let (whom, limited) = account(&link.world, &link.from, "user");
    link.from
        .run(&format!("GRANT SELECT, INSERT (id) ON t TO {whom}"));
    link.src.configure(&share(&limited, keys));
    let link = link.in_sync();
    link.from.run(&format!(
        "REVOKE SELECT ON t FROM {whom}; GRANT SELECT (id) ON t TO {whom}"
    ));
    link.src.wait_problem("may no longer read the column v");
    link.dst
        .run(&["verify"])
        .expect(1, &format!("GRANT SELECT ON `t` TO {whom}"));
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_owner_of_a_table_can_still_dump_the_database() {
    let link = Link::of(Postgres, Sqlite, PLAIN);
    let (whom, owner) = account(&link.world, &link.from, "user");
    link.from.run(&format!("ALTER TABLE t OWNER TO {whom}"));
    link.src.run(&["capture", "install"]).expect(0, "installed");
    let unreadable =
        "SELECT relname::text FROM pg_class WHERE relname ~ '^towpath_' AND relkind IN ('r', 'S')
        AND NOT has_table_privilege(oid, 'SELECT')";
    assert_eq!(owner.run(unreadable), [""; 0]);
}

//! Accounts with few rights, and poolers: `check` fails for what could not run, and names the remedy.

use super::*;

/// Runs the output of `towpath capture sql` in the database's own client.
#[track_caller]
fn run_as_dba(link: &Link) {
    let url = url::Url::parse(&link.from.url).unwrap();
    let client = match link.from.engine {
        Postgres => format!("psql -X -v ON_ERROR_STOP=1 {url}"),
        _ => format!(
            "mariadb --no-defaults -h 127.0.0.1 -P {} -u root {}",
            url.port().unwrap(),
            &url.path()[1..]
        ),
    };
    let mut dba = Process::spawn(
        &link.src.home,
        "dba",
        &["sh", "-c", &format!("$TOWPATH capture sql | {client}")],
    );
    assert!(dba.wait().success(), "{}", dba.log());
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_printed_sql_gives_an_account_with_few_rights_all_that_it_needs() {
    for from in [Postgres, MariaDb] {
        let schema = "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2);
            CREATE TABLE t (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE)";
        let mut link = Link::of(from, Sqlite, schema);
        let (whom, limited) = account(&link.world, &link.from, "user");
        link.from.run(&format!("GRANT SELECT ON t TO {whom}"));
        link.src.configure(&share(&limited, "['t']"));
        link.src
            .run(&["capture", "install"])
            .expect(1, "towpath capture sql");
        run_as_dba(&link);
        assert!(
            !link
                .src
                .run(&["check"])
                .expect(0, "")
                .out
                .contains("warning")
        );

        let log = link.from.run(&format!("SELECT table_name FROM information_schema.table_privileges WHERE privilege_type = 'DELETE' AND grantee LIKE '%{}%'", link.world.name("user").replace('-', "_"))).remove(0);
        for revoked in [
            format!("DELETE ON {log}"),
            format!("SELECT, DELETE ON {log}"),
            "UPDATE ON towpath_checkpoints".into(),
        ] {
            link.from.run(&format!("REVOKE {revoked} FROM {whom}"));
            link.src
                .run(&["check"])
                .expect(1, "GRANT SELECT, ")
                .expect(1, &format!(" TO {whom}"));
            run_as_dba(&link);
        }
        link.src.start();
        link.dst.start();
        link.dst.wait_in_sync();
        for change in [
            "INSERT INTO t VALUES (1, 1), (2, 2)",
            "DELETE FROM p WHERE id = 1",
        ] {
            link.from.run(change);
            link.wait_equal(ALL);
        }
        link.from
            .wait_for(&format!("SELECT count(*) FROM {log}"), &["0"]);
        link.assert_never_compared();
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn check_gives_the_grants_that_a_target_lacks() {
    for to in [Postgres, MariaDb] {
        let link = Link::new(Sqlite, to, &filled(Sqlite, 2), "['t']", "")
            .with_target("CREATE TABLE other (id int)");
        let (whom, limited) = account(&link.world, &link.to, "user");
        link.to.run(&format!("GRANT SELECT ON other TO {whom}"));
        let follow_advice = |right: &str| {
            let failed = link.dst.run(&["check"]);
            let advice = failed
                .expect(1, right)
                .out
                .split_once("have a DBA run ")
                .unwrap()
                .1
                .lines()
                .next()
                .unwrap();
            link.to.run(advice);
        };
        link.dst.configure(&subscription("src@", &limited, ""));
        follow_advice("CREATE");
        link.dst.run(&["check"]).expect(0, "");
        if to == Postgres {
            link.to.run(PLAIN);
            link.dst
                .configure(&subscription("src@", &limited, "include = ['t']"));
            follow_advice("SELECT, INSERT, UPDATE, DELETE ON");
        }
        let link = link.in_sync();
        link.wait_equal(ALL);
        link.dst.run(&["check"]).expect(0, "");
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn dropping_the_account_that_installed_the_triggers_fails_no_write_on_mariadb() {
    let link = Link::of(MariaDb, Sqlite, PLAIN);
    let (whom, dba) = account(&link.world, &link.from, "dba");
    link.from
        .run(&format!("GRANT ALL ON *.* TO {whom} WITH GRANT OPTION"));
    link.src.configure(&share(&dba, "['t']"));
    link.src.run(&["capture", "install"]).expect(0, "installed");
    link.from
        .run(&format!("DROP USER {whom}; INSERT INTO t VALUES (1, 1)"));

    // An account that may make no other can only say so. Once it is gone, `check` does, and an install mends that.
    let link = Link::of(MariaDb, Sqlite, PLAIN);
    let (whom, owner) = account(&link.world, &link.from, "owner");
    link.from.run(&format!(
        "GRANT ALL ON * TO {whom}; GRANT SUPER ON *.* TO {whom}"
    ));
    link.src.configure(&share(&owner, "['t']"));
    link.src
        .run(&["capture", "install"])
        .expect(0, "if that account is dropped");
    link.from.run(&format!("DROP USER {whom}"));
    link.src.configure(&share(&link.from, "['t']"));
    link.src
        .run(&["check"])
        .expect(1, "that account was dropped");
    link.src
        .run(&["capture", "install"])
        .expect(0, "are installed");
    link.from.run("INSERT INTO t VALUES (1, 1)");
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_setting_that_keeps_mysql_from_making_triggers_is_named() {
    let link = Link::of(MySql, Sqlite, PLAIN);
    let (whom, owner) = account(&link.world, &link.from, "owner");
    link.from.run(&format!("GRANT ALL ON * TO {whom}"));
    link.src.configure(&share(&owner, "['t']"));
    for command in [&["check"][..], &["capture", "install"]] {
        link.src
            .run(command)
            .expect(1, "SET GLOBAL log_bin_trust_function_creators = 1");
    }
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_warning_about_many_tables_is_given_once() {
    let names = Vec::from_iter((0..16).map(|number| format!("t{number}")));
    let schema = String::from_iter(
        names
            .iter()
            .map(|name| format!("CREATE TABLE {name} (id int);")),
    );
    let keys = String::from_iter(
        names
            .iter()
            .map(|name| format!("\ntable.{name}.key = 'id'")),
    );
    let link = Link::new(
        Postgres,
        Sqlite,
        &schema,
        &format!("{names:?}\ncapture = 'none'{keys}"),
        "",
    );
    assert_eq!(
        link.src
            .run(&["check"])
            .expect(0, "t14, t15: a large table")
            .out
            .matches("warning")
            .count(),
        1
    );
}

/// A PgBouncer in front of a database, and the database as it is reached through that.
fn pooled(link: &Link, database: &Database, mode: &str) -> (Process, Database) {
    let mut url = url::Url::parse(&database.url).unwrap();
    let folder = tempfile::tempdir_in(link.world.path("")).unwrap().keep();
    // Its own address on loopback keeps its port free.
    let address = format!(
        "127.{}.{}.{}",
        fastrand::u8(1..),
        fastrand::u8(..),
        fastrand::u8(1..255)
    );
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = {address}\nlisten_port = 6432
unix_socket_dir =\nauth_type = any\npool_mode = {mode}\n",
        url.port().unwrap()
    );
    std::fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
    // It refuses to run as root.
    let user = if rustix::process::geteuid().is_root() {
        "--user=nobody"
    } else {
        "--verbose"
    };
    let pooler = Process::spawn(
        &folder,
        "log",
        &["/usr/sbin/pgbouncer", user, "pgbouncer.ini"],
    );
    pooler.wait_for("process up");
    url.set_host(Some(&address)).unwrap();
    url.set_port(Some(6432)).unwrap();
    (
        pooler,
        Database {
            engine: Postgres,
            url: url.into(),
        },
    )
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn pgbouncer_works_with_a_session_for_each_client_and_is_refused_without() {
    let link = Link::of(Postgres, Postgres, &filled(Postgres, 2));
    let configure = |mode| {
        let [(at_source, from), (at_target, to)] =
            [&link.from, &link.to].map(|database| pooled(&link, database, mode));
        link.src
            .configure(&share(&link.from, "['t']").replace(&link.from.address(), &from.url));
        link.dst
            .configure(&subscription("src@", &link.to, "").replace(&link.to.address(), &to.url));
        [at_source, at_target]
    };
    let _poolers = configure("transaction");
    for node in [&link.src, &link.dst] {
        node.run(&["check"]).expect(1, "pool_mode = session");
    }
    let _poolers = configure("session");
    let link = link.in_sync();
    link.from.run("UPDATE t SET v = 1");
    link.wait_equal(ALL);
    link.assert_verified();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_right_to_enter_a_schema_is_named() {
    let link = Link::new(
        Postgres,
        Sqlite,
        "CREATE SCHEMA \"it's\"; CREATE TABLE \"it's\".t (id int PRIMARY KEY)",
        "[\"it's.t\"]",
        "",
    );
    link.src
        .run(&["capture", "sql"])
        .expect(0, "GRANT USAGE ON SCHEMA \"it's\" TO");
    let (whom, limited) = account(&link.world, &link.from, "user");
    link.src.configure(&share(&limited, "[\"it's.t\"]"));
    link.src
        .run(&["check"])
        .expect(1, &format!("GRANT USAGE ON SCHEMA \"it's\" TO {whom}"));
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_target_table_of_another_owner_is_named_with_what_it_takes() {
    let link = Link::of(Sqlite, Postgres, &filled(Sqlite, 1)).with_target(PLAIN);
    let (whom, limited) = account(&link.world, &link.to, "user");
    link.to
        .run(&format!("GRANT ALL ON SCHEMA public TO {whom}"));
    link.dst.configure(&subscription("src@", &limited, ""));
    let grant = format!("GRANT SELECT, INSERT, UPDATE, DELETE ON \"t\" TO {whom}");
    link.dst.run(&["check"]).expect(0, &grant);
    let link = link.started();
    link.dst.wait_problem("`towpath check` gives the GRANT");
    link.dst.run(&["check"]).expect(1, &grant);
    link.to.run(&grant);
    link.wait_equal(ALL);

    link.from.run("ALTER TABLE t ADD w int DEFAULT 5");
    link.dst.wait_problem("have its owner run ALTER TABLE");
    link.to.run("ALTER TABLE t ADD w bigint");
    link.wait_equal(ALL);
}

//! The triggers that release 0.1.0 has installed go on working, until they are replaced.

use super::*;

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn the_triggers_of_the_first_release_are_followed_and_replaced() {
    for (engine, script, unseen) in [
        (
            Postgres,
            include_str!("../../fixtures/triggers-v1-postgres.sql"),
            "SET session_replication_role = replica; DELETE FROM t WHERE v = 1",
        ),
        (
            MariaDb,
            include_str!("../../fixtures/triggers-v1-mariadb.sql"),
            "DELETE FROM p WHERE id = 1",
        ),
    ] {
        let world = World::apart();
        let from = Database::new(&world, engine, "from");
        let to = Database::new(&world, Sqlite, "to");
        // The names in the script are made from those of the node and its share.
        let world = world.tagged("upgraded");
        let src = world.node("src", &share(&from, "['t']"));
        let dst = world.node("dst", &subscription("src@", &to, ""));
        let mut link = Link {
            src,
            dst,
            from,
            to,
            world,
        };
        link.from.run(
            "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2);
            CREATE TABLE t (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE)",
        );
        let statements = script.lines().filter(|line| !line.starts_with("DELIMITER"));
        let script = Vec::from_iter(statements)
            .join("\n")
            .replace(" //", ";")
            .replace("`example`.", "");
        link.from.run(&if engine.is_real_mysql() {
            script.replace("nopad_bin", "0900_bin")
        } else {
            script
        });

        link.src.start();
        link.dst.start();
        link.follows(ALL, &["INSERT INTO t VALUES (1, 1), (2, 2)", unseen]);
        link.src
            .run(&["status"])
            .expect(0, "towpath capture install");
        link.src
            .run(&["capture", "install"])
            .expect(0, "are installed");
        link.src.wait_status("no note", |status| {
            status["shares"][0]["notes"].is_null() && status["ok"] == true
        });
        link.follows(ALL, &["DELETE FROM p WHERE id = 2"]);
    }
}

//! A table that is locked holds up nothing else, and nobody says that all is well meanwhile.

use super::*;

/// The statement that locks the table `t` until its connection ends.
fn locking(engine: Engine) -> &'static str {
    match engine {
        Postgres => "BEGIN; LOCK TABLE t IN ACCESS EXCLUSIVE MODE",
        MariaDb | MySql => "LOCK TABLES t WRITE",
        Sqlite => "BEGIN EXCLUSIVE",
    }
}

const STALLED: &str = "the database has not answered";

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_locked_source_with_eight_verifying_subscriptions_holds_up_no_other_share_and_is_shown() {
    let world = World::new();
    let from = Database::new(&world, Postgres, "from");
    from.run(&filled(Postgres, 10));
    let src = world
        .producer(
            "",
            &share(&from, "['t']\ncapture = 'cursor'\ncursor = 'id'"),
        )
        .started();
    let targets =
        Vec::from_iter((0..8).map(|number| Database::new(&world, Sqlite, &format!("to{number}"))));
    let subscriptions = targets.iter().enumerate().map(|(number, to)| {
        subscription(
            "src@",
            to,
            &format!("name = 'copy-{number}'\nverify_every = '1s'"),
        )
    });
    let dst = world
        .node("dst", &String::from_iter(subscriptions))
        .started();
    dst.wait_in_sync();

    let mut lock = from.connect();
    lock.run(locking(Postgres));
    let _verifying = Vec::from_iter((0..8).map(|number| {
        let name = format!("copy-{number}");
        Process::spawn(
            &dst.home,
            &format!("{name}.log"),
            &["towpath", "verify", &name],
        )
    }));
    wait_until_blocked(&from);
    // More requests than the broker delivers unacknowledged.
    let request = serde_json::json!({
        "v": 1, "kind": "select", "source": dst.name, "to": src.name, "share": "rain", "want": "tables",
    });
    world.spy().send(
        "towpath.control",
        &format!("{}.{}.ask", dst.name, src.name),
        200,
        &request.to_string(),
    );

    src.out().write("large", noise(1, MIB));
    let other = world.subscriber("other", "via = 'broker'").started();
    other.inbox().wait_to_equal(&src.out());
    other.run(&["verify"]).expect(0, "");
    let status = src.wait_problem(STALLED);
    assert_eq!(status["shares"][0]["problems"], serde_json::json!([]));
    assert_eq!(status["shares"][1]["state"], "halted");
    dst.wait_status("every subscription to say so", |status| {
        status["subscriptions"]
            .as_array()
            .unwrap()
            .iter()
            .all(|one| one["problems"].to_string().contains(STALLED))
    });

    drop(lock);
    from.run("INSERT INTO t VALUES (11, 1)");
    targets
        .iter()
        .for_each(|to| to.wait_for(ALL, &from.run(ALL)));
    src.wait_in_sync();
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ and databases: run tests/run"]
fn a_locked_target_is_shown_and_parks_nothing() {
    let links = ENGINES.map(|engine| Link::of(Sqlite, engine, &filled(Sqlite, 1)).in_sync());
    let locks = links.each_ref().map(|link| {
        let mut lock = link.to.connect();
        lock.run(locking(link.to.engine));
        link.from.run("INSERT INTO t VALUES (2, 2)");
        lock
    });
    for link in &links {
        assert_eq!(
            link.dst.wait_problem(STALLED)["subscriptions"][0]["state"],
            "halted"
        );
    }
    // The servers end the wait themselves, so no connection is left behind waiting.
    for link in links.iter().filter(|link| link.to.engine != Sqlite) {
        link.dst.wait_problem("timeout");
    }
    drop(locks);
    for link in &links {
        link.wait_equal(ALL);
        assert_eq!(link.dst.wait_in_sync()["subscriptions"][0]["parked"], 0);
    }
}

//! What was committed reaches the ledger, or shows as a gap.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_burst_over_hundreds_of_shares_loses_no_receipt() {
    let post = Post::new(|_| String::new());
    let names = Vec::from_iter((0..300).map(|number| format!("s{number}")));
    let shares = names
        .iter()
        .map(|name| format!("[[share]]\nname = '{name}'\npath = 'out/{name}'\n"));
    let src = post.world.node("src", &String::from_iter(shares));
    names
        .iter()
        .for_each(|name| src.out().write(format!("{name}/first"), "1"));
    let proxy = Proxy::start();
    let dst = post.world.node("dst", "");
    let broker = post
        .world
        .broker
        .replace(&post.world.broker_address(), &proxy.address());
    // The calls wait for a lock, since 300 of them would take up both cores if they polled.
    let gate = std::fs::File::create(dst.home.join("gate")).unwrap();
    gate.lock().unwrap();
    let gated = on_saved("flock --shared gate true") + "\non_saved_timeout = '1h'";
    dst.configure(&format!(
        "broker = '{broker}'\n[[subscribe]]\nfrom = 'src@.*'\npath = 'in/{{share}}'\n{gated}"
    ));
    proxy.forward_to(&post.world.broker_address());
    let (_src, mut dst) = (src.started(), dst.started());
    within(BULK_DEADLINE, "the files", || {
        Some(dst.inbox().names().len())
            .filter(|count| *count == 300)
            .ok_or(())
    });

    // The files are done with while the broker is away, and the node is restarted before that is back.
    proxy.set(Behaviour::Away);
    dst.wait_status("the link to be cut", |status| {
        status["broker"]["connected"] == false
    });
    drop(gate);
    let is_done = |feed: &Value| feed["backlog"] == 0;
    dst.wait_status("the calls", |status| {
        status["subscriptions"]
            .as_array()
            .unwrap()
            .iter()
            .all(is_done)
    });
    dst.stop();
    proxy.set(Behaviour::Pass);
    dst.start();
    wait_totals(&post.console, &dst, [[300, 300, 0, 0]; 2]);
    assert_eq!(
        entries(&post.console.get("/transfers?limit=1000")),
        ["put first saved"; 300]
    );
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn what_the_broker_has_lost_is_sent_again_and_raises_no_alert() {
    on_each_engine(|mut post, database| {
        let world = &post.world;
        let (src, dst) = (world.producer("", ""), world.subscriber("dst", ""));
        let tables = Tables::new(world, 5);
        let (a, b) = (world.mailbox("a", ""), world.mailbox("b", ""));
        // What a joined node sends is sealed, and the others have no reason to trust the monitor.
        for node in [&src, &tables.dst, &a] {
            let token = post
                .monitor
                .run(&["admin", "invite", &node.name])
                .expect(0, "")
                .out
                .trim()
                .to_owned();
            node.run(&["join", &token]).expect(0, "has joined");
        }
        let (src, mut dst, a, b) = (src.started(), dst.started(), a.opened(), b.opened());
        src.out().write("before", "1");
        wait_entries(&post.console, "", &["put before saved"]);

        post.monitor.stop();
        let tables = tables.started();
        tables.insert(5..8, 1);
        // They take several pages to send again.
        let folder = "f".repeat(200);
        (0..1500).for_each(|number| src.out().write(format!("{folder}/{number}"), "22"));
        a.write_to(&b, "letter", "hello");
        a.wait_receipts(1);
        tables.to.wait_for("SELECT count(*) FROM t", &["8"]);
        dst.inbox().wait_to_equal(&src.out());
        dst.wait_level_with(&src);
        dst.stop();
        dst.start();
        world.spy().delete(&ledger_queue(&post));

        let expectation = expect_today("all", 1501, "share = 'src@.grid'\nat = 'dst@'");
        post.monitor.configure(&monitoring(&format!(
            "database = '{}'\n{expectation}",
            database.url
        )));
        post.start_again();
        let console = &post.console;
        wait_totals(console, &dst, [[1501, 3001, 8, 0], [1501, 3001, 0, 0]]);
        wait_entries(
            console,
            &format!("share={}.rain", tables.src.name),
            &["load t saved", "rows t saved"],
        );
        let letters = |all: &Value, node: &str| {
            let own = all
                .as_array()
                .into_iter()
                .flatten()
                .filter(|total| total["node"] == node);
            own.map(|total| total["letters"].as_u64().unwrap())
                .sum::<u64>()
        };
        let all = console.wait_for("/totals", |all| {
            ["", &b.name].map(|node| letters(all, node)) == [1, 1]
        });
        assert_eq!(totals(&all, &tables.dst.name), [0, 0, 8, 0]);
        assert_eq!(
            console.get("/letters")["letters"][0]["recipients"][0]["stage"],
            "delivered"
        );
        assert_eq!(console.get("/alerts?metric=files_missing"), json!([]));
        assert_eq!(console.get("/gaps")["lost"], json!([]));
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_restored_ledger_catches_up_and_a_restored_node_shows_as_a_gap() {
    let mut post = Post::new(|_| String::new());
    let (src, mut dst) = post.world.pair("", MIRROR);
    src.out().write("a", "1");
    wait_entries(&post.console, "", &["put a saved"]);
    for node in [&post.monitor, &dst] {
        node.run(&["backup", "backup"]).expect(0, "");
    }
    src.out().write("b", "22");
    let before = wait_entries(&post.console, "", &["put a saved", "put b saved"]);

    // A node that is killed publishes its last messages again.
    dst.kill();
    dst.start();
    post.monitor.stop();
    post.monitor.restore(&post.monitor.folder("backup"));
    post.start_again();
    let after = wait_entries(&post.console, "", &["put a saved", "put b saved"]);
    assert_eq!(
        after["items"][0]["deliveries"],
        before["items"][0]["deliveries"]
    );
    wait_totals(&post.console, &dst, [[2, 3, 0, 0]; 2]);
    assert_eq!(post.console.get("/gaps")["lost"], json!([]));

    let gaps = |count: usize| {
        post.console.wait_for("/gaps", |gaps| {
            gaps["lost"]
                .as_array()
                .is_some_and(|lost| lost.len() == count)
        })
    };
    dst.stop();
    dst.restore(&dst.folder("backup"));
    dst.start();
    assert_eq!(gaps(1)["lost"][0]["node"], dst.name);
    dst.stop();
    std::fs::remove_dir_all(dst.home.join("state")).unwrap();
    dst.start();
    gaps(2);
    src.out().write("c", "333");
    wait_entries(
        &post.console,
        "",
        &["put a saved", "put b saved", "put c saved"],
    );
    wait_totals(&post.console, &dst, [[3, 6, 0, 0]; 2]);
    assert_eq!(
        handlings(&post.console.get("/exceptions"), "gap"),
        ["lost"; 2]
    );
    let notice = format!("Some of what {} did may be missing", dst.name);
    for list in ["transfers", "totals", "letters"] {
        post.console
            .call("GET", &format!("/export/{list}/csv"), Value::Null)
            .expect(200, &notice);
        assert!(
            post.console
                .page(&format!("/{list}"), "en")
                .contains(&notice),
            "{list}"
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_new_ledger_shows_the_gap_of_a_node_that_was_restored_before_it_was_made() {
    let mut post = Post::new(|_| String::new());
    let mut src = post.world.producer("", "").started();
    src.out().write("a", "1");
    wait_entries(&post.console, "", &["put a"]);
    src.run(&["backup", "backup"]).expect(0, "");
    src.stop();
    src.restore(&src.folder("backup"));
    src.start();
    post.console
        .wait_for("/gaps", |gaps| gaps["lost"][0]["node"] == src.name);

    post.start_with_a_new_ledger();
    wait_entries(&post.console, "", &["put a"]);
    post.console
        .wait_for("/gaps", |gaps| gaps["lost"][0]["node"] == src.name);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_new_ledger_shows_the_gap_of_a_node_that_lost_its_state_before_it_was_made() {
    let mut post = Post::new(|_| String::new());
    let (src, mut dst) = post.world.pair("", MIRROR);
    src.out().write("a", "1");
    wait_entries(&post.console, "", &["put a saved"]);
    dst.stop();
    std::fs::remove_dir_all(dst.home.join("state")).unwrap();
    dst.start();
    post.console
        .wait_for("/gaps", |gaps| gaps["lost"][0]["node"] == dst.name);

    post.start_with_a_new_ledger();
    src.out().write("b", "22");
    wait_totals(&post.console, &dst, [[2, 3, 0, 0], [1, 2, 0, 0]]);
    let lost = &post.console.get("/gaps")["lost"];
    assert_eq!(
        (&lost[0]["node"], &lost[1]),
        (&json!(dst.name), &Value::Null)
    );
    assert!(post.console.page("/totals", "en").contains("has a gap"));
}

/// Stops a producer whose last files are not in the monitor's backup, and has `set_back` start the monitor without them.
fn says_that_it_lacks_a_stopped_node_s_past(set_back: impl FnOnce(&mut Post)) {
    let mut post = Post::new(|_| String::new());
    let mut src = post.world.producer("", "").started();
    let names = ["put a", "put b", "put c"];
    let write = |post: &Post, count: usize| {
        src.out()
            .write(names[count - 1].trim_start_matches("put "), "1");
        wait_entries(&post.console, "", &names[..count]);
    };
    write(&post, 1);
    post.console
        .wait_for(&format!("/nodes/{}", src.name), |node| {
            node["health"]["shares"][0].is_object()
        });
    post.monitor.run(&["backup", "backup"]).expect(0, "");
    write(&post, 2);
    write(&post, 3);

    src.stop();
    set_back(&mut post);
    post.console
        .wait_for("/gaps", |gaps| gaps["behind"] == json!([src.name]));
    src.start();
    wait_entries(&post.console, "", &names);
    post.console
        .wait_for("/gaps", |gaps| *gaps == json!({ "behind": [], "lost": [] }));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_new_ledger_says_that_it_lacks_a_stopped_node_s_past() {
    says_that_it_lacks_a_stopped_node_s_past(Post::start_with_a_new_ledger);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_ledger_that_is_restored_alone_says_that_it_lacks_a_stopped_node_s_past() {
    says_that_it_lacks_a_stopped_node_s_past(|post| {
        post.stop_and_remove_the_ledger();
        let home = &post.monitor.home;
        std::fs::rename(home.join("backup/ledger.db"), home.join("state/ledger.db")).unwrap();
        post.start_again();
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_restored_monitor_says_that_it_lacks_a_stopped_node_s_past_though_its_first_start_had_no_ledger()
 {
    says_that_it_lacks_a_stopped_node_s_past(|post| {
        post.monitor.stop();
        post.monitor.restore(&post.monitor.folder("backup"));
        let [ledger, aside] = ["state/ledger.db", "aside"].map(|name| post.monitor.home.join(name));
        std::fs::rename(&ledger, &aside).unwrap();
        std::fs::create_dir(&ledger).unwrap();
        post.start_again();
        post.monitor.stop();
        std::fs::remove_dir(&ledger).unwrap();
        std::fs::rename(&aside, &ledger).unwrap();
        post.start_again();
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_an_approved_share_found_before_its_node_joined_is_no_gap() {
    let post = Post::new(|_| String::new());
    let mut src = post.world.producer("", "access = 'approved'").started();
    src.out().write("early", "1");
    src.wait_status("the journal", |status| status["shares"][0]["seq"] == 1);
    let gaps = post
        .console
        .wait_for("/gaps", |gaps| *gaps != json!({ "behind": [], "lost": [] }));
    assert_eq!(gaps["lost"], json!([]));

    src.stop();
    let token = post
        .monitor
        .run(&["admin", "invite", &src.name])
        .expect(0, "")
        .out
        .trim()
        .to_owned();
    src.run(&["join", &token]).expect(0, "has joined");
    src.start();
    wait_entries(&post.console, "", &["put early"]);
    post.console
        .wait_for("/gaps", |gaps| *gaps == json!({ "behind": [], "lost": [] }));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_new_ledger_counts_a_letter_whose_recipient_has_lost_its_state() {
    let mut post = Post::new(|_| String::new());
    let (sender, mut recipient) = (
        post.world.mailbox("a", "").opened(),
        post.world.mailbox("b", "").opened(),
    );
    sender.write_to(&recipient, "first", "hello");
    sender.wait_receipts(1);
    recipient.stop();
    std::fs::remove_dir_all(recipient.home.join("state")).unwrap();

    post.start_with_a_new_ledger();
    post.console
        .wait_for(&format!("/totals?node={}", recipient.name), |all| {
            all[0]["letters"] == 1
        });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn messages_that_a_node_no_longer_has_show_as_a_gap() {
    let mut post = Post::new(|_| String::new());
    let mut src = post.world.producer("", "").started();
    src.out().write("a", "1");
    wait_entries(&post.console, "", &["put a"]);
    post.monitor.stop();
    for (seq, name) in (2..).zip(["b", "c", "d"]) {
        src.out().write(name, "1");
        src.wait_announced(seq);
    }
    src.stop();
    // As its trimming does when a monitor stays away for too long.
    Database::at(&src.home.join("state/state.db"))
        .run("DELETE FROM outbox WHERE seq < (SELECT max(seq) FROM outbox)");
    post.world.spy().delete(&ledger_queue(&post));
    src.start();
    post.start_again();
    wait_entries(&post.console, "", &["put a", "put d"]);
    assert_eq!(post.console.get("/gaps")["lost"][0]["subject"], "2");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn idle_feeds_do_not_fill_the_queue_of_a_monitor_that_is_away() {
    let mut post = Post::new(|_| String::new());
    let (spy, queue) = (post.world.spy(), ledger_queue(&post));
    // This leaves the queue with the binding that release 0.1 gave it.
    spy.without_binding(&queue, "towpath.status", "*.progress.*.*", || ());
    post.monitor.stop();
    post.start_again();
    let (_src, dst) = post.world.pair("", LIVELY);
    post.console
        .wait_for(&format!("/nodes/{}/history", dst.name), |history| {
            history["hosts"][0].is_object()
        });
    post.monitor.stop();
    spy.report("idle.progress.src.grid", json!({ "kind": "progress" }));
    spy.report("idle.log", json!({ "kind": "log", "lines": [] }));
    let waiting = spy.peek(&queue);
    assert!(
        waiting.contains(r#""kind":"log""#) && !waiting.contains(r#""kind":"progress""#),
        "{waiting}"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn rows_count_once_whether_a_crash_comes_before_or_after_their_commit() {
    let post = Post::new(|_| String::new());
    let mut tables = Tables::new(&post.world, 2);
    tables.src.start();
    tables.dst.start_doomed("rows-unreceipted");
    tables.dst.wait_for_crash();
    tables.dst.start();
    tables.dst.wait_in_sync();
    post.console
        .wait_for("/totals", |all| totals(all, &tables.dst.name)[2] == 2);
    for (rows, point) in [(5, "rows-written"), (8, "rows-unreceipted")] {
        tables.dst.stop();
        tables.insert(rows - 3..rows, 1);
        tables.dst.start_doomed(point);
        tables.dst.wait_for_crash();
        tables.dst.start();
        tables
            .to
            .wait_for("SELECT count(*) FROM t", &[rows.to_string()]);
    }
    tables.insert(8..9, 1);
    let is_last = |item: &Value| item["size"] == 1 && item["deliveries"][0]["outcome"] == "saved";
    post.console
        .wait_for("/transfers", |found| is_last(&found["items"][0]));
    assert_eq!(
        totals(&post.console.get("/totals"), &tables.dst.name),
        [0, 0, 9, 0]
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_was_committed_while_the_broker_was_away_keeps_its_time() {
    let post = Post::new(|_| String::new());
    let proxy = Proxy::start();
    proxy.forward_to(&post.world.broker_address());
    let broker = post
        .world
        .broker
        .replace(&post.world.broker_address(), &proxy.address());
    let src = post
        .world
        .producer(&format!("broker = '{broker}'"), "")
        .started();
    src.out().write("before", "1");
    wait_entries(&post.console, "", &["put before"]);

    proxy.set(Behaviour::Away);
    src.wait_status("the link to be cut", |status| {
        status["broker"]["connected"] == false
    });
    for (seq, name) in [(2, "first"), (3, "second")] {
        src.out().write(name, "1");
        src.wait_status("the journal", |status| status["shares"][0]["seq"] == seq);
    }
    let committed_by = Utc::now();
    // The fault needs an outage that outlasts the time between two heads.
    eventually("a head to be due", || {
        (Utc::now() - committed_by > TimeDelta::seconds(11))
            .then_some(())
            .ok_or(())
    });
    proxy.set(Behaviour::Pass);
    let found = wait_entries(
        &post.console,
        "",
        &["put before", "put first", "put second"],
    );
    let announced: DateTime<Utc> = found["items"][0]["at"].as_str().unwrap().parse().unwrap();
    assert!(announced <= committed_by, "{announced}");
    post.console
        .wait_for("/gaps", |gaps| *gaps == json!({ "behind": [], "lost": [] }));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_a_forgotten_node_still_owed_is_a_gap() {
    let post = Post::new(|_| String::new());
    let nodes = post.stand_in();
    nodes.disk("gone", 0, 10);
    nodes.spy.report(
        "gone.outbox",
        json!({ "kind": "outbox-head", "epoch": "a", "seq": 7 }),
    );
    post.console
        .wait_for("/gaps", |gaps| gaps["behind"] == json!(["gone"]));
    post.console
        .wait_for("/nodes/gone", |node| node["name"] == "gone");

    post.console
        .call("DELETE", "/nodes/gone", Value::Null)
        .expect(204, "");
    let gaps = post.console.get("/gaps");
    assert_eq!(
        (&gaps["behind"], &gaps["lost"][0]["node"]),
        (&json!([]), &json!("gone"))
    );
    assert!(
        post.console
            .page("/totals?node=gone", "en")
            .contains("has a gap")
    );
    assert!(
        !post
            .console
            .page("/totals?until=2020-01-01", "en")
            .contains("has a gap")
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_report_that_the_monitor_has_missed_is_sent_again() {
    let mut post = Post::new(|_| String::new());
    post.monitor.stop();
    let queue = format!("Q.status.{}._alerts", post.monitor.name);
    let spy = post.world.spy();
    spy.purge(&queue);
    let quiet = post
        .world
        .node("quiet", "[health]\nevery = '1h'\nprobe_every = '1s'")
        .started();
    until("several messages after the report", || {
        spy.depth(&queue).is_some_and(|depth| depth >= 5)
    });
    spy.delete(&queue);
    post.start_again();
    post.console
        .wait_for(&format!("/nodes/{}", quiet.name), |node| {
            node["health"]["host"].is_object()
        });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn rows_that_a_comparison_brings_are_entries_whenever_the_node_dies() {
    let post = Post::new(|_| expect_today("one", 1, "share = 'east@.rain'\nat = 'bureau@'"));
    let (world, console) = (&post.world, &post.console);
    let [from, to] = ["from", "to"].map(|role| Database::new(world, Engine::Sqlite, role));
    from.run("CREATE TABLE t (id int PRIMARY KEY)");
    let share = format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']\ncapture = 'none'",
        from.url
    );
    let _src = world.node("east", &format!("{LIVELY}{share}")).started();
    let subscription = format!(
        "[[subscribe]]\nfrom = 'east@.rain'\ndatabase = '{}'\nverify_every = '1s'",
        to.url
    );
    let mut dst = world
        .node("bureau", &format!("{LIVELY}{subscription}"))
        .started();
    wait_entries(console, "", &["load t unchanged"]);
    console.wait_alert("files_missing");

    // It dies before the target has committed, and then after that.
    for (id, point) in [(1, "rows-written"), (2, "rows-unreceipted")] {
        dst.stop();
        from.run(&format!("INSERT INTO t VALUES ({id})"));
        dst.start_doomed(point);
        dst.wait_for_crash();
        dst.start();
        wait_entries(
            console,
            "",
            &[vec!["load t unchanged"], vec!["compare t saved"; id]].concat(),
        );
    }
    console.wait_for("/alerts?open=true&metric=files_missing", |open| {
        *open == json!([])
    });
    wait_totals(console, &dst, [[0; 4], [0, 0, 2, 0]]);
    console.wait_for("/verifications", |all| {
        all.as_array()
            .unwrap()
            .iter()
            .any(|one| one["outcome"] == "equal")
    });
    assert_eq!(
        handlings(&console.get("/exceptions"), "verification"),
        [""; 0]
    );
}

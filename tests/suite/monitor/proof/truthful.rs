//! The ledger shows nothing as saved that is not.

use super::*;

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn only_rows_that_the_target_has_count_as_saved() {
    on_each_engine(|mut post, database| {
        let expect = |table| {
            format!(
                "[[monitor.expect]]\nname = '{table}'\nshare = 'east@.rain'\nat = 'bureau@'\ntable = '{table}'\nevery = '1s'\n"
            )
        };
        post.monitor.stop();
        post.monitor.configure(&monitoring(&format!(
            "database = '{}'\n{}{}",
            database.url,
            expect("t"),
            expect("other")
        )));
        post.start_again();
        let console = &post.console;
        let mut tables = Tables::new(&post.world, 0).started();

        // It gets these two batches in one answer.
        tables.dst.stop();
        tables.insert(0..30, 99);
        wait_entries(console, "", &["load t unchanged", "rows t"]);
        tables.from.run("INSERT INTO other VALUES (1)");
        wait_entries(console, "", &["load t unchanged", "rows t", "rows other"]);
        tables.dst.start();
        tables.dst.wait_parked(30);
        wait_entries(
            console,
            "",
            &["load t unchanged", "rows t parked", "rows other skipped"],
        );
        wait_totals(console, &tables.dst, [[0, 0, 31, 0], [0, 0, 0, 30]]);
        console.wait_for("/exceptions", |all| {
            handlings(all, "transfer") == ["parked"; 30]
        });
        // An expectation says when its data last came, if any has.
        let quiet = console.wait_for("/alerts?open=true&metric=quiet_seconds", |open| {
            open[1].is_object()
        });
        assert!(!quiet.to_string().contains("last at"), "{quiet}");

        tables.to.run(
            "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v < 9 OR id > 0))",
        );
        tables.dst.run(&["parked", "retry", "--all"]).expect(0, "");
        tables.to.wait_for("SELECT count(*) FROM t", &["29"]);
        tables.dst.wait_parked(1);
        console.wait_for("/exceptions?open=true", |all| {
            handlings(all, "transfer") == ["parked"]
        });
        wait_totals(console, &tables.dst, [[0, 0, 31, 0], [0, 0, 29, 30]]);
        tables
            .dst
            .run(&["parked", "drop", "--all"])
            .expect(0, "1 dropped");
        let ended = [vec!["dropped"], vec!["saved"; 29]].concat();
        console.wait_for("/exceptions", |all| handlings(all, "transfer") == ended);

        // Neither a deletion nor a repair is a row that was announced and saved.
        tables.from.run("DELETE FROM t WHERE id < 10");
        tables.to.wait_for("SELECT count(*) FROM t", &["20"]);
        tables.to.run("DELETE FROM t WHERE id = 20");
        tables.dst.run(&["verify", "--repair"]).expect(0, "");
        tables.insert(30..31, 1);
        let all = [
            "load t unchanged",
            "rows t dropped",
            "rows other skipped",
            "rows t saved",
            "rows t saved",
        ];
        let found = wait_entries(console, "", &all);
        assert_eq!(found["items"][3]["deliveries"][0]["rows_saved"], 29);
        wait_totals(console, &tables.dst, [[0, 0, 32, 0], [0, 0, 30, 30]]);
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_is_saved_only_when_its_program_has_taken_it() {
    let post = Post::new(|_| expect_today("one", 1, "share = 'src@.grid'\nat = 'dst@'"));
    let console = &post.console;
    let (src, dst) = post
        .world
        .pair("", &on_saved(r#"test -e "accept-$TOWPATH_PATH""#));
    for version in 1..=5 {
        src.out().write("hot", "x".repeat(version));
        console.wait_for("/transfers", |found| {
            found["items"][0]["size"] == version
                && found["items"][0]["deliveries"][0]["outcome"] == "retrying"
        });
    }
    assert_eq!(
        handlings(&console.get("/exceptions"), "transfer"),
        ["retrying"]
    );
    assert_eq!(totals(&console.get("/totals"), &dst.name), [0, 0, 0, 1]);
    console.wait_alert("files_missing");

    dst.folder("").write("accept-hot", "");
    console.wait_for("/exceptions", |all| handlings(all, "transfer") == ["saved"]);
    console.wait_for("/alerts?open=true&metric=files_missing", |open| {
        *open == json!([])
    });
    wait_totals(console, &dst, [[5, 15, 0, 0], [1, 5, 0, 1]]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_parked_file_that_is_dropped_says_so() {
    let post = Post::new(|_| String::new());
    let (src, dst) = post.world.pair("", "retry_for = '1s'");
    dst.inbox().write("blocked/in-the-way", "");
    src.out().write("blocked", "x");
    wait_entries(&post.console, "", &["put blocked parked"]);
    dst.run(&["parked", "drop", "--all"]).expect(0, "1 dropped");
    wait_entries(&post.console, "", &["put blocked dropped"]);
    assert_eq!(
        handlings(&post.console.get("/exceptions"), "transfer"),
        ["dropped"]
    );
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn files_are_followed_through_relays() {
    on_each_engine(|mut post, database| {
        let expectation = expect_today(
            "all",
            18,
            "share = 'src@.grid'\nat = 'office@'\nfiles = 'day/*'",
        );
        post.monitor.stop();
        post.monitor.configure(&monitoring(&format!(
            "database = '{}'\n{expectation}",
            database.url
        )));
        post.start_again();
        let (world, console) = (&post.world, &post.console);
        let src = world.producer("", "").started();
        // Each relay shares the folder above the one that it saves into, so the paths differ.
        let subscriber = |role: &str, upstream: &str, keys: &str| {
            let subscription =
                format!("[[subscribe]]\nfrom = '{upstream}@.grid'\npath = 'in/{upstream}'\n");
            let node = world.node(role, &format!("{LIVELY}{subscription}{keys}"));
            std::fs::create_dir(node.inbox().path).unwrap();
            node.started()
        };
        let relay = "[[share]]\nname = 'grid'\npath = 'in'";
        let _relays = [
            subscriber("one", "src", relay),
            subscriber("two", "one", relay),
        ];
        let office = subscriber("office", "two", "exclude = '17'");
        // The files are all alike but for their names.
        (0..18).for_each(|number| src.out().write(format!("day/{number}"), ""));
        console.wait_for("/alerts?open=true&metric=files_missing", |open| {
            open[0]["detail"].to_string().contains("17/18")
        });

        let item =
            &console.get(&format!("/transfers?share={}.grid&text=day/17", src.name))["items"][0];
        let path = format!("/transfers/{}", item["id"]);
        let transfer = console.wait_for(&path, |transfer| {
            transfer["relayed"][1]["lacking"][0].is_object()
        });
        assert_eq!(transfer["relayed"][1]["path"], "one/src/day/17");
        assert_eq!(transfer["relayed"][1]["lacking"][0]["node"], office.name);
        let last = console.get(&format!("/transfers/{}", transfer["relayed"][1]["id"]));
        assert_eq!(last["upstream"]["id"], transfer["relayed"][0]["id"]);

        office.reload(&format!(
            "{LIVELY}[[subscribe]]\nfrom = 'two@.grid'\npath = 'in/two'"
        ));
        console.wait_for(&path, |transfer| {
            transfer["relayed"][1]["deliveries"][0]["outcome"] == "saved"
        });
        console.wait_for("/alerts?open=true&metric=files_missing", |open| {
            *open == json!([])
        });
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn rows_that_come_through_a_relay_meet_an_expectation() {
    let post = Post::new(|_| {
        "[[monitor.expect]]\nname = 'e'\nshare = 'east@.rain'\nat = 'office@'\nevery = '1s'".into()
    });
    let world = &post.world;
    let (mut tables, end) = (
        Tables::new(world, 0),
        Database::new(world, Engine::Sqlite, "end"),
    );
    let url = &tables.to.url;
    let subscription =
        format!("[[subscribe]]\nfrom = 'east@.rain'\ndatabase = '{url}'\nexclude = ['other']");
    tables.dst.configure(&format!(
        "{subscription}\n[[share]]\nname = 'rain'\ndatabase = '{url}'\ntables = ['t']"
    ));
    tables.dst.run(&["capture", "install"]).expect(0, "");
    tables = tables.started();
    let office = world
        .node(
            "office",
            &format!(
                "[[subscribe]]\nfrom = 'bureau@.rain'\ndatabase = '{}'",
                end.url
            ),
        )
        .started();
    office.wait_in_sync();

    // The relay's own rows are not those that are expected.
    tables.to.run("INSERT INTO t VALUES (100, 1)");
    post.console
        .wait_for("/totals", |all| totals(all, &office.name)[2] == 1);
    assert!(
        !post.console.wait_alert("quiet_seconds")["detail"]
            .to_string()
            .contains("last at")
    );
    tables.insert(0..1, 1);
    post.console.wait_for("/alerts?open=true", |open| {
        open.to_string().contains("last at")
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_in_err_is_an_exception_until_it_is_delivered() {
    let post = Post::new(|_| String::new());
    let (a, b) = (
        post.world.mailbox("a", "").opened(),
        post.world.mailbox("b", ""),
    );
    a.write_to(&b, "early", "hello");
    a.wait_err("early");
    let open = post.console.wait_for("/exceptions?open=true", |all| {
        handlings(all, "letter") == ["parked"]
    });
    assert_eq!(open[0]["subject"], format!("early → {}", b.address));

    let b = b.opened();
    a.move_back("early", &format!("{}/early", b.address));
    post.console.wait_for("/exceptions", |all| {
        handlings(all, "letter") == ["delivered"]
    });
    let all = post.console.wait_for("/totals", |all| all[1].is_object());
    let counts =
        [0, 1].map(|row| ["letters", "failures"].map(|field| all[row][field].as_u64().unwrap()));
    assert_eq!(
        (counts, &all[1]["node"]),
        ([[1, 1], [1, 0]], &json!(b.name))
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_first_load_is_not_saved_before_its_last_page() {
    let post = Post::new(|_| String::new());
    let spy = post.world.spy();
    let send = |mut receipt: Value, expected: &str| {
        (receipt["seq"], receipt["table"], receipt["rows"]) = (1.into(), "t".into(), 1.into());
        let receipts = json!({ "kind": "receipts", "to": "east", "share": "rain", "subscription": "s", "items": [receipt] });
        spy.report("bureau.receipt.east.rain", receipts);
        wait_entries(&post.console, "", &[expected]);
    };
    let row = json!({ "id": "1", "label": "t 1" });
    send(
        json!({ "from": "page", "row": row, "outcome": "retrying", "reason": "no parent" }),
        "load t retrying",
    );
    send(
        json!({ "from": "reread", "row": row, "outcome": "saved" }),
        "load t loading",
    );
    send(
        json!({ "from": "last-page", "outcome": "saved" }),
        "load t saved",
    );
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn a_difference_is_one_exception_however_often_it_is_found() {
    on_each_engine(|post, _| {
        let console = &post.console;
        let tables = Tables::new(&post.world, 3).started();
        tables.to.run("DELETE FROM t WHERE id = 1");
        let count = |outcome: &str, all: &Value| {
            all.as_array()
                .unwrap()
                .iter()
                .filter(|one| one["outcome"] == outcome)
                .count()
        };
        for times in 1..=3 {
            tables.dst.run(&["verify"]).expect(1, "");
            console.wait_for("/verifications", |all| count("different", all) == times);
        }
        assert_eq!(
            handlings(&console.get("/exceptions"), "verification"),
            ["different"]
        );
        tables.dst.run(&["verify", "--repair"]).expect(0, "");
        console.wait_for("/exceptions", |all| {
            handlings(all, "verification") == ["repaired"]
        });
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_version_that_was_saved_stays_so_and_counts_once_when_it_is_fetched_again() {
    let post = Post::new(|_| String::new());
    let (console, spy) = (&post.console, post.world.spy());
    let report = |seconds: i64, outcome: &str| {
        let items =
            json!([{ "seq": 1, "path": "a", "size": 5, "outcome": outcome, "reason": "away" }]);
        let sent_at = Utc::now() + chrono::TimeDelta::seconds(seconds);
        let receipts = json!({
            "kind": "receipts", "to": "src", "sent_at": sent_at, "share": "grid", "subscription": "s", "items": items
        });
        spy.report("program.receipt.src.grid", receipts);
    };
    report(-3, "saved");
    report(-2, "retrying");
    console.wait_for("/exceptions", |all| {
        handlings(all, "transfer") == ["retrying"]
    });
    assert_eq!(entries(&console.get("/transfers")), ["put a saved"]);
    report(-1, "saved");
    console.wait_for("/exceptions", |all| handlings(all, "transfer") == ["saved"]);
    assert_eq!(totals(&console.get("/totals"), "program"), [1, 5, 0, 1]);
}

//! What each organisation sees of a node that has passed from one to the other.

use super::receivers::finds_the_file;
use super::*;
use crate::monitor::ledger::on_each_engine;

/// The sum of a field of the totals of one node. The empty name stands for what was announced.
fn sum(totals: &Value, node: &str, field: &str) -> u64 {
    let own = totals
        .as_array()
        .into_iter()
        .flatten()
        .filter(|total| total["node"] == node);
    own.map(|total| total[field].as_u64().unwrap()).sum()
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_node_s_records_stay_with_the_organisation_that_it_has_left() {
    let mut post = Post::new(|_| "[[monitor.rule]]\nmetric = 'node_problems'\nmajor = 1\n".into());
    let parties = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let src = &parties.src.name;
    let owners = post.operator_of("owners");
    parties.src.write_to(&parties.dst, "earlier-letter", "1");
    parties.src.reload("earlier-mistake");
    let alert = owners.wait_alert("node_problems");
    parties.src.reload(
        &parties
            .src
            .config(&sharing(&format!("{LIVELY}probe_every = '1s'"), ""), ""),
    );
    owners.wait_for("/alerts?open=true&metric=node_problems", |open| {
        *open == json!([])
    });
    let logs = format!("/logs?node={src}");
    let lists = [
        ("/transfers", "first-name"),
        ("/letters", "earlier-letter"),
        ("/logs", "the config was"),
        (&logs, "the config was"),
        ("/alerts", "node_problems"),
    ];
    for (list, earlier) in lists {
        owners.wait_for(list, |found| found.to_string().contains(earlier));
    }

    owners.wait_for("/totals", |totals| sum(totals, "", "files") == 1);
    let heirs = post.operator_of("heirs");
    post.monitor.run(&["backup", "backup"]).expect(0, "");
    post.admin(&["node", src, "--organisation", "heirs", "--yes"]);
    parties.src.out().write("later-name", "1");
    heirs.wait_for("/transfers?text=later-name", |found| {
        found["items"][0].is_object()
    });
    let each_sees_its_time = |post: &Post| {
        let [owners, heirs] = [&owners, &heirs].map(|one| post.as_seen_with(one));
        post.console
            .wait_for("/totals", |totals| sum(totals, "", "files") == 2);
        assert_eq!(
            [&owners, &heirs].map(|one| sum(&one.get("/totals"), "", "files")),
            [1, 1]
        );
        for (list, earlier) in lists {
            let found = heirs.get(list).to_string();
            assert!(!found.contains(earlier), "{list}: {found}");
        }
        heirs
            .call("GET", &format!("/alerts/{}", alert["id"]), Value::Null)
            .expect(404, "");
        let finds = |name| [&owners, &heirs].map(|one| finds_the_file(one, name));
        assert_eq!(
            [finds("first-name"), finds("later-name")],
            [[true, false], [false, true]]
        );
    };
    each_sees_its_time(&post);

    post.monitor.stop();
    post.monitor.restore(&post.monitor.folder("backup"));
    post.start_again();
    each_sees_its_time(&post);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_failure_after_a_move_is_the_new_organisation_s_alone() {
    let post = Post::new(|_| String::new());
    let mut parties = Parties::new(&post.world, "", "").joined(&post);
    let [others, heirs] = ["others", "heirs"].map(|organisation| post.operator_of(organisation));
    let dst = &parties.dst.name.clone();
    let wait_cause = |console: &Console, text: &str| {
        console.wait_for("/exceptions?kind=transfer", |all| {
            all[0]["cause"].to_string().contains(text)
        })
    };
    parties.to.wait_for(ALL, &["first-row-value"]);
    let refuse_with = |target: &Database, cause: &str| {
        target.run("DROP TRIGGER IF EXISTS rule");
        target.run(&format!(
            "CREATE TRIGGER rule BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, '{cause}'); END"
        ));
    };
    refuse_with(&parties.to, "earlier-cause");
    parties.from.run("INSERT INTO t VALUES (2, 'old')");
    wait_cause(&others, "earlier-cause");
    others.wait_for("/transfers?text=first-name", |found| {
        found["items"][0]["deliveries"][0].is_object()
    });

    parties.dst.stop();
    post.admin(&["node", dst, "--organisation", "heirs", "--yes"]);
    refuse_with(&parties.to, "later-cause");
    parties.dst.start();
    parties.from.run("UPDATE t SET v = 'new' WHERE id = 2");
    wait_cause(&heirs, "later-cause");
    let former = wait_cause(&others, "earlier-cause");
    assert_eq!(
        (&former[0]["handling"], &former[1]),
        (&json!("cleared"), &Value::Null)
    );
    assert_eq!(
        [&others, &heirs].map(|one| sum(&one.get("/totals"), dst, "failures")),
        [1, 0]
    );

    let transfers = heirs
        .wait_for("/transfers", |found| {
            found.to_string().contains("superseded")
        })
        .to_string();
    assert!(!transfers.contains("earlier-cause"), "{transfers}");
    let had_already = &heirs.get("/transfers?text=first-name")["items"][0];
    assert_eq!(
        (
            &had_already["deliveries"][0]["outcome"],
            &had_already["lacking"]
        ),
        (&json!("saved"), &json!([]))
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_sender_s_word_counts_by_the_organisation_that_it_had_then() {
    let mut post = Post::new(|_| String::new());
    let [sender, mut recipient] = ["a", "b"].map(|role| {
        let mailbox = post.world.mailbox(role, "");
        post.enrol(&mailbox, "owners");
        mailbox.opened()
    });
    sender.write_to(&recipient, "first", "hello");
    sender.wait_receipts(1);
    recipient.stop();
    post.admin(&["node", &sender.name, "--organisation", "heirs", "--yes"]);

    post.start_with_a_new_ledger();
    post.console.wait_for("/totals", |totals| {
        sum(totals, &recipient.name, "letters") == 1
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_former_organisation_does_not_see_where_a_letter_is_sent_again() {
    let post = Post::new(|_| String::new());
    let [sender, recipient] = [("a", "owners"), ("b", "others")].map(|(role, organisation)| {
        let mailbox = post.world.mailbox(role, "");
        post.enrol(&mailbox, organisation);
        mailbox.opened()
    });
    let [owners, heirs] = ["owners", "heirs"].map(|organisation| post.operator_of(organisation));
    sender.drop_off("letter", "it names no recipient");
    sender.wait_err("letter");
    sender.move_back("letter", "letter");
    owners.wait_for("/letters", |found| {
        found["letters"][0]["trail"].to_string().contains("resent")
    });
    sender.wait_err("letter");

    post.admin(&["node", &sender.name, "--organisation", "heirs", "--yes"]);
    sender.move_back("letter", &format!("{}/letter", recipient.address));
    heirs.wait_for("/letters", |found| {
        found["letters"][0]["recipients"][0]["node"] == recipient.name
    });
    let seen = owners.get("/letters").to_string();
    assert!(
        seen.contains("failed") && !seen.contains(&recipient.address),
        "{seen}"
    );
    let search = format!("/letters?address={}", recipient.address);
    assert_eq!(
        [&owners, &heirs].map(|one| one.get(&search)["letters"][0].is_object()),
        [false, true]
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn what_is_parked_passes_to_the_new_organisation_without_its_cause() {
    on_each_engine(|post, _| {
        let sender = post.world.mailbox("a", "");
        sender.configure(&sender.config(LIVELY, ""));
        post.enrol(&sender, "owners");
        let sender = sender.opened();
        let [owners, heirs] =
            ["owners", "heirs"].map(|organisation| post.operator_of(organisation));
        sender.drop_off("letter", "it names no recipient");
        owners.wait_for("/exceptions?open=true", |open| {
            open[0]["subject"] == "letter"
        });

        post.admin(&["node", &sender.name, "--organisation", "heirs", "--yes"]);
        let open = heirs.wait_for("/exceptions?open=true", |open| {
            open[0]["handling"] == "parked"
        });
        assert_eq!(
            open[0]["cause"],
            "it had failed before its node came to this organisation"
        );
        assert_eq!(owners.get("/exceptions?open=true"), json!([]));
        std::fs::remove_file(sender.tray("ERR").at("letter")).unwrap();
        heirs.wait_for("/exceptions?open=true", |open| *open == json!([]));
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_stays_with_the_organisation_that_announced_it_though_its_receipt_is_recorded_first() {
    let mut post = Post::new(|_| String::new());
    let mut src = post.world.producer("", "");
    let dst = post.world.subscriber("dst", "");
    post.enrol(&src, "owners");
    post.enrol(&dst, "others");
    let [owners, heirs] = ["owners", "heirs"].map(|organisation| post.operator_of(organisation));
    src.start();
    src.out().write("earlier", "1");
    post.console
        .wait_for("/transfers", |found| found["items"][0].is_object());
    post.admin(&["node", &src.name, "--organisation", "heirs", "--yes"]);
    let _dst = dst.started();
    let has_receipt = |found: &Value| found["items"][0]["deliveries"][0].is_object();
    post.console.wait_for("/transfers", has_receipt);

    src.stop();
    post.start_with_a_new_ledger();
    post.console.wait_for("/transfers", has_receipt);
    src.start();
    post.console.wait_for("/transfers", |found| {
        found["items"][0]["is_announced"] == true
    });
    let sees = |one: &Console| finds_the_file(&post.as_seen_with(one), "earlier");
    assert_eq!([&owners, &heirs].map(sees), [true, false]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_receipt_from_before_the_producer_s_move_is_not_called_missing() {
    let post = Post::new(|_| String::new());
    let src = post.world.producer("", "");
    post.enrol(&src, "owners");
    let src = src.started();
    let _subscribers = ["others", "heirs"].map(|organisation| {
        let dst = post.world.subscriber(organisation, "");
        post.enrol(&dst, organisation);
        dst.started()
    });
    src.out().write("earlier", "1");
    post.console.wait_for("/transfers", |found| {
        found["items"][0]["deliveries"][1].is_object()
    });

    post.admin(&["node", &src.name, "--organisation", "heirs", "--yes"]);
    let heirs = post.operator_of("heirs");
    src.out().write("later", "1");
    heirs.wait_for("/transfers?text=later", |found| {
        found["items"][0]["deliveries"][1].is_object()
    });
    assert_eq!(
        heirs.get("/transfers?text=earlier")["items"][0]["lacking"],
        json!([])
    );
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn what_is_parked_of_a_share_that_the_new_organisation_may_not_have_is_not_passed_on() {
    let post = Post::new(|_| String::new());
    let parties = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let [others, heirs] = ["others", "heirs"].map(|organisation| post.operator_of(organisation));
    parties
        .to
        .run("CREATE TRIGGER rule BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, 'no'); END");
    parties.from.run("INSERT INTO t VALUES (2, 'refused')");
    others.wait_for("/exceptions?kind=transfer&open=true", |open| {
        open[0].is_object()
    });

    post.admin(&[
        "node",
        &parties.dst.name,
        "--organisation",
        "heirs",
        "--yes",
    ]);
    others.wait_for("/exceptions?kind=transfer&open=true", |open| {
        *open == json!([])
    });
    assert_eq!(heirs.get("/exceptions?kind=transfer"), json!([]));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_that_is_delivered_after_its_sender_s_move_stays_the_former_organisation_s() {
    let mut post = Post::new(|_| String::new());
    let [sender, mut recipient] = [("a", "owners"), ("b", "others")].map(|(role, organisation)| {
        let mailbox = post.world.mailbox(role, "");
        post.enrol(&mailbox, organisation);
        mailbox.opened()
    });
    let [owners, heirs] = ["owners", "heirs"].map(|organisation| post.operator_of(organisation));
    recipient.stop();
    sender.write_to(&recipient, "first", "hello");
    owners.wait_for("/letters", |found| found["letters"][0].is_object());
    post.admin(&["node", &sender.name, "--organisation", "heirs", "--yes"]);
    recipient.start();
    sender.wait_receipts(1);
    let is_delivered = |found: &Value| {
        found["letters"][0]["trail"]
            .to_string()
            .contains("delivered")
    };
    post.console.wait_for("/letters", is_delivered);

    // With the recipient stopped, a new ledger has only the sender's word of the delivery.
    recipient.stop();
    post.start_with_a_new_ledger();
    post.console.wait_for("/letters", is_delivered);
    let sees = |one: &Console| post.as_seen_with(one).get("/letters")["letters"][0].is_object();
    assert_eq!([&owners, &heirs].map(sees), [true, false]);
}

//! What each side sees of a share that one organisation gets from another.

use super::*;

pub(super) fn finds_the_file(console: &Console, name: &str) -> bool {
    console.get(&format!("/transfers?text={name}"))["items"][0].is_object()
}

#[test]
#[ignore = "needs RabbitMQ, PostgreSQL and Chromium: run tests/run"]
fn a_producer_sees_who_lacks_its_file_and_a_receiver_only_what_it_may_have() {
    let post = Post::new(|_| String::new());
    let mut parties = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let [owners, others] = ["owners", "others"].map(|organisation| post.operator_of(organisation));
    let (src, dst) = (parties.src.name.clone(), parties.dst.name.clone());
    owners.wait_for("/overview", |overview| {
        overview["flows"][1]["state"] == "receives"
    });
    parties.dst.stop();
    parties.src.out().write("late", "1");
    others.wait_for("/transfers?text=late", |found| {
        found["items"][0].is_object()
    });

    let password = post.admin(&[
        "password",
        "desk",
        "--role",
        "viewer",
        "--organisation",
        "owners",
    ]);
    let browser = Browser::start(&post.world.path("browser"));
    browser.open(&format!(
        "{}/transfers?text=late&node={dst}",
        post.console.url
    ));
    browser.log_in("desk", &password);
    browser.wait_for("#transfers", &format!("{dst}: no receipt"));
    browser.click("#transfers tbody a");
    browser.wait_for("#holders", "Only its own organisation can see why");

    // A receipt of a node that never had the share is not recorded. The one after it shows that it has been read.
    let items =
        json!([{ "seq": 1, "table": "t", "from": "page", "rows": 1000, "outcome": "saved" }]);
    for share in ["rain", "open"] {
        let receipts = json!({ "kind": "receipts", "to": src, "share": share, "subscription": "s", "items": items });
        post.world
            .spy()
            .report(&format!("nobody.receipt.{src}.{share}"), receipts);
    }
    let claimed = post
        .console
        .wait_for("/totals?node=nobody", |all| all[0].is_object());
    assert_eq!(
        (&claimed[0]["share"], &claimed[1]),
        (&json!(format!("{src}.open")), &Value::Null)
    );

    post.admin(&["disable", &dst]);
    assert!(!finds_the_file(&others, "late"));
    post.admin(&["enable", &dst]);
    assert!(finds_the_file(&others, "late"));

    // The register forgets a withdrawn share when its node passes to another organisation.
    parties.src.reload(&parties.src.config("", ""));
    post.console
        .wait_for("/catalogue", |found| found["entries"] == json!([]));
    post.admin(&["node", &src, "--organisation", "heirs", "--yes"]);
    assert!(!finds_the_file(&others, "late"));
    assert!(
        finds_the_file(&others, "first-name"),
        "what it has got stays its own"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_stranger_s_word_adds_no_letter_to_a_joined_node_s_totals() {
    let post = Post::new(|_| String::new());
    let dst = post.world.mailbox("dst", "");
    post.enrol(&dst, "others");
    let dst = dst.opened();
    post.console
        .wait_for("/members", |all| all.to_string().contains(&dst.address));

    let now = Utc::now();
    let delivered_to = |(node, mailbox): (&str, &str)| {
        let receipt_from = json!({ "node": node, "mailbox": mailbox });
        json!({ "to": mailbox, "stage": "delivered", "at": now, "receipt_from": receipt_from })
    };
    let claims = [
        (&*dst.name, &*dst.address),
        (&*dst.name, "P-TNAXH-TERMINAL0001"),
        ("unjoined", "P-TNAXH-TERMINAL0002"),
    ];
    let steps = claims.map(delivered_to);
    let letter =
        json!({ "id": "claimed", "name": "claimed", "size": 1, "taken_at": now, "steps": steps });
    let trails = json!({ "kind": "trails", "from": "P-PEKXH-BOOKING00000", "letters": [letter] });
    post.world.spy().report("nobody.trails", trails);
    post.console
        .wait_for("/totals?node=unjoined", |all| all[0]["letters"] == 1);
    assert_eq!(
        post.console.get(&format!("/totals?node={}", dst.name)),
        json!([])
    );
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_receiver_that_has_lost_its_state_is_told_to_join_again_and_its_producer_sees_the_gap() {
    let mut post = Post::new(|_| String::new());
    let mut parties = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let [owners, others, strangers] =
        ["owners", "others", "strangers"].map(|name| post.operator_of(name));
    let dst = parties.dst.name.clone();
    owners.wait_for(&format!("/totals?node={dst}"), |all| all[0].is_object());
    parties.dst.stop();
    std::fs::remove_dir_all(parties.dst.home.join("state")).unwrap();
    parties.dst.start();
    parties.dst.wait_status("the advice", |status| {
        status["problems"]
            .to_string()
            .contains(&format!("towpath admin rekey {dst}"))
    });
    parties.dst.stop();
    parties
        .dst
        .run(&["join", &post.admin(&["rekey", &dst])])
        .expect(0, "has joined");
    parties.dst.start();

    let each_sees_its_part = |post: &Post| {
        let gap = |one: &Console| {
            post.as_seen_with(one)
                .wait_for("/gaps", |gaps| gaps["lost"][0]["node"] == dst)["lost"][0]
                .clone()
        };
        assert_ne!(gap(&others)["cause"], "");
        assert_eq!(gap(&owners)["cause"], "");
        assert_eq!(
            post.as_seen_with(&strangers).get("/gaps")["lost"],
            json!([])
        );
    };
    each_sees_its_part(&post);
    post.start_with_a_new_ledger();
    each_sees_its_part(&post);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_producer_learns_that_a_foreign_receiver_fails_but_not_why() {
    let post = Post::new(|_| String::new());
    let parties = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    only_the_receiver_s_organisation_learns_why(&post, &parties);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn an_open_share_s_producer_does_not_learn_why_either() {
    let post = Post::new(|_| String::new());
    let parties = Parties::new(&post.world, "", "").joined(&post);
    parties.to.wait_for(ALL, &["first-row-value"]);
    only_the_receiver_s_organisation_learns_why(&post, &parties);
}

fn only_the_receiver_s_organisation_learns_why(post: &Post, parties: &Parties) {
    // `tail` shows all that the producer's keys open.
    let tail = Process::spawn(
        &parties.src.home,
        "tail",
        &["towpath", "tail", "--json", &parties.src.name],
    );
    tail.wait_for("listening");
    parties.to.run("CREATE UNIQUE INDEX private_rule ON t (v)");
    parties
        .from
        .run("INSERT INTO t VALUES (2, 'first-row-value')");
    let failure = |status: &Value| {
        let shares = status["shares"].as_array().unwrap();
        shares.iter().find_map(|share| {
            share["subscribers"][0]["last_failure"]
                .as_str()
                .map(str::to_owned)
        })
    };
    let status = parties
        .src
        .wait_status("the failure", |status| failure(status).is_some());
    assert_eq!(
        failure(&status).unwrap(),
        "only its own organisation can see why"
    );
    let opened = tail.wait_for("reason");
    assert!(!opened.contains("UNIQUE constraint"), "{opened}");

    let others = post.operator_of("others");
    others.wait_for("/exceptions", |all| {
        all.to_string().contains("UNIQUE constraint")
    });
    let totals = others.get(&format!("/totals?node={}", parties.dst.name));
    let failures = totals
        .as_array()
        .unwrap()
        .iter()
        .map(|total| total["failures"].as_u64().unwrap());
    assert_eq!(failures.sum::<u64>(), 1);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_revoked_receiver_is_not_shown_as_waiting() {
    let post = Post::new(|_| String::new());
    let parties = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    [&parties.grid, &parties.rain]
        .iter()
        .for_each(|share| drop(post.admin(&["revoke", share, &parties.dst.name])));
    wait_states(&parties.dst, &["unapproved"; 2]);
    parties.src.out().write("late", "1");
    let found = post.console.wait_for("/transfers?text=late", |found| {
        found["items"][0]["lacking"][0]["why"] == "It is not approved for this share now."
    });
    assert_eq!(found["items"][0]["lacking"][0]["state"], "no receipt");
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL: run tests/run"]
fn a_receipt_that_is_dated_back_to_when_its_share_was_open_is_not_recorded() {
    let post = Post::new(|_| String::new());
    let parties = Parties::new(&post.world, "", "").joined(&post);
    let (src, while_open) = (&parties.src.name, Utc::now());
    parties
        .src
        .reload(&parties.src.config(&sharing(LIVELY, APPROVED), ""));
    post.wait_request(&parties.grid, &parties.dst, "awaiting approval");

    // The receipt for the open share shows that the one before it has been read.
    let items =
        json!([{ "seq": 1, "table": "t", "from": "page", "rows": 1000, "outcome": "saved" }]);
    for share in ["grid", "open"] {
        let receipts = json!({
            "kind": "receipts", "sent_at": while_open, "to": src, "share": share, "subscription": "s", "items": items,
        });
        post.world
            .spy()
            .report(&format!("nobody.receipt.{src}.{share}"), receipts);
    }
    let claimed = post
        .console
        .wait_for("/totals?node=nobody", |all| all[0].is_object());
    assert_eq!(
        (&claimed[0]["share"], &claimed[1]),
        (&json!(format!("{src}.open")), &Value::Null)
    );
}

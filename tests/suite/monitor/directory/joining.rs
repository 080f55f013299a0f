//! Tokens, keys, addresses and route tables.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_token_serves_one_node_once_and_for_a_time_and_is_shown_nowhere() {
    let post = Post::new(|_| String::new());
    let (a, b) = (post.world.node("a", ""), post.world.node("b", ""));
    let token = post.admin(&[
        "invite",
        &a.name,
        "--organisation",
        "met",
        "--groups",
        "offices",
    ]);
    let late = post.admin(&["invite", &b.name, "--valid-for", "1ms"]);
    a.run(&["join", &token[..token.len() / 2]])
        .expect(2, "token");
    b.run(&["join", &token]).expect(1, "ask for its own");
    b.run(&["join", &late]).expect(1, "expired");
    a.run(&["join", &token]).expect(0, "of met has joined");
    assert_eq!(
        a.home
            .join("state/identity")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    post.monitor
        .run(&["admin", "invite", &a.name])
        .expect(2, "has joined already");

    let twin = post.world.node("twin", "");
    twin.folder("")
        .write("towpath.toml", a.folder("").read("towpath.toml"));
    twin.run(&["join", &token]).expect(1, "used");
    let a = a.started();
    a.wait_well("joined, for met");
    let shown = [
        post.admin(&["list", "nodes", "--json"]),
        post.admin(&["list", "audit"]),
        post.monitor.process().log(),
    ];
    assert!(
        shown[0].contains("offices") && shown[1].contains("joined"),
        "{shown:?}"
    );
    assert!(!shown.concat().contains(&token[token.len() - 20..]));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_node_keeps_its_approvals_through_new_keys_and_a_pause_but_not_its_removal() {
    let post = Post::new(|_| String::new());
    let mut two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let keys = two.dst.folder("state").read("identity");
    two.dst.stop();
    two.write(2);
    two.dst
        .run(&["join", &post.admin(&["rekey", &two.dst.name])])
        .expect(0, "has joined");
    assert_ne!(two.dst.folder("state").read("identity"), keys);
    two.dst.start();
    two.assert_flowing(3);
    two.dst.tray("IN").wait_for("letter-2", "letter-content");

    post.admin(&["disable", &two.dst.name, "--yes"]);
    two.dst.wait_problem("disabled");
    let status = two.dst.wait_status("a halt", |status| {
        status["subscriptions"][0]["state"] == "halted"
    });
    assert_eq!(
        status["subscriptions"][0]["problems_coded"][0]["code"],
        "subscriber-disabled"
    );
    let said = two.dst.run(&["status"]).out;
    assert!(
        said.contains("ask an admin of the monitor to enable it")
            && !said.contains("awaiting approval"),
        "{said}"
    );
    let version = two.dst.status()["directory"]["version"].clone();
    two.src.wait_status("that directory", |status| {
        status["directory"]["version"] == version
    });
    two.write(4);
    assert!(two.src.wait_err("letter-4").contains("disabled") && !two.dst.inbox().has("large-4"));
    assert_eq!(
        two.src.status()["shares"][0]["subscribers"][0]["node"],
        two.dst.name,
        "what is held stays"
    );
    post.admin(&["enable", &two.dst.name]);
    two.dst.inbox().wait_to_equal(&two.src.out());
    two.assert_flowing(5);

    post.admin(&["remove", &two.dst.name, "--yes"]);
    two.src.wait_status("no subscriber", |status| {
        status["shares"][0]["subscribers"] == json!([])
    });
    post.monitor
        .run(&["admin", "approve", &two.grid, &two.dst.name])
        .expect(2, "has no right");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_alias_has_one_owner_and_a_route_table_can_be_the_monitor_s() {
    let post = Post::new(|_| String::new());
    let alias = format!("aliases = ['{}']", post.world.alias(1));
    let [a, b, mut c] = [
        ("a", "central_routes = 'hub'"),
        ("b", &alias),
        ("c", &alias),
    ]
    .map(|(role, keys)| post.world.mailbox(role, keys));
    [&a, &b, &c].iter().for_each(|one| post.enrol(one, "cargo"));
    let b = b.opened();
    c.start();
    c.wait_problem(&b.name);

    let (csv, message) = (
        format!("type;final;to\nFSU;TNA;{}\n", post.world.alias(1)),
        "FSU/15\n999-10000045PEKTNA/T1K3\n",
    );
    let tried = post.console.post(
        "/routes/try",
        json!({ "csv": csv, "from": a.address, "message": message }),
    );
    assert_eq!(tried["to"], json!([post.world.alias(1)]));
    let set = |csv: &str| {
        post.console.call(
            "POST",
            "/directory",
            json!({ "do": "set-routes", "name": "hub", "csv": csv }),
        )
    };
    set("type,to\nFSU,NOBODY").expect(400, "line 2");
    set(&csv).expect(200, "");
    let a = a.opened();
    a.drop_off("status.txt", message);
    b.tray("IN").wait_for("status.txt", message);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_join_that_crashes_after_the_answer_can_be_repeated_with_its_token() {
    let post = Post::new(|_| String::new());
    let node = post.world.node("a", "");
    let token = post.admin(&["invite", &node.name, "--organisation", "met"]);
    let doomed = [
        "env",
        "TOWPATH_CRASH_AT=enrolled",
        "towpath",
        "join",
        &token,
    ];
    let mut first = Process::spawn(&node.home, "join.log", &doomed);
    assert_eq!(
        std::os::unix::process::ExitStatusExt::signal(&first.wait()),
        Some(9),
        "{}",
        first.log()
    );
    node.run(&["join", &token]).expect(0, "of met has joined");
    node.started().wait_well("joined, for met");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_audit_log_has_a_token_s_end_in_the_monitor_s_zone() {
    let post = Post::new(|_| String::new());
    post.admin(&["invite", "newcomer"]);
    let lines = post.console.get("/audit?node=newcomer");
    let invited_at: chrono::DateTime<Utc> = lines[0]["at"].as_str().unwrap().parse().unwrap();
    // A day later, and eight hours ahead of UTC.
    let end = (invited_at + chrono::TimeDelta::hours(32))
        .format("%F %T")
        .to_string();
    assert!(
        lines[0]["detail"].as_str().unwrap().contains(&end),
        "{lines}"
    );
}

//! The catalogue, rights and requests.

use super::*;

fn change(console: &Console, action: &str, share: &str, node: &Node) -> Response {
    console.call(
        "POST",
        "/directory",
        json!({ "do": action, "share": share, "node": node.name, "reason": "say what for" }),
    )
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn only_the_owner_s_operators_decide_and_both_sides_see_the_history() {
    let post = Post::new(|_| String::new());
    let two = Parties::new(&post.world, "", APPROVED).joined(&post);
    let [owners, others, strangers] =
        ["owners", "others", "strangers"].map(|name| post.operator_of(name));
    post.wait_request(&two.grid, &two.dst, "awaiting approval");
    wait_states(&two.dst, &["awaiting_approval"; 2]);
    assert!(
        two.dst.run(&["status"]).out.contains("awaiting approval")
            && !two.dst.inbox().has("first-folder")
    );

    for caller in [
        &others,
        &strangers,
        &Console::with_role(&post.monitor, "viewer"),
    ] {
        change(caller, "approve", &two.grid, &two.dst).expect(403, "");
    }
    for action in ["invite", "rekey", "disable", "remove"] {
        change(&owners, action, &two.grid, &two.dst).expect(403, "admin");
    }
    let parked = format!("/nodes/{}/parked", two.dst.name);
    owners
        .call("GET", &parked, Value::Null)
        .expect(404, "has no node");
    owners
        .call("POST", &parked.replace("parked", "retry"), json!({}))
        .expect(404, "has no node");
    assert_eq!(others.get(&parked), json!([]));
    change(&owners, "return", &two.grid, &two.dst).expect(200, "");
    two.dst
        .wait_problem("its request is returned: say what for");
    change(&owners, "request", &two.grid, &two.dst).expect(403, "");
    change(&others, "request", &two.grid, &two.dst).expect(200, "");
    change(&owners, "approve", &two.grid, &two.dst).expect(200, "");
    two.dst.inbox().wait_to_equal(&two.src.out());

    let history = |console: &Console| {
        console.get(&format!("/audit?share={}&node={}", two.grid, two.dst.name))
    };
    assert_eq!(
        (
            history(&owners).as_array().unwrap().len(),
            history(&strangers)
        ),
        (4, json!([]))
    );
    assert_eq!(
        (history(&others), strangers.get("/requests")),
        (history(&owners), json!([]))
    );
    two.dst.run(&["catalog", "grid"]).expect(0, "say what for");

    let (spy, queue) = (post.world.spy(), format!("Q.{}.{}", two.grid, two.dst.name));
    assert!(spy.depth(&queue).is_some());
    change(&others, "withdraw", &two.grid, &two.dst).expect(200, "");
    until("its queue to go", || spy.depth(&queue).is_none());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_catalogue_is_searched_and_narrowing_a_right_ends_subscriptions_once_confirmed() {
    let post = Post::new(|_| String::new());
    let two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let found = |words: &[&str]| {
        let all = two
            .dst
            .run(&[&["catalog", "--json"], words].concat())
            .json();
        Vec::from_iter(
            all.as_array()
                .unwrap()
                .iter()
                .map(|one| one["share"].as_str().unwrap().to_owned()),
        )
    };
    for words in [
        &["雷达"][..],
        &["RADAR", "mosaic"],
        &["--category", "weather"],
    ] {
        assert_eq!(found(words), [two.grid.as_str()], "{words:?}");
    }
    assert_eq!(
        (
            found(&["--node", &two.src.name]).len(),
            found(&["--until", "2001-01-01"]).len()
        ),
        (2, 0)
    );
    two.dst.run(&["catalog", "rain"]).expect(0, "table t: id");
    post.admin(&["describe", &two.rain, "--metadata", "unit=millimetres"]);
    assert_eq!(found(&["millimetres"]), [two.rain.as_str()]);
    post.monitor
        .run(&["admin", "add-category", "a/b/c/d/e/f/g/h/i"])
        .expect(2, "categor");

    let narrow = [
        "admin", "disallow", "--nodes", "@all", "--shares", &two.grid, &two.rain,
    ];
    post.monitor
        .run(&narrow)
        .expect(1, &format!("would end: {} for {}", two.grid, two.dst.name));
    two.assert_flowing(2);
    post.monitor
        .run(&[&narrow[..], &["--yes"]].concat())
        .expect(0, "ended");
    two.assert_stopped(3);
    assert_eq!(
        (
            found(&[]).len(),
            post.operator_of("others").get("/catalogue")["entries"].clone()
        ),
        (0, json!([]))
    );

    post.admin(&["node", &two.dst.name, "--groups", "offices"]);
    post.admin(&["describe", &two.rain, "--groups", "gauges"]);
    post.admin(&["allow", "--nodes", "@offices", "--shares", "@gauges"]);
    assert_eq!(found(&[]), [two.rain.as_str()]);
    assert!(post.admin(&["list", "audit"]).contains("right taken"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn approved_data_flows_without_the_monitor_and_a_withdrawn_share_pages() {
    let mut post = Post::new(|_| String::new());
    let mut two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    post.monitor.stop();
    two.assert_flowing(2);
    for node in [&mut two.src, &mut two.dst] {
        node.kill();
        node.start();
    }
    two.assert_flowing(3);

    post.start_again();
    let config = String::from_utf8(two.dst.folder("").read("towpath.toml")).unwrap();
    let paging = config.replace("[health]", "[health]\nnotify = ['hook']")
        + &post.providers.channel("hook", "");
    two.dst.stop();
    two.dst.folder("").write("towpath.toml", paging);
    two.dst.start();
    two.src.reload(&two.src.config(LIVELY, ""));
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| drop(post.providers.wait_for("hook", 1, share)));
    two.dst.wait_problem("is no longer published");
    assert_eq!(
        post.console.wait_alert("subscription_ended")["node"],
        two.dst.name
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_monitor_from_an_old_backup_does_not_undo_a_revocation() {
    let mut post = Post::new(|_| String::new());
    let two = Parties::new(&post.world, "", APPROVED)
        .joined(&post)
        .approved(&post);
    let home = post.monitor.home.clone();
    let shell = |script| {
        assert!(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&home)
                .status()
                .unwrap()
                .success()
        )
    };
    post.monitor.stop();
    shell("cp -a state backup");
    post.start_again();
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| drop(post.admin(&["revoke", share, &two.dst.name])));
    two.assert_stopped(2);

    post.monitor.stop();
    shell("rm -r state; mv backup state");
    post.start_again();
    post.wait_request(&two.grid, &two.dst, "revoked");
    two.assert_stopped(3);
    [&two.grid, &two.rain]
        .iter()
        .for_each(|share| drop(post.admin(&["approve", share, &two.dst.name])));
    two.assert_flowing(4);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn unsubscribing_removes_the_queue_and_releases_what_was_held() {
    let post = Post::new(|_| String::new());
    let (src, dst) = (
        post.world
            .producer("", &format!("{APPROVED}\nhold = '24h'")),
        post.world.subscriber("dst", ""),
    );
    [&src, &dst].iter().for_each(|node| post.enrol(node, "met"));
    let (src, mut dst, grid) = (
        src.started(),
        dst.started(),
        format!("{}.grid", post.world.name("src")),
    );
    post.approve(&grid, &dst);
    src.out().write("first", "x");
    dst.inbox().wait_for("first", "x");
    src.wait_status("its subscriber", |status| {
        status["shares"][0]["subscribers"][0].is_object()
    });
    dst.stop();
    src.out().write("held", noise(1, MIB));
    src.out().write("held-too", noise(2, MIB));
    src.wait_status("the spool", |status| {
        status["shares"][0]["held"].as_u64() >= Some(2)
    });

    dst.configure("");
    dst.start();
    post.wait_request(&grid, &dst, "withdrawn");
    src.wait_status("an empty spool", |status| status["shares"][0]["held"] == 0);
    let (spy, queue) = (post.world.spy(), format!("Q.{grid}.{}", dst.name));
    until("its queue to go", || spy.depth(&queue).is_none());
}

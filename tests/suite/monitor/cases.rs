//! What has failed the users of other alerting systems.

use super::*;

const TO_ROBOT: &str = "notify = { minor = ['robot'], major = ['robot'], critical = ['robot'] }\n";

fn with_robot(keys: &str) -> Post {
    Post::new(|providers| format!("{TO_ROBOT}{keys}{}", providers.channel("robot", "")))
}

fn wecom_error(code: i64) -> (u16, Value) {
    (200, json!({ "errcode": code, "errmsg": "no" }))
}

/// The outcomes of the tries by one channel, oldest first.
fn outcomes(post: &Post, channel: &str, count: usize) -> Vec<String> {
    let of_channel = |pages: &Value| {
        let own = pages
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .filter(|page| page["channel"] == channel);
        Vec::from_iter(own.map(|page| {
            format!(
                "{} {}",
                page["outcome"].as_str().unwrap(),
                page["error"].as_str().unwrap_or_default()
            )
        }))
    };
    of_channel(
        &post
            .console
            .wait_for("/pages", |pages| of_channel(pages).len() >= count),
    )
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_01_500_failed_transfers_are_one_page_with_a_count_and_a_link() {
    let mut post = with_robot("");
    let (src, dst, proxy) = post
        .world
        .proxied_pair(LIVELY, &format!("retry_for = '1s'\n{LIVELY}"));
    proxy.set(Behaviour::Serve(b"an error page".into()));
    // So that the count in the page does not depend on how quick this machine is.
    post.monitor.stop();
    let name = |n| format!("{0}/{0}{n}.grb2", "江西省气象台数值预报产品".repeat(6));
    (0..500).for_each(|n| src.out().write(name(n), noise(n, 17 * KIB)));
    dst.wait_status("all to be parked", |status| {
        status["subscriptions"][0]["parked"] == 500
    });
    let spy = post.world.spy();
    let queue = format!("Q.status.{}._alerts", post.monitor.name);
    let waiting = spy.depth(&queue).unwrap();
    until("more reports", || spy.depth(&queue).unwrap() > waiting + 12);
    post.start_again();

    let page = post
        .providers
        .expect("robot", &["500 failed and parked"])
        .remove(0);
    assert!(
        page.len() <= 2048 && page.contains("江西省") && page.ends_with("/alerts/1"),
        "{page}"
    );
    dst.run(&["parked", "drop", "--all"]).expect(0, "500");
    post.providers
        .expect("robot", &["500 failed", "[Recovered]"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_01_500_alerts_at_once_are_one_page_and_stragglers_wait() {
    let post = with_robot(&format!("group_for = '1h'\n{}", disk_rule("")));
    let feed = |n| json!({ "name": "all", "from": format!("branch-{n}.grid"), "parked": 1, "problems": ["江西省气象台".repeat(40)] });
    let nodes = post.stand_in();
    nodes.health(
        "centre",
        0,
        json!({ "subscriptions": Vec::from_iter((0..500).map(feed)) }),
    );
    let page = post
        .providers
        .expect("robot", &["500 in trouble"])
        .remove(0);
    assert!(
        page.len() <= 2048 && page.contains("more\nhttp") && page.ends_with("/alerts"),
        "{page}"
    );

    nodes.health("other", 0, json!({ "subscriptions": [feed(0)] }));
    nodes.disk("jx", 0, 99);
    post.providers
        .expect("robot", &["500 in trouble", "2 in trouble\n[Critical] jx"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_02_an_error_under_200_or_a_rejected_recipient_is_a_failure() {
    let post = Post::new(|providers| {
        let channels = [
            providers.channel("robot", ""),
            providers.channel("app", "to = ['Stranger', 'known']\nfallback = 'hook'"),
            providers.channel("aliyun", "to = '+8613800000000'\nfallback = 'twilio'"),
            providers.channel("twilio", ""),
            providers.channel("hook", ""),
        ];
        format!(
            "notify.critical = ['robot', 'app', 'aliyun']\n{}{}",
            disk_rule(""),
            channels.concat()
        )
    });
    post.providers
        .script("robot", [wecom_error(-1), (200, json!({ "errmsg": "ok" }))]);
    post.providers.script(
        "aliyun",
        [(
            200,
            json!({ "Code": "isv.BUSINESS_LIMIT_CONTROL", "Message": "capped" }),
        )],
    );
    post.providers.script(
        "twilio",
        [(429, json!({ "code": 20429, "message": "slow down" }))],
    );
    post.stand_in().disk("jx", 0, 99);

    post.providers.expect("robot", &["99% full"]);
    let lacking = "retrying the provider answered 200 OK, without the expected result";
    assert_eq!(
        outcomes(&post, "robot", 3),
        ["retrying error -1: WeCom is busy", lacking, "sent "]
    );
    post.providers.expect("app", &["known [Critical]"]);
    post.providers.expect("hook", &["99% full"]);
    assert!(
        outcomes(&post, "app", 2)
            .iter()
            .any(|outcome| outcome.starts_with("fell_back the user is unknown"))
    );
    post.providers
        .expect("twilio", &["+8613800000000 [Critical]"]);
    assert_eq!(
        outcomes(&post, "aliyun", 1),
        ["fell_back isv.BUSINESS_LIMIT_CONTROL: capped"]
    );
    post.monitor.wait_problem("channel app failed for Stranger");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_03_alerts_that_wait_for_a_rate_limit_merge_and_none_is_lost() {
    let post = Post::new(|providers| {
        format!(
            "{TO_ROBOT}{}{}",
            disk_rule(""),
            providers.channel("robot", "rate = '20/3s'")
        )
    });
    let nodes = post.stand_in();
    post.providers.script("robot", [wecom_error(45009)]);
    nodes.disk("a", 0, 99);
    assert_eq!(
        outcomes(&post, "robot", 1)[0],
        "retrying error 45009: too many messages"
    );
    post.providers.expect("robot", &["] a:"]);

    // Its own limit holds the next ones back, until that is lifted.
    let limited = |rate| {
        monitoring(&format!(
            "{TO_ROBOT}{}{}",
            disk_rule(""),
            post.providers.channel("robot", rate)
        ))
    };
    post.monitor.reload(&limited("rate = '1/h'"));
    for (id, node) in [(2, "b"), (3, "c"), (4, "d")] {
        nodes.disk(node, 0, 99);
        post.console
            .wait_for(&format!("/alerts/{id}"), |alert| alert["node"] == node);
    }
    let state = Database::at(&post.monitor.home.join("state/state.db"));
    state.wait_for(
        "SELECT sum(json_array_length(payload->'news')) FROM jobs",
        &["3"],
    );
    post.monitor.reload(&limited(""));
    let merged = post
        .providers
        .expect("robot", &["] a:", "3 in trouble"])
        .remove(1);
    assert!(
        ["] b:", "] c:", "] d:"]
            .iter()
            .all(|node| merged.contains(node)),
        "{merged}"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_04_a_revoked_token_is_fetched_again_once() {
    let post = Post::new(|providers| {
        let channels = providers.channel("app", "to = ['u1', 'u2', 'u3']")
            + &providers.channel("wechat", "to = 'openid1'");
        format!("{}{channels}", disk_rule(""))
    });
    let nodes = post.stand_in();
    for (round, percent, level) in [(1, 91, "Major"), (2, 99, "Critical")] {
        nodes.disk("jx", round, percent);
        post.providers.wait_for("app", 3, level);
        post.providers
            .wait_for("wechat", 1, &format!("openid1 jx {level}"));
        assert_eq!(post.providers.revoke_tokens() as i64, 2 * round);
    }
    assert_eq!(outcomes(&post, "app", 6), ["sent "; 6]);
}

#[test]
#[ignore = "needs RabbitMQ and gammu-smsd: run tests/run"]
fn case_05_a_text_that_stays_in_the_outbox_is_noticed_and_goes_another_way() {
    let world = World::apart();
    let modem = Modem::new(&world);
    let channel = modem
        .channel("to = ['+8613800000001', '+8613800000002']\ntimeout = '3s'\nfallback = 'robot'");
    let keys = format!(
        "notify.major = ['hook']\nnotify.critical = ['modem']\n{}{}{channel}",
        disk_rule(""),
        rule("node_problems", "major = 1")
    );
    let post = Post::in_world(world, |providers| {
        keys + &providers.channel("robot", "") + &providers.channel("hook", "")
    });
    post.stand_in().disk("jx", 0, 99);

    assert!(
        outcomes(&post, "modem", 2)
            .iter()
            .all(|outcome| outcome.starts_with("fell_back"))
    );
    post.providers.expect("hook", &["channel modem failed"]);
    post.providers.expect("robot", &["99% full"]);
    assert_eq!(modem.texts("outbox"), [""; 0]);

    let _modem = modem.started();
    until("the test page", || {
        post.monitor.run(&["alert", "test", "modem"]).code == 0
    });
    post.providers
        .expect("hook", &["channel modem failed", "[Recovered]"]);
    post.providers.expect("robot", &["99% full"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_06_a_hovering_value_is_one_alert_and_a_spike_is_none() {
    let post = with_robot(
        &(disk_rule("")
            + &rule(
                "disk_used_percent",
                "node = 'patient'\nminor = 80\nfor = '10m'",
            )),
    );
    let nodes = post.stand_in();
    for (minute, percent) in (0..).step_by(5).zip([50, 99, 50, 85, 86, 50, 81, 82]) {
        nodes.disk("patient", minute, percent);
    }
    nodes.disk("hovering", 0, 80);
    post.providers.expect("robot", &["] hovering"]);
    for (minute, percent) in (1..).zip([79, 81, 78, 80, 77, 82, 70]) {
        nodes.disk("hovering", minute, percent);
    }
    post.providers
        .expect("robot", &["] hovering", "[Recovered] hovering"]);
    assert_eq!(post.console.get("/alerts").as_array().unwrap().len(), 1);

    nodes.disk("patient", 40, 81);
    post.providers
        .expect("robot", &["] hovering", "[Recovered]", "[Minor] patient"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_07_a_silenced_alert_that_has_paged_still_tells_of_its_recovery() {
    let post = with_robot(&disk_rule(""));
    let nodes = post.stand_in();
    nodes.disk("jx", 0, 85);
    post.providers.expect("robot", &["[Minor] jx"]);
    post.console.post(
        "/silences",
        json!({ "metric": "disk_used_percent", "for": "1h", "note": "new disks" }),
    );
    nodes.disk("jx", 1, 99);
    nodes.disk("quiet", 1, 99);
    post.console
        .wait_for("/alerts/2", |alert| alert["state"] == "silenced");
    assert!(post.console.page("/alerts", "en").contains("new disks"));
    nodes.disk("jx", 2, 10);
    post.providers
        .expect("robot", &["[Minor] jx", "[Recovered] jx"]);

    post.console
        .call(
            "DELETE",
            &format!("/silences/{}", post.console.get("/silences")[0]["id"]),
            Value::Null,
        )
        .expect(204, "");
    post.providers.expect(
        "robot",
        &["[Minor] jx", "[Recovered] jx", "[Critical] quiet"],
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_08_a_restart_repeats_nothing_recovers_nothing_and_loses_no_page() {
    let mut post = with_robot(
        &(disk_rule("")
            + &rule("missed_probes", "enabled = false")
            + &rule("missed_probes", "node = 'dead'\ncritical = 1")),
    );
    let nodes = post.stand_in();
    nodes
        .spy
        .report("dead.pulse", json!({ "kind": "pulse", "every_ms": 1000 }));
    post.providers
        .expect("robot", &["dead: the node is silent"]);
    nodes.disk("told", 0, 99);
    outcomes(&post, "robot", 2);
    post.providers.set_down(true);
    nodes.disk("untold", 0, 99);
    until("a try", || post.providers.refused() > 0);

    post.monitor.kill();
    post.providers.set_down(false);
    post.monitor.start_doomed("page-due");
    post.monitor.wait_for_crash();
    post.start_again();
    post.providers
        .expect("robot", &["] dead", "] told", "] untold"]);
    nodes.disk("told", 1, 99);
    nodes.disk("untold", 1, 10);
    post.providers.expect(
        "robot",
        &["] dead", "] told", "] untold", "[Recovered] untold"],
    );
    let open = post.console.get("/alerts?open=true");
    assert_eq!(
        Vec::from_iter(open.as_array().unwrap().iter().map(|alert| &alert["id"])),
        [2, 1]
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_crash_just_after_a_page_is_sent_repeats_only_that_page() {
    let mut post = with_robot(&disk_rule(""));
    let nodes = post.stand_in();
    post.monitor.stop();
    post.monitor.start_doomed("page-sent");
    nodes.disk("full", 0, 99);
    post.monitor.wait_for_crash();
    post.start_again();
    post.providers.expect("robot", &["] full", "] full"]);
    nodes.disk("full", 1, 10);
    post.providers
        .expect("robot", &["] full", "] full", "[Recovered] full"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_09_a_monitor_that_was_down_reads_what_waited_before_it_calls_a_node_silent() {
    let mut post = with_robot(&(disk_rule("") + &rule("missed_probes", "critical = 3")));
    let nodes = post.stand_in();
    let pulse = |node: &str, every_ms: u64| {
        nodes.spy.report(
            &format!("{node}.pulse"),
            json!({ "kind": "pulse", "every_ms": every_ms }),
        )
    };
    for node in ["alive", "dead"] {
        pulse(node, 600_000);
        nodes.disk(node, 0, 10);
    }
    post.console
        .wait_for("/nodes/dead", |node| node["health"]["host"].is_object());
    post.monitor.stop();
    // By its own record, the monitor last heard of both an hour ago, and expects each every few seconds.
    let long_ago = (Utc::now() - TimeDelta::hours(1)).to_rfc3339();
    let age = format!(
        "UPDATE known_nodes SET body = json_set(body, '$.heard_at', '{long_ago}', '$.probe_ms', 2000)"
    );
    Database::at(&post.monitor.home.join("state/state.db")).run(&age);
    (0..2000).for_each(|minute| nodes.disk("busy", minute / 20, if minute == 5 { 99 } else { 10 }));
    pulse("alive", 600_000);

    post.start_again();
    post.providers
        .expect("robot", &["[Critical] dead: the node is silent"]);
    let all = post.console.get("/alerts");
    assert_eq!(
        Vec::from_iter(all.as_array().unwrap().iter().map(|alert| &alert["node"])),
        ["dead", "busy"]
    );
    assert_eq!(all[1]["state"], "recovered");
}

#[test]
fn case_10_check_and_the_console_say_where_nobody_would_be_reached() {
    let post = Post::in_world(World::on("embedded"), |providers| {
        let people = "[[monitor.contact]]\nname = 'chief'\nnodes = 'harbor'\ncritical = ['twilio']\n[[monitor.escalation]]\nafter = '15m'\nto = ['chief']";
        format!(
            "notify = {{ minor = [], major = ['web'], critical = ['dutty'] }}\n{people}\n{}",
            providers.channel("twilio", "")
        )
    });
    let gaps = [
        "Minor alerts reach nobody",
        "Major alerts reach nobody who is not looking",
        "notify.critical names dutty, but there is no such channel",
        "chief cannot be reached by twilio",
        "chief names the node harbor, which has not been heard of",
        "Critical alerts reach nobody when they escalate after 15 min",
    ];
    let (check, page) = (
        post.monitor.run(&["check"]),
        post.console.page("/settings/contacts", "en"),
    );
    for gap in gaps {
        check.expect(1, gap);
        assert!(page.contains(gap), "{gap}");
    }
    post.console.post(
        "/settings/channel",
        json!({ "name": "dutty", "kind": "webhook", "url": format!("{}/hook", post.providers.url) }),
    );
    assert!(!post.monitor.run(&["check"]).out.contains("dutty"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_11_a_hostile_file_name_is_plain_text_in_the_page_the_spreadsheet_and_the_chat() {
    let post = with_robot("");
    let (src, mut dst, proxy) = post.world.proxied_pair(LIVELY, "");
    let keys = format!("via = 'http'\nretry_for = '1s'\n{LIVELY}");
    dst.stop();
    dst.configure(&format!(
        "accept_commands_from = 'mon@'\n{}",
        subscribing(&keys)
    ));
    dst.start();
    dst.wait_in_sync();
    proxy.set(Behaviour::Serve(noise(2, 20 * KIB)));
    let name = "=1+1 <@all> <script>alert(1)<.script>\u{7}";
    src.out().write(name, noise(1, 20 * KIB));
    let chat = post
        .providers
        .expect("robot", &["=1+1 ‹@all› ‹script›"])
        .remove(0);
    assert!(!chat.contains('<'), "{chat}");

    post.console.post(
        "/alerts/1/acknowledge",
        json!({ "note": "=HYPERLINK(\"x\") <b>" }),
    );
    post.console.wait_for("/logs", |found| {
        found["lines"].to_string().contains("script")
    });
    let transfer = post.console.wait_for("/transfers", |found| {
        found["items"][0]["deliveries"][0].is_object()
    });
    for path in [
        "/",
        "/alerts",
        "/alerts/1",
        "/transfers",
        &format!("/transfers/{}", transfer["items"][0]["id"]),
        "/exceptions",
        "/parked",
        "/logs",
        "/pages",
        &format!("/nodes/{}", dst.name),
    ] {
        let page = post.console.page(path, "en");
        assert!(
            page.contains("=1+1") && !page.contains("<script>") && !page.contains("<@all"),
            "{path}: {page}"
        );
    }
    for (format, start) in [("xlsx", ""), ("docx", ""), ("csv", "'")] {
        assert!(
            post.export("transfers", format, "")[1][2]
                .starts_with(&format!("{start}=1+1 <@all> <script>")),
            "{format}"
        );
        assert_eq!(
            post.export("alerts", format, "")[1][8],
            format!("{start}=HYPERLINK(\"x\") <b>")
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_setting_on_a_misspelt_name_fails_check() {
    let post = Post::new(|_| String::new());
    let src = post.world.producer("", "").started();
    post.console
        .wait_for(&format!("/nodes/{}", src.name), |node| {
            node["health"]["shares"][0].is_object()
        });
    let expect = |keys: &str| format!("[[monitor.expect]]\nname = 'e'\nevery = '1h'\n{keys}");
    let cases = [
        (expect("share = 'src@.gird'"), 1, "did you mean src"),
        (
            expect("share = 'src@.radar'"),
            1,
            "which its node does not have",
        ),
        (expect("share = 'scr@.grid'"), 1, "did you mean src"),
        (
            expect("share = 'src@.grid'\ntable = 'rain'"),
            1,
            "cannot have",
        ),
        (
            expect("share = 'src@.grid'\nat = 'scr@'"),
            1,
            "did you mean src",
        ),
        (
            expect("share = 'newcomer.grid'"),
            0,
            "has not been heard of",
        ),
        (
            rule("share_backlog", "subject = 'src@.gird'\nmajor = 1"),
            1,
            "did you mean src",
        ),
        (
            rule("share_backlog", "subject = 'grid'\nmajor = 1"),
            1,
            "did you mean src",
        ),
        (
            rule("backlog", "node = 'scr@'\nmajor = 1"),
            1,
            "did you mean src",
        ),
    ];
    let check = |settings: &str| {
        post.monitor.configure(&monitoring(settings));
        post.monitor.run(&["check"])
    };
    let right = expect("share = 'src@.grid'\n")
        + &rule("share_backlog", "subject = 'src@.grid'\nmajor = 1");
    until("the monitor to have saved what it has heard", || {
        !check(&right).expect(0, "").out.contains(" names ")
    });
    for (settings, code, text) in cases {
        check(&settings).expect(code, text);
    }
}

#[test]
fn a_stopped_program_is_missed_although_another_name_starts_alike() {
    let world = World::on("embedded");
    let [running, stopped] =
        ["north", "south"].map(|end| format!("{}-collector-{end}", world.name("job")));
    std::os::unix::fs::symlink("/bin/cat", world.path(&running)).unwrap();
    let _job = Process::spawn(
        &world.path(""),
        "job.log",
        &[world.path(&running).to_str().unwrap()],
    );
    let config = format!(
        "{LIVELY}processes = ['{running}', '{stopped}']\n[monitor]\nlisten = '127.0.0.1:0'"
    );
    let node = world.node("mon", &config).started();
    let processes = |node: &Value| node["health"]["host"]["processes"].clone();
    let seen = Console::of(&node).wait_for(&format!("/nodes/{}", node.name), |node| {
        processes(node)[0]["running"] == 1
    });
    assert_eq!(processes(&seen)[1]["running"], 0);
}

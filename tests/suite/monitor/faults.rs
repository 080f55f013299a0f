//! Real faults of real nodes: each gives one page on the chosen channels, and then one recovery.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn killing_a_watched_process_pages_once_and_recovers_once() {
    let post = Post::new(|providers| {
        let channels = [
            providers.channel("robot", ""),
            providers.channel("hook", ""),
            providers.channel("aliyun", ""),
        ]
        .concat();
        let contact = "[[monitor.contact]]\nname = '值班'\nphone = '+86 138 0000 0000'\nlanguage = 'zh'\nmajor = ['aliyun']";
        format!(
            "notify = {{ major = ['web', 'robot'], critical = ['hook'] }}\n{contact}\n{channels}"
        )
    });
    let (job, name) = (named_process(&post.world), post.world.name("job"));
    let agent = post
        .world
        .node("host", &format!("{LIVELY}processes = ['job@']"))
        .started();
    let path = format!("/nodes/{}", agent.name);
    let host = post.console.wait_for(&path, |node| {
        node["health"]["host"]["clock_offset_ms"].is_i64()
    })["health"]["host"]
        .clone();
    assert_eq!(
        (
            &host["processes"][0]["running"],
            &host["processes"][0]["zombies"]
        ),
        (&json!(1), &json!(0))
    );
    for measured in [
        &host["processes"][0]["memory"],
        &host["memory_total"],
        &host["cores"],
        &host["disks"][0]["total"],
    ] {
        assert!(measured.as_u64() > Some(0), "{host}");
    }

    // Until its parent reaps it, it is a zombie.
    job.signal(rustix::process::Signal::KILL);
    let page = post
        .providers
        .expect(
            "robot",
            &[&format!("[Major] {}: {name} is not running", agent.name)],
        )
        .remove(0);
    assert!(
        page.ends_with(&format!("{}/alerts/1", post.console.url)),
        "{page}"
    );
    assert_eq!(
        post.console.get(&path)["health"]["host"]["processes"][0]["zombies"],
        1
    );
    drop(job);
    let _job = named_process(&post.world);
    post.providers.expect("robot", &["[Major]", "[Recovered]"]);
    post.providers.expect(
        "aliyun",
        &[
            &format!("+8613800000000 {} 重要 {name} 未运行", agent.name),
            "已恢复",
        ],
    );
    assert_eq!(post.providers.taken("hook"), [""; 0]);
    let alert = post.console.wait_for("/alerts/1", |alert| {
        alert["pages"].as_array().unwrap().len() == 6
    });
    assert_eq!(alert["state"], "recovered");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn killing_a_node_pages_once_and_explains_what_it_holds_up() {
    let post = Post::new(|providers| {
        let office = "[[monitor.contact]]\nname = 'office'\nnodes = ['dst@']\nmajor = ['hook']\ncritical = ['hook']";
        let rules = rule("missed_probes", "critical = 10")
            + &rule("subscription_stalled", "major = 1\nfor = '12s'");
        format!(
            "notify.major = ['robot']\nnotify.critical = ['robot']\n{office}\n{rules}{}{}",
            providers.channel("robot", ""),
            providers.channel("hook", "")
        )
    });
    let mut src = post.world.producer("", LIVELY).started();
    let dst = post.world.subscriber("dst", LIVELY).started();
    post.console
        .wait_for(&format!("/nodes/{}", dst.name), |node| {
            node["health"]["subscriptions"][0]["state"] == "in_sync"
        });
    post.console
        .wait_for(&format!("/nodes/{}", src.name), |node| {
            node["health"]["host"].is_object()
        });

    src.kill();
    let silent = format!("[Critical] {}: the node is silent", src.name);
    post.providers.expect("robot", &[&silent]);
    // The office hears nothing of other nodes, so it is told of its own subscription.
    post.providers.expect("hook", &["nothing comes from"]);
    assert_eq!(
        post.console.wait_alert("subscription_stalled")["state"],
        "suppressed"
    );
    src.start();
    post.providers
        .expect("hook", &["nothing comes from", "[Recovered]"]);
    post.providers.expect("robot", &[&silent, "[Recovered]"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn crossing_each_threshold_pages_once_on_the_channels_of_its_level() {
    let post = Post::new(|providers| {
        let notify = "notify = { minor = ['hook'], major = ['hook', 'robot'], critical = ['hook', 'robot', 'twilio'] }";
        let channels = [
            providers.channel("hook", ""),
            providers.channel("robot", ""),
            providers.channel("twilio", "to = '+15005550001'"),
        ];
        format!(
            "group_for = '1h'\n{notify}\n{}{}",
            rule("process_count", "minor = 2\nmajor = 3\ncritical = 4"),
            channels.concat()
        )
    });
    let mut jobs = vec![named_process(&post.world)];
    let _agent = post
        .world
        .node("host", &format!("{LIVELY}processes = ['job@']"))
        .started();
    let pages = ["[Minor]", "[Major]", "[Critical]", "[Recovered]"];
    for count in 1..=3 {
        jobs.push(named_process(&post.world));
        post.providers.expect("hook", &pages[..count]);
    }
    jobs.truncate(1);
    post.providers.expect("hook", &pages);
    post.providers.expect("robot", &pages[1..]);
    post.providers.expect("twilio", &pages[2..]);
    assert_eq!(post.console.get("/alerts").as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_corrupt_download_pages_once_and_recovers_once() {
    let post = Post::new(|providers| {
        rule("failed_transfers", "major = 1\nfor = '2s'") + &providers.channel("robot", "")
    });
    let (src, dst, proxy) = post.world.proxied_pair(LIVELY, LIVELY);
    proxy.set(Behaviour::Serve(noise(2, 100 * KIB)));
    src.out().write("grid.bin", noise(1, 100 * KIB));
    post.providers.expect("robot", &["its hash differs"]);
    proxy.set(Behaviour::Pass);
    dst.inbox().wait_to_equal(&src.out());
    post.providers
        .expect("robot", &["1 failed from", "[Recovered]"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_parked_download_pages_sender_and_receiver_and_a_retry_from_the_console_recovers() {
    let post = Post::new(|providers| {
        let contact = |name: &str| {
            format!(
                "[[monitor.contact]]\nname = '{name}'\nwecom = '{name}'\nnodes = ['{name}@']\nmajor = ['app']\n"
            )
        };
        let failed = rule("failed_transfers", "major = 1\nfor = '1m'");
        format!(
            "notify.major = ['robot']\n{}{failed}{}{}",
            ["src", "dst", "other"].map(contact).concat(),
            providers.channel("robot", ""),
            providers.channel("app", "")
        )
    });
    let keys = format!("retry_for = '1s'\n{LIVELY}");
    let (src, dst, proxy) = post.world.proxied_pair(LIVELY, &keys);
    proxy.set(Behaviour::Serve(noise(2, 100 * KIB)));
    src.out().write("grid.bin", noise(1, 100 * KIB));
    let page = post
        .providers
        .expect("robot", &["1 failed and parked"])
        .remove(0);
    assert!(page.contains("grid.bin"), "{page}");
    post.providers.wait_for("app", 2, "1 failed and parked");

    proxy.set(Behaviour::Pass);
    let (node, retry) = (
        format!("/nodes/{}", dst.name),
        json!({ "ids": [dst.parked()[0]["id"]] }),
    );
    assert!(
        post.console
            .page("/parked", "en")
            .contains("accept_commands_from")
    );
    post.console
        .call("POST", &format!("{node}/retry"), retry.clone())
        .expect(502, "accept_commands_from");
    dst.reload(&format!(
        "accept_commands_from = ['mon@']\n{}",
        subscribing(&format!("via = 'http'\n{keys}"))
    ));
    assert_eq!(
        post.console.get(&format!("{node}/parked"))[0]["item"],
        "grid.bin"
    );
    assert!(post.console.page("/parked", "en").contains("grid.bin"));
    assert_eq!(
        post.console.post(&format!("{node}/retry"), retry)["changed"],
        1
    );
    dst.inbox().wait_to_equal(&src.out());

    post.providers.expect("robot", &["[Major]", "[Recovered]"]);
    let mut told = Vec::from_iter(
        post.providers
            .wait_for("app", 2, "[Recovered]")
            .iter()
            .map(|page| page[..11].to_owned()),
    );
    told.sort();
    assert_eq!(
        told,
        ["dst [Major]", "dst [Recove", "src [Major]", "src [Recove"]
    );
    let exception = post
        .console
        .wait_for("/exceptions", |all| all[0]["handling"] == "saved")[0]
        .clone();
    assert_eq!(
        (&exception["subject"], &exception["retried_by"]),
        (&json!("grid.bin"), &json!("admin"))
    );
    assert!(
        post.console
            .page(&format!("/transfers/{}", exception["item"]), "en")
            .contains(
                exception["cause"]
                    .as_str()
                    .unwrap()
                    .split('\'')
                    .next()
                    .unwrap()
            )
    );
}

#[test]
#[ignore = "needs RabbitMQ and gammu-smsd: run tests/run"]
fn stopping_the_broker_gives_a_modem_sms_from_the_node_and_from_the_monitor() {
    let rabbit = Rabbit::start(&[]);
    let world = World::on(&rabbit.url);
    let modem = Modem::new(&world).started();
    let channel = modem.channel("to = '+8613800000002'");
    let post = Post::in_world(world, |_| {
        format!("{}{channel}", rule("broker_outage_seconds", "critical = 4"))
    });
    let config = format!(
        "language = 'zh'\n{LIVELY}page_after = '3s'\n{}",
        modem.channel("to = '+8613800000001'")
    );
    let mut node = post.world.node("host", &config).started();
    post.console
        .wait_for(&format!("/nodes/{}", node.name), |node| {
            node["health"]["host"].is_object()
        });

    rabbit.stop();
    modem.wait_sent(&format!(
        "+8613800000001 [紧急] {}: 消息代理已中断",
        node.name
    ));
    modem.wait_sent(&format!(
        "+8613800000002 [Critical] {}: no broker for",
        post.monitor.name
    ));
    post.console
        .send("GET", "/healthz", &[], "")
        .expect(503, "no broker");
    node.process().wait_for("paged modem");
    node.stop();
    node.start();

    rabbit.start_again();
    modem.wait_sent("+8613800000001 [已恢复]");
    assert_eq!(modem.wait_sent("+8613800000002 [Recovered]").len(), 4);
    let outage = post
        .console
        .wait_for(&format!("/exceptions?node={}", node.name), |all| {
            all[0].is_object()
        })[0]
        .clone();
    assert_eq!(
        (&outage["kind"], &outage["handling"]),
        (&json!("outage"), &json!("reconnected"))
    );
    assert!(
        outage["cause"].as_str().unwrap().len() > 10
            && outage["ended_at"].as_str() > outage["at"].as_str(),
        "{outage}"
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_vanished_root_and_a_difference_page_and_the_console_repairs() {
    let post = Post::new(|providers| providers.channel("hook", ""));
    let src = post.world.producer("", LIVELY).started();
    let config = format!(
        "accept_commands_from = 'mon@'\n{}",
        subscribing(&format!("{MIRROR}\n{LIVELY}"))
    );
    let dst = post.world.node("dst", &config).started();
    src.out().write("a", "right");
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_level_with(&src);

    dst.inbox().write("a", "wrong");
    let verify = format!("/nodes/{}/verify", dst.name);
    post.console.post(&verify, json!({}));
    post.providers.expect("hook", &["1 different"]);
    post.console.post(&verify, json!({ "repair": true }));
    post.providers
        .expect("hook", &["1 different", "[Recovered]"]);
    let history = post.console.wait_for("/verifications", |all| {
        all[0]["outcome"] == "repaired" && all[0]["asked_by"] == "admin"
    });
    assert_eq!(
        (&history[1]["outcome"], &history[1]["detail"], &history[2]),
        (&json!("different"), &json!("Different: a"), &Value::Null)
    );
    assert_eq!(dst.inbox().read("a"), b"right");
    post.console
        .post(&verify, json!({ "subscription": "nothing" }));
    post.console
        .wait_for("/verifications", |all| all[0]["outcome"] == "failed");

    src.folder("").rename("out", "away");
    post.providers
        .expect("hook", &["1 different", "[Recovered]", "is halted"]);
    src.folder("").rename("away", "out");
    post.providers.expect(
        "hook",
        &["1 different", "[Recovered]", "is halted", "[Recovered]"],
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn files_that_did_not_come_by_their_time_and_rows_that_stopped_page() {
    // A zone in which it is about noon, so that the day does not change under the test.
    let now = Utc::now();
    let hours = 12 - i64::from(chrono::Timelike::hour(&now));
    let (zone, today) = (
        format!("Etc/GMT{:+}", -hours),
        (now + TimeDelta::hours(hours)).format("%Y%m%d"),
    );
    let post = Post::new(|providers| providers.channel("hook", ""));
    let table = Database::new(&post.world, Engine::Sqlite, "from");
    table.run("CREATE TABLE t (id int PRIMARY KEY)");
    let rain = format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']\n{LIVELY}",
        table.url
    );
    let src = post.world.producer("", &rain);
    src.run(&["capture", "install"]).expect(0, "");
    let src = src.started();
    for name in [
        format!("a_{today}.grb"),
        "b_19990101.grb".into(),
        format!("c_{today}.txt"),
    ] {
        src.out().write(name, "x");
    }
    post.console
        .wait_for("/transfers", |found| found["items"][2].is_object());

    let grid = format!("{}.grid", src.name);
    let grids = json!({ "name": "grids", "share": grid, "files": "*_%Y%m%d.grb", "count": 3, "by": "08:30", "zone": zone });
    post.console.post("/settings/expect", grids);
    post.providers.expect("hook", &["grids: 2 did not come"]);
    src.out()
        .write(format!("a_{today}.grb"), "the same file again");
    src.out().write(format!("deep/B_{today}.GRB"), "x");
    post.console
        .wait_for("/alerts/1", |alert| alert["value"] == 1.0);
    src.out().write(format!("c_{today}.grb"), "x");
    post.providers
        .expect("hook", &["did not come", "[Recovered]"]);

    let rows = json!({ "name": "rain", "share": format!("{}.rain", src.name), "table": "t", "every": "8s", "level": "critical" });
    post.console.post("/settings/expect", rows);
    post.providers.expect(
        "hook",
        &["did not come", "[Recovered]", "rain: nothing for"],
    );
    let mut id = 0;
    until("rows to recover", || {
        id += 1;
        table.run(&format!("INSERT INTO t VALUES ({id})"));
        post.providers.taken("hook").len() > 3
    });
    assert!(post.providers.taken("hook")[3].contains("[Recovered]"));
}

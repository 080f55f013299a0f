//! The pages of nodes, alerts and verifications in Chromium: they show only what is so, and act on what was seen.

use super::*;

fn green(browser: &Browser, region: &str) -> Value {
    browser.run(&format!(
        "return [...document.querySelectorAll('{region} .ok')].map((one) => one.innerText)"
    ))
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn nothing_of_a_silent_node_is_green_even_without_a_rule_and_charts_keep_peaks() {
    let post = Post::new(|_| String::new());
    let nodes = post.stand_in();
    let browser = post.browser_at("/nodes");
    // Of these three samples in a row, at least two are in one stretch of the 6 h chart.
    let first = Utc::now() - TimeDelta::minutes(10);
    for (second, cpu, mount) in [(0, 36.0, "/gone"), (1, 0.2, "/data"), (2, 0.2, "/data")] {
        let processes = Vec::from_iter(
            (1..=7).map(|n| json!({ "name": format!("job{n}"), "running": 1, "cpu_percent": cpu })),
        );
        let disks = [json!({ "mount": mount, "total": 100, "free": 50, "read": 2048 })];
        let at = first + TimeDelta::seconds(second);
        let feed = json!({ "name": "jx.grid", "from": "jx.grid", "state": "in_sync" });
        let host = json!({ "at": at, "processes": processes, "disks": disks });
        let health = json!({ "kind": "health", "version": "0.1.0", "sent_at": at, "host": host, "subscriptions": [feed] });
        nodes.spy.report("quay.health", health);
    }
    post.console
        .wait_for("/nodes/quay/history?range=6h", |history| {
            let hosts = history["hosts"].as_array().unwrap();
            hosts
                .iter()
                .any(|host| host["processes"][0]["cpu_percent"] == 36.0)
                && hosts
                    .iter()
                    .any(|host| host["disks"][0]["mount"] == "/data")
        });
    browser.open(&format!("{}/nodes/quay?range=6h", post.console.url));
    for legend in ["job7: 0.2%", "/gone: –", "Disk reads /data: 2 KiB/s"] {
        browser.wait_for("#node .charts", legend);
    }
    assert!(
        browser
            .run("return document.querySelector('#node .charts').textContent")
            .to_string()
            .contains("job7 36%")
    );
    assert!(green(&browser, "#node").to_string().contains("in sync"));

    nodes
        .spy
        .report("quay.pulse", json!({ "kind": "pulse", "every_ms": 1000 }));
    post.console
        .wait_for("/nodes/quay", |node| node["state"] == "silent");
    browser.wait_for("#node .notice", "What follows is its last report");
    browser.wait_for("#node .charts", "job7: –");
    assert_eq!(green(&browser, "#node"), json!([]));
    browser.look_over("node");
    browser.open(&format!("{}/verify", post.console.url));
    browser.wait_for("#subscriptions", "silent");
    assert_eq!(green(&browser, "#subscriptions"), json!([]));
    browser.open(&format!("{}/", post.console.url));
    browser.wait_for("#tiles", "1 / 2");
    assert_eq!(green(&browser, "main"), json!([]));
    browser.look_over("overview");
    let metrics = post
        .console
        .send("GET", "/metrics", &[], "")
        .expect(200, "towpath_node_silent_seconds{node=\"quay\"}");
    assert!(!metrics.text().contains("towpath_lag_seconds"));

    browser.open(&format!("{}/nodes/quay", post.console.url));
    browser.click("#forget button");
    browser.confirm("Forget the node quay?");
    post.console
        .wait_for("/nodes", |all| all.as_array().unwrap().len() == 1);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn an_alert_is_acknowledged_as_it_was_seen_silenced_by_its_share_and_does_not_recover_by_an_edit() {
    let post = Post::new(|providers| providers.channel("hook", ""));
    let nodes = post.stand_in();
    let lag = |minute, seconds: u64| {
        let feed = json!({ "name": "copy", "from": "jx.grid", "state": "syncing", "lag_seconds": seconds });
        nodes.health("quay", minute, json!({ "subscriptions": [feed] }));
    };
    lag(0, 2000);
    post.providers.expect("hook", &["[Major]"]);
    let id = post.console.wait_alert("lag_seconds")["id"].clone();
    let browser = post.browser_at(&format!("/alerts?node={}", post.monitor.name));
    browser.wait_for("#history", "Nothing matches");
    browser.wait_for("#alerts", "copy/jx.grid is 33 min behind");

    browser.click("#alerts button");
    browser.wait_for("#acknowledge h2", "quay · copy/jx.grid is 33 min behind");
    lag(1, 9000);
    post.providers.expect("hook", &["[Major]", "[Critical]"]);
    browser.write("#acknowledge [name=note]", "first note\n");
    browser.wait_for("#acknowledge output", "has risen to Critical");
    browser.open(&format!("{}/alerts", post.console.url));
    browser.click("#alerts button");
    browser.write("#acknowledge [name=note]", "first note\n");
    browser.wait_for("#alerts", "acknowledged");
    post.console
        .post(&format!("/alerts/{id}/acknowledge"), json!({}));
    assert_eq!(
        post.console.get(&format!("/alerts/{id}"))["acknowledged"]["note"],
        "first note"
    );

    post.console.post(
        "/settings/rule",
        json!({ "metric": "lag_seconds", "major": "5h" }),
    );
    post.providers
        .expect("hook", &["[Major]", "[Critical]", "[No longer watched]"]);
    browser.wait_for("#history", "no longer watched");
    browser.wait_for("#toasts", "no longer watched");
    assert_eq!(
        browser.run("return document.querySelector('#toasts a.ok')"),
        Value::Null
    );

    lag(2, 90_000);
    post.console.post(
        "/settings/expect",
        json!({ "name": "grids", "share": "jx.grid", "at": "quay", "every": "1s" }),
    );
    post.console.wait_alert("quiet_seconds");
    browser.set_language("zh");
    browser.click(".head [data-open=silence]");
    browser.write("#silence [name=subject]", "jx.gird");
    browser.write("#silence [name=for]", "很久\n");
    browser.wait_for_mistake("#silence", "for", "持续时长");
    browser.write("#silence [name=for]", "2小时\n");
    browser.decline("没有名为“jx.gird”的对象");
    browser.write("#silence [name=subject]", "jx.grid\n");
    browser.wait_for("#silences", "jx.grid");
    let open = post.console.get("/alerts?open=true");
    assert_eq!([&open[0]["state"], &open[1]["state"]], ["silenced"; 2]);
    browser.look_over("alerts");

    browser.click("#silences button");
    browser.wait_for("#toasts", "The silence on jx.grid has ended");
    let audit = post.console.get("/audit").to_string();
    for action in [
        "alert acknowledged",
        "first note",
        "silence added",
        "silence ended",
    ] {
        assert!(audit.contains(action), "{action} is not in {audit}");
    }
    browser.open(&format!("{}/alerts/{id}", post.console.url));
    browser.look_over("alert");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_repair_shows_what_it_will_delete_and_touches_one_share() {
    let post = Post::new(|_| String::new());
    let world = &post.world;
    let from = Database::new(world, Engine::Sqlite, "from");
    let to = Database::new(world, Engine::Sqlite, "to");
    let mut shares = String::new();
    for table in ["north", "south"] {
        for database in [&from, &to] {
            database.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY)"));
        }
        from.run(&format!("INSERT INTO {table} VALUES (0)"));
        shares += &format!(
            "[[share]]\nname = '{table}'\ndatabase = '{}'\ntables = ['{table}']\n",
            from.url
        );
    }
    let outbox = Folder {
        path: world.path("out"),
    };
    let inbox = Folder {
        path: world.path("in"),
    };
    outbox.write("a.txt", "text");
    let papers = format!(
        "listen = '127.0.0.1:0'\n[[share]]\nname = 'papers'\npath = '{}'",
        outbox.path.display()
    );
    let _archive = world.node("archive", &papers).started();
    let src = world.node("src", &shares);
    src.run(&["capture", "install"]).expect(0, "");
    let src = src.started();
    let subscription = format!(
        "[[subscribe]]\nname = 'all'\nfrom = 'src@.*'\nmode = 'mirror'\ndatabase = '{}'",
        to.url
    );
    let folder = format!(
        "[[subscribe]]\nname = 'papers'\nfrom = 'archive@.papers'\nmode = 'mirror'\npath = '{}'",
        inbox.path.display()
    );
    let subscription = format!("{subscription}\n{folder}");
    let dst = world
        .node(
            "dst",
            &format!("accept_commands_from = 'mon@'\n{LIVELY}{subscription}"),
        )
        .started();
    post.console
        .wait_for(&format!("/nodes/{}", dst.name), |node| {
            let feeds = &node["health"]["subscriptions"];
            (0..3).all(|number| feeds[number]["state"] == "in_sync")
        });
    for table in ["north", "south"] {
        let numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400) SELECT i FROM n";
        to.run(&format!("INSERT INTO {table} {numbers}"));
    }
    let count = |table: &str| to.run(&format!("SELECT count(*) FROM {table}"));

    let browser = post.browser_at("/verify");
    let north = format!("[data-id='{} all/{}.north']", dst.name, src.name);
    assert_eq!(
        browser.run("return document.querySelector('[data-do=repair]')"),
        Value::Null
    );
    browser.click(&format!("{north} [data-do=verify]"));
    browser.wait_for("#history", "Show 20 of 400");
    // The row tells of the result as soon as the history does.
    let row = browser
        .run(&format!(
            "return document.querySelector(\"{north}\").innerText"
        ))
        .to_string();
    assert!(
        row.contains("different") && row.contains("400") && !row.contains("never"),
        "{row}"
    );
    browser.click("#history summary");
    browser.wait_for("#history", "Not at the source: north: id = ");
    browser.look_over("verify");
    browser.click(&format!("{north} [data-do=repair]"));
    browser.screenshot("repair");
    browser.decline("It deletes 400 rows that the source does not have:\nnorth: ");
    assert_eq!(count("north"), ["401"]);
    browser.click(&format!("{north} [data-do=repair]"));
    browser.confirm("and 380 more");
    browser.wait_for("#history", "repaired");
    assert_eq!([count("north"), count("south")], [["1"], ["401"]]);
    let audit = post.console.get("/audit").to_string();
    assert!(
        audit.contains("verification ordered") && audit.contains("repair ordered"),
        "{audit}"
    );

    // The health of a node that has not joined is not sealed, so it quotes no row.
    dst.run(&["verify", &format!("all/{}.south", src.name)])
        .expect(1, "400 differences");
    browser.wait_for("#history", "The node did not name them");
    inbox.write("a.txt", "changed");
    dst.run(&["verify", "papers"]).expect(1, "1 difference");
    browser.wait_for("#history", "Different: a.txt");
    let all = post.console.get("/verifications");
    let older = post.console.get(&format!(
        "/verifications?before={}",
        all[0]["id"].as_str().unwrap()
    ));
    assert_eq!(older.as_array().unwrap()[..], all.as_array().unwrap()[1..]);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

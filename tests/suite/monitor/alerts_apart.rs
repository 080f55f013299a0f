//! Organisations are kept apart in nodes, alerts, silences, pages, settings and metrics.

use super::*;

const PORT_PHONE: &str = "+8613800000001";
const AIR_PHONE: &str = "+8613800000002";

/// The node `quay` of Port, and `tower` of Air, which receives the share `quay.tides`.
struct Two {
    post: Post,
    nodes: StandIn,
    port: Console,
    air: Console,
}

impl Two {
    fn new() -> Self {
        Self::with_hook("")
    }

    fn with_hook(keys: &str) -> Self {
        let post = Post::new(|providers| {
            let notify =
                "notify = { minor = 'web', major = ['web', 'hook'], critical = ['web', 'hook'] }";
            let channels = providers.channel("hook", keys) + &providers.channel("aliyun", "");
            format!("{notify}\n{}{channels}", disk_rule(""))
        });
        let [port, air] = [("quay", "Port"), ("tower", "Air")].map(|(node, organisation)| {
            post.monitor
                .run(&["admin", "invite", node, "--organisation", organisation])
                .expect(0, "");
            let made = post.monitor.run(&[
                "admin",
                "token",
                organisation,
                "--role",
                "admin",
                "--organisation",
                organisation,
            ]);
            Console {
                token: made.out.trim().to_owned(),
                ..post.console.clone()
            }
        });
        let two = Self {
            nodes: post.stand_in(),
            post,
            port,
            air,
        };
        two.report(0, 10, 10);
        two.post
            .console
            .wait_for("/nodes", |all| all.as_array().unwrap().len() == 3);
        two
    }

    /// With how full each node's disk is.
    fn report(&self, minute: i64, quay: u64, tower: u64) {
        let at = self.nodes.began + TimeDelta::minutes(minute);
        let host = |percent: u64| json!({ "at": at, "disks": [{ "mount": "/data", "total": 100, "free": 100 - percent }] });
        let share = json!({
            "share": "tides", "of": "files", "path": "", "state": "watching", "problems": [], "backlog": 0, "files": 1, "bytes": 1,
        });
        let feed = json!({ "name": "private-name", "from": "quay.tides", "state": "syncing", "lag_seconds": 77 });
        self.nodes.health(
            "quay",
            minute,
            json!({ "host": host(quay), "shares": [share] }),
        );
        self.nodes.health(
            "tower",
            minute,
            json!({ "host": host(tower), "subscriptions": [feed] }),
        );
    }

    fn alert(&self, node: &str) -> Value {
        self.post
            .console
            .wait_for(&format!("/alerts?open=true&node={node}"), |open| {
                open[0].is_object()
            })[0]
            .clone()
    }
}

fn metrics(console: &Console) -> String {
    let token = format!("Bearer {}", console.token);
    console
        .send("GET", "/metrics", &[("authorization", &token)], "")
        .expect(200, "")
        .text()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_organisation_neither_sees_nor_changes_anothers_alerts_silences_and_contacts() {
    let two = Two::new();
    let Two {
        post, port, air, ..
    } = &two;
    port.post(
        "/settings/contact",
        json!({ "name": "duty", "phone": PORT_PHONE, "major": ["aliyun"] }),
    );
    air.post(
        "/settings/contact",
        json!({ "name": "duty", "phone": AIR_PHONE, "major": ["aliyun"] }),
    );
    air.post(
        "/settings/contact",
        json!({ "name": "air-chief", "major": ["web"] }),
    );
    let last_news = port.get("/news")["last"].clone();
    two.report(1, 91, 92);
    let theirs = two.alert("tower")["id"].clone();
    let pages = post.console.wait_for("/pages", |pages| {
        pages
            .as_array()
            .unwrap()
            .iter()
            .filter(|page| page["contact"] == "duty")
            .count()
            == 2
    });
    for (phone, own, other) in [(PORT_PHONE, "quay", "tower"), (AIR_PHONE, "tower", "quay")] {
        let page = pages
            .as_array()
            .unwrap()
            .iter()
            .find(|page| page["recipient"] == phone)
            .unwrap()
            .to_string();
        assert!(page.contains(own) && !page.contains(other), "{page}");
    }
    let silence = air.post(
        "/silences",
        json!({ "node": "tower", "metric": "backlog", "for": "1h", "note": "air-note" }),
    );
    let news = format!("/news?after={last_news}");
    port.wait_for(&news, |news| news["alerts"][0]["node"] == "quay");

    let own_alert = format!("/alerts/{}", two.alert("quay")["id"]);
    let lists = [
        "/nodes",
        "/alerts",
        "/silences",
        "/pages",
        "/settings",
        "/verifications",
        &news,
        &own_alert,
    ];
    let pages = [
        "/alerts",
        "/pages",
        "/nodes",
        "/nodes/quay",
        "/verify",
        "/settings",
        "/settings/contacts",
        "/settings/channels",
        &own_alert,
    ];
    let answers = lists.map(|path| port.get(path).to_string());
    for shown in answers
        .into_iter()
        .chain(pages.map(|path| port.page(path, "en")))
        .chain([metrics(port)])
    {
        for secret in ["tower", AIR_PHONE, "air-chief", "air-note", "private-name"] {
            assert!(!shown.contains(secret), "{secret} is in {shown}");
        }
    }
    assert!(
        metrics(port).contains("node=\"quay\"") && metrics(port).contains("level=\"major\"} 1")
    );
    post.console
        .send("GET", "/metrics", &[], "")
        .expect(401, "");
    assert_eq!(port.get("/pages")[0]["recipient"], PORT_PHONE);

    // A producer sees who receives its share, and nothing else of that node.
    let overview = port.get("/overview");
    let flow = &overview["flows"][0];
    assert_eq!(
        [
            &overview["nodes"],
            &flow["node"],
            &flow["state"],
            &flow["lag_seconds"]
        ],
        [&json!(1), &json!("tower"), &json!("receives"), &json!(0)]
    );
    let page = port.page("/", "en");
    assert!(
        page.contains("tower") && !page.contains("/nodes/tower") && !page.contains("private-name")
    );

    for (method, path) in [
        ("GET", "/nodes/tower".to_owned()),
        ("GET", "/nodes/tower/history".into()),
        ("DELETE", "/nodes/tower".into()),
        ("POST", "/nodes/tower/verify".into()),
        ("GET", format!("/alerts/{theirs}")),
        ("POST", format!("/alerts/{theirs}/acknowledge")),
        ("DELETE", format!("/silences/{}", silence["id"])),
        ("DELETE", "/settings/contact/air-chief".into()),
        ("DELETE", "/settings/contact/duty?organisation=Air".into()),
        ("POST", "/contacts/duty/test?organisation=Air".into()),
        ("POST", "/channels/hook/test".into()),
    ] {
        port.call(method, &path, json!({})).expect(404, "");
    }
    port.call(
        "POST",
        "/settings/contact",
        json!({ "replaces": "duty", "organisation": "Air", "name": "duty" }),
    )
    .expect(404, "");
    port.call(
        "POST",
        "/settings/channel",
        json!({ "name": "mine", "kind": "gammu" }),
    )
    .expect(403, "whole network");
    port.call("POST", "/silences", json!({ "node": "tower", "for": "1h" }))
        .expect(400, "has not been heard of");

    port.post("/silences", json!({ "for": "1h" }));
    assert_eq!(
        [&two.alert("quay")["state"], &two.alert("tower")["state"]],
        ["silenced", "firing"]
    );
    assert_eq!(air.get("/silences").as_array().unwrap().len(), 1);
    post.console
        .call(
            "DELETE",
            "/settings/contact/duty?organisation=Port",
            Value::Null,
        )
        .expect(204, "");
    assert!(air.get("/settings").to_string().contains(AIR_PHONE));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_organisations_rules_and_expectations_hold_for_its_own_nodes_and_shadow_nothing() {
    let two = Two::new();
    let Two {
        post, port, air, ..
    } = &two;
    port.post(
        "/settings/rule",
        json!({ "metric": "disk_used_percent", "subject": "/data", "minor": 50 }),
    );
    air.post(
        "/settings/rule",
        json!({ "metric": "disk_used_percent", "node": "tower", "enabled": false }),
    );
    two.report(1, 60, 60);
    assert_eq!(two.alert("quay")["level"], "minor");
    two.report(2, 91, 91);
    assert_eq!(two.alert("tower")["value"], 91.0);
    assert_eq!(
        post.console.get("/alerts?node=tower")[0]["steps"][0]["level"],
        "major"
    );
    assert_eq!(two.alert("quay")["level"], "major");

    // Another's name gets the same answer as one that does not exist.
    let refusal = |kind: &str, values: Value| {
        air.call("POST", &format!("/settings/{kind}"), values)
            .expect(400, "Your organisation")
            .text()
    };
    let of_share = |share| {
        refusal(
            "expect",
            json!({ "name": "probe", "share": share, "every": "1s" }),
        )
    };
    assert_eq!(
        of_share("quay.tides"),
        of_share("none.tides").replace("none", "quay")
    );
    let of_node = |node| {
        refusal(
            "rule",
            json!({ "metric": "backlog", "node": node, "minor": 1 }),
        )
    };
    assert_eq!(of_node("quay"), of_node("none").replace("none", "quay"));
    port.call(
        "POST",
        "/settings/expect",
        json!({ "name": "probe", "share": "quay.tides", "at": "tower", "every": "1s" }),
    )
    .expect(400, "has no node");
    let warning = |subject| {
        air.post(
            "/settings/rule",
            json!({ "metric": "share_halted", "subject": subject, "minor": 1 }),
        )["warnings"]
            .to_string()
    };
    assert_eq!(
        warning("quay.tides"),
        warning("none.tides").replace("none", "quay")
    );

    // Each has its own names.
    let tides = json!({ "name": "tides", "share": "quay.tides", "every": "1s" });
    post.console.post("/settings/expect", tides.clone());
    port.post("/settings/expect", tides);
    let quiet = "/alerts?open=true&metric=quiet_seconds";
    post.console
        .wait_for(quiet, |open| open.as_array().unwrap().len() == 2);

    // The settings of an organisation no longer hold for a node that has left it.
    post.monitor
        .run(&["admin", "invite", "quay", "--organisation", "Air"])
        .expect(0, "");
    let left = post
        .console
        .wait_for(quiet, |open| open.as_array().unwrap().len() == 1);
    assert_eq!(left[0]["subject"], "tides");
    assert_eq!(port.get("/alerts"), json!([]));
    assert!(
        port.get("/settings")["gaps"]
            .to_string()
            .contains("tides is not watched")
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn contacts_who_share_a_chat_each_hear_in_their_language() {
    let post = Post::new(|providers| {
        format!(
            "notify = {{}}\n{}{}",
            disk_rule(""),
            providers.channel("hook", "")
        )
    });
    for (name, language) in [("Ann", "en"), ("Bob", "en"), ("李", "zh")] {
        post.console.post(
            "/settings/contact",
            json!({ "name": name, "language": language, "major": ["hook"] }),
        );
    }
    post.stand_in().disk("quay", 0, 91);
    post.providers
        .expect("hook", &["disk /data is 91% full", "磁盘 /data 已用 91%"]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_subscriber_can_expect_anothers_share_once_it_is_approved_and_escalates_to_its_own_contacts() {
    let post = Post::new(|providers| format!("notify = {{}}\n{}", providers.channel("hook", "")));
    let admin = |words: &[&str]| {
        post.monitor
            .run(&[&["admin"], words].concat())
            .expect(0, "")
            .out
            .trim()
            .to_owned()
    };
    let src = post
        .world
        .node("src", &sharing(LIVELY, "access = 'approved'"));
    let dst = post
        .world
        .node("dst", &format!("{LIVELY}{}", subscribing("")));
    src.out().write("a.txt", "text");
    for (node, organisation) in [(&src, "Port"), (&dst, "Air")] {
        node.run(&[
            "join",
            &admin(&["invite", &node.name, "--organisation", organisation]),
        ])
        .expect(0, "");
    }
    let mut src = src.started();
    let dst = dst.started();
    let share = format!("{}.grid", src.name);
    let browser = Browser::start(&post.world.path("browser"));
    browser.open(&post.console.url);
    browser.log_in(
        "ann",
        &admin(&[
            "password",
            "ann",
            "--role",
            "operator",
            "--organisation",
            "Air",
        ]),
    );
    let port = Console {
        token: admin(&["token", "port", "--organisation", "Port"]),
        ..post.console.clone()
    };
    until("the request on the overview", || {
        port.page("/", "en").contains("Requests<b>1</b>")
    });

    browser.open(&format!("{}/settings", post.console.url));
    browser.wait_for("[data-id='lag_seconds * *']", "the network");
    browser.click(".head [data-open=edit-expect]");
    for (name, text) in [
        ("name", "grids"),
        ("every", "1s"),
        ("share", &format!("{share}\n")),
    ] {
        browser.write(&format!("#edit-expect [name={name}]"), text);
    }
    browser.wait_for_mistake("#edit-expect", "share", "neither sends nor receives");
    admin(&["approve", &share, &dst.name]);
    dst.inbox().wait_for("a.txt", "text");
    assert!(!port.page("/", "en").contains("Requests<b>"));
    browser.click("#edit-expect .primary");
    browser.wait_for_mistake("#edit-expect", "at", "node of yours");
    browser.write("#edit-expect [name=at]", &format!("{}\n", dst.name));
    browser.wait_for("[data-id='grids, Air']", "console");
    browser.look_over("rules-of-organisation");

    let air = Console {
        token: admin(&[
            "token",
            "air",
            "--role",
            "operator",
            "--organisation",
            "Air",
        ]),
        ..port.clone()
    };
    let step = |to: &str| json!({ "after": "1s", "to": [to] });
    post.console.post("/settings/escalation", step("web"));
    assert!(
        port.get("/settings")["entries"]
            .as_array()
            .unwrap()
            .iter()
            .all(|entry| entry["kind"] != "expect")
    );
    assert!(
        air.post("/settings/escalation", step("chief"))["warnings"]
            .to_string()
            .contains("no such contact")
    );
    air.post(
        "/settings/contact",
        json!({ "name": "chief", "major": ["hook"] }),
    );
    post.providers
        .wait_for("hook", 1, "[Major, unacknowledged]");
    let id = air.wait_alert("quiet_seconds")["id"].clone();
    post.console
        .post(&format!("/alerts/{id}/acknowledge"), json!({}));
    let steps = air.get(&format!("/alerts/{id}"))["steps"].to_string();
    assert!(
        steps.contains("chief") && !steps.contains("web") && !steps.contains("admin"),
        "{steps}"
    );
    assert_eq!(port.get("/alerts?metric=quiet_seconds"), json!([]));

    post.console
        .post(&format!("/nodes/{}/verify", dst.name), json!({}));
    air.wait_for("/verifications", |all| {
        all.as_array()
            .unwrap()
            .iter()
            .any(|one| one["asked_by"] == "somebody outside your organisation")
    });

    // The subscriber is not shown in sync with a producer that is gone, and learns no more of it.
    browser.open(&post.console.url);
    browser.wait_for("#map", "in sync");
    src.stop();
    post.console
        .wait_for(&format!("/nodes/{}", src.name), |node| {
            node["state"] == "silent"
        });
    let state = air.get("/overview")["flows"][0]["state"].clone();
    assert!(state == "unknown" || state == "waiting", "{state}");
    assert!(post.console.page("/", "en").contains("source silent"));
    for path in ["nodes", "pages", "settings/channels", ""] {
        browser.open(&format!("{}/{path}", post.console.url));
        browser.look_over(&format!("organisation-{}", path.replace('/', "-")));
    }
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_organisation_of_the_monitors_node_sees_no_pages_of_others() {
    let two = Two::new();
    let Two {
        post, port, air, ..
    } = &two;
    let name = &post.monitor.name;
    post.monitor
        .run(&["admin", "node", name, "--organisation", "Port", "--yes"])
        .expect(0, "");
    air.post(
        "/settings/contact",
        json!({ "name": "duty", "phone": AIR_PHONE, "major": ["aliyun"] }),
    );
    let refusal = (
        200,
        json!({ "Code": "isv.SMS_TEMPLATE_ILLEGAL", "Message": "no such template" }),
    );
    post.providers.script("aliyun", [refusal]);
    two.report(1, 10, 92);

    let parked = format!("/nodes/{name}/parked");
    post.console
        .wait_for(&parked, |all| all[0]["owner"] == "pages");
    assert_eq!(port.get(&parked), json!([]));
    assert_eq!(
        port.post(&format!("/nodes/{name}/retry"), json!({}))["changed"],
        0
    );
    assert_eq!(post.console.get(&parked)[0]["owner"], "pages");
    let log = format!("/logs?node={name}&level=info");
    post.console
        .wait_for(&log, |found| found.to_string().contains("tower"));
    for shown in [
        port.get(&log).to_string(),
        port.page("/parked", "en"),
        port.page("/nodes", "en"),
    ] {
        assert!(
            !shown.contains("tower") && !shown.contains(AIR_PHONE),
            "{shown}"
        );
    }
}

#[test]
fn metrics_that_the_config_opens_stay_open_beside_organisations() {
    let world = World::on("embedded");
    let monitor = world
        .node("mon", &monitoring("open_metrics = true"))
        .started();
    monitor
        .run(&["admin", "invite", "quay", "--organisation", "Port"])
        .expect(0, "");
    Console::of(&monitor)
        .send("GET", "/metrics", &[], "")
        .expect(200, "");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_organisation_sees_its_page_on_a_channel_that_the_network_pages_too() {
    let two = Two::with_hook("rate = '3/d'");
    let Two {
        post, port, air, ..
    } = &two;
    for console in [port, air] {
        console.post(
            "/settings/contact",
            json!({ "name": "duty", "major": ["hook"] }),
        );
    }
    two.report(1, 91, 92);
    for (console, own, other) in [(port, "quay", "tower"), (air, "tower", "quay")] {
        let pages = console.wait_for("/pages", |pages| pages[0].is_object());
        let alert = console.get(&format!("/alerts/{}", two.alert(own)["id"]));
        assert_eq!(alert["pages"], pages);
        assert_eq!(pages.as_array().unwrap().len(), 1, "{pages}");
        assert_eq!(
            [
                &pages[0]["channel"],
                &pages[0]["contact"],
                &pages[0]["outcome"]
            ],
            ["hook", "duty", "sent"]
        );
        let shown = console.page("/pages", "en");
        assert!(
            shown.contains(&format!("{own}: ")) && !shown.contains(other),
            "{shown}"
        );
        let taken = post.providers.taken("hook");
        assert_eq!(
            taken.iter().filter(|page| page.contains(own)).count(),
            1,
            "{taken:?}"
        );
    }
    let sent = post.providers.taken("hook").len();
    assert_eq!(post.console.get("/pages").as_array().unwrap().len(), sent);

    // The channel's rate would be used up by now if the organisations' pages had counted.
    two.report(2, 10, 92);
    post.providers.wait_for("hook", 1, "Recovered");
    port.wait_for("/pages", |pages| {
        pages[0]["text"]
            .as_str()
            .is_some_and(|text| text.contains("Recovered"))
    });
}

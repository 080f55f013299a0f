//! Each channel against its provider's stand-in, and what happens after a page.

use super::*;

const PHONE: &str = "to = '+8613800000000'";
const ALL: [(&str, &str); 6] = [
    ("robot", ""),
    ("app", "to = 'u1'"),
    ("wechat", "to = 'o1'"),
    ("aliyun", PHONE),
    ("twilio", PHONE),
    ("hook", ""),
];

#[test]
fn every_provider_takes_a_test_page_and_a_wrong_secret_is_named_and_never_shown() {
    let (world, providers) = (World::on("embedded"), Providers::start());
    let channels = ALL
        .map(|(name, keys)| providers.channel(name, keys))
        .concat();
    let node = world.node("host", &format!("language = 'zh'\n{channels}"));
    for (name, _) in ALL {
        node.run(&["alert", "test", name])
            .expect(0, "the provider took it");
        providers.expect(name, &["Towpath"]);
    }
    node.run(&["alert", "test", "nothing"])
        .expect(2, "no channel named nothing");
    node.run(&["alert", "test", "twilio", "--to", "12; rm"])
        .expect(2, "one phone number");

    node.configure(&channels.replace(Providers::SECRET, "wrong-and-private"));
    let node = node.started();
    for ((name, _), why) in ALL.iter().zip([
        "93000",
        "40001",
        "40125",
        "SignatureDoesNotMatch",
        "20003",
        "401",
    ]) {
        assert!(
            !node
                .run(&["alert", "test", name])
                .expect(1, why)
                .out
                .contains("private")
        );
    }
    drop(providers);
    assert!(
        !node
            .run(&["alert", "test", "robot"])
            .expect(1, "FAILED")
            .out
            .contains("private")
    );
    assert!(!node.process().log().contains("private"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_long_chinese_page_keeps_to_every_provider_s_size() {
    let post = Post::new(|providers| {
        ALL.map(|(name, keys)| providers.channel(name, &format!("language = 'zh'\n{keys}")))
            .concat()
    });
    let processes = Vec::from_iter(
        (0..100).map(|n| json!({ "name": format!("{}{n}", "雷达基数据处理".repeat(9)) })),
    );
    post.stand_in()
        .health("jx", 0, json!({ "host": { "processes": processes } }));
    for (name, _) in ALL {
        post.providers.expect(name, &["100"]);
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_unacknowledged_alert_is_repeated_and_escalated_and_the_heartbeat_goes_on() {
    let post = Post::new(|providers| {
        let people = "[[monitor.contact]]\nname = 'chief'\nphone = '+15005550001'\ncritical = ['twilio']\n\
            [[monitor.escalation]]\nafter = '4s'\nlevel = 'critical'\nto = ['chief']";
        let keys = format!(
            "heartbeat = '{}/beat'\nheartbeat_every = '1s'\nremind_every = '5s'\nnotify.critical = ['hook']",
            providers.url
        );
        format!(
            "{keys}\n{people}\n{}{}{}",
            disk_rule(""),
            providers.channel("hook", ""),
            providers.channel("twilio", "")
        )
    });
    post.stand_in().disk("jx", 0, 99);
    post.providers
        .wait_for("twilio", 1, "+15005550001 [Critical, unacknowledged] jx");
    post.providers
        .wait_for("hook", 1, "[Critical, reminder] jx");
    post.console
        .post("/alerts/1/acknowledge", json!({ "note": "on it" }));
    let alert = post.console.get("/alerts/1");
    assert_eq!(
        (&alert["state"], &alert["acknowledged"]["by"]),
        (&json!("acknowledged"), &json!("admin"))
    );
    assert!(post.console.page("/alerts/1", "zh").contains("on it"));
    post.providers.wait_for("beat", 3, "beat");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_fallback_reaches_each_contact_of_a_shared_chat_and_tells_of_the_recovery_too() {
    let post = Post::new(|providers| {
        let contact = |node, phone| {
            format!(
                "[[monitor.contact]]\nname = '{node}'\nnodes = '{node}'\nphone = '{phone}'\ncritical = 'robot'\n"
            )
        };
        let channels =
            providers.channel("robot", "fallback = 'twilio'") + &providers.channel("twilio", "");
        format!(
            "notify.critical = 'web'\n{}{}{}{channels}",
            contact("a", "+111"),
            contact("b", "+222"),
            disk_rule("")
        )
    });
    post.providers.script(
        "robot",
        std::iter::repeat_n((200, json!({ "errcode": 93000 })), 2),
    );
    let nodes = post.stand_in();
    ["a", "b"]
        .into_iter()
        .for_each(|node| nodes.disk(node, 0, 99));
    post.providers.wait_for("twilio", 1, "+111 [Critical] a");
    post.providers.wait_for("twilio", 1, "+222 [Critical] b");
    nodes.disk("a", 1, 10);
    post.providers.expect("robot", &["[Recovered] a"]);
    assert_eq!(
        post.providers
            .wait_for("twilio", 1, "+111 [Recovered] a")
            .len(),
        3
    );
}

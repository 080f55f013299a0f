//! The forms of rules, expectations, contacts and channels in Chromium.

use super::*;

fn entry(post: &Post, id: &str) -> Value {
    let settings = post.console.get("/settings");
    settings["entries"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["id"] == id)
        .cloned()
        .unwrap_or_default()
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_slip_in_a_rule_or_an_expectation_is_caught_and_no_edit_is_lost() {
    let post = Post::new(|_| String::new());
    post.stand_in().disk("harbour", 0, 10);
    post.console
        .wait_for("/nodes/harbour", |node| node["name"] == "harbour");
    let browser = post.browser_at("/settings");
    let offered = browser.run(
        "const list = (name) => document.querySelector(`#edit-rule [name=${name}]`).list;
         return [...list('node').options, ...list('subject').options].map((option) => option.value)",
    );
    assert!(
        offered.to_string().contains("harbour") && offered.to_string().contains("/data"),
        "{offered}"
    );

    browser.click(".head [data-open=edit-rule]");
    browser.click("#edit-rule option[value=disk_used_percent]");
    browser.write("#edit-rule [name=subject]", "/dta");
    browser.write("#edit-rule [name=major]", "150\n");
    browser.wait_for_mistake("#edit-rule", "major", "never passes 100");
    browser.write("#edit-rule [name=for]", "10");
    browser.write("#edit-rule [name=major]", "90\n");
    browser.wait_for_mistake("#edit-rule", "for", "with its unit, like 30s");
    browser.screenshot("rule-mistake");
    browser.write("#edit-rule [name=for]", "10分钟\n");
    browser.decline("did you mean /data?");
    browser.write("#edit-rule [name=subject]", "/data\n");
    let row = "[data-id='disk_used_percent * /data']";
    browser.wait_for(row, "10 min");

    // Adding never replaces a built-in rule.
    browser.click(".head [data-open=edit-rule]");
    browser.click("#edit-rule option[value=lag_seconds]");
    browser.write("#edit-rule [name=major]", "2小时\n");
    browser.wait_for_mistake("#edit-rule", "metric", "already");
    browser.click("#edit-rule [data-close]");

    browser.click(&format!("{row} [data-open]"));
    browser.wait_for("#edit-rule h2", "Disk used · /data");
    let id = "disk_used_percent * /data";
    post.console.post(
        "/settings/rule",
        json!({ "replaces": id, "metric": "disk_used_percent", "subject": "/data", "major": 70 }),
    );
    browser.write("#edit-rule [name=minor]", "50\n");
    browser.wait_for("#edit-rule output", "Somebody else has changed");
    assert_eq!(entry(&post, id)["values"]["major"], 70);
    browser.click("#edit-rule [data-close]");

    browser.click(".head [data-open=edit-expect]");
    for (name, text) in [
        ("name", "grids"),
        ("every", "1d"),
        ("share", "harbor.grid\n"),
    ] {
        browser.write(&format!("#edit-expect [name={name}]"), text);
    }
    browser.confirm("did you mean harbour?");
    browser.wait_for("[data-id=grids]", "harbor.grid");
    browser.look_over("rules");
    browser.click("[data-id=grids] form button");
    browser.confirm("Remove the expectation “grids”?");
    browser.wait_for("#all-expect", "None is set");
    assert!(
        post.console
            .get("/audit")
            .to_string()
            .contains("Metric: Disk used; Subject: /data; Major: 90 → 70")
    );
    assert!(
        post.console
            .page("/directory/audit", "zh")
            .contains("指标: 磁盘使用率; 对象: /data; 重要: 90 → 70")
    );
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_channel_with_a_chinese_name_keeps_its_contacts_and_its_tests_say_what_happened() {
    let post = Post::new(|_| String::new());
    let browser = post.browser_at("/settings/channels");
    browser.set_language("zh");
    browser.click(".head [data-open=edit-channel]");
    browser.click("#edit-channel option[value=webhook]");
    browser.write("#edit-channel [name=name]", "值班群\n");
    browser.wait_for_mistake("#edit-channel", "url", "请填写此项");
    browser.write("#edit-channel [name=secret]", Providers::SECRET);
    browser.write(
        "#edit-channel [name=url]:enabled",
        &format!("{}/hook\n", post.providers.url),
    );
    browser.click("[data-id=值班群] [data-api$=test] button");
    browser.wait_for("#toasts", "服务商已接收测试通知：值班群");
    post.providers.script("hook", [(503, json!({}))]);
    browser.click("[data-id=值班群] [data-api$=test] button");
    browser.wait_for("#toasts", "通过 值班群 发送测试通知失败：服务商返回 503");

    browser.open(&format!("{}/settings/contacts", post.console.url));
    browser.click(".head [data-open=edit-contact]");
    browser.write("#edit-contact [name=name]", "Night");
    browser.write("#edit-contact [name=major]", "值班群、web\n");
    browser.wait_for("[data-id=Night]", "值班群");
    browser.click(".head [data-open=edit-contact]");
    browser.write("#edit-contact [name=name]", "NIGHT\n");
    browser.wait_for_mistake("#edit-contact", "name", "联系人“Night”已存在");
    post.console.post(
        "/settings/escalation",
        json!({ "after": "15m", "to": ["Night", "值班群"] }),
    );
    browser.look_over("contacts");

    browser.open(&format!("{}/settings/channels", post.console.url));
    browser.click("[data-id=值班群] [data-open]");
    browser.write("#edit-channel [name=name]", "duty\n");
    browser.wait_for("[data-id=duty]", "webhook");
    assert_eq!(
        entry(&post, "Night")["values"]["major"],
        json!(["duty", "web"])
    );
    assert_eq!(
        entry(&post, "major 15m")["values"]["to"],
        json!(["Night", "duty"])
    );
    browser.click("[data-id=duty] [data-api^=DELETE] button");
    browser.confirm("Remove the channel “duty”?");
    browser.wait_for("#toasts", "First take it out of the contact “Night”");
    post.console
        .call("DELETE", "/settings/contact/Night", Value::Null)
        .expect(409, "the escalation");
    post.console.post("/contacts/Night/test", json!({}));
    browser.look_over("channels");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
fn settings_and_silences_that_the_release_before_stored_are_the_networks() {
    let mut post = Post::in_world(World::on("embedded"), |_| String::new());
    post.monitor.stop();
    // The tables of the first migration, with what the release before would have written.
    let state = Database::at(&post.monitor.home.join("state/state.db"));
    state.run("DELETE FROM migrations_monitor WHERE version = 2");
    state.run("DROP TABLE console_settings");
    state.run("CREATE TABLE console_settings (kind TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, id)) STRICT");
    state.run(
        r#"INSERT INTO console_settings VALUES ('contact', 'night', '{"name":"night","major":["gone"]}')"#,
    );
    state.run(r#"INSERT INTO silences VALUES (1, '{"id":1,"until":"2999-01-01T00:00:00Z","by":"night","note":""}')"#);
    assert!(
        post.monitor
            .run(&["check"])
            .out
            .contains("night names gone")
    );

    post.start_again();
    let night = entry(&post, "night");
    assert_eq!(
        [&night["organisation"], &night["values"]["major"]],
        [&Value::Null, &json!(["gone"])]
    );
    assert_eq!(post.console.get("/silences")[0]["by"], "night");
    post.console.post(
        "/settings/contact",
        json!({ "replaces": "night", "revision": night["revision"], "name": "night" }),
    );
}

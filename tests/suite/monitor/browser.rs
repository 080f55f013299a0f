//! The console in Chromium.

use super::console::*;
use super::*;

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn an_operator_edits_a_threshold_sees_the_alert_come_acknowledges_it_and_exports_the_history() {
    let post = Post::new(|providers| providers.channel("hook", ""));
    let nodes = post.stand_in();
    let feed =
        json!({ "name": "jx.grid", "from": "jx.grid", "state": "syncing", "lag_seconds": 90 });
    nodes.health("harbour", 0, json!({ "subscriptions": [feed] }));
    let browser = Browser::start(&post.world.path("browser"));
    browser.open(&format!("{}/settings", post.console.url));
    browser.write("[name=name]", "admin");
    browser.write("[name=password]", &format!("{}\n", first_password(&post)));

    browser.wait_for("[data-id='cpu_percent * *']", "config file");
    assert_eq!(
        browser.run("return document.querySelector('[data-id=\"cpu_percent * *\"] button')"),
        Value::Null
    );
    browser.click("[data-id='lag_seconds * *'] [data-open]");
    browser.write("#edit-rule [name=minor]", "3h\n");
    browser.wait_for("#edit-rule output", "must rise");
    browser.write("#edit-rule [name=minor]", "2m\n");
    browser.wait_for("[data-id='lag_seconds * *']", "console");

    browser.click("nav [href='/']");
    browser.wait_for("#alerts", "No alert is open");
    browser.wait_for("#map", "harbour");
    browser.run("window.unchanged = true");
    nodes.health(
        "harbour",
        1,
        json!({ "subscriptions": [{ "name": "jx.grid", "from": "jx.grid", "lag_seconds": 180 }] }),
    );
    browser.wait_for("#toasts", "harbour: jx.grid is 3 min behind");
    browser.wait_for("#alerts", "jx.grid is 3 min behind");
    browser.click("#alerts button");
    browser.write("#acknowledge [name=note]", "the link is slow today\n");
    browser.wait_for("#alerts", "acknowledged");
    assert_eq!(browser.run("return window.unchanged"), true);

    browser.click("nav [href='/alerts']");
    browser.click("[href*='/export/alerts/xlsx']");
    let file = eventually("the download", || {
        let mut files = std::fs::read_dir(&browser.downloads)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files
            .find(|file| {
                file.extension()
                    .is_some_and(|extension| extension == "xlsx")
            })
            .ok_or("none yet")
    });
    assert_eq!(
        cells(&file)[1][2..],
        [
            "Minor",
            "harbour",
            "jx.grid is 3 min behind",
            "",
            "acknowledged",
            "admin",
            "the link is slow today"
        ]
    );
    assert!(browser.print().starts_with(b"%PDF"));

    browser.open(&format!("{}/settings/channels", post.console.url));
    browser.click("[data-open=edit-channel]");
    browser.click("#edit-channel option[value=aliyun-sms]");
    let (url, secret) = (post.providers.url.as_str(), Providers::SECRET);
    let fields = [
        ("name", "sms"),
        ("url", url),
        ("key_id", "id"),
        ("secret", secret),
        ("sign_name", "测试"),
        ("template", "SMS_1"),
    ];
    for (name, text) in fields.into_iter().chain([
        ("fields", "host=node, msg=text"),
        ("to", "+8613800000000\n"),
    ]) {
        browser.write(&format!("#edit-channel [name={name}]:enabled"), text);
    }
    browser.click("[data-id=sms] [data-api$=test] button");
    post.providers.expect("aliyun", &["+8613800000000"]);

    browser.click("[data-language]");
    browser.wait_for("h1", "设置");
    browser.emulate_phone();
    for path in PAGES
        .into_iter()
        .chain(["/alerts/1", &format!("/nodes/{}", post.monitor.name)])
    {
        browser.open(&format!("{}{path}", post.console.url));
        assert_eq!(
            browser.run("return document.documentElement.scrollWidth"),
            380,
            "{path} is wider than a phone"
        );
    }
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

//! What the scripts and the style sheet do for every page, in Chromium.

use super::*;

fn acknowledge_button(alert: &Value) -> String {
    format!(
        "#alerts [data-api='POST /alerts/{}/acknowledge']",
        alert["id"]
    )
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_refresh_leaves_the_same_button_under_the_pointer_and_the_focus() {
    let post = Post::new(|_| disk_rule(""));
    let nodes = post.stand_in();
    let raise = |node: &str, percent: u64| {
        nodes.disk(node, 0, percent);
        post.console
            .wait_for(&format!("/alerts?open=true&node={node}"), |open| {
                open[0].is_object()
            })[0]
            .clone()
    };
    let first = raise("first", 85);
    let browser = post.browser_at("/alerts");
    let acknowledges = |alert: &Value| {
        let call = browser.run("return document.querySelector('dialog[open] form').dataset.api");
        assert_eq!(call, format!("POST /alerts/{}/acknowledge", alert["id"]));
    };

    // A worse alert is listed above the first.
    browser.focus(&acknowledge_button(&first));
    let second = raise("second", 92);
    browser.wait_for("#alerts li", "second");
    browser.press("Enter");
    acknowledges(&first);

    // The button is replaced while its dialog is open, and gets the focus back all the same.
    raise("third", 84);
    browser.wait_for("#alerts", "third");
    browser.press("Escape");
    browser.wait_until(&format!(
        "return document.activeElement.matches(\"{}\")",
        acknowledge_button(&first)
    ));

    browser.point_at(&acknowledge_button(&second));
    raise("fourth", 99);
    browser.wait_for("#held:not([hidden])", "held back");
    browser.click_here();
    acknowledges(&second);
    browser.press("Escape");
    browser.wait_for("#alerts li", "fourth");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn a_form_says_what_went_wrong_also_on_a_phone() {
    let mut post = Post::new(|_| String::new());
    post.console
        .post("/users", json!({ "name": "night", "role": "viewer" }));
    let browser = post.browser_at("/settings/access");
    browser.set_width(390);
    browser.set_language("zh");
    browser.click("[data-api='POST /tokens'] .primary");
    browser.wait_for_mistake("[data-api='POST /tokens']", "name", "请填写此项");
    browser.click("[data-api='DELETE /users/night'] button");
    browser.decline("删除用户 night");
    browser.wait_for("#users", "night");
    browser.click("[data-api='DELETE /users/night'] button");
    browser.confirm("删除用户 night");
    post.console
        .wait_for("/users", |users| !users.to_string().contains("night"));

    browser.open(&format!("{}/settings", post.console.url));
    browser.click("[data-id='lag_seconds * *'] [data-open]");
    post.monitor.stop();
    browser.write("#edit-rule [name=minor]", "2m\n");
    browser.wait_for("#edit-rule [role=alert]", "监控节点没有响应");
    browser.screenshot("long-dialog");
    let save = "document.querySelector('#edit-rule .primary').getBoundingClientRect()";
    assert_eq!(
        browser.run(&format!("return {save}.bottom <= innerHeight")),
        true
    );
    assert_eq!(browser.errors(), [""; 0]);
}

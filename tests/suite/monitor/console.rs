//! The console's doors, and what can be set through it.

use super::*;

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
const JSON: (&str, &str) = ("content-type", "application/json");

pub(super) const PAGES: [&str; 21] = [
    "/",
    "/alerts",
    "/pages",
    "/nodes",
    "/transfers",
    "/exceptions",
    "/parked",
    "/verify",
    "/totals",
    "/logs",
    "/letters",
    "/catalogue",
    "/directory/requests",
    "/directory/members",
    "/directory/rights",
    "/directory/routes",
    "/directory/audit",
    "/settings",
    "/settings/contacts",
    "/settings/channels",
    "/settings/access",
];

fn alone(keys: impl FnOnce(&Providers) -> String) -> Post {
    Post::in_world(World::on("embedded"), keys)
}

pub(super) fn first_password(post: &Post) -> String {
    std::fs::read_to_string(post.monitor.home.join("state/admin-password"))
        .unwrap()
        .trim()
        .to_owned()
}

#[test]
fn every_route_needs_its_role() {
    let post = alone(|_| "open_metrics = false".into());
    let callers = ["viewer", "operator"].map(|role| Console::with_role(&post.monitor, role));
    let document = post.console.get("/openapi.json");
    let routes = document["paths"].as_object().unwrap();
    assert!(routes.len() > 30);
    for (path, methods) in routes {
        let path = path
            .replace("{kind}", "rule")
            .replace("{format}", "csv")
            .replace(['{', '}'], "")
            .replace("/id", "/7");
        for (method, operation) in methods.as_object().unwrap() {
            let (method, text) = (method.to_uppercase(), operation.to_string());
            let wrong = [("authorization", "Bearer towpath_0")];
            post.console.send(&method, &path, &[], "").expect(401, "");
            post.console
                .send(&method, &path, &wrong, "")
                .expect(401, "");
            let least = if text.contains("For admins") {
                2
            } else {
                usize::from(text.to_lowercase().contains("for operators"))
            };
            assert!(
                method == "GET"
                    || least > 0
                    || path.ends_with("/password")
                    || path.ends_with("/session"),
                "{path}"
            );
            for (role, caller) in callers
                .iter()
                .enumerate()
                .filter(|_| !path.ends_with("/parked"))
            {
                let status = caller
                    .call(&method, &path["/api/v1".len()..], json!({}))
                    .status;
                assert!(
                    (status == 403) == (role < least) && status != 500,
                    "{method} {path} as {role}: {status}"
                );
            }
        }
    }
    for path in PAGES {
        assert!(
            post.console
                .send("GET", path, &[], "")
                .expect(303, "")
                .headers["location"]
                .to_str()
                .unwrap()
                .starts_with("/login")
        );
        assert!(
            !callers[0]
                .page(path, "en")
                .contains("data-api=\"DELETE /settings")
        );
        assert!(post.console.page(path, "zh-CN,zh;q=0.9").contains("总览"));
    }
    callers[1]
        .call("POST", "/settings/channel", json!({}))
        .expect(403, "admin");
    post.console
        .send("GET", "/healthz", &[], "")
        .expect(200, "ok");
    post.console
        .send("GET", "/metrics", &[], "")
        .expect(401, "");
    let metrics = post.console.send(
        "GET",
        "/metrics",
        &[("authorization", &format!("Bearer {}", callers[0].token))],
        "",
    );
    metrics
        .expect(
            200,
            &format!("towpath_cpu_percent{{node=\"{}\"}}", post.monitor.name),
        )
        .expect(200, "towpath_open_alerts{level=\"major\"} 0");
}

#[test]
fn a_session_needs_the_password_and_each_change_the_page_s_token() {
    let post = alone(|_| String::new());
    let (console, password) = (&post.console, first_password(&post));
    let log_in = |password: &str, more: &[(&str, &str)]| {
        console.send(
            "POST",
            "/login",
            &[&[FORM], more].concat(),
            &format!("name=Admin&password={password}&next=//elsewhere"),
        )
    };
    log_in("admin", &[]).expect(401, "is wrong");
    log_in(&password, &[("sec-fetch-site", "cross-site")]).expect(403, "another site");
    let headers = log_in(&password, &[]).expect(303, "").headers;
    let cookie = headers["set-cookie"].to_str().unwrap();
    assert!(
        cookie.contains("HttpOnly") && headers["location"] == "/",
        "{headers:?}"
    );
    let cookie = ("cookie", cookie.split(';').next().unwrap());
    let page = console
        .send("GET", "/", &[cookie], "")
        .expect(200, "")
        .text();
    let csrf = (
        "x-csrf-token",
        page.split("data-csrf=\"")
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap(),
    );

    let change = json!({ "old": password, "new": "a longer password" }).to_string();
    console
        .send("POST", "/api/v1/password", &[JSON, cookie], &change)
        .expect(403, "did not come from the console");
    console
        .send("POST", "/api/v1/password", &[JSON, cookie, csrf], &change)
        .expect(204, "");
    assert!(!post.monitor.home.join("state/admin-password").exists());
    let stored =
        Database::at(&post.monitor.home.join("state/state.db")).run("SELECT password FROM users");
    assert!(
        stored[0].starts_with("$argon2id$") && !post.monitor.process().log().contains(&password)
    );
    console
        .call("DELETE", "/users/admin", Value::Null)
        .expect(400, "last admin");
    console
        .send("DELETE", "/api/v1/session", &[cookie, csrf], "")
        .expect(204, "");
    console
        .send("GET", "/api/v1/alerts", &[cookie], "")
        .expect(401, "");

    post.monitor
        .run(&["admin", "password", "night"])
        .expect(2, "give a role");
    let made = post
        .monitor
        .run(&["admin", "password", "night", "--role", "viewer"])
        .out;
    console
        .send(
            "POST",
            "/login",
            &[FORM],
            &format!("name=night&password={}", made.trim()),
        )
        .expect(303, "");
    until("guessing to be slowed", || {
        log_in("guess", &[]).status == 429
    });
}

#[test]
fn settings_made_in_the_console_last_hide_their_secrets_and_never_replace_the_file_s() {
    let mut post = alone(|providers| providers.channel("robot", ""));
    let url = format!("{}/hook", post.providers.url);
    post.console.post(
        "/settings/channel",
        json!({ "name": "mine", "kind": "webhook", "url": url, "secret": Providers::SECRET }),
    );
    post.console.post(
        "/settings/channel",
        json!({ "replaces": "mine", "name": "mine", "kind": "webhook", "language": "zh" }),
    );
    post.console.post(
        "/settings/contact",
        json!({ "name": "${HOME}", "major": ["mine"] }),
    );
    for (kind, values, status, why) in [
        (
            "channel",
            json!({ "name": "robot", "kind": "webhook", "url": url }),
            409,
            "The config file sets",
        ),
        (
            "channel",
            json!({ "name": "mine", "kind": "webhook", "url": url }),
            409,
            "already",
        ),
        (
            "rule",
            json!({ "metric": "cpu_percent", "minor": 1 }),
            409,
            "The config file sets",
        ),
        (
            "rule",
            json!({ "metric": "lag_seconds", "minor": "1h", "major": "5m" }),
            400,
            "must rise",
        ),
        (
            "rule",
            json!({ "metric": "backlog", "majr": 5 }),
            400,
            "did you mean `major`",
        ),
        (
            "contact",
            json!({ "name": "x", "phone": "call me" }),
            400,
            "a phone number",
        ),
        ("contact", json!({ "name": "x", "nodes": [null] }), 400, ""),
    ] {
        post.console
            .call("POST", &format!("/settings/{kind}"), values)
            .expect(status, why);
    }
    post.console
        .call("DELETE", "/settings/channel/robot", Value::Null)
        .expect(409, "The config file sets");

    post.monitor.stop();
    post.start_again();
    post.console.post("/contacts/$%7BHOME%7D/test", json!({}));
    post.monitor.run(&["alert", "test", "mine"]).expect(0, "ok");
    post.providers.expect("hook", &["[测试]", "[测试]"]);
    post.providers
        .script("robot", [(200, json!({ "errcode": 93000 }))]);
    post.console
        .call("POST", "/channels/robot/test", json!({}))
        .expect(502, "the robot's key is wrong");
    post.console.post(
        "/settings/channel",
        json!({ "replaces": "mine", "name": "mine", "kind": "webhook" }),
    );
    for shown in [
        post.console.get("/settings").to_string(),
        post.console.page("/settings/channels", "en"),
        post.console.get("/audit").to_string() + &post.monitor.process().log(),
    ] {
        assert!(
            shown.contains("mine")
                && !shown.contains(Providers::SECRET)
                && !shown.contains("/hook"),
            "{shown}"
        );
    }
}

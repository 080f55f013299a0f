//! Users and tokens: who may manage which, and their page in Chromium.

use super::super::console::first_password;
use super::*;

fn names(accounts: &Value) -> Vec<&str> {
    accounts
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["name"].as_str().unwrap())
        .collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_organisation_s_admin_administers_only_that_organisation() {
    let post = Post::new(|_| String::new());
    let [own, foreign] = ["own", "foreign"].map(|name| post.world.node(name, ""));
    post.enrol(&own, "met");
    post.enrol(&foreign, "port");
    post.admin(&[
        "password",
        "port-desk",
        "--role",
        "operator",
        "--organisation",
        "port",
    ]);
    let token = post.admin(&[
        "token",
        "met-admin",
        "--role",
        "admin",
        "--organisation",
        "met",
    ]);
    let admin = Console {
        token,
        ..post.console.clone()
    };

    admin.post("/users", json!({ "name": "met-desk", "role": "operator" }));
    assert_eq!(
        admin.get("/users"),
        json!([{ "name": "met-desk", "role": "operator", "organisation": "met" }])
    );
    assert_eq!(names(&admin.get("/tokens")), ["met-admin"]);
    for organisation in ["port", ""] {
        let new = json!({ "name": "other", "role": "admin", "organisation": organisation });
        admin
            .call("POST", "/users", new.clone())
            .expect(403, "own organisation");
        admin
            .call("POST", "/tokens", new)
            .expect(403, "own organisation");
        let moved = json!({ "role": "admin", "organisation": organisation });
        admin
            .call("PUT", "/users/met-desk", moved)
            .expect(403, "own organisation");
    }
    for user in ["admin", "port-desk", "nobody"] {
        admin
            .call("POST", &format!("/users/{user}/password"), json!({}))
            .expect(404, "no user");
        admin
            .call(
                "PUT",
                &format!("/users/{user}"),
                json!({ "role": "viewer" }),
            )
            .expect(404, "no user");
        admin
            .call("DELETE", &format!("/users/{user}"), Value::Null)
            .expect(404, "no user");
    }

    let change = |console: &Console, body: Value| console.call("POST", "/directory", body);
    let on_own = |action: &str| json!({ "do": action, "node": own.name });
    for action in ["invite", "rekey", "node", "disable", "enable", "remove"] {
        for node in [foreign.name.as_str(), &post.monitor.name, "unheard-of"] {
            change(&admin, json!({ "do": action, "node": node }))
                .expect(404, "your organisation has no node");
        }
    }
    for body in [
        json!({ "do": "node", "node": own.name, "groups": ["trusted"] }),
        json!({ "do": "node", "node": own.name, "organisation": "port" }),
        json!({ "do": "add-category", "category": "a" }),
        json!({ "do": "set-routes", "name": "hub", "csv": "type,to" }),
        json!({ "do": "allow", "nodes": [own.name], "shares": ["@all"] }),
    ] {
        change(&admin, body).expect(403, "no organisation");
    }
    for action in ["rekey", "disable", "enable"] {
        change(&admin, on_own(action)).expect(200, "");
    }
    change(&post.console, on_own("disable")).expect(200, "");
    for action in ["enable", "rekey", "disable"] {
        change(&admin, on_own(action)).expect(403, "must undo that");
    }

    let audit = admin.get("/audit").to_string();
    assert!(
        audit.contains("met-desk; role: operator") && audit.contains("re-key token made"),
        "{audit}"
    );
    assert!(
        !audit.contains("port") && !audit.contains("\"by\":\"admin\""),
        "{audit}"
    );
    assert!(
        !post
            .operator_of("met")
            .get("/audit")
            .to_string()
            .contains("met-desk")
    );
    assert!(
        !post.monitor.process().log().contains("-desk"),
        "viewers read the monitor's log"
    );

    let confined = json!({ "role": "admin", "organisation": "met" });
    post.console
        .call("PUT", "/users/admin", confined)
        .expect(400, "last admin of the whole network");
    post.monitor
        .run(&["admin", "password", "admin", "--organisation", "met"])
        .expect(2, "last admin");
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run tests/run"]
fn adding_an_account_replaces_none_and_a_slip_is_shown_beside_its_field() {
    let post = Post::new(|_| String::new());
    post.admin(&["invite", "harbour", "--organisation", "Harbour Office"]);
    post.admin(&["password", "Ärzte", "--role", "operator"]);
    // A release let such a user be made.
    Database::at(&post.monitor.home.join("state/state.db"))
        .run("INSERT INTO users VALUES ('..', 'viewer', '', '')");
    let browser = Browser::start(&post.world.path("browser"));
    browser.open(&format!("{}/settings/access", post.console.url));
    browser.log_in("admin", &first_password(&post));

    let add_user = |name: &str, organisation: &str| {
        browser.write("#add-user [name=organisation]", organisation);
        browser.write("#add-user [name=name]", &format!("{name}\n"));
    };
    for (name, organisation, field, why) in [
        ("ärzte", "", "name", "is taken"),
        ("...", "", "name", "more than dots"),
        ("desk", &"x".repeat(101), "organisation", "too long"),
        (
            "desk",
            "Harbour office",
            "organisation",
            "is spelt “Harbour Office”",
        ),
    ] {
        add_user(name, organisation);
        browser.wait_for_mistake("#add-user", field, why);
    }
    add_user("desk", "Harbor");
    browser.decline("No node is of the organisation “Harbor”");
    browser.write("#add-token [name=name]", "ADMIN\n");
    browser.wait_for_mistake("#add-token", "name", "is taken");
    browser.click("#users [data-id='..'] [data-api^=DELETE] button");
    browser.confirm("Remove the user ..?");
    post.console
        .wait_for("/users", |users| names(users) == ["admin", "Ärzte"]);

    browser.click("#users [data-id='Ärzte'] [data-open]");
    browser.wait_for("#role h2", "Edit Ärzte");
    post.console
        .call("PUT", "/users/%C3%84rzte", json!({ "role": "viewer" }))
        .expect(204, "");
    browser.click("#role .primary");
    browser.wait_for("#role [role=alert]", "somebody has changed this");
    browser.press("Escape");

    browser.click("#users [data-id=admin] [data-api$=password] button");
    browser.confirm("Give admin a new password?");
    browser.wait_for("#secret[open]", "The password of admin");
    let password = browser.run("return document.querySelector('#secret input').value");
    assert_eq!(
        browser.run("return fetch('/api/v1/users').then((answer) => answer.status)"),
        200
    );

    browser.set_language("zh");
    let change_password = |old: &str, again: &str| {
        browser.write("#password [name=old]", old);
        browser.write("#password [name=new]", "a longer password");
        browser.write("#password [data-repeats]", &format!("{again}\n"));
    };
    change_password(password.as_str().unwrap(), "a longer passwort");
    browser.wait_for("#password .mistake", "不一致");
    change_password("not this", "a longer password");
    browser.wait_for_mistake("#password", "old", "当前密码不正确");
    change_password(password.as_str().unwrap(), "a longer password");
    browser.wait_for("#toasts", "密码已修改");
    browser.open(&format!("{}/directory/audit", post.console.url));
    for words in ["已修改本人密码", "已重置密码", "已添加用户", "角色：操作员"]
    {
        browser.wait_for("#events", words);
    }
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_network_whose_admins_all_have_an_organisation_is_told_how_to_get_one_without() {
    let mut post = Post::new(|_| String::new());
    post.monitor.stop();
    Database::at(&post.monitor.home.join("state/state.db"))
        .run("UPDATE users SET organisation = 'met'");
    post.start_again();
    post.monitor
        .process()
        .wait_for("--role admin --organisation ''");
    post.admin(&["password", "admin", "--role", "admin", "--organisation", ""]);
    assert_eq!(post.console.get("/users")[0]["organisation"], "");
}

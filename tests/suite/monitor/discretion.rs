//! What a node that has not joined tells a monitor, by whether its config names that.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_node_that_has_not_joined_shows_its_log_and_parked_rows_only_to_the_nodes_that_it_names() {
    let post = Post::new(|_| String::new());
    let tap = Tap::start(&post.world.broker);
    let from = Database::new(&post.world, Engine::Sqlite, "from");
    let to = Database::new(&post.world, Engine::Sqlite, "to");
    from.run("CREATE TABLE t (id text PRIMARY KEY, v text)");
    to.run("CREATE TABLE t (id text PRIMARY KEY, v int)");
    let share = format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']",
        from.url
    );
    let src = post.world.node("src", &share);
    src.run(&["capture", "install"]).expect(0, "");
    let _src = src.started();
    let config = format!(
        "{LIVELY}[[subscribe]]\nfrom = 'src@.rain'\ndatabase = '{}'",
        to.url
    );
    let dst = post.world.node("dst", &config).started();
    dst.wait_in_sync();
    from.run("INSERT INTO t VALUES ('private-key', 'private-value')");
    assert!(dst.wait_parked(1)[0].to_string().contains("private-key"));

    let node = format!("/nodes/{}", dst.name);
    post.console.wait_for(&node, |node| {
        node["health"]["subscriptions"][0]["parked"] == 1
    });
    post.console
        .call("GET", &format!("{node}/parked"), Value::Null)
        .expect(502, "accept_commands_from");
    post.console
        .call("POST", &format!("{node}/verify"), json!({}))
        .expect(502, "accept_commands_from");
    post.monitor
        .run(&["logs", "--node", &dst.name])
        .expect(1, "accept_commands_from");
    let sent = || {
        Vec::from_iter(
            tap.all()
                .into_iter()
                .filter(|one| one.key.starts_with(&dst.name)),
        )
    };
    for one in sent() {
        assert!(
            !String::from_utf8_lossy(&one.body).contains("private-"),
            "{}",
            one.key
        );
    }

    dst.reload(&format!("accept_commands_from = 'mon@'\n{config}"));
    assert!(
        post.console
            .get(&format!("{node}/parked"))
            .to_string()
            .contains("private-key")
    );
    from.run("INSERT INTO t VALUES ('second-key', 'private-value')");
    until("its warning", || {
        post.monitor
            .run(&["logs", "--all"])
            .out
            .contains("second-key")
    });
    post.console.post(&format!("{node}/verify"), json!({}));
    post.console
        .wait_for("/verifications", |all| all[0]["outcome"] == "different");
    let is_private = |key: &String| matches!(key.split('.').nth(1), Some("log" | "report"));
    let keys = Vec::from_iter(sent().into_iter().map(|one| one.key).filter(is_private));
    post.console.wait_for(&node, |node| {
        node["health"]["subscriptions"][0]["parked"] == 2
    });
    for one in sent()
        .iter()
        .filter(|one| one.key.contains(".health") || one.key.contains(".receipt"))
    {
        assert!(
            !String::from_utf8_lossy(&one.body).contains("second-key"),
            "{}",
            one.key
        );
    }
    assert!(
        keys.len() >= 2 && keys.iter().all(|key| key.ends_with(&post.monitor.name)),
        "{keys:?}"
    );
}

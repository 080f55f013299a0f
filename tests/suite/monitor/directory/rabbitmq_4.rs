//! Joined nodes with generated logins and quorum queues, on RabbitMQ 4.

use super::*;

#[test]
#[ignore = "needs RabbitMQ 4: run tests/run"]
fn generated_logins_work_and_queues_with_a_delivery_limit_are_rebuilt_with_their_letters() {
    let rabbit = Rabbit::start_strict_4();
    let world = World::on(&rabbit.url);
    let monitor = world.node("mon", &monitoring(""));
    let two = Parties::new(&world, "", APPROVED);
    let files = [&monitor, &two.src, &two.dst].map(|node| {
        let login = rabbit
            .url
            .replace("guest:guest", &format!("{0}:{0}-password", node.name));
        let config = String::from_utf8(node.folder("").read("towpath.toml")).unwrap();
        let config = format!(
            "queue_type = 'quorum'\n{}",
            config.replace(&rabbit.url, &login)
        );
        node.folder("").write("towpath.toml", config);
        node.home.join("towpath.toml").display().to_string()
    });
    import(
        &rabbit,
        &monitor
            .run(&["broker-definitions", &files[0], &files[1], &files[2]])
            .json(),
    );
    until("the import", || {
        rabbit
            .control(&["list_topic_permissions"])
            .matches("towpath.")
            .count()
            == 12
    });
    two.dst
        .run(&["check"])
        .expect(0, "ok      permissions on the broker");

    let monitor = monitor.started();
    let post = Post {
        console: Console::of(&monitor),
        monitor,
        providers: Providers::start(),
        world,
    };
    post.wait_listening();
    let mut two = two.joined(&post).approved(&post);
    two.assert_flowing(2);
    assert_eq!(queues_with_the_default_limit(&rabbit), [""; 0]);

    two.dst.stop();
    let spy = post.world.spy();
    let limited = declare_without_a_limit(&rabbit, &spy, &two.dst);
    assert!(
        limited.contains(&two.dst.queue()) && limited.len() >= 8,
        "{limited:?}"
    );
    two.src.write_to(&two.dst, "queued", "x");
    until("the letter in the queue", || {
        spy.depth(&two.dst.queue()).is_some_and(|depth| depth > 0)
    });
    two.src.stop();
    two.dst
        .run(&["check"])
        .expect(0, "ok      permissions on the broker");

    // The sender is not running, so only the queue can have this letter.
    two.dst.start();
    two.dst.tray("IN").wait_for("queued", "x");
    two.src.start();
    two.assert_flowing(3);
    eventually("every queue to be rebuilt", || {
        let left = queues_with_the_default_limit(&rabbit);
        if left.is_empty() { Ok(()) } else { Err(left) }
    });
    assert_eq!(two.dst.status()["directory"]["forgeries"], Value::Null);
    until("no holding exchange", || {
        !rabbit
            .control(&["list_exchanges", "name"])
            .contains("_holding")
    });

    rabbit.control(&[
        "set_topic_permissions",
        &two.src.name,
        "towpath.data",
        "^$",
        ".*",
    ]);
    two.src
        .run(&["check"])
        .expect(1, "FAILED  share grid on the broker");
}

fn import(rabbit: &Rabbit, definitions: &Value) {
    let file = rabbit.file("imported.json");
    std::fs::write(&file, definitions.to_string()).unwrap();
    rabbit.control(&["import_definitions", &file]);
}

fn queues_with_the_default_limit(rabbit: &Rabbit) -> Vec<String> {
    let listed = rabbit.control(&["list_queues", "name", "arguments"]);
    let limited = listed
        .lines()
        .filter(|line| line.starts_with("Q.") && !line.contains("x-delivery-limit"));
    limited
        .map(|line| line.split('\t').next().unwrap().to_owned())
        .collect()
}

/// Replaces a stopped node's queues by empty ones as release 0.1.0 declared them, and returns their names.
fn declare_without_a_limit(rabbit: &Rabbit, spy: &Spy, node: &Mailbox) -> Vec<String> {
    let file = rabbit.file("exported.json");
    rabbit.control(&["export_definitions", &file]);
    let exported: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let of_node = |list: &str, field: &str| {
        let is_own = |name: &str| name.contains(&node.name) || name.contains(&node.address);
        let all = exported[list].as_array().unwrap().iter();
        let own = all.filter(|one| {
            is_own(one[field].as_str().unwrap()) && one["destination_type"] != "exchange"
        });
        Vec::from_iter(own.cloned())
    };
    let mut queues = of_node("queues", "name");
    let bindings = of_node("bindings", "destination");
    let names = Vec::from_iter(
        queues
            .iter()
            .map(|queue| queue["name"].as_str().unwrap().to_owned()),
    );
    for queue in &mut queues {
        queue["arguments"]
            .as_object_mut()
            .unwrap()
            .remove("x-delivery-limit")
            .unwrap();
    }
    names.iter().for_each(|name| spy.delete(name));
    import(rabbit, &json!({ "queues": queues, "bindings": bindings }));
    until("their bindings", || {
        let bound = rabbit.control(&["list_bindings", "source_name", "destination_name"]);
        let is_own = |line: &&str| {
            line.starts_with("towpath.") && names.iter().any(|name| line.ends_with(name))
        };
        bound.lines().filter(is_own).count() == bindings.len()
    });
    names
}

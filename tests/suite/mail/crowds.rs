//! Many mailboxes on one node.

use super::*;

/// The node is allowed 32 channels on a connection, so 150 mailboxes are as much past that as 10,000 would be past
/// RabbitMQ's default. `TOWPATH_TEST_MAILBOXES` asks for another number, on a broker as it is.
#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn every_mailbox_of_a_crowded_node_sends_and_receives() {
    let asked = std::env::var("TOWPATH_TEST_MAILBOXES")
        .ok()
        .map(|count| count.parse().unwrap());
    let count: usize = asked.unwrap_or(150);
    let world = World::new();
    let address = |number: usize| world.address(&format!("m{}", number % count));
    let limit = if asked.is_some() {
        ""
    } else {
        "?channel_max=32"
    };
    let mailboxes = String::from_iter((0..count).map(|number| {
        format!(
            "[[mailbox]]\naddress = '{}'\npath = 'm{number}'\nwatch = 'events'\n",
            address(number)
        )
    }));
    let node = world
        .node(
            "hub",
            &format!("broker = '{}{limit}'\n{mailboxes}", world.broker),
        )
        .started();
    let are_all = |status: &Value, field: &str, value: Value| {
        let all = status["mailboxes"].as_array().unwrap();
        all.len() == count && all.iter().all(|mailbox| mailbox[field] == value)
    };
    node.wait_status("every mailbox's queues", |status| {
        are_all(status, "state", json!("idle"))
    });

    let files = std::fs::read_dir(format!("/proc/{}/fd", node.process().id()))
        .unwrap()
        .flatten();
    let targets = files.filter_map(|file| file.path().read_link().ok());
    let instances = targets
        .filter(|target| target.to_string_lossy().contains("inotify"))
        .count();
    assert!(
        (1..=32).contains(&instances),
        "{instances} inotify instances"
    );

    let home = node.folder("");
    for number in 0..count {
        home.write(
            format!("m{number}/OUT/{}/note", address(number + 1)),
            number.to_string(),
        );
    }
    for number in 0..count {
        home.wait_for(
            &format!("m{}/IN/note", (number + 1) % count),
            number.to_string(),
        );
    }
    node.wait_status("every receipt", |status| {
        are_all(status, "delivered", json!(1))
    });
    let log = node.process().log();
    assert!(!log.contains("channel"), "{log}");
}

//! A node's log, on its own machine and at the monitor.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn lines_are_found_by_node_level_component_and_time_and_warnings_reach_the_monitor() {
    let post = Post::new(|_| String::new());
    let mut node = post
        .world
        .node(
            "host",
            "accept_commands_from = 'mon@'\n[log]\nrotate = 'year'",
        )
        .started();
    let texts = |node: &Node, arguments: &[&str]| {
        let found = node.run(&[&["logs", "--json"], arguments].concat()).json();
        Vec::from_iter(found.as_array().unwrap().iter().map(|line| {
            format!(
                "{} {}",
                line["node"].as_str().unwrap(),
                line["text"].as_str().unwrap()
            )
        }))
    };
    node.process().wait_for("connected to");
    node.run(&["logs", "--rotate"]).expect(0, "a new log file");
    node.reload("=1+1");
    assert!(node.folder("state/logs").names().len() >= 2);

    let (name, monitor) = (node.name.clone(), &post.monitor);
    let own = texts(&node, &[]);
    assert!(
        own[0].contains("was not reloaded") && own.iter().any(|line| line.contains("is running")),
        "{own:?}"
    );
    assert_eq!(texts(monitor, &["--node", &name]), own);
    eventually("the error", || {
        Some(texts(monitor, &["--all", "--level", "error"]))
            .filter(|all| *all == own[..1])
            .ok_or("not yet")
    });
    node.configure("");
    node.run(&["logs", "--all"]).expect(2, "has no [monitor]");

    node.stop();
    monitor
        .run(&["logs", "--node", &name])
        .expect(1, "does not answer")
        .expect(1, "was not reloaded");
    assert_eq!(texts(&node, &["--level", "warn"]), own[..1]);
    assert_eq!(texts(&node, &["RELOADED", "--since", "1h"]), own[..1]);
    assert_eq!(texts(&node, &["--until", "1h"]), [""; 0]);
    assert!(texts(&node, &["--component", "bus"])[0].contains("connected to"));
    assert!(
        post.console
            .page(&format!("/logs?node={name}"), "en")
            .contains("Only its warnings and errors are here")
    );
    for format in ["xlsx", "docx", "csv"] {
        node.run(&[
            "logs",
            "--level",
            "error",
            "--export",
            &format!("log.{format}"),
        ])
        .expect(0, "wrote 1 line");
        let rows = cells(&node.home.join(format!("log.{format}")));
        assert_eq!(rows[1][1..4], [&name, "error", "node"]);
        assert_eq!(
            post.export("logs", format, "level=error")[1][1..],
            rows[1][1..]
        );
    }
    node.run(&["logs", "--export", "log.pdf"])
        .expect(2, "ends in .xlsx");
}

//! What is in `deploy`, as far as that can be tried without systemd and a container engine. tests/packages installs.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::harness::*;

/// Runs a checker in `deploy`. It must have no complaint.
#[track_caller]
fn passes(words: &[&str]) -> String {
    let output = Command::new("env")
        .args(words)
        .current_dir(repository().join("deploy"))
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

fn read(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

#[test]
#[ignore = "needs systemd-analyze: run tests/run"]
fn systemd_takes_the_unit_and_finds_it_hardened() {
    let (world, unit) = (World::on("embedded"), read("deploy/towpath.service"));
    let file = world.path("towpath.service").display().to_string();
    fs::write(&file, unit.replace("/usr/bin/towpath", program())).unwrap();
    passes(&["systemd-analyze", "verify", "--man=no", &file]);
    passes(&[
        "systemd-analyze",
        "security",
        "--offline=yes",
        "--threshold=25",
        &file,
    ]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_compose_files_nodes_mirror_a_folder_and_their_monitor_has_the_metrics_of_the_rules() {
    let plan = passes(&[
        "BROKER_PASSWORD=secret",
        "docker-compose",
        "-f",
        "compose.yaml",
        "config",
    ]);
    let world = World::apart();
    let nodes = ["monitor", "centre", "harbour"].map(|role| {
        assert!(
            plan.contains(&format!("compose/{role}.toml:/data/towpath.toml")),
            "{plan}"
        );
        let config =
            read(&format!("deploy/compose/{role}.toml")).replace("${BROKER_URL}", &world.broker);
        // The containers' addresses are all that changes.
        let config = config
            .replace("0.0.0.0:7470", "127.0.0.1:0")
            .replace("0.0.0.0:7460", "127.0.0.1:0");
        let mut node = world.node(role, "");
        node.name = role.into();
        fs::write(
            node.home.join("towpath.toml"),
            config.replace("advertise = \"https", "tls = true # "),
        )
        .unwrap();
        fs::create_dir(node.home.join("products")).unwrap();
        node.started()
    });
    let [monitor, centre, harbour] = &nodes;
    centre.folder("products").write("grid", noise(1, MIB));
    harbour.folder("incoming").wait_for("grid", noise(1, MIB));

    assert!(passes(&["promtool", "check", "rules", "prometheus.rules.yml"]).contains("SUCCESS"));
    let (rules, name) = (
        read("deploy/prometheus.rules.yml"),
        regex_lite::Regex::new("towpath_[a-z_]+").unwrap(),
    );
    let (console, _mailbox) = (Console::of(monitor), world.mailbox("post", "").opened());
    harbour.run(&["verify"]).expect(0, "no difference");
    eventually("each metric that a rule names", || {
        let metrics = console
            .send(
                "GET",
                "/metrics",
                &[("authorization", &format!("Bearer {}", console.token))],
                "",
            )
            .text();
        let names = name.find_iter(&rules).map(|name| name.as_str());
        let lacking =
            BTreeSet::from_iter(names.filter(|name| !metrics.contains(&format!("\n{name}{{"))));
        lacking.is_empty().then_some(()).ok_or(lacking)
    });
}

#[test]
fn the_runbook_has_a_row_for_each_built_in_alert() {
    let (runbook, rules) = (
        read("docs/runbook.md"),
        read("monitor/alerts/usual_rules.toml"),
    );
    let metrics = rules
        .split("metric = \"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap());
    for metric in metrics.chain(["broker_outage_seconds", "files_missing", "quiet_seconds"]) {
        assert!(runbook.contains(&format!("\n| `{metric}` |")), "{metric}");
    }
}

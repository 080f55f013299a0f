//! `run --supervise`, and what a node tells systemd.

use std::os::unix::net::UnixDatagram;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// The children of a process, each with its state.
fn children(parent: &Process) -> Vec<(i32, String)> {
    let output = Command::new("ps")
        .args(["-o", "pid=,state=", "--ppid", &parent.id().to_string()])
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines()
        .filter_map(|line| line.trim().split_once(' '))
        .map(|(pid, state)| (pid.parse().unwrap(), state.into()))
        .collect()
}

#[test]
fn a_node_that_ends_or_hangs_is_started_again_and_leaves_no_zombie() {
    let world = World::on("embedded");
    let node = world.producer("", &subscribing(""));
    let mut parent = Process::spawn(
        &node.home,
        "log",
        &["towpath", "run", "--supervise", "--hang-after", "8s"],
    );
    let started = |count: usize| {
        until("a start", || {
            parent.log().matches("is running").count() >= count
        })
    };
    for (count, signal) in [(1, Signal::KILL), (2, Signal::STOP)] {
        started(count);
        node.out().write(count.to_string(), "x");
        node.inbox().wait_to_equal(&node.out());
        let [(child, _)] = children(&parent)[..] else {
            panic!("{:?}", children(&parent))
        };
        kill_process(Pid::from_raw(child).unwrap(), signal).unwrap();
    }
    started(3);
    parent.wait_for("shows no sign of life");
    let [(child, ref state)] = children(&parent)[..] else {
        panic!("{:?}", children(&parent))
    };
    assert_ne!(state, "Z");
    node.run(&["logs", "--level", "warn"])
        .expect(0, "started again, after it ended by signal 9");

    until("the reload", || {
        parent.signal(Signal::HUP);
        parent.log().contains("the config was reloaded")
    });
    parent.signal(Signal::TERM);
    assert!(parent.wait().success() && !std::path::Path::new(&format!("/proc/{child}")).exists());
}

#[test]
fn a_node_that_cannot_start_at_all_is_not_started_again() {
    let world = World::on("embedded");
    let node = world.node("host", "").started();
    node.run(&["run", "--supervise"]).expect(1, "state folder");
}

#[test]
fn systemd_is_told_of_readiness_life_and_stopping() {
    let world = World::on("embedded");
    let node = world.node("host", "");
    for (name, supervise) in [("plain", &[][..]), ("supervised", &["--supervise"])] {
        let (socket, mut said) = (UnixDatagram::bind(world.path(name)).unwrap(), Vec::new());
        socket.set_nonblocking(true).unwrap();
        let mut hear = |wanted: &str, count: usize| {
            until(wanted, || {
                let mut text = [0; 64];
                while let Ok(size) = socket.recv(&mut text) {
                    said.push(String::from_utf8_lossy(&text[..size]).into_owned());
                }
                said.iter().filter(|word| *word == wanted).count() >= count
            })
        };
        let setting = format!("NOTIFY_SOCKET={}", world.path(name).display());
        let mut process = Process::spawn(
            &node.home,
            "log",
            &[
                &["env", &setting, "WATCHDOG_USEC=1000000", "towpath", "run"],
                supervise,
            ]
            .concat(),
        );
        hear("READY=1", 1);
        node.run(&["status"]).expect(0, "");
        hear("WATCHDOG=1", 3);
        process.signal(Signal::TERM);
        hear("STOPPING=1", 1);
        assert!(process.wait().success());
    }
}

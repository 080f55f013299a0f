//! Follows the README of each story in `config`, word for word.

use std::process::Command;

use crate::harness::*;

/// Its first block of shell starts the nodes. Each later one is tried until it works, and prints any text that follows it.
fn follow(story: &str) {
    let (world, original) = (
        World::apart(),
        Folder {
            path: repository().join("config").join(story),
        },
    );
    let (copy, programs) = (
        Folder {
            path: world.path("story"),
        },
        Folder {
            path: world.path("bin"),
        },
    );
    original
        .names()
        .iter()
        .for_each(|name| copy.write(name, original.read(name)));
    // The nodes end with the shell that has started them.
    programs.write(
        "towpath",
        format!(
            "#!/bin/sh\nexec setpriv --pdeathsig KILL '{}' \"$@\"",
            program()
        ),
    );
    programs.chmod("towpath", 0o755);
    let path = format!("PATH={}:{}", programs.path.display(), setting("PATH"));
    let shell = [
        "env",
        &path,
        &format!("BROKER_URL={}", world.broker),
        "bash",
        "-ec",
    ];

    let readme = String::from_utf8(copy.read("README.md")).unwrap();
    let mut blocks = readme
        .split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap())
        .peekable();
    let start = format!("{}\necho started; wait", blocks.next().unwrap().1);
    let nodes = Process::spawn(&copy.path, "shell.log", &[&shell[..], &[&start]].concat());
    nodes.wait_for("started");
    while let Some((_, commands)) = blocks.next() {
        let expected = blocks
            .next_if(|(language, _)| *language == "text")
            .map(|(_, text)| text);
        eventually(commands, || {
            let output = Command::new(shell[0])
                .args(&shell[1..])
                .arg(commands)
                .current_dir(&copy.path)
                .output()
                .unwrap();
            let is_as_told = expected.is_none_or(|text| text.as_bytes() == output.stdout);
            (output.status.success() && is_as_told)
                .then_some(())
                .ok_or(output)
        });
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn weather_grids_go_to_many_offices() {
    follow("weather");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn branch_databases_go_into_a_centre_with_daily_totals() {
    follow("branches");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn air_cargo_messages_are_routed_and_converted() {
    follow("air-cargo");
}

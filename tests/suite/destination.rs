//! Destinations that are full, locked, or hold things of their own.

mod disks;
mod routine;
mod writers;

use serde_json::json;

use crate::harness::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_14_a_read_only_destination_keeps_its_old_files_and_resumes() {
    let world = World::new();
    let (src, dst) = world.pair("", MIRROR);
    for name in ["sub/small", "sub/fetched", "sub/removed"] {
        src.out().write(name, "old");
    }
    dst.inbox().wait_to_equal(&src.out());
    dst.inbox().wait_until_tidy();
    dst.inbox().chmod("sub", 0o555);
    dst.inbox().chmod("", 0o555);

    src.out().write("sub/small", "new");
    src.out().write("sub/fetched", noise(1, MIB));
    src.out().remove("sub/removed");
    dst.wait_problem("3 being retried");
    dst.run(&["status"]).expect(1, "Permission denied");
    assert!(
        dst.inbox()
            .names()
            .iter()
            .map(|name| dst.inbox().read(name))
            .eq([b"old"; 3])
    );

    dst.inbox().chmod("sub", 0o755);
    dst.inbox().chmod("", 0o755);
    dst.inbox().wait_to_equal(&src.out());
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_14_a_full_destination_keeps_its_old_files_and_resumes() {
    let world = World::new();
    let (src, mut dst) = (
        world.producer("", "").started(),
        world.subscriber("dst", MIRROR),
    );
    // The small disk exists only for the node, and is seen from here through its process.
    let mount = "mkdir in && mount -t tmpfs -o size=4m tmpfs in && exec \"$@\"";
    dst.start_under(&[
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mount,
        "sh",
    ]);
    let inbox = Folder {
        path: format!("/proc/{}/cwd/in", dst.process().id()).into(),
    };
    for name in ["small", "fetched"] {
        src.out().write(name, "old");
    }
    inbox.wait_to_equal(&src.out());
    std::fs::write(inbox.at("ballast"), noise(1, 5 * MIB)).unwrap_err();

    src.out().write("small", "new");
    src.out().write("fetched", noise(2, MIB));
    dst.wait_problem("2 being retried");
    dst.run(&["status"]).expect(1, "space left");
    assert_eq!([inbox.read("small"), inbox.read("fetched")], [b"old"; 2]);

    inbox.remove("ballast");
    inbox.wait_to_equal(&src.out());
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_subfolder_may_be_another_disk() {
    let world = World::new();
    let (src, mut dst) = (
        world.producer("", "").started(),
        world.subscriber("dst", MIRROR),
    );
    let mount = "mkdir -p in/disk && mount -t tmpfs tmpfs in/disk && exec \"$@\"";
    dst.start_under(&[
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mount,
        "sh",
    ]);
    let inbox = Folder {
        path: format!("/proc/{}/cwd/in", dst.process().id()).into(),
    };
    src.out().write("disk/small", "x");
    src.out().write("disk/fetched", noise(1, MIB));
    inbox.wait_to_equal(&src.out());
    src.out().remove("disk/small");
    inbox.wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_mirror_deletes_only_what_it_wrote() {
    let world = World::new();
    let (spy, src, dst) = (
        world.spy(),
        world.producer("", "").started(),
        world.subscriber("dst", MIRROR),
    );
    dst.inbox().write("sub/theirs", "the office's own");
    let dst = dst.started();
    for name in ["sub/edited", "sub/plain"] {
        src.out().write(name, "x");
        dst.inbox().wait_for(name, "x");
    }
    dst.inbox().write("sub/edited", "with a forecaster's notes");
    std::fs::remove_dir_all(src.out().at("sub")).unwrap();
    spy.wait_for(
        1,
        json!({ "path": "sub/edited", "reason": "it was changed here, so it is not removed" }),
    );
    dst.inbox().wait_gone("sub/plain");
    dst.run(&["verify", "--repair"]).expect(0, "no difference");
    assert_eq!(dst.inbox().names(), ["sub/edited", "sub/theirs"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn files_that_are_there_already_are_not_fetched() {
    let world = World::new();
    let (src, dst) = (world.producer("", ""), world.subscriber("dst", MIRROR));
    for folder in [src.out(), dst.inbox()] {
        folder.write("seeded", noise(1, 3 * MIB));
    }
    src.out().backdate("seeded", 5);
    let (src, dst) = (src.started(), dst.started());
    dst.inbox().wait_to_equal(&src.out());
    assert_eq!(dst.subscribed("received_bytes"), 0);
}

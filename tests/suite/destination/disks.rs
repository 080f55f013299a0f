//! Destinations whose disks come and go.

use crate::harness::*;

/// A node that shares `out` with itself, on a machine where disks can be mounted.
struct Machine {
    node: Node,
    mounts: Mounts,
}

impl Machine {
    /// The disks `one` and `two` are always to be seen under those names, and the file `fstab` is its /etc/fstab.
    fn new(world: &World, path: &str, keys: &str) -> Self {
        let mut node = world.producer("", &subscribing(keys).replace("'in'", &format!("'{path}'")));
        let script = "mkdir one two mnt && mount -t tmpfs tmpfs one && mount -t tmpfs tmpfs two && touch fstab \
            && { ! test -e /etc/fstab || mount --bind fstab /etc/fstab; }";
        let mounts = Mounts::new(&node.home, script, &node.home);
        node.entry = mounts.entry.clone();
        Self { node, mounts }
    }

    fn start(&mut self) {
        let entry = self.node.entry.clone();
        self.node
            .start_under(&Vec::from_iter(entry.iter().map(String::as_str)));
    }

    fn folder(&self, name: &str) -> Folder {
        Folder {
            path: self.mounts.reach(&self.node.home.join(name)),
        }
    }

    fn deliver(&self, name: &str, into: &str) {
        self.node.out().write(name, name);
        self.folder(into).wait_for(name, name);
        self.node.wait_level_with(&self.node);
    }

    /// Shares a file, and waits until the node has declined to save it for this reason.
    fn expect_refusal(&self, name: &str, reason: &str) {
        self.node.out().write(name, name);
        self.node.wait_status(reason, |status| {
            let subscription = &status["subscriptions"][0];
            subscription["state"] == "waiting"
                && subscription["retrying"].as_u64() > Some(0)
                && subscription["problems"].to_string().contains(reason)
        });
    }
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn nothing_is_written_under_a_bare_mount_point_and_a_removed_folder_is_made_again() {
    let world = World::on("embedded");
    let mut machine = Machine::new(
        &world,
        "mnt/deep/in",
        &format!("retry_for = '0s'\n{}", on_saved(NOTE_CALL)),
    );
    machine.mounts.shell("mount --bind one mnt");
    machine.start();
    machine.deliver("first", "one/deep/in");

    machine.mounts.shell("umount mnt");
    machine.expect_refusal("while-running", "no disk is mounted at");
    machine.node.stop();
    machine.start();
    machine.expect_refusal("at-the-start", "no disk is mounted at");
    machine
        .node
        .run(&["verify"])
        .expect(1, "no disk is mounted at");
    assert_eq!(machine.folder("mnt").list(true).unwrap().len(), 0);
    assert_eq!(machine.node.calls(), ["first"]);

    machine.mounts.shell("mount --bind one mnt");
    machine.node.wait_level_with(&machine.node);
    machine
        .folder("one/deep/in")
        .wait_to_equal(&machine.node.out());
    assert_eq!(machine.node.calls().len(), 3);
    machine.mounts.shell("rm -r mnt/deep");
    machine.deliver("last", "one/deep/in");
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_first_start_waits_for_the_disk_that_fstab_names() {
    let world = World::on("embedded");
    let mut machine = Machine::new(&world, "mnt/in", "");
    machine.node.folder("").write(
        "fstab",
        format!(
            "UUID=1 {}/mnt ext4 nofail 0 2\n",
            machine.node.home.display()
        ),
    );
    machine.start();
    machine.expect_refusal("a", "no disk is mounted at");
    assert!(!machine.folder("mnt").has("in"));
    machine.mounts.shell("mount --bind one mnt");
    machine.folder("one/in").wait_for("a", "a");
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_new_share_waits_for_the_disks_that_fstab_names() {
    let world = World::on("embedded");
    let mut machine = Machine::new(&world, "in", "");
    let fstab = "UUID=1 HOME/out ext4 nofail 0 2\nUUID=2 HOME/out/archive ext4 nofail,ro 0 2\n";
    machine.node.folder("").write(
        "fstab",
        fstab.replace("HOME", machine.node.home.to_str().unwrap()),
    );
    machine
        .node
        .run(&["check"])
        .expect(1, "no disk is mounted at");
    machine.start();
    machine.node.wait_problem("/out; mount it");
    machine
        .mounts
        .shell("mkdir -p one/archive && mount --bind one out");
    machine
        .node
        .wait_problem("/out/archive has no disk mounted");
    machine.node.run(&["accept", "grid"]).expect(0, "");
    machine.node.wait_in_sync();
    machine.node.run(&["check"]).expect(0, "");
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn another_disk_is_written_on_only_when_it_is_accepted_and_a_mirror_then_fills_it() {
    let world = World::on("embedded");
    let mut machine = Machine::new(&world, "mnt", MIRROR);
    machine.start();
    machine.node.wait_in_sync();
    // No file is there to be hidden yet.
    machine.mounts.shell("mount --bind one mnt");
    machine.deliver("a", "one");
    machine
        .node
        .run(&["accept", "--folder", "mnt"])
        .expect(2, "nothing waits");

    machine.mounts.shell("umount mnt && mount --bind two mnt");
    machine.expect_refusal("b", "is another disk than before");
    // A folder that is new to the node is no exception.
    let newcomer = subscribing("name = 'new'").replace("'in'", "'mnt/new'");
    let own = subscribing(MIRROR).replace("'in'", "'mnt'");
    machine
        .node
        .reload(&sharing("", &format!("{newcomer}{own}")));
    machine.node.wait_status("both to wait", |status| {
        status["subscriptions"]
            .as_array()
            .unwrap()
            .iter()
            .all(|one| one["retrying"].as_u64() > Some(0))
    });
    machine.node.reload(&sharing("", &own));
    assert_eq!(machine.folder("two").list(true).unwrap().len(), 0);
    machine
        .node
        .run(&["accept", "--folder", "mnt"])
        .expect(0, "goes on");
    machine.folder("two").wait_to_equal(&machine.node.out());

    machine.mounts.shell("umount mnt");
    machine.expect_refusal("c", "no disk is mounted at");
    machine
        .node
        .run(&["accept", "--folder", "mnt"])
        .expect(0, "goes on");
    machine.folder("mnt").wait_to_equal(&machine.node.out());
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_disk_over_saved_files_and_one_that_leaves_from_below_both_stop_the_subscription() {
    let world = World::on("embedded");
    let mut machine = Machine::new(&world, "mnt/in", "");
    machine.start();
    machine.deliver("sub/a", "mnt/in");
    for (point, name) in [("mnt", "b"), ("mnt/in/sub", "sub/c")] {
        machine.mounts.shell(&format!("mount --bind one {point}"));
        machine.expect_refusal(name, "hides the files that were written before");
        assert_eq!(machine.folder("one").list(true).unwrap().len(), 0);
        machine.mounts.shell(&format!("umount {point}"));
        machine.folder("mnt/in").wait_for(name, name);
        machine.node.wait_in_sync();
    }

    // This one is a folder of the very disk that holds the rest.
    machine
        .mounts
        .shell("mkdir -p elsewhere mnt/in/bound && mount --bind elsewhere mnt/in/bound");
    machine.deliver("bound/d", "mnt/in");
    machine.mounts.shell("umount mnt/in/bound");
    machine.expect_refusal("bound/e", "no disk is mounted at");
    assert!(!machine.folder("mnt/in").has("bound/e"));
    machine.mounts.shell("mount --bind elsewhere mnt/in/bound");
    machine.folder("elsewhere").wait_for("e", "bound/e");
}

#[test]
#[ignore = "needs root or user namespaces: run tests/run"]
fn a_renamed_folder_takes_no_room_and_a_sparse_file_only_what_it_holds() {
    let world = World::on("embedded");
    let mut machine = Machine::new(&world, "mnt", &format!("{MIRROR}\nkeep_versions = 2"));
    machine.mounts.shell("mount -t tmpfs -o size=20m tmpfs mnt");
    let (out, mirror) = (machine.node.out(), machine.folder("mnt"));
    for number in 0..130 {
        out.write(format!("old/{number}"), noise(number, 100 * KIB));
    }
    machine.start();
    mirror.wait_to_equal(&out);
    machine.node.wait_level_with(&machine.node);
    let inodes = |folder: &str| {
        let inode = |number| {
            std::os::unix::fs::MetadataExt::ino(
                &mirror.at(format!("{folder}/{number}")).metadata().unwrap(),
            )
        };
        Vec::from_iter((0..130).map(inode))
    };
    let before = inodes("old");
    let received = machine.node.subscribed("received_bytes");

    out.rename("old", "new");
    mirror.wait_to_equal(&out);
    machine.node.wait_level_with(&machine.node);
    assert_eq!(inodes("new"), before);
    assert_eq!(machine.node.subscribed("received_bytes"), received);

    machine.mounts.shell(
        "echo start > image && truncate -s 40M image && echo middle >> image && truncate -s 64M image",
    );
    machine.mounts.shell("mv image out");
    mirror.wait_to_equal(&out);
}

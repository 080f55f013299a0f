//! `towpath backup`, and putting what it made in place of a state folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use serde_json::{Value, json};

use crate::harness::*;

/// A letter of this size is a file in the state folder.
const LARGE: usize = 300 * KIB;
const MONITOR: &str = "listen = '127.0.0.1:0'\n[monitor]\nlisten = '127.0.0.1:0'\n";

#[track_caller]
fn back_up(node: &Node, name: &str) -> Folder {
    let made = node.run(&["backup", name, "--json"]).expect(0, "").json();
    assert_eq!(made["notes"], json!([]));
    node.folder(name)
}

fn restart_from(node: &mut Node, backup: &Folder) {
    node.kill();
    node.restore(backup);
    node.start();
}

/// Calls `write` with 0, 1, 2 and so on, before, during and after `act`. Returns how often, and what `act` made.
fn under_load<T>(write: impl Fn(usize) + Sync, act: impl FnOnce() -> T) -> (usize, T) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (written, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let let_more_happen = || {
        let before = written.load(Relaxed);
        until("more writes", || written.load(Relaxed) > before + 20);
    };
    let made = thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                write(written.fetch_add(1, Relaxed));
                thread::sleep(Duration::from_millis(20));
            }
        });
        let_more_happen();
        let made = act();
        let_more_happen();
        made
    });
    (written.into_inner(), made)
}

/// Everything below a folder, work files included.
fn all_below(folder: &Path) -> Vec<PathBuf> {
    let entries = Vec::from_iter(
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path()),
    );
    entries
        .iter()
        .flat_map(|path| all_below(path))
        .chain(entries.clone())
        .collect()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_restored_producer_and_subscriber_lose_no_file_held_version_or_row() {
    const ALL: &str = "SELECT * FROM t ORDER BY id";
    let world = World::new();
    let [from, to] = ["from", "to"].map(|role| Database::new(&world, Engine::Sqlite, role));
    from.run("CREATE TABLE t (id int PRIMARY KEY, v int)");
    let tables = format!(
        "[[share]]\nname = 'rain'\ndatabase = '{}'\ntables = ['t']",
        from.url
    );
    let src = world.producer("", &format!("hold = '24h'\n{tables}"));
    src.run(&["capture", "install"]).expect(0, "");
    let rows = format!("[[subscribe]]\nfrom = 'src@.rain'\ndatabase = '{}'", to.url);
    let (mut src, mut dst) = (
        src.started(),
        world
            .subscriber("dst", &format!("{MIRROR}\n{rows}"))
            .started(),
    );
    let mut collector = world.subscriber("collector", "").started();
    dst.wait_in_sync();
    collector.wait_in_sync();
    collector.stop();
    src.out().write("only-held", noise(1, MIB));
    src.out().write("removed-later", "x");
    dst.inbox().wait_to_equal(&src.out());
    src.out().remove("only-held");
    dst.inbox().wait_gone("only-held");
    world
        .spy()
        .purge(&format!("Q.{}.grid.{}", src.name, collector.name));

    let out = src.out();
    let write = |n: usize| {
        out.write(format!("new/{n}"), noise(n as u64, 20 * KIB));
        out.write(format!("changing/{}", n % 5), n.to_string());
        from.run(&format!(
            "INSERT INTO t VALUES ({n}, 0); UPDATE t SET v = {n} WHERE id = {n} / 2"
        ));
    };
    let (written, backups) = under_load(write, || [&src, &dst].map(|node| back_up(node, "backup")));
    out.remove("removed-later");
    let is_level = |dst: &Node| {
        dst.inbox().wait_to_equal(&out);
        to.wait_for(ALL, &from.run(ALL));
        dst.wait_in_sync();
        dst.run(&["verify"]).expect(0, "no difference");
    };
    is_level(&dst);

    dst.kill();
    write(written);
    restart_from(&mut dst, &backups[1]);
    is_level(&dst);
    src.kill();
    write(written + 1);
    restart_from(&mut src, &backups[0]);
    is_level(&dst);
    collector.start();
    collector.inbox().wait_for("only-held", noise(1, MIB));
    out.names()
        .iter()
        .for_each(|name| collector.inbox().wait_for(name, out.read(name)));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn restored_mailboxes_lose_no_letter() {
    let world = World::new();
    let mut away = world.mailbox("away", "").away();
    let [mut sender, mut busy] = ["sender", "busy"].map(|role| world.mailbox(role, "").opened());
    let content = |n: usize| noise(n as u64, if n.is_multiple_of(4) { LARGE } else { KIB });
    (0..2).for_each(|n| sender.write_to(&away, &format!("waiting-{n}"), content(n)));
    sender.wait_filed(2);

    let write = |n: usize| sender.write_to(&busy, &n.to_string(), content(n));
    let (written, backups) = under_load(write, || {
        [&sender, &busy].map(|node| back_up(node, "backup"))
    });
    // These are on their way when both go down.
    (written..written + 8).for_each(write);
    sender.kill();
    busy.kill();
    // Now the backup has the only copies of the two that wait.
    assert!(world.spy().purge(&away.queue()) > 0);
    fs::remove_dir_all(sender.tray("BAK").path).unwrap();
    restart_from(&mut sender, &backups[0]);
    restart_from(&mut busy, &backups[1]);

    away.start();
    (0..2).for_each(|n| {
        away.tray("IN")
            .wait_for(&format!("waiting-{n}"), content(n))
    });
    (0..written + 8).for_each(|n| busy.tray("IN").wait_for(&n.to_string(), content(n)));
    until("OUT to be empty", || {
        sender
            .tray("OUT")
            .try_names()
            .is_ok_and(|names| names.is_empty())
    });
    sender.wait_counts(&[("backlog", 0), ("unreceipted", 0), ("parked", 0)]);
    assert_eq!(away.letters().len(), 2);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_restored_monitor_has_its_members_accounts_alerts_and_ledger() {
    let world = World::apart();
    let mut monitor = world.node("mon", MONITOR).started();
    let admin = |monitor: &Node, words: &[&str]| {
        monitor
            .run(&[&["admin"], words].concat())
            .expect(0, "")
            .out
            .trim()
            .to_owned()
    };
    let join = |node: Node| {
        node.run(&["join", &admin(&monitor, &["invite", &node.name])])
            .expect(0, "has joined");
        node.started()
    };
    let src = join(world.producer(
        "",
        "[health]\nevery = '1s'\nprocesses = ['no-such-program']",
    ));
    let console = Console::of(&monitor);
    let alert = console.wait_alert("process_missing");
    admin(&monitor, &["password", "night", "--role", "operator"]);
    let rotated = Console::with_role(&monitor, "operator");
    admin(&monitor, &["password", "former", "--role", "admin"]);
    src.out().write("early", "x");
    let early = console.wait_for("/transfers?text=early", |found| {
        found["items"][0].is_object()
    });

    let out = src.out();
    let (_, backup) = under_load(
        |n| out.write(n.to_string(), "x"),
        || back_up(&monitor, "backup"),
    );
    assert_eq!(
        backup.names(),
        ["admin-password", "identity", "ledger.db", "state.db"]
    );
    Console::with_role(&monitor, "operator");
    admin(&monitor, &["password", "former", "--role", "viewer"]);
    let late = join(world.subscriber("late", MIRROR));
    late.inbox().wait_to_equal(&out);
    monitor.kill();
    out.write("meanwhile", "x");
    restart_from(&mut monitor, &backup);

    // The token is the one from before.
    let console = Console {
        url: Console::with_role(&monitor, "viewer").url,
        ..console
    };
    assert_eq!(console.wait_alert("process_missing")["id"], alert["id"]);
    assert_eq!(
        console.get("/transfers?text=early")["items"][0]["id"],
        early["items"][0]["id"]
    );
    assert!(console.get("/users").to_string().contains("night"));
    console.wait_for("/transfers?text=meanwhile", |found| {
        found["items"][0].is_object()
    });
    until("both members", || {
        let members: Value =
            serde_json::from_str(&admin(&monitor, &["list", "nodes", "--json"])).unwrap();
        let is_active = |one: &&Value| one["state"] == "active";
        members.as_array().unwrap().iter().filter(is_active).count() == 3
    });
    // Logins that ended after the backup do not come back.
    Console {
        url: console.url.clone(),
        ..rotated
    }
    .call("GET", "/alerts", Value::Null)
    .expect(401, "");
    until("the ended login", || {
        admin(&monitor, &["list", "audit"]).contains("the password of former")
    });
    assert!(!admin(&monitor, &["list", "audit"]).contains("the password of night"));
    assert!(
        !monitor
            .process()
            .wait_for("no longer works")
            .contains("former")
    );
    // The nodes believe what it signs.
    admin(&monitor, &["disable", &late.name, "--yes"]);
    late.wait_problem("disabled");
}

/// A backup that has copied the database, and is stuck at the first of the files that this refers to.
struct Stalled {
    process: Process,
    pipe: File,
}

impl Stalled {
    fn at(node: &Node, file: &Path) -> Self {
        fs::remove_file(file).unwrap();
        mknodat(CWD, file, FileType::Fifo, Mode::RWXU, 0).unwrap();
        let process = Process::spawn(&node.home, "backup.log", &["towpath", "backup", "backup"]);
        let open = || {
            File::options()
                .write(true)
                .custom_flags(OFlags::NONBLOCK.bits() as i32)
                .open(file)
        };
        Self {
            pipe: eventually("the backup to come to it", open),
            process,
        }
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_slow_backup_holds_nothing_up_and_forgets_what_the_node_finishes_with_meanwhile() {
    let world = World::new();
    let (mut src, mut dst) = (world.mailbox("src", ""), world.mailbox("dst", ""));
    src.configure(&src.config(&sharing("", "hold = '24h'"), ""));
    dst.configure(&dst.config(&subscribing("include = 'wanted'"), ""));
    fs::create_dir(src.out().path).unwrap();
    let mut other = world.subscriber("other", "include = 'first'").started();
    (src, dst) = (src.opened(), dst.opened());
    for node in [&mut other, &mut dst] {
        node.wait_in_sync();
        node.stop();
    }
    let spooled = |folder: &Folder| (folder.work_files(), all_below(&folder.at("mail")).len());
    src.out().write("first", "1");
    src.wait_announced(1);
    let first = all_below(&src.home.join("state/spool"))
        .into_iter()
        .find(|path| path.is_file())
        .unwrap();
    src.out().write("wanted", "2");
    src.write_to(&dst, "letter", noise(1, LARGE));
    src.wait_announced(2);
    src.wait_filed(1);
    assert_eq!(spooled(&src.folder("state")), (2, 1));

    drop(Stalled::at(&src, &first));
    assert!(!src.folder("").has("backup") && src.folder("").work_files() > 0);
    let Stalled {
        mut process,
        mut pipe,
    } = Stalled::at(&src, &first);
    dst.start();
    dst.inbox().wait_for("wanted", "2");
    dst.tray("IN").wait_for("letter", noise(1, LARGE));
    until("the node to let go of both", || {
        spooled(&src.folder("state")) == (1, 0)
    });
    pipe.write_all(b"1").unwrap();
    drop(pipe);
    assert!(
        process.wait().success() && !process.log().contains('!'),
        "{}",
        process.log()
    );
    let backup = src.folder("backup");
    assert_eq!(spooled(&backup), (1, 0));
    assert!(
        !all_below(&src.home)
            .iter()
            .any(|path| path.to_string_lossy().contains("_new-"))
    );

    src.stop();
    src.out().remove("first");
    world
        .spy()
        .purge(&format!("Q.{}.grid.{}", src.name, other.name));
    src.restore(&backup);
    let counts = "SELECT count(*) FROM held_files UNION ALL SELECT count(*) FROM mail_copies";
    assert_eq!(
        Database::at(&src.home.join("state/state.db")).run(counts),
        ["1", "0"]
    );
    src.start();
    other.start();
    other.inbox().wait_for("first", "1");
    src.wait_counts(&[("unreceipted", 0), ("parked", 0)]);
}

/// A stopped node on the embedded bus that has played every role, and holds a version.
fn all_in_one(world: &World) -> Mailbox {
    let mut node = world.mailbox("src", "");
    let roles = sharing(&format!("tls = true\n{MONITOR}"), "hold = '24h'");
    node.configure(&node.config(&(roles + &subscribing("")), ""));
    node.out().write("file", noise(1, 2 * MIB));
    node.start();
    node.wait_announced(1);
    node.stop();
    node
}

#[test]
fn a_backup_is_private_and_has_the_state_alone() {
    let world = World::on("embedded");
    let node = all_in_one(&world);
    let config = String::from_utf8(node.folder("").read("towpath.toml")).unwrap();
    node.folder("").write(
        "towpath.toml",
        config.replace("'embedded'", "'${TOWPATH_TEST_UNSET}'"),
    );
    let made = node
        .run(&["backup", "backup/", "--json"])
        .expect(0, "")
        .json();
    let backup = node.folder("backup");
    assert_eq!(
        backup.names(),
        [
            "admin-password",
            "certificate.pem",
            "identity",
            "ledger.db",
            "state.db"
        ]
    );
    let (all, mut bytes) = (all_below(&backup.path), 0);
    for path in all.iter().chain([&backup.path]) {
        let facts = path.metadata().unwrap();
        assert_eq!(facts.permissions().mode() & 0o077, 0, "{path:?}");
        bytes += if facts.is_file() { facts.len() } else { 0 };
    }
    let path = backup.path.canonicalize().unwrap();
    assert_eq!(
        made,
        json!({ "path": path, "files": 6, "bytes": bytes, "notes": [] })
    );
    assert_eq!(backup.work_bytes(), 2 * MIB);

    // A file that is lost is not one that the node has finished with.
    fs::remove_dir_all(node.home.join("state/spool")).unwrap();
    node.run(&["backup", "second"])
        .expect(0, "! the state folder has lost 1 of its files");
    assert_eq!(
        Database::at(&node.home.join("second/state.db")).run("SELECT path FROM held_files"),
        ["file"]
    );
}

#[test]
fn a_ledger_outside_the_state_folder_is_told_of() {
    let world = World::on("embedded");
    let mut node = world
        .node(
            "mon",
            &format!("{MONITOR}database = 'sqlite://elsewhere.db'"),
        )
        .started();
    Console::of(&node).get("/transfers");
    node.run(&["backup", "a"])
        .expect(0, "move the backup's ledger.db to")
        .expect(0, "elsewhere.db");
    let copy = Database::at(&node.home.join("a/ledger.db"));
    assert_eq!(
        copy.run("SELECT count(*) FROM ledger_facts WHERE name = 'begun'"),
        ["1"]
    );
    node.stop();
    for (name, url) in [
        ("b", "mysql://user:hidden@127.0.0.1:1/ledger"),
        ("c", "${TOWPATH_TEST_UNSET}"),
    ] {
        node.configure(&format!("{MONITOR}database = '{url}'"));
        let said = node.run(&["backup", name]);
        assert!(
            !said.expect(0, "mysqldump").out.contains("hidden")
                && !node.folder(name).has("ledger.db")
        );
    }
}

#[test]
fn a_backup_that_cannot_be_made_names_the_next_step_and_leaves_nothing() {
    let world = World::on("embedded");
    world
        .node("new", "")
        .run(&["backup", "backup"])
        .expect(1, "no node has run");
    let node = all_in_one(&world);
    let home = node.folder("");
    home.write("taken/mine", "x");
    fs::create_dir(home.at("small")).unwrap();
    std::os::unix::fs::symlink("out", home.at("link")).unwrap();
    let before = all_below(&home.path);
    for (place, said) in [
        (
            "taken",
            "exists, and a backup overwrites nothing; name a new folder",
        ),
        ("small", "exists"),
        ("taken/mine", "exists"),
        ("/", "exists"),
        ("absent/backup", "absent; make it first"),
        ("state/backup", "lies in the state folder"),
        ("out/backup", "lies in the share grid"),
        ("link/backup", "lies in the share grid"),
        ("in/backup", "is saved in"),
        ("mail/OUT/backup", "lies in OUT of the mailbox"),
    ] {
        node.run(&["backup", place]).expect(2, said);
    }
    assert_eq!(all_below(&home.path), before);

    // The first disk has no room for the database, and the second none for the held version.
    for (size, file) in [("16k", "state.db"), ("1m", "spool")] {
        let script = format!(
            "mount -t tmpfs -o size={size} tmpfs small && $TOWPATH backup small/backup; echo \"ended with $? and [$(ls -A small)]\""
        );
        let words = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script];
        let said = Process::spawn(&home.path, "small.log", &words).wait_for("ended with");
        assert!(
            ["make room", file, "with 1 and []"]
                .iter()
                .all(|part| said.contains(part)),
            "{said}"
        );
    }

    home.write("state/state.db", noise(1, 8 * KIB));
    ["state/state.db-wal", "state/state.db-shm"]
        .iter()
        .for_each(|name| _ = fs::remove_file(home.at(name)));
    node.run(&["backup", "backup"])
        .expect(1, "keep your earlier backups");
    assert!(!home.has("backup"));
}

//! Files on their way, when nothing goes wrong.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::harness::*;

/// Made-up grids of the sizes that ride in a notice, are fetched, and are fetched in the large lane.
fn forecasts() -> Vec<(String, Vec<u8>)> {
    let grid = |size: usize| {
        (
            format!("{size}.grib"),
            [b"GRIB", &noise(size as u64, size)[..], b"7777"].concat(),
        )
    };
    let mut files = Vec::from([100, 300 * KIB, 9 * MIB].map(grid));
    for sample in std::env::var("TOWPATH_TEST_SAMPLES")
        .iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap())
    {
        let sample = sample.unwrap();
        files.push((
            sample.file_name().into_string().unwrap(),
            std::fs::read(sample.path()).unwrap(),
        ));
    }
    files
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn two_offices_get_their_own_topics_byte_for_byte_with_receipts() {
    let (world, files) = (World::new(), forecasts());
    let (spy, src) = (world.spy(), world.producer("", "").started());
    let north = world.subscriber("north", "topics = ['temp.#']").started();
    let south = world.subscriber("south", "topics = ['*.daily']").started();
    for office in [&north, &south] {
        office.wait_in_sync();
    }
    for folder in ["temp", "temp/daily", "wind/daily", "wind/daily/old"] {
        files
            .iter()
            .for_each(|(name, content)| src.out().write(format!("{folder}/{name}"), content));
    }

    for (office, folders) in [
        (&north, ["temp", "temp/daily"]),
        (&south, ["temp/daily", "wind/daily"]),
    ] {
        for (name, content) in &files {
            for path in folders.map(|folder| format!("{folder}/{name}")) {
                let receipt = json!({ "source": office.name, "path": path, "outcome": "saved", "size": content.len() });
                spy.wait_for(1, receipt);
                assert!(office.inbox().read(&path) == *content, "{path}");
            }
        }
        office.wait_level_with(&src);
        assert_eq!(office.inbox().names().len(), files.len() * 2);
        office.inbox().wait_until_tidy();
    }
    src.wait_status("both to be known in sync", |status| {
        let subscribers = &status["shares"][0]["subscribers"];
        subscribers[0]["in_sync"] == true && subscribers[1]["in_sync"] == true
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_pika_client_follows_the_feed_as_the_manual_shows() {
    let (world, example) = (World::new(), repository().join("docs/examples/follow.py"));
    let src = world.producer("tls = true", "").started();
    let words = [
        &setting("TOWPATH_TEST_PYTHON"),
        example.to_str().unwrap(),
        &world.broker,
        &format!("{}.grid", src.name),
        "copy",
    ];
    let client = Process::spawn(&src.home, "client.log", &words);
    client.wait_for("following");

    for (name, content) in forecasts() {
        src.out().write(&name, &content);
        src.folder("copy").wait_for(&name, content);
    }
    src.out().remove("100.grib");
    src.folder("copy").wait_gone("100.grib");
}

#[test]
fn a_mirror_follows_every_kind_of_change_and_a_collect_folder_keeps_all() {
    let config = "[[subscribe]]\nname = 'kept'\nfrom = 'src@.grid'\npath = 'kept'";
    let world = World::on("embedded");
    let node = world
        .producer("", &format!("{}{config}", subscribing(MIRROR)))
        .started();
    let (out, mirror, kept) = (node.out(), node.inbox(), node.folder("kept"));
    out.write("a", "first");
    out.write("sub/b", noise(1, 100 * KIB));
    for folder in [&mirror, &kept] {
        folder.wait_to_equal(&out);
    }

    out.write("a", "second");
    out.chmod("sub/b", 0o440);
    out.write("tool", "#!/bin/sh");
    out.chmod("tool", 0o6755);
    out.backdate("tool", 1000);
    for folder in [&mirror, &kept] {
        folder.wait_to_equal(&out);
        assert_eq!(folder.at("tool").metadata().unwrap().mode() & 0o7777, 0o755);
    }

    // A folder becomes a file, and a file a folder.
    std::fs::remove_dir_all(out.at("sub")).unwrap();
    out.remove("a");
    node.wait_level_with(&node);
    mirror.wait_to_equal(&out);
    assert_eq!(kept.names(), ["a", "sub/b", "tool"]);
    out.remove("tool");
    out.write("tool/inner", "x");
    mirror.wait_to_equal(&out);
    std::fs::remove_dir_all(out.at("tool")).unwrap();
    out.write("tool", "a file again");
    mirror.wait_to_equal(&out);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_wildcard_subscription_finds_shares_that_come_later() {
    let world = World::new();
    let share = world.name("radar");
    let dst = world
        .node(
            "dst",
            &format!("[[subscribe]]\nfrom = '*.{share}'\npath = 'in/{{source}}/{{share}}'"),
        )
        .started();
    dst.wait_problem("no share that matches");
    let sources = ["east", "west"].map(|role| {
        let node = world.node(role, &format!("[[share]]\nname = '{share}'\npath = 'out'"));
        node.out().write("scan", role);
        (node.started(), role)
    });
    for (node, role) in &sources {
        dst.inbox()
            .wait_for(&format!("{}/{share}/scan", node.name), role);
    }
    assert_eq!(
        dst.wait_in_sync()["subscriptions"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_17_odd_names_and_an_empty_file_arrive_exact_and_distinct() {
    let names: [&[u8]; 17] = [
        b"a b",
        b"a%20b",
        b"a%2520b",
        b"#",
        b"what?",
        b"*",
        b"...",
        b".hidden",
        b"a.b.c",
        "预报".as_bytes(),
        b"line\nbreak",
        b"\xff\xfe",
        b"\xfe\xff",
        b"%FF%FE",
        "\u{fffd}\u{fffd}".as_bytes(),
        b"back\\slash \"quoted\"",
        b"A B",
    ];
    let world = World::new();
    let (src, dst) = world.pair("", MIRROR);
    for (seed, name) in (0..).zip(names.map(OsStr::from_bytes)) {
        src.out().write(name, name.as_bytes());
        src.out().write(
            std::path::Path::new("deep").join(name).join(name),
            noise(seed, 20 * KIB),
        );
    }
    src.out().write("empty", "");
    dst.inbox().wait_to_equal(&src.out());

    let late = world.subscriber("late", MIRROR).started();
    late.inbox().wait_to_equal(&src.out());
    late.run(&["verify"]).expect(0, "35 files, no difference");
    std::fs::remove_dir_all(src.out().at("deep")).unwrap();
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_18_a_long_chinese_path_arrives_under_a_legal_routing_key() {
    let (world, folder) = (World::new(), "全国气象资料".repeat(5));
    let (spy, (src, dst)) = (
        world.spy(),
        world.pair("", &format!("topics = ['{folder}.#']")),
    );
    let path = format!("{}/预报.grb2", [folder.as_str(); 11].join("/"));
    assert!(path.len() > 1000);
    src.out().write(&path, noise(1, 50 * KIB));
    dst.inbox().wait_for(&path, noise(1, 50 * KIB));
    assert_eq!(
        spy.notice(&path)["key"],
        format!("{}.grid.{folder}.{folder}", src.name)
    );
}

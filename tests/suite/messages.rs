//! Messages that no Towpath producer would send.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;

fn put(seq: u64, path: &str, content: &str) -> Value {
    json!({
        "seq": seq, "op": "put", "path": path, "size": content.len(), "mtime": "2026-01-01T00:00:00Z",
        "blake3": blake3::hash(content.as_bytes()).to_string(), "content": BASE64_STANDARD.encode(content),
    })
}

fn with(mut item: Value, field: &str, value: Value) -> Value {
    item[field] = value;
    item
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_19_a_malformed_message_is_parked_and_the_next_is_handled() {
    let world = World::new();
    let (spy, (src, dst)) = (world.spy(), world.pair("", ""));
    let envelope = json!({ "v": 1, "kind": "files", "source": src.name, "share": "grid", "epoch": "e", "items": [] });
    spy.publish("this is not JSON");
    spy.publish(json!({ "v": 1, "kind": "files", "source": src.name }));
    spy.publish(with(envelope.clone(), "v", json!(2)));
    spy.publish(with(envelope.clone(), "source", json!("another")));
    spy.publish(with(envelope.clone(), "padding", json!("x".repeat(MIB))));
    spy.publish(with(envelope, "kind", json!("of-a-later-release")));
    let items = json!([
        with(put(1, "no-hash", "x"), "blake3", Value::Null),
        with(put(2, "wrong-content", "x"), "content", json!("eQ==")),
        with(
            with(put(3, "local-url", "x"), "content", Value::Null),
            "url",
            json!("ftp://127.0.0.1/x")
        ),
        with(put(4, "beside-them", "fine"), "a_later_field", json!(true)),
    ]);
    spy.announce(&json!("e"), items);
    src.out().write("next", "delivered");

    dst.inbox().wait_for("next", "delivered");
    let reasons = Value::from(dst.wait_parked(8)).to_string();
    for reason in [
        "not JSON",
        "missing field",
        "version 2",
        "routing key",
        "limit is 1 MiB",
        "lacks `blake3`",
        "does not match",
        "not an http",
    ] {
        assert!(reasons.contains(reason), "{reason} in {reasons}");
    }
    assert_eq!(dst.inbox().names(), ["beside-them", "next"]);
    spy.wait_for(8, json!({ "outcome": "parked" }));

    dst.run(&["parked", "retry", "--all"])
        .expect(0, "8 will be tried again");
    dst.wait_parked(8);
    dst.run(&["status"]).expect(1, "7 parked as malformed");
    dst.run(&["parked", "drop", "--all"]).expect(0, "8 dropped");
    dst.wait_in_sync();
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn no_path_reaches_outside_the_destination() {
    let world = World::new();
    let (spy, (_src, dst)) = (world.spy(), world.pair("", MIRROR));
    let (inbox, outside, epoch) = (dst.inbox(), dst.folder("outside"), json!("e"));
    outside.write("victim", "untouched");
    let absolute = outside.at("victim").display().to_string();
    let escapes = [
        "../outside/victim",
        "sub/../../outside/victim",
        &absolute,
        "",
        ".",
        ".towpath-x/part",
    ];
    for path in escapes {
        spy.announce(
            &epoch,
            json!([put(1, path, "overwritten"), { "seq": 2, "op": "remove", "path": path }]),
        );
    }
    spy.announce(
        &epoch,
        json!([with(
            put(3, "innocent", "x"),
            "path_b64",
            json!(BASE64_STANDARD.encode("../outside/victim"))
        )]),
    );
    dst.wait_parked(escapes.len() * 2 + 1);

    // What the mirror saved is swapped for symlinks, to a file that looks just like it.
    spy.announce(
        &epoch,
        json!([
            put(4, "folder/victim", "untouched"),
            put(5, "file", "untouched")
        ]),
    );
    spy.receipt("file", "saved");
    inbox.rename("folder/victim", "../outside/victim");
    std::fs::remove_dir(inbox.at("folder")).unwrap();
    inbox.remove("file");
    std::os::unix::fs::symlink("../outside", inbox.at("folder")).unwrap();
    std::os::unix::fs::symlink("../outside/victim", inbox.at("file")).unwrap();

    let copy = with(put(6, "copy", "untouched"), "content", Value::Null);
    spy.announce(
        &epoch,
        json!([with(copy, "url", json!("ftp://127.0.0.1/x"))]),
    );
    spy.receipt("copy", "parked");
    let removal = json!({ "seq": 8, "op": "remove", "path": "folder/victim" });
    spy.announce(
        &epoch,
        json!([
            put(7, "folder/new", "x"),
            removal,
            put(9, "file", "replaces the link")
        ]),
    );
    assert!(
        spy.receipt("folder/new", "retrying")["reason"]
            .as_str()
            .unwrap()
            .contains("is a symlink")
    );
    spy.receipt("folder/victim", "unchanged");
    inbox.wait_for("file", "replaces the link");
    assert_eq!(
        (outside.names(), outside.read("victim")),
        (vec!["victim".to_owned()], b"untouched".to_vec())
    );
    assert!(!inbox.has("copy"));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_older_version_never_replaces_a_newer() {
    let world = World::new();
    let (spy, (src, dst)) = (world.spy(), world.pair("", MIRROR));
    for content in ["first", "second"] {
        src.out().write("a", content);
        dst.inbox().wait_for("a", content);
    }
    let notices = spy.wait_for(2, json!({ "kind": "files" }));
    spy.announce(
        &json!("a-past-epoch"),
        json!([with(notices[0].clone(), "seq", json!(99))]),
    );
    spy.announce(&notices[0]["epoch"], json!([notices[0], notices[1]]));
    spy.receipt("a", "superseded");
    spy.receipt("a", "unchanged");
    dst.wait_in_sync();
    assert_eq!(dst.inbox().read("a"), b"second");
}

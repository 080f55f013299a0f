//! A node dies between each pair of durable steps.

use serde_json::json;

use crate::harness::*;

fn write_some(src: &Node) {
    src.out().write("small", "rides in its notice");
    src.out().write("fetched", noise(1, 100 * KIB));
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_producer_that_crashes_announces_everything_and_nothing_is_saved_twice() {
    for point in ["journalled", "published"] {
        let world = World::new();
        let (mut src, dst) = world.pair("", MIRROR);
        src.stop();
        write_some(&src);
        src.start_doomed(point);
        src.wait_for_crash();
        src.start();
        dst.inbox().wait_to_equal(&src.out());
        dst.wait_level_with(&src);
        assert_eq!(
            (src.shared("seq"), dst.subscribed("saved")),
            (2, 2),
            "{point}"
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_subscriber_that_crashes_ends_with_every_file_and_no_leftovers() {
    for point in ["staged", "placed", "committed"] {
        let world = World::new();
        let (spy, (src, mut dst)) = (world.spy(), world.pair("", MIRROR));
        dst.stop();
        write_some(&src);
        src.wait_announced(2);
        dst.start_doomed(point);
        dst.wait_for_crash();
        assert!(point != "staged" || dst.inbox().names().is_empty());
        dst.start();
        dst.inbox().wait_to_equal(&src.out());
        dst.inbox().wait_until_tidy();
        for path in ["small", "fetched"] {
            spy.wait_for(1, json!({ "kind": "receipts", "path": path }));
        }
    }
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_file_placed_just_before_a_crash_is_still_the_mirrors_to_delete() {
    let world = World::new();
    let (src, mut dst) = world.pair("", MIRROR);
    dst.stop();
    src.out().write("a", "x");
    src.wait_announced(1);
    dst.start_doomed("placed");
    dst.wait_for_crash();
    assert!(dst.inbox().has("a"));
    src.out().remove("a");
    src.wait_announced(2);
    world
        .spy()
        .purge(&format!("Q.{}.grid.{}", src.name, dst.name));
    dst.start();
    dst.inbox().wait_gone("a");
}

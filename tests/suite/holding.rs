//! `hold`: versions that outlive their files.

use serde_json::json;

use crate::harness::*;

const HOLD: &str = "hold = '24h'";

fn wait_held(src: &Node, count: usize) {
    src.wait_status("the spool", |status| status["shares"][0]["held"] == count);
    until("its copies", || {
        src.folder("state/spool").work_files() == count
    });
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn case_13_with_hold_a_deleted_file_is_delivered_and_kept_until_every_collector_has_it() {
    let world = World::new();
    let (mut src, mut first) = world.pair(HOLD, "");
    // Neither a mirror nor a collector of other topics is waited for.
    let mut away = [
        ("second", ""),
        ("mirror", MIRROR),
        ("other", "topics = ['other']"),
    ]
    .map(|(role, keys)| world.subscriber(role, keys).started());
    for node in away.iter_mut().chain([&mut first]) {
        node.wait_in_sync();
        node.stop();
    }
    src.out().write("large", noise(1, 3 * MIB));
    src.out().write("small", "x");
    src.wait_announced(2);
    src.out().remove("large");
    src.out().remove("small");
    src.wait_announced(4);
    src.kill();
    src.start();

    let collect = |node: &mut Node| {
        node.start();
        node.inbox().wait_for("large", noise(1, 3 * MIB));
        node.inbox().wait_for("small", "x");
        node.run(&["verify"]).expect(0, "each saved here once");
    };
    collect(&mut first);
    world
        .spy()
        .purge(&format!("Q.{}.grid.{}", src.name, away[0].name));
    src.run(&["status"])
        .expect(0, "holding 2 versions for collectors, 3.0 MiB");
    collect(&mut away[0]);
    wait_held(&src, 0);

    away[1].start();
    away[1].wait_level_with(&src);
    let late = world.subscriber("late", "").started();
    late.wait_level_with(&src);
    assert_eq!(
        (away[1].inbox().names(), late.inbox().names()),
        (vec![], vec![])
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_subscription_that_is_taken_out_and_put_back_misses_nothing() {
    let world = World::new();
    let (src, dst) = world.pair(HOLD, "topics = ['wanted']");
    let other = world.subscriber("other", "").started();
    other.wait_in_sync();
    let wait_listed = |count| {
        src.wait_status("its subscribers", |status| {
            status["shares"][0]["subscribers"].as_array().unwrap().len() == count
        })
    };
    wait_listed(2);
    dst.reload("");
    wait_listed(1);

    src.out().write("wanted/brief", "x");
    src.wait_announced(1);
    src.out().remove("wanted/brief");
    src.out()
        .write("unwanted", "its release shows that the other was looked at");
    src.wait_announced(3);
    other.wait_level_with(&src);
    wait_held(&src, 1);
    dst.reload(&subscribing("topics = ['wanted']"));
    dst.inbox().wait_for("wanted/brief", "x");
    wait_held(&src, 0);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_version_stays_held_for_as_long_as_one_collector_lacks_it() {
    let world = World::new();
    let (src, dst, proxy) = world.proxied_pair(HOLD, "retry_for = '1s'");
    proxy.set(Behaviour::Serve(b"no".into()));
    src.out().write("stuck", noise(1, 100 * KIB));
    dst.wait_parked(1);
    src.out().remove("stuck");
    src.out()
        .write("later", "released, though an earlier one is parked");
    dst.inbox()
        .wait_for("later", "released, though an earlier one is parked");
    wait_held(&src, 1);

    proxy.set(Behaviour::Pass);
    dst.run(&["parked", "retry"]).expect(0, "1 will be tried");
    dst.inbox().wait_for("stuck", noise(1, 100 * KIB));
    wait_held(&src, 0);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn each_version_of_an_overwritten_file_is_delivered_in_order_even_if_notices_are_lost() {
    let world = World::new();
    let (spy, (mut src, mut dst)) = (
        world.spy(),
        world.pair(HOLD, &on_saved(r#"head -c 1 "$1" >> calls; echo >> calls"#)),
    );
    let write = |src: &Node, number: u8| {
        let size = if number.is_multiple_of(2) {
            10
        } else {
            200 * KIB
        };
        src.out().write(
            "latest",
            [&[b'0' + number], &noise(number.into(), size)[..]].concat(),
        );
        spy.wait_for(1, json!({ "kind": "files", "seq": number }));
    };
    dst.stop();
    (1..=2).for_each(|number| write(&src, number));
    spy.purge(&format!("Q.{}.grid.{}", src.name, dst.name));
    (3..=5).for_each(|number| write(&src, number));
    dst.start();
    (6..=8).for_each(|number| write(&src, number));
    until("eight calls", || dst.calls().len() >= 8);
    src.kill();
    src.start();
    write(&src, 9);
    dst.wait_level_with(&src);
    assert_eq!(dst.calls().concat(), "123456789");
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn the_spool_keeps_to_its_quota_and_its_time() {
    let world = World::new();
    let (src, mut dst) = world.pair("hold = '1h'\nhold_quota = '1MiB'", "");
    dst.stop();
    for (seed, name) in (1..).zip(["held", "too-much"]) {
        src.out().write(name, noise(seed, 600 * KIB));
        src.wait_announced(seed);
    }
    src.wait_problem("1 announced without being held: `hold_quota` of 1.0 MiB is used up");
    assert_eq!(src.folder("state/spool").work_bytes(), 600 * KIB);
    src.out().write("fits", "x");
    src.wait_announced(3);
    src.run(&["status"])
        .expect(1, "1 announced without being held");

    src.reload(&sharing("", "hold = '1s'"));
    wait_held(&src, 0);
    dst.start();
    dst.inbox().wait_to_equal(&src.out());
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_failing_program_misses_no_held_version_even_under_one_that_is_not_held() {
    let world = World::new();
    let script = r#"test -e mended || { touch mended; exit 1; }; cat "$1" >> calls"#;
    let (src, mut dst) = world.pair("hold = '1h'\nhold_quota = 6", &on_saved(script));
    dst.stop();
    for number in 1..=4 {
        src.out().write("latest", format!("{number}\n"));
        src.wait_announced(number);
    }
    src.wait_problem("1 announced without being held");
    dst.start();
    dst.wait_level_with(&src);
    assert_eq!(dst.calls(), ["1", "2", "3", "4"]);
}

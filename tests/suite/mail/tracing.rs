//! A letter's way as the console tells it.

use super::*;

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_letter_that_is_sent_again_keeps_its_time_and_is_found_by_its_sender_s_alias() {
    let world = World::apart();
    let monitor = world
        .node("mon", "[monitor]\nlisten = '127.0.0.1:0'")
        .started();
    let console = Console::of(&monitor);
    let [own, known, later] = [1, 2, 3].map(|number| world.alias(number));
    let (a, _b) = pair(
        &world,
        &format!("aliases = ['{own}']"),
        &format!("aliases = ['{known}']"),
    );
    let stages = |letter: &Value| {
        let steps = letter["recipients"].as_array().into_iter().flatten();
        Vec::from_iter(steps.map(|step| step["stage"].as_str().unwrap())).join(" ")
    };
    let wait_for_stages = |expected: &str| {
        console.wait_for("/letters", |found| stages(&found["letters"][0]) == expected)["letters"][0]
            .take()
    };
    a.drop_off(
        "Both.txt",
        enveloped("QD", &[&known, &later], &status(1, 1)),
    );
    a.wait_err("Both.txt");
    let first = wait_for_stages("delivered failed");

    let mut c = world.mailbox("c", &format!("aliases = ['{later}']")).away();
    a.move_back("Both.txt", "Both.txt");
    let waiting = wait_for_stages("delivered posted");
    holds(
        waiting["recipients"][1]["reason"].as_str().unwrap(),
        &["The broker"],
    );
    c.start();
    let last = wait_for_stages("delivered delivered");
    assert_eq!(last["at"], first["at"]);
    let trail = last["trail"].as_array().unwrap();
    let time = |step: &Value| {
        step["at"]
            .as_str()
            .unwrap()
            .parse::<chrono::DateTime<chrono::Utc>>()
            .unwrap()
    };
    assert!(trail.is_sorted_by_key(time), "{trail:#?}");
    assert_eq!(
        trail
            .iter()
            .filter(|step| step["stage"] == "resent")
            .count(),
        1
    );

    console.wait_for(&format!("/nodes/{}", a.name), |node| {
        node["health"]["mailboxes"][0].is_object()
    });
    for query in [
        format!("address={}", own.to_lowercase()),
        format!("address={}-{}", &known[..3], &known[3..]),
        format!("address={}", &a.address[..7]),
        format!("awb={}", &awb(1)[4..]),
        "text=both.".into(),
        "failed=true".into(),
    ] {
        assert_eq!(
            console.get(&format!("/letters?{query}"))["letters"][0]["id"],
            first["id"],
            "{query}"
        );
    }
}

//! Letters as the monitor sees them.

use super::*;

fn trails_are_found_by_address_waybill_and_flight(world: &World, ledger: &str) {
    let monitor = world
        .node(
            "mon",
            &format!("[monitor]\nlisten = '127.0.0.1:0'\n{ledger}"),
        )
        .started();
    let (console, alias) = (Console::of(&monitor), world.alias(1));
    let (a, b) = pair(
        world,
        "",
        &format!("aliases = ['{alias}']\nreceive_as = 'cargo-xml'"),
    );
    let away = world.mailbox("away", "").away();
    a.drop_off(
        "<b>manifest",
        enveloped("QU", &[&alias], &manifest("FM0937", "TNA", 1)),
    );
    a.wait_receipts(1);
    a.write_to(&away, "status", status(1, 1));
    a.wait_filed(2);
    b.drop_off("unrouted", status(2, 1));

    let stages = |letter: &Value, field: &str| {
        Vec::from_iter(
            letter[field]
                .as_array()
                .into_iter()
                .flatten()
                .map(|step| step["stage"].as_str().unwrap()),
        )
        .join(" ")
    };
    let all = console.wait_for("/letters", |found| {
        let trails = [0, 1, 2].map(|place| stages(&found["letters"][place], "trail"));
        trails[..2] == ["failed", "waiting posted"]
            && trails[2].starts_with("waiting")
            && trails[2].ends_with("delivered")
    });
    let names = |query: &str| {
        let found = console.get(&format!("/letters?{query}"));
        Vec::from_iter(
            found["letters"]
                .as_array()
                .unwrap()
                .iter()
                .map(|letter| letter["name"].as_str().unwrap()),
        )
        .join(", ")
    };
    assert_eq!(
        names(&format!("address={}", a.address.to_lowercase())),
        "status, <b>manifest"
    );
    assert_eq!(names(&format!("address={alias}")), "unrouted, <b>manifest");
    assert_eq!(
        names(&format!("address={}", b.address)),
        "unrouted, <b>manifest"
    );
    assert_eq!(
        names(&format!("awb={}", awb(1).replace('-', ""))),
        "status, <b>manifest"
    );
    assert_eq!(
        names(&format!("awb={}&address={}", awb(1), away.address)),
        "status"
    );
    assert_eq!(
        [
            names("flight=fm937"),
            names("flight=FM9374"),
            names("failed=true")
        ],
        ["<b>manifest", "", "unrouted"]
    );
    assert_eq!(
        names(&format!(
            "limit=1&before={}",
            console.get("/letters?limit=1")["before"].as_str().unwrap()
        )),
        "status"
    );
    console
        .call("GET", "/letters?address=x!", Value::Null)
        .expect(400, "is not an address");

    let letter = &all["letters"][2];
    assert_eq!(
        (
            stages(letter, "recipients"),
            &letter["type"],
            &letter["priority"]
        ),
        ("delivered".into(), &json!("FFM"), &json!("urgent"))
    );
    let page = console.page(
        &format!("/letters/{}", letter["id"].as_str().unwrap()),
        "en",
    );
    holds(
        &page,
        &["&#60;b&#62;manifest", &alias, &awb(1), "cargo-xml", &b.name],
    );
    holds(
        &console.page("/letters?flight=FM937", "zh"),
        &["已送达", "FM937"],
    );
    assert_eq!(console.wait_alert("letters_in_err")["subject"], *b.address);
    holds(
        &console.page(&format!("/nodes/{}", b.name), "en"),
        &["Mailboxes", &b.address],
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_delivery_is_in_the_ledger_once_whether_or_not_the_monitor_gets_the_receipt() {
    let world = World::apart();
    let monitor = world
        .node("mon", "[monitor]\nlisten = '127.0.0.1:0'")
        .started();
    let (console, (a, b)) = (Console::of(&monitor), pair(&world, "", ""));
    let deliveries = |found: &Value| {
        Vec::from_iter(found["letters"].as_array().unwrap().iter().map(|letter| {
            letter["trail"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|step| step["stage"] == "delivered")
                .count()
        }))
    };
    a.write_to(&b, "heard", status(1, 1));
    console.wait_for("/letters", |found| deliveries(found) == [1]);

    let ledger = format!("Q.status.{}._ledger", monitor.name);
    world
        .spy()
        .without_binding(&ledger, "towpath.status", "*.letter-receipt.*.*", || {
            a.write_to(&b, "missed", status(2, 1));
            a.wait_receipts(2);
        });
    console.wait_for("/letters", |found| deliveries(found) == [1, 1]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn trails_are_found_in_sqlite() {
    trails_are_found_by_address_waybill_and_flight(&World::apart(), "");
}

#[test]
#[ignore = "needs RabbitMQ and MariaDB: run tests/run"]
fn trails_are_found_in_mariadb() {
    let world = World::apart();
    let ledger = Database::new(&world, Engine::MariaDb, "ledger");
    trails_are_found_by_address_waybill_and_flight(&world, &format!("database = '{}'", ledger.url));
}

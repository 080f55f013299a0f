//! Who gets a letter.

use super::*;

const HEADER: &str = "type,sender,origin,carrier,flight,stop1,stop2,final,to,fixed\n";

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn letters_go_by_fixed_rules_by_their_sender_and_by_content() {
    let world = World::new();
    let (type_b, aftn, own) = (world.alias(1), world.aftn_alias(), world.alias(2));
    let near = world
        .mailbox(
            "near",
            &format!("aliases = ['{}', '{aftn}']", type_b.to_lowercase()),
        )
        .opened();
    let [far, customs] = ["far", "customs"].map(|role| world.mailbox(role, "").opened());
    let a = world.mailbox("a", &format!("routes = 'routes.csv'\naliases = ['{own}']"));
    let rows = format!(
        ",,,,,,,TNA,{},\nFFM,,PEK,FM,FM9374,,,TNA,{},\nFFM,{own},,,,,,,{},yes\n",
        far.address, near.address, customs.address
    );
    a.folder("").write("routes.csv", format!("{HEADER}{rows}"));
    let a = a.opened();

    a.drop_off("heaviest", manifest("FM9374", "TNA", 1));
    a.drop_off("lighter", manifest("CA123", "TNA", 2));
    a.drop_off("type-b", enveloped("QD", &[&type_b], &status(3, 1)));
    a.drop_off(
        "aftn",
        format!("ZCZC PEK001\r\nGG {aftn}\r\n180930 ZBAAYFYX\r\nANY TEXT\r\nNNNN\r\n"),
    );
    a.drop_off(
        "unreadable",
        enveloped("QD", &[&type_b], "FWB/17\r\nrubbish\r\n"),
    );
    a.write_to(
        &far,
        "folder",
        enveloped("QD", &[&type_b], &manifest("FM9374", "TNA", 4)),
    );
    a.drop_off(
        "named-twice",
        enveloped("QD", &[&type_b, &type_b], "MVT\r\n"),
    );
    a.wait_receipts(10);
    a.wait_filed(7);
    let sorted = |mailbox: &Mailbox| mailbox.tray("IN").names().join(" ");
    assert_eq!(sorted(&near), "aftn heaviest named-twice type-b unreadable");
    assert_eq!(sorted(&far), "folder lighter");
    assert_eq!(sorted(&customs), "folder heaviest lighter");
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_mailbox_that_is_named_by_address_and_alias_gets_one_letter() {
    let world = World::new();
    let (a, b) = pair(&world, "", &format!("aliases = ['{}']", world.alias(1)));
    a.folder("").write("note", "once");
    a.run(&[
        "send",
        "--to",
        &format!("{},{}", b.address, world.alias(1)),
        "note",
        "--wait",
    ])
    .expect(0, "delivered");
    a.wait_receipts(2);
    assert_eq!(b.letters(), ["note"]);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_changed_table_is_taken_up_and_a_bad_one_leaves_the_old_in_place() {
    let world = World::new();
    let [b, c] = ["b", "c"].map(|role| world.mailbox(role, "").opened());
    let mut a = world.mailbox("a", "routes = 'routes.csv'").opened();
    a.drop_off("waits", status(1, 1));
    a.wait_problem("no letter leaves");
    a.run(&["check"]).expect(1, "cannot read");
    a.folder("")
        .write("routes.csv", format!("{HEADER},,,,,,,TNA,{},\n", b.address));
    b.wait_letters(1);

    let from_excel = format!(
        "\u{feff}Routes;;\r\n;;\r\nType;Final;To\r\n\r\nfsu;tna;{}\r\n",
        c.address.to_lowercase()
    );
    a.folder("").write("routes.csv", &from_excel);
    a.drop_off("second", status(2, 1));
    c.wait_letters(1);

    a.folder("").write(
        "routes.csv",
        format!("{from_excel}FSU;Jinan;{}\r\n", b.address),
    );
    holds(
        &a.wait_problem("line 6").to_string(),
        &["JINAN", "the table before it stays"],
    );
    a.drop_off("third", status(3, 1));
    c.wait_letters(2);
    a.stop();
    a.drop_off("after a restart", status(4, 1));
    a.start();
    c.wait_letters(3);

    let mut half = std::fs::File::create(a.home.join("routes.csv")).unwrap();
    std::io::Write::write_all(
        &mut half,
        format!("{HEADER},,,,,,,TNA,{},\n", b.address).as_bytes(),
    )
    .unwrap();
    a.wait_problem("routes.csv is still open for writing");
    a.drop_off("meanwhile", status(5, 1));
    c.wait_letters(4);
    assert_eq!(b.letters(), ["waits"]);
    drop(half);
    a.drop_off("afterwards", status(6, 1));
    b.wait_letters(2);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_alias_that_no_mailbox_has_goes_to_the_gateway() {
    let world = World::new();
    let [known, first, second] = [1, 2, 3].map(|number| world.alias(number));
    let gateway = world.mailbox("gateway", "").opened();
    let (a, b) = pair(
        &world,
        &format!("gateway = '{}'", gateway.address),
        &format!("aliases = ['{known}']"),
    );
    a.drop_off(
        "enveloped.txt",
        enveloped("QU", &[&known, &first, &second], "MVT\r\n"),
    );
    a.drop_off(&format!("{first}/bare.txt"), "no envelope");
    a.drop_off(
        &format!("{}/long.txt", world.address("nobody")),
        "not for the gateway",
    );
    let receipts = a.wait_receipts(4);
    assert_eq!(
        receipts
            .iter()
            .filter(|receipt| receipt["mailbox"] == *gateway.address)
            .count(),
        3
    );
    assert_eq!(
        gateway.tray("IN").names(),
        [format!("bare.for-{first}.txt"), "enveloped.txt".into()]
    );
    assert_eq!(b.letters(), ["enveloped.txt"]);
    holds(&a.wait_err("long.txt"), &["unknown address"]);
    a.wait_filed(2);
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn an_alias_can_move_to_another_mailbox() {
    let world = World::new();
    let aliases = format!("aliases = ['{}']", world.alias(1));
    let (a, b) = pair(&world, "", &aliases);
    b.reload(&b.config("", ""));
    a.drop_off("note", enveloped("QD", &[&world.alias(1)], "MVT\r\n"));
    a.wait_problem("is gone from the broker");
    let c = world.mailbox("c", &aliases).opened();
    assert_eq!(a.wait_receipts(1)[0]["mailbox"], *c.address);
    assert_eq!(b.letters(), [""; 0]);
}

//! `receive_as`, and converters that plug in.

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;

use super::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(repository().join("common/cargo/tests/messages").join(name)).unwrap()
}

fn receipt<'a>(receipts: &'a [Value], name: &str) -> &'a Value {
    receipts
        .iter()
        .find(|receipt| receipt["name"] == name)
        .unwrap()
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn each_recipient_gets_the_format_that_it_reads() {
    let world = World::new();
    let (a, xml) = pair(&world, "", "receive_as = 'Cargo-XML'");
    let imp = world.mailbox("imp", "receive_as = 'cargo-imp'").opened();
    let fixtures = ["manifest.ffm", "waybill.fwb", "houses.fhl", "statuses.fsa"];
    fixtures
        .iter()
        .for_each(|name| a.write_to(&xml, name, fixture(name)));
    a.write_to(&xml, "movement.txt", "MVT\r\nFM9374/18\r\n");
    a.write_to(&xml, "broken.txt", "FWB/17\r\nrubbish\r\n");
    a.write_to(&imp, "waybill.xml", fixture("waybill.xml"));
    a.write_to(&imp, "own.fwb", fixture("waybill.fwb"));
    let receipts = a.wait_receipts(8);

    let facts = |mailbox: &Mailbox, name: &str| {
        mailbox
            .run(&["inspect", &format!("mail/IN/{name}"), "--json"])
            .json()
    };
    for (name, kind) in [
        ("manifest", "XFFM"),
        ("waybill", "XFWB"),
        ("houses", "XFZB"),
        ("houses.2", "XFZB"),
        ("statuses", "XFSU"),
    ] {
        assert_eq!(facts(&xml, &format!("{name}.xml"))["type"], kind);
    }
    assert_eq!(facts(&imp, "waybill.txt")["type"], "FWB");
    assert!(
        fixtures
            .iter()
            .all(|name| receipt(&receipts, name)["converted"] == "cargo-xml")
    );
    holds(
        &receipt(&receipts, "waybill.xml")["lost"].to_string(),
        &["CountryName: China"],
    );

    assert_eq!(text(imp.tray("IN").read("own.fwb")), fixture("waybill.fwb"));
    assert_eq!(xml.tray("IN").read("movement.txt"), b"MVT\r\nFM9374/18\r\n");
    assert!(
        ["own.fwb", "movement.txt"]
            .iter()
            .all(|name| receipt(&receipts, name).get("converted").is_none())
    );
    assert_eq!(xml.tray("IN").read("broken.txt"), b"FWB/17\r\nrubbish\r\n");
    holds(
        &receipt(&receipts, "broken.txt").to_string(),
        &["\"delivered\"", "the original was delivered", "line 2"],
    );
}

/// Both converters answer alike to these words.
fn try_converter(keys: &str, failure: &str) {
    let world = World::new();
    let (a, b) = pair(&world, "", &format!("{keys}\nconvert_timeout = '5s'"));
    ["shout", "leave", "fail", "hang", "flood"]
        .iter()
        .for_each(|word| a.write_to(&b, word, word));
    let receipts = a.wait_receipts(5);
    assert_eq!(
        text(b.tray("IN").read("shout")),
        format!("SHOUT from {}", a.address)
    );
    assert_eq!(
        (
            &receipt(&receipts, "shout")["converted"],
            receipt(&receipts, "leave").get("reason")
        ),
        (&json!("custom"), None)
    );
    for (word, cause) in [
        ("leave", ""),
        ("fail", failure),
        ("hang", "the original was delivered"),
        ("flood", "more than"),
    ] {
        assert_eq!(b.tray("IN").read(word), word.as_bytes());
        holds(&receipt(&receipts, word).to_string(), &[cause]);
    }
    assert!(
        !json!([receipts, b.process().log()])
            .to_string()
            .contains("hunter2")
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_program_can_convert() {
    let script = r#"case $(cat) in shout) printf "SHOUT from $TOWPATH_FROM";; fail) echo no grammar >&2; exit 3;; hang) sleep 600;; flood) yes;; esac"#;
    try_converter(
        &format!("convert_with = ['sh', '-c', '{script}', 'hunter2']"),
        "no grammar",
    );
}

#[test]
#[ignore = "needs RabbitMQ: run tests/run"]
fn a_service_can_convert() {
    let convert = async |headers: HeaderMap, word: String| match word.as_str() {
        "shout" => (
            StatusCode::OK,
            format!("SHOUT from {}", headers["towpath-from"].to_str().unwrap()),
        ),
        "fail" => (StatusCode::BAD_GATEWAY, "<html>".into()),
        "hang" => std::future::pending().await,
        "flood" => (StatusCode::OK, "y".repeat(33 * MIB)),
        _ => (StatusCode::NO_CONTENT, String::new()),
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let url = format!(
        "http://{}/convert?key=hunter2",
        listener.local_addr().unwrap()
    );
    runtime.spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/convert", post(convert)),
        )
        .into_future(),
    );
    try_converter(&format!("convert_with = '{url}'"), "502");
}

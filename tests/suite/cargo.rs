//! The commands for cargo messages.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_message_is_inspected_converted_and_routed_alike_in_both_formats() {
    let world = World::on("embedded");
    let folder = Folder {
        path: world.path(""),
    };
    let run = |arguments: &[&str]| towpath(&folder.path, arguments);
    let manifest =
        "FFM/8\r\n1/FM9374/18JUL/PEK\r\nTNA\r\n999-12345675PEKTNA/T2K40.5MC0.3/BOOKS\r\nLAST\r\n";
    folder.write("imp", manifest);
    folder.write(
        "xml",
        &run(&["convert", "imp", "--to", "cargo-xml"])
            .expect(0, "<rsm:FlightManifest")
            .out,
    );
    assert_eq!(run(&["convert", "xml", "--to", "cargo-imp"]).out, manifest);

    let (sender, table) = (
        "p-pekxh-ilink0000000",
        repository().join("config/air-cargo/routes.csv"),
    );
    let route = |file| {
        run(&[
            "route",
            file,
            "--routes",
            table.to_str().unwrap(),
            "--from",
            sender,
            "--json",
        ])
    };
    for (file, kind, version) in [("imp", "FFM", "8"), ("xml", "XFFM", "2.00")] {
        let facts = json!({
            "type": kind, "version": version, "carrier": "FM", "flight": "FM9374", "origin": "PEK", "final": "TNA",
            "stops": [], "awbs": ["999-12345675"], "status": null, "envelope": null, "warnings": [],
        });
        assert_eq!(run(&["inspect", file, "--json"]).json(), facts);
        let choice = route(file).json();
        let to = json!(["P-TNAXH-TERMINAL0000", "P-PEKXH-CUSTOMS00000"]);
        assert_eq!(
            [&choice["to"], &choice["by"], &choice["weight"]],
            [&to, &json!("content"), &json!(79)]
        );
    }
    run(&["inspect", "imp"]).expect(0, "flight   FM9374");

    folder.write("part", manifest.replace("LAST", "CONT"));
    run(&["convert", "part", "--to", "cargo-xml"])
        .expect(1, "part 1 of a manifest in several parts");
    folder.write("split", manifest.replace("T2K40.5MC0.3", "P2K40.5MC0.3T5"));
    assert!(
        run(&["convert", "split", "--to", "cargo-xml"])
            .expect(0, "")
            .err
            .contains("not carried: stops")
    );
    folder.write("other", "MVT\nFM9374/18");
    run(&["convert", "other", "--to", "cargo-xml"]).expect(1, "it is of the type MVT");
    route("other").expect(1, "nobody would get it");
    folder.write("broken", "FWB/17\nhello");
    run(&["inspect", "broken"]).expect(1, "broken: line 2: HELLO is not an air waybill");
    run(&["route", "imp", "--routes", "imp", "--from", sender]).expect(2, "there is no header");
}

#[test]
fn each_message_of_a_file_is_inspected_converted_and_routed() {
    let world = World::on("embedded");
    let folder = Folder {
        path: world.path(""),
    };
    let run = |arguments: &[&str]| towpath(&folder.path, arguments);
    let manifest = |airport| format!("FFM/8\r\n1/FM9374/18JUL/PEK\r\n{airport}/NIL\r\nLAST\r\n");
    folder.write("two", manifest("TNA") + &manifest("SHA"));
    let table = "\u{feff}type\tfinal\tto\r\nFFM\tTNA\tTNAFFAA\r\nFFM\tSHA\tSHAFFBB\r\n";
    folder.write(
        "routes.txt",
        Vec::from_iter(table.encode_utf16().flat_map(u16::to_le_bytes)),
    );

    let facts = run(&["inspect", "two", "--json"]).json();
    assert_eq!(
        [0, 1].map(|place| &facts["messages"][place]["final"]),
        ["TNA", "SHA"]
    );
    let route = |file| {
        run(&[
            "route",
            file,
            "--routes",
            "routes.txt",
            "--from",
            "PEKFMFM",
            "--json",
        ])
    };
    let choices = route("two").json();
    assert_eq!(
        [0, 1].map(|place| &choices["messages"][place]["to"][0]),
        ["TNAFFAA", "SHAFFBB"]
    );
    let converted = run(&["convert", "two", "--to", "cargo-xml", "--json"]).json();
    assert_eq!(converted["documents"].as_array().unwrap().len(), 2);

    folder.write(
        "joined",
        manifest("TNA").trim().to_owned() + &manifest("SHA"),
    );
    run(&["inspect", "joined"]).expect(1, "cannot be split safely: line 4");
    route("joined").expect(1, "cannot be split safely");
}

//! Tests of reading and converting.
//!
//! The samples are in `tests/messages`. `TOWPATH_TEST_CARGO` may name more folders of messages,
//! which some tests then use too.

use std::path::PathBuf;

use serde_json::{Value, json};
use towpath_cargo::{CargoFormat, CargoMessage, ConvertedDocuments};

/// The text of a file in `tests/messages`.
fn sample(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/messages/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Every sample with its bytes, including those from `TOWPATH_TEST_CARGO`.
fn all_samples() -> Vec<(PathBuf, Vec<u8>)> {
    let more = std::env::var_os("TOWPATH_TEST_CARGO")
        .map(|folders| Vec::from_iter(std::env::split_paths(&folders)));
    let folders = more
        .into_iter()
        .flatten()
        .chain([PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/messages")]);
    let mut files = Vec::from_iter(
        folders
            .flat_map(|folder| folder.read_dir().unwrap())
            .map(|entry| entry.unwrap().path()),
    );
    files.sort();
    files
        .into_iter()
        .map(|file| (file.clone(), std::fs::read(file).unwrap()))
        .collect()
}

fn read(text: &str) -> CargoMessage {
    CargoMessage::read(text.as_bytes()).unwrap()
}

fn convert(text: &str, to: CargoFormat) -> ConvertedDocuments {
    read(text)
        .convert(to, "2026-07-01T00:00:00Z".parse().unwrap())
        .unwrap()
}

/// A message's facts without its type and version, which differ between the formats.
fn facts(message: &CargoMessage) -> Value {
    let facts = message.facts();
    json!([
        facts.carrier,
        facts.flight,
        facts.origin,
        facts.stops,
        facts.destination,
        facts.awbs,
        facts.status
    ])
}

#[test]
fn each_type_has_its_routing_facts() {
    for (name, kind, expected) in [
        (
            "manifest.ffm",
            "FFM 8",
            json!([
                "ZZ",
                "ZZ9374",
                "PEK",
                ["WUH", "CSX"],
                "TNA",
                ["999-10000001", "999-10000012"],
                null
            ]),
        ),
        (
            "waybill.fwb",
            "FWB 17",
            json!([
                "ZZ",
                "ZZ412",
                "CTU",
                ["PVG", "FRA"],
                "AMS",
                ["999-10000023"],
                null
            ]),
        ),
        (
            "houses.fhl",
            "FHL 5",
            json!([null, null, "CAN", [], "LHR", ["999-10000034"], null]),
        ),
        (
            "statuses.fsa",
            "FSA 15",
            json!(["ZZ", "ZZ9374", "PEK", [], "TNA", ["999-10000045"], "RCS"]),
        ),
        (
            "waybill.xml",
            "XFWB 3.00",
            json!(["ZZ", null, "CTU", ["PVG"], "AMS", ["999-10000056"], null]),
        ),
    ] {
        let text = sample(name);
        let saved = [
            format!("\u{feff}\n{}\n\n", text.replace('\n', " \r\n")),
            text.replace('\n', "\r\r\n"),
            text.replace('\n', "\r"),
        ];
        for text in saved
            .into_iter()
            .chain(name.ends_with(".fwb").then(|| text.to_lowercase()))
            .chain([text])
        {
            let message = read(&text);
            assert_eq!(
                format!(
                    "{} {}",
                    message.facts().kind.unwrap(),
                    message.facts().version.unwrap()
                ),
                kind
            );
            assert_eq!(
                (facts(&message), message.warnings),
                (expected.clone(), vec![]),
                "{text:?}"
            );
        }
    }
}

#[test]
fn cargo_imp_comes_back_from_xml_letter_for_letter() {
    for name in ["manifest.ffm", "waybill.fwb", "statuses.fsa"] {
        let there = convert(&sample(name), CargoFormat::Xml);
        let back = convert(&there.documents[0], CargoFormat::Imp);
        assert_eq!(back.documents[0].replace('\r', ""), sample(name));
        assert_eq!([there.lost, back.lost].concat(), [""; 0]);
    }
    let there = convert(&sample("houses.fhl"), CargoFormat::Xml);
    let houses = Vec::from_iter(there.documents.iter().map(|house| {
        convert(house, CargoFormat::Imp)
            .documents
            .concat()
            .replace('\r', "")
    }));
    assert_eq!(
        houses[0],
        sample("houses.fhl").replace("HBS/TWL0002/CANMAN/5/K129.5//KITES\n", "")
    );
    assert!(
        houses[1].contains("K230\nHBS/TWL0002/CANMAN/5/K129.5//KITES\nSHP\n")
            && there.lost.is_empty(),
        "{houses:?}"
    );
}

#[test]
fn xml_has_the_schema_s_names_units_and_whole_dates() {
    let xml = String::from_iter(
        convert(&sample("waybill.fwb"), CargoFormat::Xml).documents[0]
            .lines()
            .map(str::trim),
    )
    .replace("ram:", "");
    for part in [
        r#"<rsm:Waybill xmlns:rsm="iata:waybill:1" xmlns:ram="iata:datamodel:3"><rsm:MessageHeaderDocument>"#,
        r#"<IncludedTareGrossWeightMeasure unitCode="KGM">412.5</IncludedTareGrossWeightMeasure><GrossVolumeMeasure unitCode="MTQ">2.16<"#,
        "<ConsignorParty><Name>RIVERSIDE LOOM AND DYE WORKS OF CHENGDU</Name>",
        r#"<WidthMeasure unitCode="CMT">60</WidthMeasure><LengthMeasure unitCode="CMT">100<"#,
        "<ScheduledOccurrenceDateTime>2026-01-02T00:00:00<",
        r#"<GrandTotalAmount currencyID="CNY">10655.30<"#,
    ] {
        assert!(xml.contains(part), "{part} is not in {xml}");
    }
}

#[test]
fn whatever_is_not_carried_is_listed_and_no_text_can_start_a_line() {
    let converted = convert(&sample("waybill.xml"), CargoFormat::Imp);
    assert!(
        converted.documents[0].contains("\r\nNAM/LOOM   DYE WORKS CNE\r\n")
            && converted.documents[0].contains("REF///AGT/TOWLINE/CTU")
    );
    let lost = [
        "MasterConsignment/ConsignorParty/PostalStructuredAddress/CountryName: China",
        r#"shipper name: "Loom & Dye/Works\nCNE" became "LOOM   DYE WORKS CNE""#,
        r#"shipper place: "成都""#,
    ];
    assert_eq!(converted.lost, lost);

    let extra = sample("waybill.fwb").replace("COR/T1\n", "COR/T1\nNOM/EAST SHED/AMS\n");
    assert_eq!(
        convert(&extra, CargoFormat::Xml).lost,
        ["line 47: NOM/EAST SHED/AMS"]
    );
    let split = sample("manifest.ffm").replace("T1K3/", "P1K3T5/");
    assert_eq!(
        convert(&split, CargoFormat::Xml).lost,
        [r#"stops 3 groups loads 2 consignment quantity total pieces: "5""#]
    );
}

#[test]
fn older_versions_say_the_same() {
    let untagged = |text: String| {
        text.replace("NAM/", "/")
            .replace("ADR/", "/")
            .replace("LOC/", "/")
    };
    let new = sample("waybill.fwb").replace(" OF CHE\n/NGDU", "");
    let old = untagged(new.replace("FWB/17", "FWB/16").replace("NFY\nNAM", "NFY"));
    assert_eq!(
        convert(&old, CargoFormat::Imp).documents[0].replace('\r', ""),
        new
    );
    let old = untagged(
        sample("houses.fhl")
            .replace("FHL/5", "FHL/4")
            .replace("\nNAM", ""),
    );
    assert_eq!(
        convert(&old, CargoFormat::Imp).documents[0].replace('\r', ""),
        sample("houses.fhl")
    );
    let old = sample("manifest.ffm")
        .replace("FFM/8", "FFM/5")
        .replace("\n/PER/COL", "/PERCOL");
    assert_eq!(
        convert(&old, CargoFormat::Imp).documents[0].replace('\r', ""),
        sample("manifest.ffm")
    );
}

#[test]
fn an_odd_line_or_check_digit_only_warns_and_an_error_names_its_line() {
    let odd = read(
        &sample("waybill.fwb")
            .replace("10000023", "10000024")
            .replace("DO NOT STACK", "DO NOT\nSTACK – EVER"),
    );
    let warnings = Vec::from_iter(odd.warnings.iter().map(ToString::to_string));
    assert_eq!(
        warnings,
        [
            "line 20: STACK – EVER is not understood, and is left out",
            "the check digit of 999-10000024 is wrong"
        ]
    );
    assert_eq!(odd.facts().flight.unwrap(), "ZZ412");

    for (text, error) in [
        (
            "\nFFM/8\n\n1/PEK\n".to_owned(),
            "line 4: 1/PEK is not a flight line",
        ),
        ("FWB/16".into(), "line 1: nothing follows FWB/16"),
        (
            sample("waybill.xml").replace("</OriginLocation>", ""),
            "line 24: the XML is broken",
        ),
        (
            sample("waybill.xml").replace("999-10000056", ""),
            "line 1: this XFWB has no BusinessHeaderDocument/ID",
        ),
        (
            format!("<Waybill>{}", "<a>".repeat(100_000)),
            "line 1: the XML is broken: it is nested more than 40 deep",
        ),
    ] {
        let said = CargoMessage::read(text.as_bytes()).unwrap_err().to_string();
        assert!(said.starts_with(error), "{said}");
    }
    for (other, kind) in [
        ("MVT\nZZ9374/18.B1234.PEK", Some("MVT")),
        ("<Invoice><broken", None),
        ("\0\u{1}\u{ff}", None),
        ("", None),
    ] {
        assert_eq!(
            (read(other).facts().kind.as_deref(), read(other).format()),
            (kind, None)
        );
    }
}

#[test]
fn several_messages_that_are_read_as_one_give_the_first_s_facts_and_are_not_converted() {
    let first = sample("manifest.ffm");
    let second = first.replace("TNA", "SHA");
    for between in ["", "NNNN\n", "\u{3}", "QU SHAFFZZ\n.PEKFMZZ 010800\n"] {
        let both = read(&[&first, between, &second].concat());
        assert_eq!(both.facts(), read(&first).facts());
        let said = both
            .convert(CargoFormat::Xml, Default::default())
            .unwrap_err()
            .to_string();
        assert!(said.contains("more than one message"), "{said}");
    }
}

#[test]
fn an_odd_stop_a_footer_or_a_misspelt_recipient_changes_no_fact() {
    let clean = sample("manifest.ffm");
    for odd in [
        clean.replace("\nTNA\n", "\nTNA/18JUL\n"),
        clean.replace("WUH//18JUL1140/18JUL1300", "WUH/X"),
        format!("{clean}END\n"),
        format!("QU TNAFFZZ WUHFF\n.PEKFMZZ 010800\n{clean}"),
    ] {
        let message = read(&odd);
        assert_eq!(
            (message.facts(), message.warnings.len()),
            (read(&clean).facts(), 1),
            "{odd}"
        );
    }
}

#[test]
fn no_word_of_a_line_above_the_envelope_is_a_recipient() {
    for head in [
        "Received from CCCFFZZ\nQD TNAFFZZ",
        "Subject: manifest\nTNAFFZZ",
        "URGENT MESSAGE\nQD TNAFFZZ",
        "MESSAGES\nQD TNAFFZZ",
        "To CCCFFZZ\nQD TNAFFZZ",
    ] {
        let envelope = read(&format!(
            "{head}\n.PEKFMZZ 010800\n{}",
            sample("manifest.ffm")
        ))
        .envelope
        .unwrap();
        assert_eq!(envelope.to, [], "{head}");
        assert_eq!(
            envelope.misspelt,
            [head.lines().next().unwrap().to_uppercase()]
        );
    }
}

#[test]
fn what_the_model_has_no_place_for_is_listed() {
    for (text, loss) in [
        (
            "FSU/15\n999-10000045PEKTNA/T1K3\nCRC/17JUL1605/PEK/T1K3/ZZ9374/18JUL/PEKTNA".into(),
            "date 18JUL",
        ),
        (
            sample("waybill.fwb").replace("/3/NV/MC2.16", "/3/NC/CONSOL"),
            "are NG",
        ),
    ] {
        let lost = convert(&text, CargoFormat::Xml).lost;
        assert!(lost.iter().any(|one| one.contains(loss)), "{lost:?}");
    }
}

#[test]
fn every_form_of_envelope_gives_its_addresses_and_its_message() {
    let body = sample("houses.fhl");
    let two = json!(["LHRFFZZ", "MANFF2Y"]);
    let type_b = json!({ "network": "type-b", "priority": "QU", "to": two, "from": "CANFMZZ" });
    let keyed = "=HEADER\nSND,2026/07/01 08:00\n=PRIORITY\nQU\n=DESTINATION TYPE B\nSTX,LHRFFZZ\nSTX,MANFF2Y\n=ORIGIN\nCANFMZZ\n";
    let aftn =
        json!({ "network": "aftn", "priority": "GG", "to": ["EGLLZZZX"], "from": "ZGGGZZZX" });
    for (text, expected) in [
        (
            format!("QU LHRFFZZ MANFF2Y\n.CANFMZZ 010800\n{body}"),
            &type_b,
        ),
        (
            format!(
                "ZCZC ABC001 010800\nqu lhrffzz\nMANFF2Y\n.CANFMZZ ZZ/010800 DESK/4\nPDM\n{body}=\n\nNNNN\n"
            ),
            &type_b,
        ),
        (
            format!("\r\n\u{1}QU LHRFFZZ MANFF2Y\r\n.CANFMZZ 010800\r\n\u{2}{body}\u{3}\r\n\u{4}"),
            &type_b,
        ),
        (
            format!("QU LHRFFZZ MANFF2Y\n.CANFMZZ010800\n{body}"),
            &type_b,
        ),
        (format!("{keyed}=TEXT\n{body}"), &type_b),
        (
            format!("{keyed}=SMI\nFHL/5\n=TEXT\n\n{}", &body[6..]),
            &type_b,
        ),
        (format!("{keyed}=SMI\nFHL\n=TEXT\n{}", &body[4..]), &type_b),
        (
            format!("ZCZC ABC0001\nGG EGLLZZZX\n010800 ZGGGZZZX\n{body}\n\n\nNNNN"),
            &aftn,
        ),
    ] {
        let message = read(&text);
        assert_eq!(
            (&json!(message.envelope), message.facts(), message.warnings),
            (expected, read(&body).facts(), vec![]),
            "{text}"
        );
    }
    assert_eq!(
        read(&format!(
            "QD LHRFFZZ\n.CANFMZZ 010800\n{}",
            sample("waybill.xml")
        ))
        .facts(),
        read(&sample("waybill.xml")).facts()
    );
}

#[test]
fn every_message_keeps_its_facts_parties_weights_and_charges_there_and_back() {
    for (file, bytes) in all_samples() {
        let original = CargoMessage::read(&bytes).unwrap();
        let Some(format) = original.format() else {
            continue;
        };
        assert_eq!(towpath_cargo::split(&bytes).unwrap().len(), 1, "{file:?}");
        let other = if format == CargoFormat::Imp {
            CargoFormat::Xml
        } else {
            CargoFormat::Imp
        };
        let there = match original.convert(other, "2026-07-01T00:00:00Z".parse().unwrap()) {
            Ok(there) => there,
            Err(refusal) => {
                let is_in_doubt =
                    refusal.cause.contains("several parts") || !original.warnings.is_empty();
                assert!(is_in_doubt, "{file:?}: {refusal}");
                println!("{file:?}: {refusal}");
                continue;
            }
        };
        let back = convert(&there.documents[0], format);
        assert_eq!(
            facts(&read(&back.documents[0])),
            facts(&original),
            "{file:?}"
        );
        // A loss is named by its field in the model. If the model has no such field, it is named by
        // its line or element, and these words do not match.
        let is_vital = |loss: &&String| {
            [
                "weight",
                "prepaid",
                "collect",
                "charges",
                "rate:",
                "total:",
                "valuation",
                "country:",
            ]
            .iter()
            .any(|word| loss.split_inclusive(':').next().unwrap().contains(word))
        };
        assert_eq!(
            Vec::from_iter(there.lost.iter().chain(&back.lost).filter(is_vital)),
            [""; 0],
            "{file:?}"
        );
    }
}

#[test]
fn no_damage_to_a_message_makes_reading_or_converting_it_panic() {
    let mut seeds = Vec::from_iter(all_samples().into_iter().map(|(_, bytes)| bytes));
    for name in ["manifest.ffm", "waybill.fwb", "houses.fhl", "statuses.fsa"] {
        seeds.push(
            convert(&sample(name), CargoFormat::Xml)
                .documents
                .remove(0)
                .into(),
        );
    }
    let mut random = fastrand::Rng::with_seed(6);
    let now = chrono::Utc::now();
    let mut converted = 0;
    let pieces = [
        "/",
        "//",
        "\n",
        "\n/",
        "-",
        ".",
        "0",
        "99999999999999999999",
        "N",
        "成",
        "\u{3}",
        "<",
        ">",
        "=TEXT\n",
        "LAST\n",
        " ",
    ];
    for _ in 0..1500 {
        let mut bytes = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..12));
            bytes.splice(start..end, random.choice(pieces).unwrap().bytes());
        }
        for format in [CargoFormat::Imp, CargoFormat::Xml] {
            let Ok(Ok(made)) =
                CargoMessage::read(&bytes).map(|message| message.convert(format, now))
            else {
                continue;
            };
            assert!(
                made.documents
                    .iter()
                    .all(|text| read(text).format() == Some(format))
            );
            converted += 1;
        }
    }
    assert!(converted > 250, "{converted}");
}

//! Tests that a conversion fails rather than change a message's meaning, and lists all that it
//! drops.

use towpath_cargo::{CargoFormat, CargoMessage, ConvertedDocuments, RouteTable};

const FFM: &str = include_str!("messages/manifest.ffm");
const FWB: &str = include_str!("messages/waybill.fwb");
const FHL: &str = include_str!("messages/houses.fhl");
const FSA: &str = include_str!("messages/statuses.fsa");
const XFWB: &str = include_str!("messages/waybill.xml");

/// Converts a message into the other format.
fn convert(bytes: impl AsRef<[u8]>) -> Result<ConvertedDocuments, String> {
    let message = CargoMessage::read(bytes.as_ref()).unwrap();
    let to = if message.format().unwrap() == CargoFormat::Imp {
        CargoFormat::Xml
    } else {
        CargoFormat::Imp
    };
    message
        .convert(to, "2026-07-01T00:00:00Z".parse().unwrap())
        .map_err(|problem| problem.to_string())
}

/// Converts Cargo-IMP into XML without namespace prefixes, which is easier to edit.
fn xml(imp: &str) -> String {
    convert(imp).unwrap().documents[0]
        .replace("ram:", "")
        .replace("rsm:", "")
}

/// Replaces the first `old` by `new`. An empty `old` puts `new` in front.
#[track_caller]
fn edited(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old} is not in {text}");
    text.replacen(old, new, 1)
}

/// Each case is a message, a text in it, its replacement, and a part of the expected refusal.
fn assert_refused(cases: &[(&str, &str, &str, &str)]) {
    for (text, old, new, cause) in cases {
        let said = convert(edited(text, old, new)).expect_err(new);
        assert!(
            said.contains("would change its meaning") && said.contains(cause),
            "{new}: {said}"
        );
    }
}

#[test]
fn a_deletion_an_update_or_a_duplicate_never_passes_for_a_new_message() {
    for imp in [FFM, FWB, FHL, FSA] {
        assert_refused(&[
            (&xml(imp), "Creation", "Deletion", "PurposeCode: Deletion"),
            (&xml(imp), "Creation", "Update", "PurposeCode: Update"),
            (
                imp,
                "",
                "QU TNAFFZZ\n.PEKFMZZ 010800\nPDM\n",
                "PDM marks it as a possible duplicate",
            ),
            (imp, "", "QU TNAFFZZ\n.PEKFMZZ 010800 PDM\n", "PDM marks it"),
            (imp, "", "cor\n", "a correction"),
        ]);
    }
}

#[test]
fn a_part_never_passes_for_the_whole() {
    let house =
        "<IncludedHouseConsignment><ID>H2</ID></IncludedHouseConsignment></MasterConsignment>";
    assert_refused(&[
        (FFM, "LAST", "CONT", "part 1 of a manifest"),
        (FFM, "1/ZZ9374", "2/ZZ9374", "part 2 of a manifest"),
        (FFM, "LAST", "", "does not end with LAST"),
        (FHL, "CVD/", "PART/1/CONT\nCVD/", "PART/1/CONT"),
        (&xml(FHL), "</MasterConsignment>", house, "holds one house"),
        (
            &xml(FSA),
            "</MasterConsignment>",
            house,
            "about a house waybill",
        ),
    ]);
}

#[test]
fn a_line_that_is_not_understood_or_would_replace_another_stops_a_conversion() {
    assert_refused(&[
        (FFM, "999-10000012", "999-1000012", "line 18"),
        (FFM, "ULD/AKE10024ZZ", "ULD/AKE", "line 16"),
        (FFM, "18JUL1140", "31JUN1140", "31JUN1140"),
        (FFM, "ZZ412/19JUL", "ZZ412/39JUL", "39JUL"),
        (FWB, "CER/", "CVD/USD//PP/NVD/NCV/XXX\nCER/", "a second CVD"),
        (
            FWB,
            "/NG/WOVEN SILK",
            "/NG/LITHIUM CELLS\n/NG/WOVEN SILK",
            "WOVEN SILK",
        ),
        (FWB, "/OC35/", "/OC35/OC40/", "OC40"),
        (
            FHL,
            "HBS/TWL0002",
            "SHP/ANOTHER SHIPPER\nHBS/TWL0002",
            "a second SHP",
        ),
        (FSA, "MSCA/P1", "MSCA/ONE", "line 8"),
    ]);
}

#[test]
fn no_figure_unit_currency_or_code_becomes_another() {
    let bill = xml(FWB);
    let long = format!(">{}", "DO NOT TILT OR STACK ".repeat(10));
    assert_refused(&[
        (XFWB, "75.0", "123456789", "weight value"),
        (XFWB, "75.0", "1,075", "weight value"),
        (XFWB, "KGM", "TNE", "is in TNE"),
        (XFWB, ">2<", ">12000<", "pieces"),
        (XFWB, ">AMS<", ">EHAM<", "\"EHAM\" became \"EHA\""),
        (
            XFWB,
            "Loom &amp; Dye/Works\nCNE",
            "成都织厂",
            "shipper name",
        ),
        (&bill, "CNY\">18000", "USD\">18000", "is in USD"),
        (&bill, ">18000.00<", ">1800000000000<", "valuation values"),
        (&bill, ">21.40<", ">21.4000009<", "rate"),
        (&bill, "KGM\">413", "LBR\">413", "another unit"),
        (
            &bill,
            "WidthMeasure unitCode=\"CMT",
            "WidthMeasure unitCode=\"INH",
            "another unit",
        ),
        (&bill, "CMT\">100<", "CMT\">1.9<", "length"),
        (
            &bill,
            "<PrepaidIndicator>true",
            "<PrepaidIndicator>yes",
            "neither true nor false",
        ),
        (&bill, ">EAW<", ">DGR1<", "handling codes"),
        (
            &bill,
            ">91510100",
            &format!(">{}", "9".repeat(36)),
            "customs value",
        ),
        (&bill, ">DO NOT STACK", &long, "requests"),
        (&bill, "2025-12-30T", "30.12.2025T", "is no date"),
        (
            &xml(FHL),
            ">TWL0001</ID>\n  </Business",
            ">TWL0001234567</ID></Business",
            "number",
        ),
        (
            &xml(FSA),
            "<DateTimeTypeCode>A",
            "<DateTimeTypeCode>E",
            "makes it a plan",
        ),
    ]);
}

#[test]
fn every_detail_that_is_dropped_is_listed() {
    let bill = xml(FWB);
    let envelope = "ZCZC ABC001\nQU TNAFFZZ\n.PEKFMZZ 010800 DESK 4\n";
    for (text, old, new, loss) in [
        (FWB, "", envelope, "envelope priority: QU"),
        (FWB, "", envelope, "envelope from: PEKFMZZ"),
        (FFM, "", envelope, "envelope origin line: 010800 DESK 4"),
        (XFWB, "", envelope, "envelope to: TNAFFZZ"),
        (FWB, "/FX/5550101", "/5550101", "5550101"),
        (FWB, "MC2.16\n", "MC2.16/SILK\n", "line 2: SILK"),
        (FWB, "COR/", "ZZZ/NEW\nCOR/", "ZZZ/NEW"),
        (
            &bill,
            ">UNKNOWN<",
            ">CARRIER HOST<",
            "RecipientParty/PrimaryID: CARRIER HOST",
        ),
        (
            &bill,
            "<VersionID>",
            "<ConversationID>7</ConversationID><VersionID>",
            "ConversationID: 7",
        ),
        (&bill, "<ModeCode>4", "<ModeCode>3", "ModeCode: 3"),
        (
            &bill,
            "2026-01-02T00:00:00",
            "2026-01-02T09:30:00",
            "the time of day",
        ),
        (
            &bill,
            ">40012<",
            ">400120000000001<",
            "shipper account: \"400120000000001\"",
        ),
        (
            &bill,
            ">412.5<",
            ">412.5004<",
            "\"412.5004\" became \"412.500\"",
        ),
        (
            &bill,
            "<CityName>",
            "<Note by=\"Li\">Airport</Note><CityName>",
            "Note: Airport",
        ),
        (
            &bill,
            "<CityName>",
            "<Note by=\"Li\"/><CityName>",
            "Note/@by: Li",
        ),
        (
            &bill,
            "<CityName>",
            "<CountrySubDivisionID>51</CountrySubDivisionID><CityName>",
            "Name: SC",
        ),
        (&xml(FSA), "16:05:00", "16:05:00Z", "the time zone"),
        (
            &xml(FFM),
            "TypeCode>S<",
            "TypeCode>A<",
            "DepartureDateTimeTypeCode: A",
        ),
    ] {
        let lost = convert(edited(text, old, new)).expect(new).lost;
        assert!(
            lost.iter()
                .any(|one| one.ends_with(loss) || one.contains(&format!("{loss} of"))),
            "{loss}: {lost:?}"
        );
    }
}

#[test]
fn what_is_only_spelt_another_way_is_no_loss() {
    let bill = xml(FWB);
    for (text, old, new) in [
        (&*bill, ">412.5<", ">412.500000<"),
        (&bill, "DO NOT STACK", &"DO NOT STACK ".repeat(8)),
        (FSA, "19JUL0140", "18JUL0140-N"),
    ] {
        assert_eq!(convert(edited(text, old, new)).unwrap().lost, [""; 0]);
    }
    let in_pounds = xml(&edited(FWB, "P6/K412.5", "P6/L909"));
    assert!(
        in_pounds.contains("<ChargeableWeightMeasure unitCode=\"LBR\">413<"),
        "{in_pounds}"
    );
}

fn utf_16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn a_declared_encoding_or_a_byte_order_mark_is_honoured() {
    let declaring = |name| edited(XFWB, "UTF-8", name);
    let clean = convert(XFWB).unwrap();
    for bytes in [
        encoding_rs::GBK.encode(&declaring("GBK")).0.into_owned(),
        encoding_rs::GBK.encode(&declaring("gb2312")).0.into_owned(),
        utf_16(
            &format!("\u{feff}{}", declaring("UTF-16")),
            u16::to_le_bytes,
        ),
        utf_16(&format!("\u{feff}{XFWB}"), u16::to_be_bytes),
        utf_16(&declaring("UTF-16BE"), u16::to_be_bytes),
        declaring("utf-16").into_bytes(),
    ] {
        let converted = convert(bytes).unwrap();
        assert_eq!(
            (&converted.documents, &converted.lost),
            (&clean.documents, &clean.lost)
        );
    }
    let marked = utf_16(&format!("\u{feff}{FWB}"), u16::to_le_bytes);
    assert_eq!(
        convert(marked).unwrap().documents,
        convert(FWB).unwrap().documents
    );

    let table = "type\tfinal\tto\tnote\r\nFFM\tTNA\tTNAFFZZ\t济南\r\n";
    let parse =
        |text: &str| RouteTable::parse(&RouteTable::decode(&utf_16(text, u16::to_le_bytes)));
    assert_eq!(
        parse(&format!("\u{feff}{table}")).unwrap(),
        RouteTable::parse(table).unwrap()
    );
    assert!(
        parse(table)
            .unwrap_err()
            .to_string()
            .contains("UTF-16 without a byte order mark")
    );
}

#[test]
fn other_text_that_is_not_utf_8_is_routed_and_not_converted() {
    let text = format!(
        "QU AMSFFZZ\n.CTUFMZZ 010800\n{}",
        edited(FWB, "WOVEN SILK", "丝绸")
    );
    let in_gbk = encoding_rs::GBK.encode(&text).0;
    let message = CargoMessage::read(&in_gbk).unwrap();
    assert_eq!(
        message.facts(),
        CargoMessage::read(FWB.as_bytes()).unwrap().facts()
    );
    assert_eq!(message.envelope.unwrap().to[0].as_str(), "AMSFFZZ");
    assert!(
        convert(&in_gbk)
            .unwrap_err()
            .contains("line 30 has bytes that are not UTF-8")
    );
    assert!(
        convert(encoding_rs::GBK.encode(XFWB).0)
            .unwrap_err()
            .contains("not UTF-8")
    );
    assert!(
        convert(edited(XFWB, "UTF-8", "EBCDIC-X"))
            .unwrap_err()
            .contains("EBCDIC-X, which is not known")
    );
}

//! Tests of splitting and converting files that hold several messages.

use towpath_cargo::{CargoFormat, CargoMessage, convert_file, split};

const STATUS: &str = "FSU/15\r\n999-10000045PEKTNA/T1K3\r\nRCS/17JUL1605/PEK/T1K3\r\n";
const MANIFEST: &str = "FFM/8\r\n1/ZZ9374/18JUL/PEK\r\nADL/NIL\r\nMVT\r\nLAST\r\n";
const XML: &str = include_str!("messages/waybill.xml");

/// Puts `text` into a Type B envelope without framing.
fn plain(to: &str, text: &str) -> String {
    format!("QU {to}\r\n.PEKFMZZ 010800\r\n{text}")
}

/// Puts `text` into a Type B envelope between SOH and ETX.
fn framed(to: &str, text: &str) -> String {
    format!("\u{1}QU {to}\r\n.PEKFMZZ 010800\r\n\u{2}{text}\u{3}")
}

/// Puts `text` into an AFTN envelope between `ZCZC` and `NNNN`.
fn aftn(to: &str, text: &str) -> String {
    format!("ZCZC PEK001\r\nGG {to}X\r\n010800 ZBAAYFYX\r\n{text}\r\n\n\nNNNN")
}

/// Puts `text` into a telex client's `=HEADER` envelope.
fn keyed(to: &str, text: &str) -> String {
    format!(
        "=HEADER\r\nSND,2026/07/01 08:00\r\n=DESTINATION TYPE B\r\nSTX,{to}\r\n=ORIGIN\r\nPEKFMZZ\r\n=TEXT\r\n{text}"
    )
}

fn parts(text: &str) -> Result<Vec<String>, String> {
    let parts = split(text.as_bytes()).map_err(|problem| problem.to_string())?;
    Ok(parts
        .into_iter()
        .map(|part| String::from_utf8(part.into()).unwrap())
        .collect())
}

#[test]
fn every_form_of_message_is_cut_at_its_start_and_keeps_its_own_recipients() {
    let forms: [fn(&str, &str) -> String; 9] = [
        plain,
        framed,
        aftn,
        keyed,
        |to, text| format!("\r\n{}\r\n\u{4}", framed(to, text)),
        |to, text| framed(to, &format!("{text}NNNN\r\n")) + "\r\n",
        |to, text| format!("ZCZC ABC001\r\n{}\r\n", framed(to, text)),
        |to, text| format!("\u{feff}{}", plain(to, text).replace("\r\n", "\n")),
        |to, text| plain(to, text) + "=\r\nNNNN\r\n-----\r\n",
    ];
    let recipients = ["TNAFFAA", "SHAFFBB", "CANFFCC"];
    for form in forms {
        for texts in [
            [STATUS, MANIFEST, STATUS],
            ["MVT\r\nZZ1/18\r\n", XML, "FREE TEXT\r\n"],
        ] {
            let messages = Vec::from_iter(
                recipients
                    .iter()
                    .zip(texts)
                    .map(|(to, text)| form(to, text)),
            );
            assert_eq!(parts(&messages.concat()).as_ref(), Ok(&messages));
            for (message, to) in messages.iter().zip(recipients) {
                assert_eq!(parts(message).unwrap(), [message.as_str()]);
                let named = CargoMessage::read(message.as_bytes())
                    .unwrap()
                    .envelope
                    .unwrap()
                    .to;
                assert!(
                    named.len() == 1 && named[0].as_str().starts_with(to),
                    "{message:?}"
                );
            }
        }
    }
}

#[test]
fn messages_without_envelopes_are_cut_at_their_type_lines_and_roots() {
    let marked = format!("PDM\r\n{STATUS}");
    let enveloped = plain("TNAFFAA\r\nSHAFFBB", STATUS);
    let messages = [
        STATUS,
        MANIFEST,
        "MVT\r\nZZ1/18\r\n",
        &marked,
        XML,
        XML,
        STATUS,
        &enveloped,
    ];
    assert_eq!(parts(&messages.concat()).unwrap(), messages);
    assert_eq!(parts(&XML.trim().repeat(2)).unwrap(), [XML.trim(); 2]);
}

#[test]
fn what_is_quoted_or_is_no_message_stays_whole() {
    let quoting = format!("PLEASE CHECK\r\n{}", plain("SHAFFBB", STATUS));
    for text in [
        framed("TNAFFAA", &quoting),
        aftn("ZSJNZZZ", &quoting),
        framed("TNAFFAA", &STATUS.repeat(2)),
        plain("TNAFFAA", &format!("FNA/1\r\nACK/WRONG WEIGHT\r\n{STATUS}")),
        plain("TNAFFAA", "FRAGILE\r\n123456 PACKAGES\r\n"),
        XML.replace("8 Canal Road", "\nNNNN\nFWB/16\n") + "<!-- the end -->\n",
        format!(
            "A log of the day\r\n{}",
            framed("TNAFFAA", STATUS).repeat(2)
        ),
        "\u{1}\u{3}\u{1}\u{3}".into(),
        String::new(),
    ] {
        assert_eq!(parts(&text), Ok(vec![text.clone()]));
    }
}

#[test]
fn a_file_that_can_be_read_in_two_ways_is_refused_with_its_line() {
    let first = framed("TNAFFAA", STATUS);
    let unended = first.trim_end_matches('\u{3}');
    for (text, cause) in [
        (
            format!("{unended}{first}"),
            "line 1: \"QU TNAFFAA\" starts a message that has no proper end",
        ),
        (format!("{first}{unended}"), "has no proper end"),
        (
            format!("{first}\r\nPRICES FOR SHAFFBB"),
            "line 7: \"PRICES FOR SHAFFBB\" follows the end",
        ),
        (
            plain(
                "TNAFFAA",
                &format!("HELLO\r\n{}", plain("SHAFFBB", "HELLO")),
            ),
            "may be quoted",
        ),
        (
            plain("TNAFFAA", &STATUS.repeat(2)),
            "line 6: \"FSU/15\" starts a message that may not be meant",
        ),
        (
            framed("TNAFFAA", &[STATUS, MANIFEST].concat()),
            "may not be meant",
        ),
        (
            framed("TNAFFAA", &format!("{STATUS}{}", plain("SHAFFBB", STATUS))),
            "within one frame",
        ),
        (
            plain("TNAFFAA", STATUS.trim()) + &plain("SHAFFBB", STATUS),
            "cannot be told",
        ),
        (
            format!("QU TNAFFAA\r\nHELLO\r\n{}", plain("SHAFFBB", STATUS)),
            "within an envelope",
        ),
        (
            keyed("TNAFFAA", &[&STATUS[8..], MANIFEST].concat())
                .replace("=TEXT", "=SMI\r\nFSU\r\n=TEXT"),
            "may not be meant",
        ),
        ([MANIFEST.trim(), STATUS].concat(), "without a line end"),
        (
            format!("{STATUS}FWB\r\n999-00000011PEKTNA/T1K40\r\n"),
            "or a version",
        ),
        (
            format!("{STATUS}F\0S\0U\0/\x001\x005\0\r\0\n\0"),
            "is in UTF-16",
        ),
        ([&XML[..600], "\n", XML].concat(), "has no proper end"),
        (STATUS.repeat(10_001), "more than 10000 messages"),
    ] {
        let said = parts(&text).expect_err(cause);
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!(parts(&STATUS.repeat(10_000)).unwrap().len(), 10_000);
}

#[test]
fn each_message_keeps_the_file_s_encoding() {
    let messages = [framed("TNAFFAA", "成都\r\n"), framed("SHAFFBB", "上海\r\n")];
    let in_gbk = |text: &str| encoding_rs::GBK.encode(text).0.into_owned();
    let in_utf_16 = |text: &str| {
        Vec::from_iter(
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        )
    };
    for encode in [&in_gbk as &dyn Fn(&str) -> Vec<u8>, &in_utf_16] {
        assert_eq!(
            split(&encode(&messages.concat())).unwrap(),
            messages.each_ref().map(|text| encode(text))
        );
    }
}

#[test]
fn all_messages_of_a_file_are_converted_or_none() {
    let convert =
        |text: String| convert_file(text.as_bytes(), CargoFormat::Xml, Default::default());
    let converted = convert([STATUS, &plain("TNAFFAA", MANIFEST)].concat())
        .unwrap()
        .unwrap();
    let kind = |text: &String| {
        CargoMessage::read(text.as_bytes())
            .unwrap()
            .facts()
            .kind
            .unwrap()
    };
    assert_eq!(
        Vec::from_iter(converted.documents.iter().map(kind)),
        ["XFSU", "XFFM"]
    );
    assert_eq!(converted.lost[0], "message 2: envelope priority: QU");

    assert!(convert(XML.repeat(2)).unwrap().is_none());
    for (text, cause) in [
        (
            format!("{STATUS}PDM\r\n{STATUS}"),
            "message 2: converting it would change its meaning: PDM",
        ),
        (
            format!("{STATUS}MVT\r\nZZ1/18"),
            "message 2 is of an unknown type",
        ),
        (
            framed("TNAFFAA", &STATUS.repeat(2)),
            "it holds more than one message",
        ),
    ] {
        let said = convert(text).unwrap_err().to_string();
        assert!(said.starts_with(cause), "{said}");
    }
}

#[test]
fn no_mixture_of_pieces_loses_a_byte_or_hangs() {
    let pieces = [
        "\u{1}",
        "\u{2}",
        "\u{3}",
        "\r\n",
        "\u{feff}",
        "NNNN",
        "ZCZC",
        "QU TNAFFAA\n",
        ".PEKFMZZ 010800",
        "PDM\n",
        "=HEADER\n",
        "=SMI\nFSU\n",
        "=TEXT\n",
        "<Waybill>",
        "</Waybill>",
        "<!--",
        "MVT",
        "成",
        STATUS,
        MANIFEST,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut several = 0;
    for _ in 0..20_000 {
        let text =
            String::from_iter((0..random.usize(1..12)).map(|_| random.choice(pieces).unwrap()));
        let Ok(parts) = parts(&text) else { continue };
        assert!(
            parts.concat() == text && !parts.contains(&String::new()),
            "{text:?}"
        );
        several += usize::from(parts.len() > 1);
    }
    assert!(several > 100, "{several}");
}

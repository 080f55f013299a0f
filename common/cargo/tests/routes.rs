//! Tests of reading route tables, and of choosing recipients with them.

use towpath_cargo::{CargoMessage, ChosenBy, RouteTable};

const HEADER: &str = "type,sender,origin,carrier,flight,stop1,stop2,final,to,fixed\n";
const SENDER: &str = "P-PEKXH-ILINK0000000";
const DIRECT: &str = "FFM/8\n1/FM9374/18JUL/PEK\nTNA/NIL\nLAST";

/// Routes `message` by a table of these `rows`. Returns the recipients, how they were chosen, and
/// the winning weight.
fn choose(rows: &str, message: &str, named: &[&str]) -> Option<(String, ChosenBy, u32)> {
    let routes = RouteTable::parse(&format!("{HEADER}{rows}")).unwrap();
    let message = CargoMessage::read(message.as_bytes()).unwrap();
    let named = Vec::from_iter(named.iter().map(|to| to.parse().unwrap()));
    let choice = routes.choose(&message, &[SENDER.parse().unwrap()], &named)?;
    Some((
        Vec::from_iter(choice.to.iter().map(ToString::to_string)).join(" "),
        choice.by,
        choice.weight,
    ))
}

#[test]
fn the_heaviest_rule_wins_and_equals_all_receive() {
    let all = format!("FFM,{SENDER},PEK,FM,FM9374,,,TNA,AAAAAAA\n");
    let others = ",,,,,,,TNA,BBBBBBB\nXFFM,,,,,,,TNA,CCCCCCC BBBBBBB\nFFM,,PEK,FM,FM9374,,,,DDDDDDD\nFWB,,PEK,,,,,TNA,EEEEEEE\n,,,,,WUH,CSX,,FFFFFFF\n";
    assert_eq!(
        choose(&(all + others), DIRECT, &[]),
        Some(("AAAAAAA".into(), ChosenBy::Content, 79))
    );
    assert_eq!(
        choose(others, DIRECT, &[]),
        Some(("BBBBBBB CCCCCCC".into(), ChosenBy::Content, 64))
    );
    assert_eq!(
        choose(
            others,
            &DIRECT.replace("TNA/NIL", "WUH/NIL\nCSX/NIL\nCAN/NIL"),
            &[]
        ),
        Some(("FFFFFFF".into(), ChosenBy::Content, 48))
    );
    assert_eq!(
        choose(",,,FM,0374,,,,AAAAAAA", &DIRECT.replace("9374", "374"), &[]),
        Some(("AAAAAAA".into(), ChosenBy::Content, 12))
    );
    assert_eq!(choose(",,,,,,,CAN,AAAAAAA", DIRECT, &[]), None);
}

#[test]
fn fixed_rules_always_add_theirs_and_a_sender_s_choice_goes_before_the_content() {
    let rows = format!(
        ",,,,,,,,AAAAAAA\nFFM,{SENDER},,,,,,,BBBBBBB,yes\nMVT,,,,,,,,CCCCCCC,x\n,SOMEONE,,,,,,,DDDDDDD,TRUE\n"
    );
    let enveloped = format!("QD TNAFFFM\n.PEKFMFM 010800\n{DIRECT}");
    assert_eq!(
        choose(&rows, DIRECT, &[]),
        Some(("AAAAAAA BBBBBBB".into(), ChosenBy::Content, 0))
    );
    assert_eq!(
        choose(&rows, &enveloped, &[]),
        Some(("TNAFFFM BBBBBBB".into(), ChosenBy::Sender, 0))
    );
    assert_eq!(
        choose(&rows, &enveloped, &["bbbbbbb", "eeeeeee"]),
        Some(("BBBBBBB EEEEEEE".into(), ChosenBy::Sender, 0))
    );
    assert_eq!(
        choose(&rows, "MVT\nFM9374/18", &[]),
        Some(("CCCCCCC".into(), ChosenBy::System, 0))
    );
    assert_eq!(choose(&rows, "a photograph", &[]), None);
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    let clean = format!("{HEADER}FFM,,PEK,FM,FM9374,,,TNA,AAAAAAA BBBBBBB,\n");
    let message = CargoMessage::read(DIRECT.as_bytes()).unwrap();
    let choice = |text: &str| {
        RouteTable::parse(text)
            .unwrap()
            .choose(&message, &[SENDER.parse().unwrap()], &[])
            .map(|choice| (choice.to, choice.weight))
    };
    for text in [
        format!("\u{feff}{}", clean.replace(',', ";").replace('\n', "\r\n").to_lowercase()),
        format!("Routes of the hub,,,\n\n{}\n,,,\n", clean.replace('\n', ",,\n").replace(",", " , ")),
        format!("sep=;\n{}", clean.replace(',', ";").replace("stop1", "Stop 1")),
        clean.replace(',', "\t").replace('\n', "\r"),
        clean.replace("AAAAAAA BBBBBBB", "\"AAAAAAA,\nBBBBBBB\""),
        "TO,Final,Type,flight,carrier,origin,note\nAAAAAAA BBBBBBB,TNA,FFM,FM 9374,FM,PEK,since July".into(),
    ] {
        assert_eq!(choice(&text), choice(&clean), "{text}");
    }
    assert_eq!(choice(&clean).unwrap().1, 78);
}

#[test]
fn every_bad_row_is_named_by_its_line() {
    let rows = "\n\nFFM,,PEKING,,,,,,AAAAAAA\nFFM,,,,,,,,\n\nFFM,,,,,,,,NOBODY\nFFM,,PEK,,,,,,AAAAAAA,yes\nMVT,,,,,,,,AAAAAAA\n,,,CA,FM9374,,,,AAAAAAA\n,,,,,,,,AAAAAAA,BBBBBBB\n";
    let problems = RouteTable::parse(&format!("{HEADER}{rows}")).unwrap_err().0;
    let starts = [
        "line 4: origin is PEKING",
        "line 5: `to` is empty",
        "line 7: \"NOBODY\" is not an address",
        "line 8: a fixed rule matches only",
        "line 9: only FFM, FWB, FHL and FSU",
        "line 10: flight is FM9374",
        "line 11: fixed is BBBBBBB",
    ];
    assert!(
        problems.len() == starts.len()
            && problems
                .iter()
                .zip(starts)
                .all(|(problem, start)| problem.to_string().starts_with(start)),
        "{problems:#?}"
    );
    let unclosed = "type,final,to,note\nFFM,TNA,AAAAAAA,\"rush\nFWB,TNA,BBBBBBB,\n";
    assert!(
        RouteTable::parse(unclosed)
            .unwrap_err()
            .to_string()
            .starts_with("line 2: a quotation mark")
    );
    RouteTable::parse("type,final,to,note\nFFM,TNA,AAAAAAA,\"rush,\nby day\"\n").unwrap();
    assert!(
        RouteTable::parse("FFM,,,,,,,,AAAAAAA").unwrap_err().0[0]
            .cause
            .contains("no header")
    );
    assert!(
        RouteTable::parse("type,destination,to").unwrap_err().0[0]
            .cause
            .contains("no column destination")
    );
}

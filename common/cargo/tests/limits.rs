//! Tests that input at each limit is accepted, and that input just past it is refused.

use towpath_cargo::{CargoFormat, CargoMessage, ConvertedDocuments, MAX_CARGO_BYTES, RouteTable};

/// The shortest status update: 4 fields and 29 bytes, without its line ends.
const STATUS: &str = "FSU/15\n999-10000045PEKTNA/T1K3\n";
const HOUSES: &str = "FHL/5\nMBI/999-10000034CANLHR/T9K230\n";
const HOUSE: &str = "HBS/TWL0002/CANMAN/5/K129.5//KITES\n";

fn read(text: &str) -> Result<CargoMessage, String> {
    CargoMessage::read(text.as_bytes()).map_err(|problem| problem.to_string())
}

fn convert(text: &str, to: CargoFormat) -> Result<ConvertedDocuments, String> {
    read(text)
        .unwrap()
        .convert(to, Default::default())
        .map_err(|problem| problem.to_string())
}

fn routes(text: &str) -> Result<RouteTable, String> {
    RouteTable::parse(text).map_err(|rows| rows.to_string())
}

/// Wraps `elements` in a status message, which adds 4 elements and 2 levels of depth.
fn xml_status(elements: &str) -> String {
    let number = "<TransportContractDocument><ID>999-10000045</ID></TransportContractDocument>";
    format!(
        "<StatusMessage><MasterConsignment>{number}{elements}</MasterConsignment></StatusMessage>"
    )
}

fn padded(text: &str, size: usize) -> String {
    text.to_owned() + &" ".repeat(size - text.len())
}

/// Asserts that `attempt` succeeds at `limit`, and fails with `cause` at one more.
#[track_caller]
fn assert_limit<T>(limit: usize, cause: &str, attempt: impl Fn(usize) -> Result<T, String>) {
    assert_eq!(attempt(limit).err(), None);
    let refusal = attempt(limit + 1).err().expect("a refusal");
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn a_file_over_8_mib_is_not_looked_into() {
    assert_limit(MAX_CARGO_BYTES, "over 8 MiB", |size| {
        convert(&padded(STATUS, size), CargoFormat::Xml)
    });
}

#[test]
fn cargo_imp_has_a_limit_in_bytes_and_in_fields() {
    assert_limit(1 << 20, "more than 1 MiB", |size| {
        read(&format!("{STATUS}{}", "7".repeat(size - 29)))
    });
    assert_limit(100_000, "100000 fields", |count| {
        read(&format!("{STATUS}{}", "/".repeat(count - 5)))
    });
    assert_limit(100_000, "100000 fields", |count| {
        read(&format!("{STATUS}{}", "7\n".repeat(count - 4)))
    });
    assert!(read(&format!("{STATUS}{}", "7\n".repeat(300_000))).is_err());
}

#[test]
fn the_limits_are_those_of_a_file_s_first_message_and_a_sequel_is_seen_however_far_down() {
    assert_eq!(
        read(&STATUS.repeat(150_000)).unwrap().facts().awbs,
        ["999-10000045"]
    );
    let long = xml_status(&"<!---->\n".repeat(250_000));
    assert!(convert(&format!("{long}\nNNNN\n"), CargoFormat::Imp).is_ok());
    assert!(
        convert(&format!("{long}\nNNNN\n{STATUS}"), CargoFormat::Imp)
            .unwrap_err()
            .contains("more than one")
    );
}

#[test]
fn an_envelope_has_up_to_1000_recipients_and_none_of_more_gets_the_letter() {
    let letter = |count| format!("QU{}\n.PEKFMZZ 010800\n{STATUS}", " TNAFFZZ".repeat(count));
    assert_limit(1000, "more than 1000 recipients", |count| {
        read(&letter(count))
    });
    assert_eq!(
        CargoMessage::read_partial(letter(1001).as_bytes())
            .0
            .envelope,
        None
    );
    assert!(read(&"as many words are no envelope ".repeat(1000)).is_ok());
}

#[test]
fn xml_has_a_limit_in_depth_and_in_elements_and_attributes() {
    let nested = |depth: usize| "<a>".repeat(depth - 2) + &"</a>".repeat(depth - 2);
    assert_limit(40, "more than 40 deep", |depth| {
        read(&xml_status(&nested(depth)))
    });
    assert_limit(300_000, "300000 elements", |count| {
        read(&xml_status(&"<a/>".repeat(count - 4)))
    });
    assert_limit(300_000, "300000 elements", |count| {
        read(&xml_status(&format!("<a{}/>", " b=''".repeat(count - 5))))
    });
}

#[test]
fn a_long_name_or_code_is_not_repeated_for_each_element_below_it() {
    let long = "X".repeat(10_000);
    let events = "<AssociatedStatusConsignment/>".repeat(100);
    let lost = convert(
        &xml_status(&format!("<{long}>{}</{long}>", "<a>1</a>".repeat(100))),
        CargoFormat::Imp,
    )
    .unwrap()
    .lost;
    assert!(
        lost.len() == 100 && lost.iter().all(|loss| loss.len() < 310),
        "{lost:?}"
    );
    let status =
        format!("<ReportedStatus><ReasonCode>{long}</ReasonCode>{events}</ReportedStatus>");
    let refusal = convert(&xml_status(&status), CargoFormat::Imp).unwrap_err();
    assert!(
        refusal.len() < 500 && refusal.ends_with("and more"),
        "{refusal}"
    );
}

#[test]
fn a_line_of_many_charges_is_read_to_its_end() {
    let bill = format!(
        "FWB/17\n999-10000023CTUAMS/T6K412.5\nOTH/P/{}MYC2.5",
        "AWA1".repeat(20_000)
    );
    let written = convert(&bill, CargoFormat::Imp).unwrap().documents.concat();
    assert!(written.matches("AWA1").count() == 20_000 && written.contains("MYC2.5"));
}

#[test]
fn a_conversion_has_a_limit_in_documents_and_in_their_size() {
    assert_limit(1000, "more than 1000 documents", |count| {
        convert(
            &format!("{HOUSES}{}", HOUSE.repeat(count)),
            CargoFormat::Xml,
        )
    });

    // Each house's document repeats the shipper, and XML needs five bytes for an ampersand.
    let shipper = format!("SHP/{}\n", "&".repeat(830_000));
    assert_limit(8, "more than 32 MiB", |count| {
        convert(
            &format!("{HOUSES}{}{shipper}", HOUSE.repeat(count)),
            CargoFormat::Xml,
        )
    });
    let coded = format!("{HOUSES}{HOUSE}/{}", "EAW".repeat(70_000));
    assert!(
        convert(&coded, CargoFormat::Xml)
            .unwrap_err()
            .contains("a document of more than 8 MiB")
    );

    let note = "<IncludedCustomsNote><Content>1</Content></IncludedCustomsNote>".repeat(20_000);
    let status = format!("<AssociatedStatusConsignment>{note}</AssociatedStatusConsignment>");
    let status = xml_status(&format!(
        "<ReportedStatus><ReasonCode>RCS</ReasonCode>{status}</ReportedStatus>"
    ));
    assert!(
        convert(&status, CargoFormat::Imp)
            .unwrap_err()
            .starts_with("once converted, it has more than")
    );
}

#[test]
fn a_route_table_has_a_limit_in_bytes_rules_and_columns() {
    assert_limit(MAX_CARGO_BYTES, "at most 8 MiB", |size| {
        routes(&padded("type,to\n,AAAAAAA\n", size))
    });
    assert_limit(
        100_000,
        "line 100002: a table has at most 100000 rules",
        |count| routes(&format!("type,to\n{}", ",AAAAAAA\n".repeat(count))),
    );
    for text in ["type,to{}\n,AAAAAAA", "type,to\n,AAAAAAA{}"] {
        assert_limit(16_384, "more than 16384 columns", |count| {
            routes(&text.replace("{}", &",".repeat(count - 2)))
        });
    }
}

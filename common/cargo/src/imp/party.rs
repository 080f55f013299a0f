//! Reads and writes the name and address of a shipper, a consignee or a party to notify, in
//! Cargo-IMP.
//!
//! Older versions give name, street, place and country on consecutive lines. Newer versions put the
//! tags `NAM`, `ADR` and `LOC` before them.

use super::field::{code, identifier, join_wrapped, split_fields, text, wrap};
use super::segment::Segment;
use super::writer::ImpWriter;
use crate::diagnostics::Diagnostics;
use crate::model::Party;

/// Reads the party's own segment, with any untagged lines. Text on the tag's line is the name if
/// `starts_with_name`, and otherwise the account.
pub(super) fn read(
    party: &mut Party,
    segment: &Segment,
    starts_with_name: bool,
    diagnostics: &mut Diagnostics,
) {
    let mut lines = Vec::from_iter(segment.lines());
    let (_, rest) = segment.tag_and_rest();
    if !starts_with_name && !rest.is_empty() {
        party.account = rest.into();
        lines.remove(0);
    }
    for (number, (line, text)) in lines.into_iter().enumerate() {
        match number {
            0 => party.name = text.into(),
            1 => party.street = text.into(),
            2 => [party.place, party.state] = split_fields(text),
            3 => read_country(party, line, text, diagnostics),
            _ => diagnostics.unreadable_line(line, text),
        }
    }
}

/// Reads a `NAM`, `ADR` or `LOC` segment.
pub(super) fn read_tagged(party: &mut Party, segment: &Segment, diagnostics: &mut Diagnostics) {
    match segment.tag_and_rest() {
        ("NAM", _) => party.name = join_wrapped(segment.texts(), 35),
        ("ADR", _) => party.street = join_wrapped(segment.texts(), 35),
        (_, place) => {
            [party.place, party.state] = split_fields(place);
            for (number, &(line, text)) in segment.continuations.iter().enumerate() {
                match number {
                    0 => read_country(party, line, text, diagnostics),
                    _ => diagnostics.unreadable_line(line, text),
                }
            }
        }
    }
}

/// Reads the last line: the country, the post code, and pairs of a contact's kind and number.
fn read_country(party: &mut Party, line: usize, text: &str, diagnostics: &mut Diagnostics) {
    let [country, post_code, contacts] = split_fields(text);
    let contacts = Vec::from_iter(contacts.split('/'));
    let pairs = contacts.chunks_exact(2);
    if let [unpaired] = pairs.remainder()
        && !unpaired.is_empty()
    {
        diagnostics.unread_text(line, unpaired);
    }
    party
        .contacts
        .extend(pairs.map(|pair| (pair[0].into(), pair[1].into())));
    party.country = country;
    party.post_code = post_code;
}

/// Writes the party under `tag`, unless it is empty. `has_account` says whether this segment has a
/// field for the account.
pub(super) fn write(party: &Party, tag: &str, has_account: bool, out: &mut ImpWriter) {
    if *party == Party::default() {
        return;
    }
    let account = if has_account {
        identifier(&party.account, 14)
    } else {
        String::new()
    };
    out.line(format!("{tag}/{account}"));
    out.segment("NAM", wrap(&party.name, 35, 2));
    out.segment("ADR", wrap(&party.street, 35, 2));
    out.line(format!(
        "LOC/{}/{}",
        text(&party.place, 17),
        text(&party.state, 9)
    ));
    let contacts = String::from_iter(
        party
            .contacts
            .iter()
            .take(2)
            .map(|(kind, number)| format!("/{kind}/{}", code(number, 25))),
    );
    out.line(format!(
        "/{}/{}{contacts}",
        code(&party.country, 2),
        identifier(&party.post_code, 9)
    ));
}

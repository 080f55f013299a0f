//! Reads and writes single values in Cargo-XML: flags, dates, amounts, airports and measures.

use chrono::NaiveDate;
use towpath_wire::cause;

use super::element::Element;
use crate::date::PartialDate;
use crate::model::Measure;

/// Each unit as Cargo-IMP spells it, and as Cargo-XML does.
const UNITS: [[&str; 2]; 6] = [
    ["K", "KGM"],
    ["L", "LBR"],
    ["MC", "MTQ"],
    ["CC", "CMQ"],
    ["CF", "FTQ"],
    ["CI", "INQ"],
];

/// Reads an indicator. Some senders write `P` and `C` for prepaid and collect. Any other text
/// blocks conversion.
pub(super) fn is_true(indicator: &Element) -> bool {
    let text = indicator.value().to_lowercase();
    let is_true = ["true", "1", "p"].contains(&text.as_str());
    if !is_true && !["false", "0", "c"].contains(&text.as_str()) {
        indicator.block_conversion(cause!("xml-not-a-flag", "is neither true nor false"));
    }
    is_true
}

/// Reads whether a charge is prepaid. A missing indicator blocks conversion.
pub(super) fn is_prepaid(charge: &Element) -> bool {
    let indicator = charge.first("PrepaidIndicator");
    if indicator.is_none() {
        charge.block_conversion(cause!(
            "xml-no-prepaid-indicator",
            "has no PrepaidIndicator"
        ));
    }
    indicator.is_some_and(is_true)
}

/// Reads the date at `path`, and records seconds or a time zone as lost. Midnight means "no time of
/// day", unless `is_timed` is set.
pub(super) fn read_date(parent: &Element, path: &str, is_timed: bool) -> Option<PartialDate> {
    let element = parent
        .first(path)
        .filter(|element| !element.peek().is_empty())?;
    let text = element.value();
    let when = PartialDate::from_xml(&text, is_timed);
    match fields!(
        &text,
        r"[0-9-]{10}(?:T(?:[01][0-9]|2[0-3]):[0-5][0-9](:[0-9]{2}(?:\.[0-9]+)?)?)?(Z|[+-][0-9:]+)?"
    ) {
        Some([seconds, zone]) if when.is_some() => {
            match (seconds.trim_matches([':', '.', '0']), zone) {
                ("", "") => {}
                ("", _) => element.note_lost_part("the time zone"),
                (_, "") => element.note_lost_part("the seconds"),
                _ => element.note_lost_part("the seconds and the time zone"),
            }
        }
        _ => element.block_conversion(cause!("xml-not-a-date", "is no date")),
    }
    when
}

/// Blocks conversion if an amount below `parent` is in another currency, since Cargo-IMP has one
/// currency for all amounts. Only amounts that have been read count, so call this last.
pub(super) fn require_currency(parent: &Element, currency: &str) {
    parent.for_each_descendant(&|amount| {
        let own = amount.attribute("currencyID");
        if amount.is_read() && !own.is_empty() && !own.eq_ignore_ascii_case(currency) {
            amount.block_conversion(cause!(
                "xml-other-currency",
                "is in {own}, and Cargo-IMP would give it in {currency}",
                own,
                currency
            ));
        }
    });
}

/// Ignores the elements which say that a leg is a flight, since Cargo-IMP assumes that.
pub(super) fn ignore_flight_mode(movement: &Element) {
    movement.ignore_if_one_of("StageCode", &["Main-Carriage"]);
    movement.ignore_if_one_of("ModeCode", &["4"]);
    movement.ignore_if_one_of("Mode", &["Air", "Air transport"]);
}

/// An element with a whole timestamp. A missing month or year is chosen near `today`.
pub(super) fn date_element(name: &str, when: Option<PartialDate>, today: NaiveDate) -> Element {
    let timestamp = when.map(|when| when.resolve(today).format("%FT%T").to_string());
    Element::leaf(name, timestamp.unwrap_or_default())
}

pub(super) fn amount_element(name: &str, amount: &str, currency: &str) -> Element {
    Element::leaf(name, amount).with_attribute("currencyID", currency)
}

pub(super) fn airport_element(name: &str, code: &str) -> Element {
    let kind = if code.is_empty() { "" } else { "Airport" };
    Element::named(name)
        .field("ID", code)
        .field("TypeCode", kind)
}

/// Reads a weight or a volume. A unit that is missing, or that Cargo-IMP lacks, blocks conversion.
pub(super) fn read_measure(element: &Element) -> Measure {
    if element.peek().is_empty() {
        return Measure::default();
    }
    let stated = element.attribute("unitCode");
    if let Some([unit, _]) = UNITS
        .iter()
        .find(|[_, unit]| unit.eq_ignore_ascii_case(stated))
    {
        return Measure {
            unit: unit.to_string(),
            value: element.value(),
        };
    }
    element.block_conversion(if stated.is_empty() {
        cause!("xml-no-unit", "has no unitCode")
    } else {
        cause!(
            "xml-unknown-unit",
            "is in {unit}, a unit that Cargo-IMP lacks",
            unit = stated
        )
    });
    Measure::default()
}

pub(super) fn measure_element(name: &str, measure: &Measure) -> Element {
    let unit = UNITS
        .iter()
        .find(|[unit, _]| *unit == measure.unit)
        .map_or("", |[_, unit]| unit);
    Element::leaf(name, &measure.value).with_attribute("unitCode", unit)
}

//! Reads and writes Cargo-IMP's charge declaration (`CVD`): currency, payment and declared values.

use super::field::{code, number};
use super::writer::ImpWriter;
use crate::model::Valuation;

/// What stands for "no value declared" for carriage, for customs and for insurance.
const UNDECLARED: [&str; 3] = ["NVD", "NCV", "XXX"];

/// Parses what follows the tag. The charge code is optional, since only an FWB has a field for it.
pub(super) fn parse(line: &str) -> Option<Valuation> {
    let [currency, charge_code, payment, values @ ..]: [_; 6] = fields!(
        line,
        "([A-Z]{3})(?:/([A-Z]{2})?)?/([PC]{2})/([0-9.]+|NVD)/([0-9.]+|NCV)/([0-9.]+|XXX)"
    )?
    .map(String::from);
    let values = values.map(|value| {
        if UNDECLARED.contains(&value.as_str()) {
            String::new()
        } else {
            value
        }
    });
    Some(Valuation {
        currency,
        charge_code,
        payment,
        values,
    })
}

/// Writes the segment, unless the currency or the payment is unknown.
pub(super) fn write(valuation: &Valuation, has_charge_code: bool, out: &mut ImpWriter) {
    if valuation.currency.is_empty() || valuation.payment.is_empty() {
        return;
    }
    let values = valuation
        .values
        .iter()
        .zip(UNDECLARED)
        .map(|(value, undeclared)| match number(value, 12) {
            "" => undeclared,
            value => value,
        });
    let charge_code = if has_charge_code {
        code(&valuation.charge_code, 2) + "/"
    } else {
        String::new()
    };
    out.line(format!(
        "CVD/{}/{charge_code}{}/{}",
        code(&valuation.currency, 3),
        valuation.payment,
        Vec::from_iter(values).join("/")
    ));
}

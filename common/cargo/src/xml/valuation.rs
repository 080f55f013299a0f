//! Reads and writes a waybill's currency, terms of payment and declared values in Cargo-XML.

use towpath_wire::cause;

use super::element::Element;
use super::value::{amount_element, is_true};
use crate::model::Valuation;

/// For each declared value, the element that says "none", and the one with the amount.
const VALUES: [[&str; 2]; 3] = [
    [
        "NilCarriageValueIndicator",
        "DeclaredValueForCarriageAmount",
    ],
    ["NilCustomsValueIndicator", "DeclaredValueForCustomsAmount"],
    ["NilInsuranceValueIndicator", "InsuranceValueAmount"],
];
/// Whether the weight charges, and the other charges, are prepaid.
const PAYMENTS: [&str; 2] = [
    "TotalChargePrepaidIndicator",
    "TotalDisbursementPrepaidIndicator",
];
pub(super) const CURRENCY: &str = "ApplicableOriginCurrencyExchange/SourceCurrencyCode";

/// Without a currency element, the currency is that of the first amount that has one.
pub(super) fn read_valuation(parent: &Element) -> Valuation {
    let mut currency = parent.code(CURRENCY);
    if currency.is_empty() {
        currency = parent
            .any_attribute("currencyID")
            .unwrap_or_default()
            .into();
    }
    let paid = PAYMENTS.map(|name| {
        parent
            .first(name)
            .map(|flag| if is_true(flag) { "P" } else { "C" })
    });
    if paid[0].is_some() != paid[1].is_some() {
        parent.block_conversion(cause!(
            "xml-one-payment",
            "has only one of {one} and {other}",
            one = PAYMENTS[0],
            other = PAYMENTS[1]
        ));
    }
    Valuation {
        currency,
        charge_code: parent.code("ApplicableLogisticsServiceCharge/TransportPaymentMethodCode"),
        payment: paid.into_iter().flatten().collect(),
        values: VALUES.map(|[nil, amount]| {
            if parent.read_first(nil, is_true) {
                String::new()
            } else {
                parent.get(amount)
            }
        }),
    }
}

/// The declared values and the terms of payment, or nothing if the payment is unknown. The caller
/// writes [`CURRENCY`], which the schemas put further down.
pub(super) fn valuation_elements(valuation: &Valuation) -> Vec<Element> {
    if valuation.payment.is_empty() {
        return Vec::new();
    }
    let values = VALUES
        .iter()
        .zip(&valuation.values)
        .flat_map(|([nil, name], value)| {
            [
                Element::leaf(nil, value.is_empty()),
                amount_element(name, value, &valuation.currency),
            ]
        });
    let payments = PAYMENTS
        .iter()
        .zip(valuation.payment.chars())
        .map(|(name, letter)| Element::leaf(name, letter == 'P'));
    values.chain(payments).collect()
}

//! The elements that several types share, each read and then written.

use chrono::NaiveDate;
use towpath_wire::cause;

use super::tree::Element;
use crate::{date::PartialDate, model::*};

/// The element that a message cannot be told without.
pub(super) type MissingElement = &'static str;

/// In Cargo-IMP, and in Cargo-XML.
const UNITS: [[&str; 2]; 6] = [
    ["K", "KGM"],
    ["L", "LBR"],
    ["MC", "MTQ"],
    ["CC", "CMQ"],
    ["CF", "FTQ"],
    ["CI", "INQ"],
];
const CONTACTS: [[&str; 2]; 3] = [
    ["TE", "DirectTelephoneCommunication"],
    ["FX", "FaxCommunication"],
    ["TL", "TelexCommunication"],
];
const VALUES: [[&str; 2]; 3] = [
    [
        "NilCarriageValueIndicator",
        "DeclaredValueForCarriageAmount",
    ],
    ["NilCustomsValueIndicator", "DeclaredValueForCustomsAmount"],
    ["NilInsuranceValueIndicator", "InsuranceValueAmount"],
];
const PAYMENTS: [&str; 2] = [
    "TotalChargePrepaidIndicator",
    "TotalDisbursementPrepaidIndicator",
];
pub(super) const CURRENCY: &str = "ApplicableOriginCurrencyExchange/SourceCurrencyCode";

/// Reads an indicator. `P` and `C` are how some senders write one for prepaid and collect.
pub(super) fn is_true(indicator: &Element) -> bool {
    let text = indicator.value().to_lowercase();
    let is_true = ["true", "1", "p"].contains(&text.as_str());
    if !is_true && !["false", "0", "c"].contains(&text.as_str()) {
        indicator.block_conversion(cause!("xml-not-a-flag", "is neither true nor false"));
    }
    is_true
}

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

/// Reads the date at a path. Midnight stands for a date alone unless `is_timed`.
pub(super) fn date(parent: &Element, path: &str, is_timed: bool) -> Option<PartialDate> {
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

/// Cargo-IMP states one currency for all amounts. Call this when the amounts have been read.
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

/// For a leg that Cargo-IMP takes to be a flight.
pub(super) fn expect_flight(movement: &Element) {
    movement.ignore_if_one_of("StageCode", &["Main-Carriage"]);
    movement.ignore_if_one_of("ModeCode", &["4"]);
    movement.ignore_if_one_of("Mode", &["Air", "Air transport"]);
}

pub(super) fn date_element(name: &str, when: Option<PartialDate>, today: NaiveDate) -> Element {
    Element::leaf(
        name,
        when.map(|when| when.resolve(today).format("%FT%T").to_string())
            .unwrap_or_default(),
    )
}

pub(super) fn amount_element(name: &str, amount: &str, currency: &str) -> Element {
    Element::leaf(name, amount).with_attribute("currencyID", currency)
}

pub(super) fn airport(name: &str, code: &str) -> Element {
    Element::group(
        name,
        [
            Element::leaf("ID", code),
            Element::leaf("TypeCode", if code.is_empty() { "" } else { "Airport" }),
        ],
    )
}

impl Measure {
    pub(super) fn from_xml(element: &Element) -> Self {
        let stated = element.attribute("unitCode");
        let unit = UNITS
            .iter()
            .find(|[_, unit]| unit.eq_ignore_ascii_case(stated));
        match unit {
            _ if element.peek().is_empty() => {}
            Some([unit, _]) => {
                return Self {
                    unit: unit.to_string(),
                    value: element.value(),
                };
            }
            None if stated.is_empty() => {
                element.block_conversion(cause!("xml-no-unit", "has no unitCode"))
            }
            None => element.block_conversion(cause!(
                "xml-unknown-unit",
                "is in {unit}, a unit that Cargo-IMP lacks",
                unit = stated
            )),
        }
        Self::default()
    }

    pub(super) fn to_xml(&self, name: &str) -> Element {
        Element::leaf(name, &self.value).with_attribute(
            "unitCode",
            UNITS
                .iter()
                .find(|[unit, _]| *unit == self.unit)
                .map_or("", |[_, unit]| unit),
        )
    }
}

impl Quantity {
    /// The types differ in what they call the weight and the pieces.
    pub(super) fn from_xml(parent: &Element, weight: &str, pieces: &str) -> Self {
        Self {
            code: parent.code("TransportSplitDescription"),
            pieces: parent.get(pieces),
            weight: parent.read_first(weight, Measure::from_xml),
            volume: parent.read_first("GrossVolumeMeasure", Measure::from_xml),
            density: parent.get("DensityGroupCode"),
            total_pieces: String::new(),
        }
    }

    pub(super) fn measures_to_xml(&self, weight: &str) -> [Element; 3] {
        [
            self.weight.to_xml(weight),
            self.volume.to_xml("GrossVolumeMeasure"),
            Element::leaf("DensityGroupCode", &self.density),
        ]
    }
}

impl Consignment {
    pub(super) fn from_xml(parent: &Element, number: String, quantity: Quantity) -> Self {
        let number = fields!(&number, "([0-9]{3})[- ]?([0-9]{8})")
            .map_or(number.clone(), |parts: [_; 2]| parts.join("-"));
        Self {
            number,
            origin: parent.code("OriginLocation/ID"),
            destination: parent.code("FinalDestinationLocation/ID"),
            quantity,
        }
    }

    /// For a master air waybill, which is whole unless it says otherwise.
    pub(super) fn master_from_xml(parent: &Element, number: String) -> Self {
        let quantity = Quantity::from_xml(
            parent,
            "IncludedTareGrossWeightMeasure",
            "TotalPieceQuantity",
        );
        let code = if quantity.code.is_empty() {
            "T".into()
        } else {
            quantity.code.clone()
        };
        Self::from_xml(parent, number, Quantity { code, ..quantity })
    }

    pub(super) fn route_to_xml(&self) -> [Element; 2] {
        [
            Element::leaf("OriginLocation/ID", &self.origin),
            Element::leaf("FinalDestinationLocation/ID", &self.destination),
        ]
    }
}

impl Dimensions {
    /// Cargo-IMP has no place for a package without its size, so such a one stays unread.
    pub(super) fn all_from_xml(parent: &Element) -> Vec<Self> {
        let packages = parent.all("TransportLogisticsPackage").into_iter();
        let has_size = |package: &&Element| {
            package
                .first("LinearSpatialDimension/LengthMeasure")
                .is_some()
        };
        packages.filter(has_size).map(Self::from_xml).collect()
    }

    fn from_xml(package: &Element) -> Self {
        let [length, width, height] = ["Length", "Width", "Height"]
            .map(|side| package.get(&format!("LinearSpatialDimension/{side}Measure")));
        let unit = package.read_first("LinearSpatialDimension/LengthMeasure", |length| {
            length.attribute("unitCode").to_owned()
        });
        for side in ["Width", "Height"]
            .iter()
            .filter_map(|side| package.first(&format!("LinearSpatialDimension/{side}Measure")))
        {
            if !side.attribute("unitCode").eq_ignore_ascii_case(&unit) {
                side.block_conversion(cause!(
                    "xml-unit-of-side",
                    "is in another unit than the length"
                ));
            }
        }
        Self {
            weight: package.read_first("GrossWeightMeasure", Measure::from_xml),
            unit,
            length,
            width,
            height,
            pieces: package.get("ItemQuantity"),
        }
    }

    pub(super) fn to_xml(&self) -> Element {
        let sides = [
            ("WidthMeasure", &self.width),
            ("LengthMeasure", &self.length),
            ("HeightMeasure", &self.height),
        ];
        let sides = Element::group(
            "LinearSpatialDimension",
            sides.map(|(name, side)| {
                Element::leaf(name, side).with_attribute("unitCode", &self.unit)
            }),
        );
        Element::group(
            "TransportLogisticsPackage",
            [
                Element::leaf("ItemQuantity", &self.pieces),
                self.weight.to_xml("GrossWeightMeasure"),
                sides,
            ],
        )
    }
}

const ULD: [&str; 6] = [
    "ID",
    "CharacteristicCode",
    "UsedCapacityCode",
    "OperationalStatusCode",
    "LoadingRemark",
    "OperatingParty/PrimaryID",
];

impl Uld {
    pub(super) fn from_xml(equipment: &Element) -> Self {
        let [serial, kind, space_left, loading, remarks, owner] =
            ULD.map(|path| equipment.get(path));
        Self {
            kind,
            serial,
            owner,
            loading,
            remarks,
            space_left,
        }
    }

    pub(super) fn to_xml(&self, name: &str) -> Element {
        let values = [
            &self.serial,
            &self.kind,
            &self.space_left,
            &self.loading,
            &self.remarks,
            &self.owner,
        ];
        Element::group(
            name,
            ULD.into_iter()
                .zip(values)
                .map(|(path, value)| Element::leaf(path, value)),
        )
    }
}

const INSTRUCTIONS: [&str; 3] = [
    "HandlingSPHInstructions/DescriptionCode",
    "HandlingSSRInstructions/Description",
    "HandlingOSIInstructions/Description",
];
const NOTE: [&str; 4] = ["ContentCode", "Content", "SubjectCode", "CountryID"];
const CUSTOMS_ORIGIN: &str = "AssociatedConsignmentCustomsProcedure/GoodsStatusCode";

impl Handling {
    pub(super) fn from_xml(parent: &Element) -> Self {
        let [codes, requests, remarks] =
            INSTRUCTIONS.map(|path| parent.read_each(path, Element::value));
        let customs = parent.read_each("IncludedCustomsNote", |note| {
            let [code, value, subject, country] = NOTE.map(|name| note.get(name));
            CustomsNote {
                country,
                subject,
                code,
                value,
            }
        });
        Self {
            codes,
            requests,
            remarks,
            customs,
            customs_origin: parent.get(CUSTOMS_ORIGIN),
        }
    }

    pub(super) fn instructions_to_xml(&self) -> impl Iterator<Item = Element> {
        let lists = INSTRUCTIONS
            .into_iter()
            .zip([&self.codes, &self.requests, &self.remarks]);
        lists.flat_map(|(path, texts)| texts.iter().map(move |text| Element::leaf(path, text)))
    }

    pub(super) fn customs_to_xml(&self) -> impl Iterator<Item = Element> {
        let notes = self.customs.iter().map(|note| {
            let values =
                NOTE.into_iter()
                    .zip([&note.code, &note.value, &note.subject, &note.country]);
            Element::group(
                "IncludedCustomsNote",
                values.map(|(name, value)| Element::leaf(name, value)),
            )
        });
        notes.chain([Element::leaf(CUSTOMS_ORIGIN, &self.customs_origin)])
    }
}

const ADDRESS: [&str; 5] = [
    "PostcodeCode",
    "StreetName",
    "CityName",
    "CountryID",
    "CountrySubDivisionName",
];

impl Party {
    pub(super) fn from_xml(party: &Element) -> Self {
        let part = |name| party.get(&format!("PostalStructuredAddress/{name}"));
        let [post_code, street, place, country] = [0, 1, 2, 3].map(|place| part(ADDRESS[place]));
        let state = Some(part("CountrySubDivisionID")).filter(|id| !id.is_empty());
        let state = state.unwrap_or_else(|| part("CountrySubDivisionName"));
        let contacts = party
            .all("DefinedTradeContact")
            .into_iter()
            .flat_map(|contact| {
                CONTACTS.into_iter().flat_map(|[kind, name]| {
                    contact.read_each(&format!("{name}/CompleteNumber"), |number| {
                        (kind.to_owned(), number.value())
                    })
                })
            });
        Self {
            name: party.get("Name"),
            account: party.get("AccountID"),
            street,
            place,
            state,
            country,
            post_code,
            contacts: contacts.collect(),
        }
    }

    /// Only a party that is none of the two main ones has a role.
    pub(super) fn to_xml(&self, name: &str, role: &str) -> Element {
        let address = ADDRESS.into_iter().zip([
            &self.post_code,
            &self.street,
            &self.place,
            &self.country,
            &self.state,
        ]);
        let contacts = self.contacts.iter().filter_map(|(kind, number)| {
            let [_, name] = CONTACTS.iter().find(|[known, _]| known == kind)?;
            Some(Element::leaf(
                &format!("DefinedTradeContact/{name}/CompleteNumber"),
                number,
            ))
        });
        let role = Element::leaf("RoleCode", if self.name.is_empty() { "" } else { role });
        Element::group(
            name,
            [
                Element::leaf("Name", &self.name),
                Element::leaf("AccountID", &self.account),
                role,
            ],
        )
        .and([Element::group(
            "PostalStructuredAddress",
            address.map(|(name, value)| Element::leaf(name, value)),
        )])
        .and(contacts)
    }
}

impl Valuation {
    pub(super) fn from_xml(parent: &Element) -> Self {
        let currency = Some(parent.code(CURRENCY)).filter(|code| !code.is_empty());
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
        Self {
            currency: currency
                .or(parent.any_attribute("currencyID").map(String::from))
                .unwrap_or_default(),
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

    /// Its currency stands further down.
    pub(super) fn to_xml(&self) -> Vec<Element> {
        let values = VALUES
            .iter()
            .zip(&self.values)
            .flat_map(|([nil, name], value)| {
                [
                    Element::leaf(nil, value.is_empty()),
                    amount_element(name, value, &self.currency),
                ]
            });
        let payments = PAYMENTS
            .iter()
            .zip(self.payment.chars())
            .map(|(name, letter)| Element::leaf(name, letter == 'P'));
        values
            .chain(payments)
            .filter(|_| !self.payment.is_empty())
            .collect()
    }
}

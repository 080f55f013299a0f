//! The fields and segments that several types share, each read and then written.

use towpath_wire::{Cause, cause};

use super::{ImpWriter, Segment};
use crate::{
    Message,
    model::{
        Consignment, CustomsNote, Dimensions, Handling, Measure, Party, Quantity, Uld, Valuation,
    },
};

pub(super) const FLIGHT: &str = "[A-Z0-9]{2}[0-9]{1,4}[A-Z]?";
pub(super) fn awb_line_form() -> Cause {
    cause!(
        "form-waybill-line",
        "an air waybill with its airports and pieces, such as 999-12345675PEKTNA/T2K40.5"
    )
}

const VOLUME: &str = "(?:(MC|CC|CF|CI)([0-9.]+)|DG([0-9]+))?";
const UNDECLARED: [&str; 3] = ["NVD", "NCV", "XXX"];

/// In the characters that Cargo-IMP has, so that no text can end its field or line.
pub(super) fn text(text: &str, width: usize) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() || ".-".contains(c) {
            c.to_ascii_uppercase()
        } else {
            ' '
        }
    };
    String::from_iter(text.chars().take(width).map(allowed))
}

/// Its letters and digits.
pub(super) fn code(text: &str, width: usize) -> String {
    String::from_iter(text.chars().filter(char::is_ascii_alphanumeric).take(width))
        .to_ascii_uppercase()
}

/// An account, a post code or the like. One that does not fit is left out, since a part of it would be another's.
pub(super) fn identifier(id: &str, width: usize) -> String {
    if id.is_ascii() && id.len() <= width {
        text(id, width)
    } else {
        String::new()
    }
}

/// A number that does not fit loses decimals. One that still does not is left out, never cut.
pub(super) fn number(text: &str, width: usize) -> &str {
    match fields!(text, r"([0-9]*)(?:\.[0-9]*)?") {
        Some([whole]) if whole.len() <= width => {
            text[..text.len().min(width)].trim_end_matches('.')
        }
        _ => "",
    }
}

/// A long text as lines of so many characters.
pub(super) fn wrap(long: &str, width: usize, lines: usize) -> Vec<String> {
    text(long, width * lines)
        .as_bytes()
        .chunks(width)
        .map(|line| String::from_utf8_lossy(line).trim_end().into())
        .collect()
}

/// A line that is full may have been cut in the middle of a word.
pub(super) fn join_wrapped<'a>(lines: impl Iterator<Item = &'a str>, width: usize) -> String {
    String::from_iter(lines.flat_map(|line| [line, if line.len() < width { " " } else { "" }]))
        .trim()
        .to_owned()
}

/// The parts of a line between its slashes. The last has all the rest.
pub(super) fn split_fields<const N: usize>(line: &str) -> [String; N] {
    let mut parts = line.splitn(N, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned())
}

impl Measure {
    pub(super) fn new(unit: &str, value: &str) -> Self {
        Self {
            unit: unit.into(),
            value: value.into(),
        }
    }

    pub(super) fn to_imp(&self, width: usize) -> String {
        match number(&self.value, width) {
            value if value.is_empty() || self.unit.is_empty() => String::new(),
            value => code(&self.unit, 2) + value,
        }
    }
}

impl Quantity {
    pub(super) fn from_imp(field: &str) -> Option<Self> {
        let [
            code,
            pieces,
            unit,
            weight,
            volume_unit,
            volume,
            density,
            total,
        ] = fields!(
            field,
            "([TPSDM])([0-9]+)(?:([KL])([0-9.]+))?",
            VOLUME,
            "(?:T([0-9]+))?"
        )?;
        let (weight, volume) = (
            Measure::new(unit, weight),
            Measure::new(volume_unit, volume),
        );
        Some(Self {
            code: code.into(),
            pieces: pieces.into(),
            weight,
            volume,
            density: density.into(),
            total_pieces: total.into(),
        })
    }

    pub(super) fn read_volume(&mut self, field: &str) -> Option<()> {
        let [unit, value, density] = fields!(field, VOLUME)?;
        (self.volume, self.density) = (Measure::new(unit, value), density.into());
        Some(())
    }

    /// Its code, pieces and weight.
    pub(super) fn to_imp(&self) -> String {
        let code = ["P", "S", "D", "M"]
            .into_iter()
            .find(|code| *code == self.code)
            .unwrap_or("T");
        match number(&self.pieces, 4) {
            "" => String::new(),
            pieces => format!("{code}{pieces}{}", self.weight.to_imp(7)),
        }
    }

    pub(super) fn volume_to_imp(&self) -> String {
        let density = Measure::new("DG", &self.density).to_imp(2);
        Some(self.volume.to_imp(9))
            .filter(|volume| !volume.is_empty())
            .unwrap_or(density)
    }

    pub(super) fn total_to_imp(&self) -> String {
        Measure::new("T", &self.total_pieces).to_imp(4)
    }
}

impl Consignment {
    /// Returns the fields that follow its quantity too. A quantity that is odd is warned of, since routing needs none.
    pub(super) fn from_imp<'a>(
        line: usize,
        text: &'a str,
        message: &mut Message,
    ) -> Option<(Self, &'a str)> {
        let [prefix, serial, origin, destination, quantity, rest] = fields!(
            text,
            "([0-9]{3})-?([0-9]{8})(?:([A-Z]{3})([A-Z]{3}))?(?:/([^/]*)(?:/(.*))?)?"
        )?;
        let read = Quantity::from_imp(quantity);
        if read.is_none() && !quantity.is_empty() {
            message.unreadable_line(line, quantity);
        }
        let (number, quantity) = (format!("{prefix}-{serial}"), read.unwrap_or_default());
        Some((
            Self {
                number,
                origin: origin.into(),
                destination: destination.into(),
                quantity,
            },
            rest,
        ))
    }

    /// For a line that ends with its quantity.
    pub(super) fn from_whole_line(line: usize, text: &str, message: &mut Message) -> Option<Self> {
        let (consignment, rest) = Self::from_imp(line, text, message)?;
        message
            .unread
            .extend((!rest.is_empty()).then(|| format!("line {line}: {rest:.200}")));
        Some(consignment)
    }

    pub(super) fn route_to_imp(&self) -> String {
        code(&self.origin, 3) + &code(&self.destination, 3)
    }

    /// Up to its weight.
    pub(super) fn to_imp(&self) -> String {
        format!(
            "{}{}/{}",
            text(&self.number, 20),
            self.route_to_imp(),
            self.quantity.to_imp()
        )
    }
}

impl Dimensions {
    pub(super) fn from_imp(line: &str) -> Option<Self> {
        let [weight_unit, weight, unit, length, width, height, pieces] = fields!(
            line,
            "(?:([KL])([0-9.]+))?/([A-Z]{3})([0-9]+)-([0-9]+)-([0-9]+)/([0-9]+)"
        )?;
        let [unit, length, width, height, pieces] =
            [unit, length, width, height, pieces].map(String::from);
        Some(Self {
            weight: Measure::new(weight_unit, weight),
            unit,
            length,
            width,
            height,
            pieces,
        })
    }

    pub(super) fn to_imp(&self) -> String {
        let sides = [&self.length, &self.width, &self.height]
            .map(|side| number(side.split('.').next().unwrap_or_default(), 5));
        format!(
            "{}/{}{}/{}",
            self.weight.to_imp(7),
            code(&self.unit, 3),
            sides.join("-"),
            number(&self.pieces, 4)
        )
    }
}

impl Uld {
    pub(super) fn from_imp(field: &str) -> Option<Self> {
        let found = fields!(
            field,
            "([A-Z][A-Z0-9]{2})([A-Z0-9][0-9]{3,4})([A-Z0-9]{2})(?:-([A-Z]))?"
        )?;
        let [kind, serial, owner, loading] = found.map(String::from);
        Some(Self {
            kind,
            serial,
            owner,
            loading,
            ..Self::default()
        })
    }

    pub(super) fn to_imp(&self) -> String {
        let id = format!(
            "{}{}{}-{}",
            code(&self.kind, 3),
            code(&self.serial, 5),
            code(&self.owner, 2),
            code(&self.loading, 1)
        );
        id.trim_end_matches('-').to_owned()
    }
}

impl Handling {
    /// Codes with slashes between, or run together.
    pub(super) fn read_codes(&mut self, line: &str) -> Option<()> {
        let [] = fields!(line, "(?:[A-Z0-9]{3}/?)+")?;
        self.codes.extend(
            line.replace('/', "")
                .as_bytes()
                .chunks(3)
                .map(|code| String::from_utf8_lossy(code).into_owned()),
        );
        Some(())
    }

    /// Returns whether the segment was one of its own.
    pub(super) fn read(&mut self, segment: &Segment, message: &mut Message) -> bool {
        match segment.tag_and_rest().0 {
            "SPH" => segment.read_lines(message, |line| self.read_codes(line)),
            "SSR" => self.requests.extend(segment.texts().map(String::from)),
            "OSI" => self.remarks.extend(segment.texts().map(String::from)),
            "COR" => self.customs_origin = String::from_iter(segment.texts()),
            "OCI" => segment.read_lines(message, |line| {
                let [country, subject, code, value] =
                    fields!(line, "([A-Z]{2})?/([A-Z]{3})?/([A-Z0-9]{1,2})?/(.*)")?
                        .map(String::from);
                self.customs.push(CustomsNote {
                    country,
                    subject,
                    code,
                    value,
                });
                Some(())
            }),
            _ => return false,
        }
        true
    }

    pub(super) fn codes_to_imp(&self) -> String {
        Vec::from_iter(
            self.codes
                .iter()
                .map(|one| code(one, 4))
                .filter(|one| one.len() == 3)
                .take(9),
        )
        .join("/")
    }

    pub(super) fn write_customs(&self, out: &mut ImpWriter) {
        let note = |note: &CustomsNote| {
            [
                code(&note.country, 2),
                code(&note.subject, 3),
                code(&note.code, 2),
                text(&note.value, 35),
            ]
            .join("/")
        };
        out.segment(
            "OCI",
            self.customs
                .iter()
                .filter(|note| !note.value.is_empty())
                .map(note),
        );
    }
}

/// Remarks, as up to so many lines.
pub(super) fn remarks(all: &[String], lines: usize) -> impl Iterator<Item = String> {
    all.iter()
        .flat_map(move |remark| wrap(remark, 65, lines))
        .take(lines)
}

impl Party {
    /// Older versions have its lines one after another, with the first on the tag's line if `starts_with_name`.
    /// Newer ones have `NAM`, `ADR` and `LOC`, which [`Self::read_tagged`] takes.
    pub(super) fn read(
        &mut self,
        segment: &Segment,
        starts_with_name: bool,
        message: &mut Message,
    ) {
        let mut lines = Vec::from_iter(segment.lines());
        if !starts_with_name && !segment.tag_and_rest().1.is_empty() {
            self.account = lines.remove(0).1.into();
        }
        for (number, (line, text)) in lines.into_iter().enumerate() {
            match number {
                0 => self.name = text.into(),
                1 => self.street = text.into(),
                2 => [self.place, self.state] = split_fields(text),
                3 => self.read_country(line, text, message),
                _ => message.unreadable_line(line, text),
            }
        }
    }

    pub(super) fn read_tagged(&mut self, segment: &Segment, message: &mut Message) {
        match segment.tag_and_rest() {
            ("NAM", _) => self.name = join_wrapped(segment.texts(), 35),
            ("ADR", _) => self.street = join_wrapped(segment.texts(), 35),
            (_, place) => {
                [self.place, self.state] = split_fields(place);
                for (number, &(line, text)) in segment.continuations.iter().enumerate() {
                    match number {
                        0 => self.read_country(line, text, message),
                        _ => message.unreadable_line(line, text),
                    }
                }
            }
        }
    }

    fn read_country(&mut self, line: usize, text: &str, message: &mut Message) {
        let [country, post_code, contacts] = split_fields(text);
        let contacts = Vec::from_iter(contacts.split('/'));
        let unpaired = contacts
            .chunks_exact(2)
            .remainder()
            .iter()
            .filter(|text| !text.is_empty());
        message
            .unread
            .extend(unpaired.map(|text| format!("line {line}: {text:.200}")));
        self.contacts.extend(
            contacts
                .chunks_exact(2)
                .map(|pair| (pair[0].into(), pair[1].into())),
        );
        (self.country, self.post_code) = (country, post_code);
    }

    pub(super) fn write(&self, tag: &str, has_account: bool, out: &mut ImpWriter) {
        if *self == Self::default() {
            return;
        }
        out.line(format!(
            "{tag}/{}",
            identifier(&self.account, if has_account { 14 } else { 0 })
        ));
        out.segment("NAM", wrap(&self.name, 35, 2));
        out.segment("ADR", wrap(&self.street, 35, 2));
        out.line(format!(
            "LOC/{}/{}",
            text(&self.place, 17),
            text(&self.state, 9)
        ));
        let contacts = String::from_iter(
            self.contacts
                .iter()
                .take(2)
                .map(|(kind, number)| format!("/{kind}/{}", code(number, 25))),
        );
        out.line(format!(
            "/{}/{}{contacts}",
            code(&self.country, 2),
            identifier(&self.post_code, 9)
        ));
    }
}

impl Valuation {
    /// Only an FWB has a place for the charge code.
    pub(super) fn from_imp(line: &str) -> Option<Self> {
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
        Some(Self {
            currency,
            charge_code,
            payment,
            values,
        })
    }

    pub(super) fn write(&self, has_charge_code: bool, out: &mut ImpWriter) {
        let values = self.values.iter().zip(UNDECLARED).map(|(value, none)| {
            Some(number(value, 12))
                .filter(|value| !value.is_empty())
                .unwrap_or(none)
        });
        let charge_code = if has_charge_code {
            code(&self.charge_code, 2) + "/"
        } else {
            String::new()
        };
        if !self.currency.is_empty() && !self.payment.is_empty() {
            out.line(format!(
                "CVD/{}/{charge_code}{}/{}",
                code(&self.currency, 3),
                self.payment,
                Vec::from_iter(values).join("/")
            ));
        }
    }
}

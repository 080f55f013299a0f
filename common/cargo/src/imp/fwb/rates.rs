//! Reads and writes the rate description (`RTD`) of an FWB: its charges and its goods, by line.

use crate::imp::consignment::{
    format_dimensions, format_measure, format_uld, parse_dimensions, parse_uld,
};
use crate::imp::field::{code, number, set_once, text};
use crate::imp::segment::Segment;
use crate::imp::writer::ImpWriter;
use crate::model::{Goods, Measure, RateLine, Waybill};

const MAX_RATE_LINES: usize = 12;

/// Whether the goods are described both as ordinary goods (`NG`) and as a consolidation (`NC`). The
/// model has only one flag for the whole waybill.
pub(super) fn mixes_goods_and_consolidation(segments: &[Segment]) -> bool {
    let lines = || {
        segments
            .iter()
            .filter(|segment| segment.tag() == "RTD")
            .flat_map(Segment::texts)
    };
    let has_kind =
        |kind: &str| lines().any(|line| line.split('/').take(2).any(|field| field == kind));
    has_kind("NG") && has_kind("NC")
}

/// Reads one line, or returns `None` if it is not understood. A line with a number starts a rate
/// line, and one without a number adds to the rate line before it.
pub(super) fn read_line(bill: &mut Waybill, line: &str) -> Option<()> {
    let line = format!("/{line}");
    let [number, columns, kind, goods] = fields!(
        &line,
        "(?:/([0-9]{1,2}))?((?:/[^N/][^/]*)*)(?:/N([A-Z])/(.*))?"
    )?
    .map(String::from);
    if !number.is_empty() {
        bill.rates.push(RateLine::default());
    }
    let rate = bill.rates.last_mut()?;
    for column in columns.split('/').skip(1) {
        let (letter, value) = column.split_at_checked(1)?;
        let field = match letter {
            "P" => &mut rate.pieces,
            "K" | "L" => {
                rate.weight.unit = letter.into();
                &mut rate.weight.value
            }
            "C" => &mut rate.class,
            "S" => &mut rate.commodity,
            "W" => &mut rate.chargeable_weight,
            "R" => &mut rate.rate,
            "T" => &mut rate.total,
            _ => return None,
        };
        set_once(field, value)?;
    }
    if kind.is_empty() {
        return Some(());
    }
    if rate.goods.is_some() {
        return None;
    }
    bill.is_consolidation |= kind == "C";
    rate.goods = Some(parse_goods(&kind, goods)?);
    Some(())
}

/// `kind` is the letter after the `N` of "nature of goods".
fn parse_goods(kind: &str, goods: String) -> Option<Goods> {
    Some(match kind {
        "G" | "C" => Goods::Description(goods),
        "D" if goods.trim_start_matches('/') == "NDA" => Goods::NoDimensions,
        "D" => Goods::Dimensions(parse_dimensions(&goods)?),
        "V" => Goods::Volume(
            fields!(&goods, "([A-Z]{2})([0-9.]+)")
                .map(|[unit, value]| Measure::new(unit, value))?,
        ),
        "U" => Goods::Uld(parse_uld(&goods)?),
        "S" => Goods::ShippersCount(goods),
        "H" => Goods::TariffCode(goods),
        "O" => Goods::Country(goods),
        _ => return None,
    })
}

/// Writes the segment. If there are too many lines, those without charges are dropped first, from
/// the end.
pub(super) fn write(bill: &Waybill, out: &mut ImpWriter) {
    let mut rates = Vec::from_iter(
        bill.rates
            .iter()
            .map(|rate| (format_columns(rate), &rate.goods)),
    );
    let charged_count = rates
        .iter()
        .filter(|(columns, _)| !columns.is_empty())
        .count();
    let mut spare_lines = MAX_RATE_LINES.saturating_sub(charged_count);
    rates.retain(|(columns, _)| {
        if !columns.is_empty() {
            return true;
        }
        let fits = spare_lines > 0;
        spare_lines = spare_lines.saturating_sub(1);
        fits
    });
    let lines = (1..=MAX_RATE_LINES)
        .zip(rates)
        .flat_map(|(line, (columns, goods))| {
            let goods = goods
                .as_ref()
                .map(|goods| format_goods(goods, bill.is_consolidation))
                .unwrap_or_default();
            if columns.is_empty() {
                [format!("{line}/{goods}"), String::new()]
            } else {
                [format!("{line}/{columns}"), goods]
            }
        });
    out.segment("RTD", lines);
}

/// The columns for pieces, weight, class and charge. Empty if the line only describes goods.
fn format_columns(rate: &RateLine) -> String {
    let columns = [
        ("P", code(&rate.pieces, 4)),
        ("", format_measure(&rate.weight, 7)),
        ("C", code(&rate.class, 1)),
        ("S", code(&rate.commodity, 7)),
        ("W", number(&rate.chargeable_weight, 7).to_owned()),
        ("R", number(&rate.rate, 8).to_owned()),
        ("T", number(&rate.total, 12).to_owned()),
    ];
    let stated = columns
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(letter, value)| format!("{letter}{value}"));
    Vec::from_iter(stated).join("/")
}

fn format_goods(goods: &Goods, is_consolidation: bool) -> String {
    match goods {
        Goods::Description(words) if is_consolidation => format!("NC/{}", text(words, 20)),
        Goods::Description(words) => format!("NG/{}", text(words, 20)),
        Goods::Dimensions(dimensions) => format!("ND/{}", format_dimensions(dimensions)),
        Goods::NoDimensions => "ND//NDA".into(),
        Goods::Volume(volume) => format!("NV/{}", format_measure(volume, 9)),
        Goods::Uld(uld) => format!("NU/{}", format_uld(uld)),
        Goods::ShippersCount(count) => format!("NS/{}", number(count, 5)),
        Goods::TariffCode(tariff) => format!("NH/{}", code(tariff, 18)),
        Goods::Country(country) => format!("NO/{}", code(country, 2)),
    }
}

//! Computes line charts, as the shapes that `chart.html` draws in a box of 1000 by 200.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use towpath_config::MetricUnit;
use towpath_words::Locale;

use crate::request::ChartWindow;

/// The values of one line.
pub(super) struct ChartSeries {
    pub(super) name: String,
    /// The times and values, oldest first.
    pub(super) points: ChartPoints,
    /// The value that the legend shows, or `None` if it is not known now.
    pub(super) current: Option<f64>,
}

/// Times, each with a value.
pub(super) type ChartPoints = Vec<(DateTime<Utc>, f64)>;

/// A chart that is ready to be drawn.
pub(super) struct LineChart {
    pub(super) title: String,
    pub(super) lines: Vec<ChartLine>,
    /// The labels of the vertical axis, from the top down.
    pub(super) values: [String; 3],
    /// The labels of the horizontal axis, from left to right.
    pub(super) times: [String; 3],
    /// The text that is shown under the pointer, by its x coordinate.
    pub(super) hints: BTreeMap<i64, String>,
}

pub(super) struct ChartLine {
    pub(super) name: String,
    pub(super) current: String,
    /// The SVG path of the line.
    pub(super) stroke: String,
    /// The SVG path of the area below the line.
    pub(super) area: String,
}

/// The style sheet has this many colours for lines.
const MAX_LINES: usize = 6;

impl LineChart {
    /// Makes as many charts as it takes to give each series a colour of its own.
    pub(super) fn all(
        title: &str,
        unit: MetricUnit,
        all: &[ChartSeries],
        window: ChartWindow,
        locale: Locale,
    ) -> Vec<Self> {
        let count = all.len().div_ceil(MAX_LINES);
        let charts = all.chunks(MAX_LINES).enumerate().map(|(number, chunk)| {
            let title = if count > 1 {
                format!("{title} ({}/{count})", number + 1)
            } else {
                title.to_owned()
            };
            Self::new(&title, unit, chunk, window, locale)
        });
        charts.collect()
    }

    fn new(
        title: &str,
        unit: MetricUnit,
        all: &[ChartSeries],
        window: ChartWindow,
        locale: Locale,
    ) -> Self {
        let points = all.iter().flat_map(|series| &series.points);
        let highest = points.map(|(_, value)| *value).fold(0.0, f64::max);
        let top = axis_maximum(highest, unit);
        let span = window.to - window.from;
        let x = |at: DateTime<Utc>| {
            ((at - window.from).num_milliseconds() * 1000 / span.num_milliseconds()).clamp(0, 1000)
        };
        let time_format = if span.num_hours() > 24 {
            "%m-%d %H:%M"
        } else {
            "%H:%M"
        };
        let mut hints = BTreeMap::new();
        let mut lines = Vec::new();
        for series in all {
            let mut coordinates = Vec::new();
            for &(at, value) in &series.points {
                let hint = hints.entry(x(at)).or_insert_with(|| locale.time(at));
                hint.push_str(&format!("\n{} {}", series.name, locale.amount(value, unit)));
                coordinates.push((x(at), 200.0 - 200.0 * value / top));
            }
            let (stroke, area) = svg_paths(&coordinates);
            let current = series
                .current
                .map_or("–".to_owned(), |value| locale.amount(value, unit));
            lines.push(ChartLine {
                name: series.name.clone(),
                current,
                stroke,
                area,
            });
        }
        Self {
            title: title.to_owned(),
            lines,
            values: [top, top / 2.0, 0.0].map(|value| locale.amount(value, unit)),
            times: [0, 1, 2]
                .map(|halves| locale.time_as(window.from + span / 2 * halves, time_format)),
            hints,
        }
    }
}

/// Returns a round number that is at least `highest`, for the top of the vertical axis.
fn axis_maximum(highest: f64, unit: MetricUnit) -> f64 {
    let steps = |base: f64, multiples: &'static [f64]| {
        (0..20).flat_map(move |power| {
            multiples
                .iter()
                .map(move |multiple| multiple * base.powi(power))
        })
    };
    let mut candidates = match unit {
        MetricUnit::Percent => steps(10.0, &[100.0, 200.0, 400.0]),
        MetricUnit::Bytes | MetricUnit::BytesPerSecond => steps(2.0, &[1024.0]),
        MetricUnit::Seconds => steps(60.0, &[10.0, 20.0, 60.0, 240.0]),
        MetricUnit::Count => steps(10.0, &[2.0, 4.0, 10.0]),
    };
    candidates
        .find(|&round| round >= highest)
        .unwrap_or(highest)
}

/// Returns the paths of the line and of the area below it. Both break off where samples are
/// missing, which is where two points are more than three times the usual distance apart.
fn svg_paths(coordinates: &[(i64, f64)]) -> (String, String) {
    let mut gaps = Vec::from_iter(coordinates.windows(2).map(|pair| pair[1].0 - pair[0].0));
    gaps.sort_unstable();
    let widest = 3 * gaps.get(gaps.len() / 2).map_or(0, |usual| *usual.max(&10));
    let runs = coordinates.chunk_by(|a, b| b.0 - a.0 <= widest).map(|run| {
        let points = Vec::from_iter(run.iter().map(|(x, y)| format!("{x} {y:.1}"))).join("L");
        (
            format!("M{points}h0"),
            format!("M{points}V200H{}Z", run[0].0),
        )
    });
    runs.unzip()
}

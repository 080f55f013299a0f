//! The details of audit lines about alerts and settings. They are stored in English, and read in either language.

use std::fmt::Display;

use towpath_config::{Language, Metric};
use towpath_words::Voice;

use super::wording;

pub(crate) const ENGLISH: Voice = Voice {
    language: Language::English,
    zone: chrono_tz::UTC,
};

/// The label of what a person wrote. It comes last, since it may hold anything.
const NOTE: &str = "Note";
/// The labels whose values are phrases, and no names.
const LABELS_WITH_PHRASES: [&str; 6] = [
    "Settings",
    "Metric",
    "Level",
    "From level",
    "State",
    "Bad values are",
];

/// Parts of the form `Label: value`, with `; ` between them. Each label is a phrase.
#[derive(Default)]
pub(crate) struct AuditDetail(Vec<String>);

impl AuditDetail {
    pub(crate) fn with(mut self, label: &str, value: Option<impl Display>) -> Self {
        let value = value
            .map(|value| value.to_string())
            .filter(|value| !value.is_empty());
        self.0
            .extend(value.map(|value| format!("{label}: {value:.1000}")));
        self
    }

    pub(crate) fn with_metric(self, metric: Option<Metric>) -> Self {
        self.with(
            "Metric",
            metric.map(|metric| wording::name(metric, ENGLISH)),
        )
    }

    pub(crate) fn with_note(self, note: &str) -> Self {
        self.with(NOTE, Some(note))
    }

    pub(crate) fn text(self) -> String {
        self.0.join("; ")
    }
}

/// `None` for the detail of another kind of action.
pub(crate) fn translate(voice: Voice, action: &str, detail: &str) -> Option<String> {
    let kinds = [
        "setting ",
        "silence ",
        "alert ",
        "verification ",
        "repair ",
        "retry ",
    ];
    kinds
        .iter()
        .any(|kind| action.starts_with(kind))
        .then_some(())?;
    let (parts, note) = match detail.split_once(&format!("; {NOTE}: ")) {
        Some((parts, note)) => (parts, Some(format!("{}: {note}", voice.say(NOTE)))),
        None => (detail, None),
    };
    let parts = parts.split("; ").map(|part| match part.split_once(": ") {
        Some((label, value)) if LABELS_WITH_PHRASES.contains(&label) => {
            let words = Vec::from_iter(value.split(" → ").map(|word| voice.say(word)));
            format!("{}: {}", voice.say(label), words.join(" → "))
        }
        Some((label, value)) => format!("{}: {value}", voice.say(label)),
        None => part.to_owned(),
    });
    Some(Vec::from_iter(parts.chain(note)).join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_and_words_are_translated_and_names_and_notes_are_not() {
        let detail = AuditDetail::default()
            .with("Node", Some("on"))
            .with_metric(Some(Metric::LagSeconds));
        let detail = detail
            .with("State", Some("on → off"))
            .with_note("slow; Node: x")
            .text();
        let chinese = Voice {
            language: Language::Chinese,
            ..ENGLISH
        };
        let expected = "节点: on; 指标: 延迟; 状态: 启用 → 停用; 备注: slow; Node: x";
        assert_eq!(
            translate(chinese, "silence added", &detail).as_deref(),
            Some(expected)
        );
        assert_eq!(translate(ENGLISH, "silence added", &detail), Some(detail));
    }
}

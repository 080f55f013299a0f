//! Builds the details of audit lines about alerts, silences and settings. They are stored in
//! English, and `stored_text` translates them for each reader.

use std::fmt::Display;

use towpath_config::{Language, Metric};
use towpath_words::Locale;
use towpath_words::stored_text::NOTE_LABEL;

use crate::wording;

/// The locale in which audit details are stored.
pub const ENGLISH: Locale = Locale {
    language: Language::English,
    zone: chrono_tz::UTC,
};

/// A detail that consists of `Label: value` parts, with `; ` between them. Each label must be a
/// phrase that has a translation.
#[derive(Default)]
pub struct AuditDetail(Vec<String>);

impl AuditDetail {
    /// Adds a part, unless the value is missing or empty. A value is cut at 1,000 characters.
    pub fn with(mut self, label: &str, value: Option<impl Display>) -> Self {
        let value = value.map(|value| value.to_string()).unwrap_or_default();
        if !value.is_empty() {
            self.0.push(format!("{label}: {value:.1000}"));
        }
        self
    }

    pub fn with_metric(self, metric: Option<Metric>) -> Self {
        self.with(
            "Metric",
            metric.map(|metric| wording::metric_name(metric, ENGLISH)),
        )
    }

    /// Adds what a person wrote. Call this last, because a note may contain the separators.
    pub fn with_note(self, note: &str) -> Self {
        self.with(NOTE_LABEL, Some(note))
    }

    pub fn text(self) -> String {
        self.0.join("; ")
    }
}

#[cfg(test)]
mod tests {
    use towpath_words::stored_text::labelled_detail;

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
        let chinese = Locale {
            language: Language::Chinese,
            ..ENGLISH
        };
        let expected = "节点: on; 指标: 延迟; 状态: 启用 → 停用; 备注: slow; Node: x";
        assert_eq!(
            labelled_detail(chinese, "silence added", &detail).as_deref(),
            Some(expected)
        );
        assert_eq!(
            labelled_detail(ENGLISH, "silence added", &detail),
            Some(detail)
        );
    }
}

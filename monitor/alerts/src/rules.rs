//! Threshold rules: which rule applies to a reading, and which level it gives.

use chrono::{DateTime, Utc};
use towpath_config::{AlertLevel, RuleConfig};

use crate::readings::MetricReading;

/// For each level: since when the value has been past that level's threshold without a break.
pub(crate) type BreachTimes = [Option<DateTime<Utc>>; 3];

/// Finds the most specific rule for a reading. Naming the node counts for more than naming the
/// subject. Returns `None` if that rule is switched off, even if a more general one exists.
pub(crate) fn applicable_rule<'a>(
    rules: &'a [RuleConfig],
    reading: &MetricReading,
) -> Option<&'a RuleConfig> {
    let key = &reading.key;
    let is_named = |subject: &String| key.subject_names(reading.share.as_ref()).contains(subject);
    let matches = |rule: &&RuleConfig| {
        rule.metric == key.metric
            && rule.node.as_ref().is_none_or(|node| *node == key.node)
            && rule.subject.as_ref().is_none_or(is_named)
    };
    let most_specific = rules
        .iter()
        .filter(matches)
        .max_by_key(|rule| (rule.node.is_some(), rule.subject.is_some()));
    most_specific.filter(|rule| rule.thresholds != [None; 3])
}

/// Returns the level that the rule gives to a reading, and updates `breach_times`.
///
/// A level begins when its threshold has been passed for the rule's `for`. It lasts until the value
/// has come back by the rule's `margin`, which is 5% of the threshold by default.
pub(crate) fn evaluate(
    rule: &RuleConfig,
    current_level: Option<AlertLevel>,
    reading: &MetricReading,
    breach_times: &mut BreachTimes,
) -> Option<AlertLevel> {
    let mut reached = None;
    for level in AlertLevel::ALL {
        let since = &mut breach_times[level as usize];
        let Some(threshold) = rule.thresholds[level as usize] else {
            *since = None;
            continue;
        };
        let excess = if rule.below {
            threshold - reading.value
        } else {
            reading.value - threshold
        };
        let is_breached = excess >= 0.0;
        // The minimum keeps the start out of the future if the node's clock is set back.
        *since = is_breached.then(|| since.unwrap_or(reading.at).min(reading.at));
        let begins = since.is_some_and(|since| {
            (reading.at - since).to_std().unwrap_or_default() >= rule.duration
        });
        let margin = rule.margin.unwrap_or(threshold / 20.0);
        let lasts = current_level >= Some(level) && (is_breached || -excess < margin);
        if begins || lasts {
            reached = Some(level);
        }
    }
    reached
}

//! Which rule holds for a reading, and what level it gives.

use towpath_config::{Level, Rule};
use towpath_wire::ShareId;

use super::{Time, alert::AlertKey, readings::Reading, settings};

/// By level: since when the value has been past that threshold.
pub(super) type BreachTimes = [Option<Time>; 3];

/// The most particular one. Naming the node counts for more than naming the subject.
pub(super) fn rule_for<'a>(rules: &'a [Rule], reading: &Reading) -> Option<&'a Rule> {
    let key = &reading.key;
    let is_named = |subject: &String| names_of(key, reading.share.as_ref()).contains(subject);
    let fits = |rule: &&Rule| {
        rule.metric == key.metric
            && rule.node.as_ref().is_none_or(|node| *node == key.node)
            && rule.subject.as_ref().is_none_or(is_named)
    };
    rules
        .iter()
        .filter(fits)
        .max_by_key(|rule| (rule.node.is_some(), rule.subject.is_some()))
}

/// What the `subject` of a rule or a silence may call a reading or an alert. A feed is called
/// <subscription>/<share>, and either part may be named. An expectation goes by its name and by its share.
pub(super) fn names_of(key: &AlertKey, share: Option<&ShareId>) -> Vec<String> {
    let mut names = vec![key.subject.clone()];
    if key.metric.is_expected() {
        names.push(settings::unqualified(&key.subject).to_owned());
        names.extend(share.map(ShareId::to_string));
    } else if share.is_some() {
        names.extend(key.subject.split('/').map(str::to_owned));
    }
    names
}

/// A level begins when its threshold has been passed for the rule's duration, and lasts until the value is
/// back by the margin.
pub(super) fn level(
    rule: &Rule,
    current: Option<Level>,
    reading: &Reading,
    passed: &mut BreachTimes,
) -> Option<Level> {
    let mut reached = None;
    for level in Level::ALL {
        let since = &mut passed[level as usize];
        let Some(threshold) = rule.thresholds[level as usize] else {
            *since = None;
            continue;
        };
        let excess = if rule.below {
            threshold - reading.value
        } else {
            reading.value - threshold
        };
        *since = (excess >= 0.0).then(|| since.map_or(reading.at, |since| since.min(reading.at)));
        let begins = since.is_some_and(|since| {
            (reading.at - since).to_std().unwrap_or_default() >= rule.duration
        });
        let lasts = current >= Some(level)
            && (excess >= 0.0 || -excess < rule.margin.unwrap_or(threshold / 20.0));
        if begins || lasts {
            reached = Some(level);
        }
    }
    reached
}

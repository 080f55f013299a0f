//! Which rule holds for a reading, and what level it gives.

use towpath_config::{Level, Rule};

use super::{Time, readings::Reading};

/// By level: since when the value has been past that threshold.
pub(super) type Passed = [Option<Time>; 3];

/// The most particular one. Naming the node counts for more than naming the subject.
pub(super) fn rule_for<'a>(rules: &'a [Rule], reading: &Reading) -> Option<&'a Rule> {
    let key = &reading.key;
    let is_named = |subject: &String| names_of(reading).any(|name| name == subject);
    let fits = |rule: &&Rule| {
        rule.metric == key.metric
            && rule.node.as_ref().is_none_or(|node| *node == key.node)
            && rule.subject.as_ref().is_none_or(is_named)
    };
    rules.iter().filter(fits).max_by_key(|rule| (rule.node.is_some(), rule.subject.is_some()))
}

/// What a rule's `subject` may call the reading. A feed is called <subscription>/<share>, and either part may be named.
pub(super) fn names_of(reading: &Reading) -> impl Iterator<Item = &str> {
    let subject = reading.key.subject.as_str();
    [subject].into_iter().chain(subject.split('/').filter(|_| reading.share.is_some()))
}

/// A level begins when its threshold has been passed for the rule's duration, and lasts until the value is
/// back by the margin.
pub(super) fn level(
    rule: &Rule,
    current: Option<Level>,
    reading: &Reading,
    passed: &mut Passed,
) -> Option<Level> {
    let mut reached = None;
    for level in Level::ALL {
        let since = &mut passed[level as usize];
        let Some(threshold) = rule.thresholds[level as usize] else {
            *since = None;
            continue;
        };
        let excess = if rule.below { threshold - reading.value } else { reading.value - threshold };
        *since = (excess >= 0.0).then(|| since.map_or(reading.at, |since| since.min(reading.at)));
        let begins =
            since.is_some_and(|since| (reading.at - since).to_std().unwrap_or_default() >= rule.duration);
        let lasts =
            current >= Some(level) && (excess >= 0.0 || -excess < rule.margin.unwrap_or(threshold / 20.0));
        if begins || lasts {
            reached = Some(level);
        }
    }
    reached
}

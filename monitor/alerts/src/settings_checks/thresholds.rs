//! Finds thresholds that are valid, but can hardly be meant.

use towpath_config::{Metric, RuleConfig};
use towpath_words::Locale;

/// Returns a warning if the rule would never fire, or its alert would never close.
pub(super) fn check(rule: &RuleConfig, locale: Locale) -> Option<&'static str> {
    use Metric::*;
    let thresholds = || rule.thresholds.into_iter().flatten();
    let is_flag = matches!(
        rule.metric,
        ProcessMissing | ShareHalted | SubscriptionStalled | SubscriptionEnded
    );
    if rule.below {
        None
    } else if is_flag && thresholds().any(|threshold| threshold > 1.0) {
        Some(locale.say("this metric is only ever 0 or 1, so a higher threshold is never reached"))
    } else if thresholds().any(|threshold| threshold == 0.0) {
        Some(locale.say("a threshold of 0 is always reached, so the alert would never end"))
    } else if thresholds().any(|threshold| rule.margin.is_some_and(|margin| margin > threshold)) {
        Some(
            locale.say(
                "the recovery margin is larger than a threshold, so the alert would never end",
            ),
        )
    } else {
        None
    }
}

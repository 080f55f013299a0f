//! Checks the parts of a config that depend on a monitor, and a monitor's own paging.

use towpath_config::Config;
use towpath_messaging::Identity;
use towpath_wire::trust::ShareAccess;

use super::result::CheckResult;

/// If the node has not joined a monitor, returns a failed check for each part of the config that
/// does nothing without one.
pub(super) fn check_joined(config: &Config) -> Vec<CheckResult> {
    if config.monitor.is_some() || Identity::is_in(&config.state_dir) {
        return Vec::new();
    }
    let mut parts = Vec::new();
    for (name, share) in &config.publications {
        if share.access == ShareAccess::Approved {
            parts.push(format!("approval of the share {name}"));
        }
    }
    for mailbox in &config.mailboxes {
        if mailbox.central_routes.is_some() {
            parts.push(format!("central_routes of {}", mailbox.address));
        }
    }
    for offer in &config.offers {
        parts.push(format!("offer {}", offer.name()));
    }
    let unjoined = || anyhow::anyhow!("this node has not joined a monitor; run `towpath join`");
    parts
        .into_iter()
        .map(|what| CheckResult::of(what, Err(unjoined())))
        .collect()
}

/// Checks a monitor's settings for who is paged.
pub(super) async fn check_paging(config: &Config) -> CheckResult {
    let what = "who is paged".to_owned();
    let (mistakes, warnings): (Vec<_>, Vec<_>) =
        match towpath_alerts::check_alert_settings(config).await {
            Ok(flaws) => flaws.into_iter().partition(|flaw| flaw.is_mistake),
            Err(error) => return CheckResult::of(what, Err(error)),
        };
    let [mistakes, warnings] =
        [mistakes, warnings].map(|flaws| Vec::from_iter(flaws.into_iter().map(|flaw| flaw.text)));
    CheckResult {
        what,
        problem: (!mistakes.is_empty()).then(|| mistakes.join("; ")),
        warnings,
    }
}

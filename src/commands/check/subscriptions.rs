//! Checks that the node can write where its subscriptions and offers save.

use anyhow::{Context, Result, ensure};
use towpath_config::{
    BrokerConfig, Config, DestinationConfig, MAX_FOLLOWED_SHARES, SubscriptionConfig,
    SubscriptionMode,
};
use towpath_consumer::target::{self, CheckedSubscription};
use towpath_wire::{ShareId, ShareKind};

use super::paths::{require_destination, require_runnable, require_writable};
use super::result::CheckResult;

pub(super) async fn check(config: &Config) -> Vec<CheckResult> {
    let mut checks = Vec::new();
    for subscription in &config.subscriptions {
        let has_share = require_share(config, subscription);
        checks.push(check_destination(config, "subscription", subscription, has_share).await);
    }
    for offer in &config.offers {
        checks.push(check_destination(config, "offer", offer.template(), Ok(())).await);
    }
    let hooks = config
        .subscriptions
        .iter()
        .filter_map(|subscription| subscription.folder_destination()?.on_saved.as_ref());
    for hook in hooks {
        checks.push(CheckResult::of(
            format!("on_saved program {}", hook.program.display()),
            require_runnable(&hook.program),
        ));
    }
    checks
}

/// `label` says whether this is a subscription or an offer. An error in `has_share` is reported if
/// the destination itself is usable.
async fn check_destination(
    config: &Config,
    label: &str,
    subscription: &SubscriptionConfig,
    has_share: Result<()>,
) -> CheckResult {
    let place = match &subscription.destination {
        DestinationConfig::Folder(into) => into.base().display().to_string(),
        DestinationConfig::Tables(into) => into.database.to_string(),
    };
    let what = format!("{label} {} into {place}", subscription.id());
    match try_destination(config, subscription).await {
        Ok(warnings) => CheckResult::of(what, has_share).with_warnings(warnings),
        Err(error) => CheckResult::of(what, Err(error)),
    }
}

/// Returns the warnings about a destination that is usable.
async fn try_destination(
    config: &Config,
    subscription: &SubscriptionConfig,
) -> Result<Vec<String>> {
    match &subscription.destination {
        DestinationConfig::Folder(into) => require_destination(config, &into.base())?,
        DestinationConfig::Tables(into) => match into.database.file() {
            // Opening a database file that is not there would make it, so only its folder is tried.
            Some(file) if !file.exists() => {
                let folder = file.parent().filter(|folder| folder.is_dir());
                require_writable(folder.context("its folder does not exist")?)?;
            }
            _ => {
                let saving = CheckedSubscription {
                    node: &config.node,
                    subscription: &subscription.id(),
                    into,
                    is_mirror: subscription.mode == SubscriptionMode::Mirror,
                };
                return target::check(saving).await;
            }
        },
    }
    Ok(Vec::new())
}

/// Fails if no share matches the subscription. That can be known only for the node's own shares,
/// which on the embedded bus are all that there are.
fn require_share(config: &Config, subscription: &SubscriptionConfig) -> Result<()> {
    let is_embedded = config.broker == BrokerConfig::Embedded;
    let is_own = subscription.from.source.as_ref() == Some(&config.node);
    if subscription.sr3.is_some() || !(is_embedded || is_own) {
        return Ok(());
    }
    let folders = config
        .shares
        .iter()
        .map(|share| (&share.name, ShareKind::Files));
    let tables = config
        .table_shares
        .iter()
        .map(|share| (&share.name, ShareKind::Rows));
    let matched = folders.chain(tables).filter(|(share, _)| {
        subscription.from.matches(&ShareId {
            source: config.node.clone(),
            share: (*share).clone(),
        })
    });
    let kinds = Vec::from_iter(matched.map(|(_, kind)| kind));
    ensure!(
        is_own || !kinds.is_empty(),
        "the embedded bus has only this node's shares; check `from`, or set `broker`"
    );
    ensure!(
        !kinds.is_empty(),
        "this node has no such share; check `from`"
    );
    ensure!(
        kinds.len() <= MAX_FOLLOWED_SHARES,
        "a subscription follows up to {MAX_FOLLOWED_SHARES} shares; divide them among several"
    );
    ensure!(
        kinds.contains(&subscription.kind()),
        "files are saved into a `path`, and tables into a `database`; this share has the other kind"
    );
    Ok(())
}

//! Checks the subscriptions that read from Sarracenia, and the shares that announce to it.

use towpath_bus::BrokerOperation;
use towpath_config::{Config, Sr3ExchangeConfig, TlsConfig};
use towpath_node::check_external_broker;

use super::permissions;
use super::result::CheckResult;

pub(super) async fn check(config: &Config) -> Vec<CheckResult> {
    let mut checks = check_feeds(config).await;
    checks.extend(check_shares(config).await);
    checks
}

async fn check_feeds(config: &Config) -> Vec<CheckResult> {
    let mut checks = Vec::new();
    for subscription in &config.subscriptions {
        let Some(feed) = &subscription.sr3 else {
            continue;
        };
        let subscription = subscription.id();
        let Sr3ExchangeConfig { broker, name } = &feed.exchange;
        let queue = feed.queue(&config.node, &subscription);
        let operation = BrokerOperation::ConsumeExternal {
            queue,
            exchange: name.clone(),
            topics: feed.topics.clone(),
        };
        let usable = async {
            check_external_broker(config, broker, Some(name)).await?;
            permissions::on_external_broker(config, broker, operation).await
        };
        let check = CheckResult::of(
            format!("Sarracenia feed {subscription} on {name}"),
            usable.await,
        );
        // This is only a warning, because a feed may have a prefix of its own.
        let subtopics = feed
            .topics
            .iter()
            .filter(|topic| !topic.starts_with("v03") && !topic.starts_with(['*', '#']));
        let warnings = subtopics.map(|topic| {
            format!("the topic {topic} is matched against whole routing keys, which usually start with v03.")
        });
        checks.push(check.with_warnings(warnings.collect()));
    }
    checks
}

async fn check_shares(config: &Config) -> Vec<CheckResult> {
    let mut checks = Vec::new();
    for share in &config.shares {
        let Some(exchange) = &share.sr3 else { continue };
        let what = format!("share {} for Sarracenia on {}", share.name, exchange.name);
        let operation = BrokerOperation::Publish {
            exchange: exchange.name.clone(),
            key: "v03".into(),
        };
        let usable = permissions::on_external_broker(config, &exchange.broker, operation).await;
        checks.push(CheckResult::of(what, usable).with_warnings(listener_warnings(config)));
    }
    checks
}

/// Why Sarracenia's subscribers may be unable to download from this node.
fn listener_warnings(config: &Config) -> Vec<String> {
    let listener = &config.listener;
    let unpinned =
        "Sarracenia knows no pins; set `tls_cert`, or give its subscribers `tlsRigour lax`";
    let local = "only Sarracenia on this machine can download its files; set `listen` to an address that others reach";
    let mut warnings = Vec::new();
    if listener.tls == TlsConfig::OwnCertificate {
        warnings.push(unpinned.into());
    }
    if listener.address.ip().is_loopback() && listener.advertise.is_none() {
        warnings.push(local.into());
    }
    warnings
}

//! Checks that the brokers would permit what each part of a config does.

use anyhow::{Context, Result};
use towpath_bus::{BrokerOperation, RabbitOptions, check_permissions};
use towpath_config::{BrokerConfig, Config, MailboxConfig, SubscriptionConfig};
use towpath_node::rabbit_options;
use towpath_wire::{Exchange, Name, Queue};

use super::result::CheckResult;

/// Returns one check that passes, or else a failed one for each part that would be refused.
pub(super) async fn on_own_broker(config: &Config) -> Vec<CheckResult> {
    const WHAT: &str = "permissions on the broker";
    let Ok(Some(options)) = rabbit_options(config) else {
        return Vec::new();
    };
    let (parts, operations): (Vec<_>, Vec<_>) = needs(config).into_iter().unzip();
    let outcomes = match check_permissions(&options, &operations).await {
        Ok(outcomes) => outcomes,
        Err(error) => return vec![CheckResult::of(WHAT.into(), Err(error.into()))],
    };
    let refused = parts
        .into_iter()
        .zip(outcomes)
        .filter_map(|(part, outcome)| {
            Some(CheckResult::of(
                format!("{part} on the broker"),
                Err(outcome.err()?.into()),
            ))
        });
    let mut checks = Vec::from_iter(refused);
    match checks.last_mut() {
        Some(last) => last.warnings.push(
            "`towpath broker-definitions` writes the permissions that this config needs".into(),
        ),
        None => checks.push(CheckResult::of(WHAT.into(), Ok(()))),
    }
    checks
}

/// Tries one operation on a broker that belongs to Sarracenia.
pub(super) async fn on_external_broker(
    config: &Config,
    broker: &BrokerConfig,
    operation: BrokerOperation,
) -> Result<()> {
    let options = rabbit_options(&Config {
        broker: broker.clone(),
        ..config.clone()
    })?;
    let options = RabbitOptions {
        is_external: true,
        ..options.context("Sarracenia needs RabbitMQ")?
    };
    for outcome in check_permissions(&options, &[vec![operation]]).await? {
        outcome?;
    }
    Ok(())
}

/// Each part of the config in words, with the operations that it needs on the node's broker.
fn needs(config: &Config) -> Vec<(String, Vec<BrokerOperation>)> {
    let node = &config.node;
    let mut own = consume([
        Queue::requests(node),
        Queue::replies(node),
        Queue::status(node),
    ]);
    own.push(publish(Exchange::Status, format!("{node}.health")));
    own.push(publish(Exchange::Control, format!("{node}._monitor.ask")));
    let mut needs = vec![(format!("node {node}"), own)];
    for share in config.publications.keys() {
        let notices = publish(Exchange::Data, format!("{node}.{share}"));
        let heads = publish(Exchange::Status, format!("{node}.head.{share}"));
        needs.push((format!("share {share}"), vec![notices, heads]));
    }
    for subscription in config
        .subscriptions
        .iter()
        .filter(|subscription| subscription.sr3.is_none())
    {
        needs.push((
            format!("subscription {}", subscription.id()),
            of_subscription(node, subscription),
        ));
    }
    for mailbox in &config.mailboxes {
        needs.push((
            format!("mailbox {}", mailbox.address),
            of_mailbox(node, mailbox),
        ));
    }
    if config.monitor.is_some() {
        needs.push((
            "monitor".into(),
            consume([
                Queue::alerts(node),
                Queue::ledger(node),
                Queue::monitor_requests(node),
            ]),
        ));
    }
    needs
}

fn of_subscription(node: &Name, subscription: &SubscriptionConfig) -> Vec<BrokerOperation> {
    let mut operations = consume([subscription.queue(node)]);
    if let Some(id) = subscription.from.exact() {
        operations.push(publish(
            Exchange::Control,
            format!("{node}.{}.ask", id.source),
        ));
        operations.push(publish(Exchange::Status, format!("{node}.receipt.{id}")));
    }
    operations
}

fn of_mailbox(
    node: &Name,
    MailboxConfig {
        address, aliases, ..
    }: &MailboxConfig,
) -> Vec<BrokerOperation> {
    let mut operations = consume([
        Queue::mail(address, aliases, false),
        Queue::mail(address, aliases, true),
        Queue::letter_receipts(node, address),
    ]);
    // The recipients are not known yet, so the mailbox's own address stands in for them.
    operations.push(publish(Exchange::Mail, format!("{node}.{address}")));
    operations
}

fn consume(queues: impl IntoIterator<Item = Queue>) -> Vec<BrokerOperation> {
    queues.into_iter().map(BrokerOperation::Consume).collect()
}

fn publish(exchange: Exchange, key: String) -> BrokerOperation {
    BrokerOperation::Publish {
        exchange: exchange.name().into(),
        key,
    }
}

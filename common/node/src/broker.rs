//! Turns a config's broker settings into the options that the bus connects with.

use anyhow::Result;
use towpath_bus::{ClientCertificate, ExternalBroker, RabbitOptions};
use towpath_config::{BrokerConfig, Config};
use towpath_http::read_authorities;
use towpath_wire::Name;

/// The options for the node's own broker, or `None` if it uses the embedded bus.
pub fn rabbit_options(config: &Config) -> Result<Option<RabbitOptions>> {
    let BrokerConfig::Rabbit { urls, quorum, .. } = config.broker.clone() else {
        return Ok(None);
    };
    Ok(Some(RabbitOptions {
        brokers: urls,
        quorum,
        trusted_certificates: read_authorities(config)?,
        certificate: client_certificate(&config.broker),
        node: config.node.to_string(),
        is_external: false,
    }))
}

/// Tries the login to another system's broker, and checks that it has `exchange`.
pub async fn check_external_broker(
    config: &Config,
    broker: &BrokerConfig,
    exchange: Option<&str>,
) -> Result<()> {
    let options = external_options(broker, &config.node, read_authorities(config)?);
    Ok(ExternalBroker::probe(options, exchange).await?)
}

/// The options for another system's broker, on which the node declares none of its own exchanges.
pub(crate) fn external_options(
    broker: &BrokerConfig,
    node: &Name,
    authorities: Option<String>,
) -> RabbitOptions {
    let brokers = match broker {
        BrokerConfig::Rabbit { urls, .. } => urls.clone(),
        _ => Vec::new(),
    };
    RabbitOptions {
        brokers,
        quorum: false,
        trusted_certificates: authorities,
        certificate: client_certificate(broker),
        node: node.to_string(),
        is_external: true,
    }
}

fn client_certificate(broker: &BrokerConfig) -> Option<ClientCertificate> {
    let BrokerConfig::Rabbit {
        certificate: Some(files),
        ..
    } = broker
    else {
        return None;
    };
    Some(ClientCertificate {
        chain: files.chain.clone(),
        key: files.key.clone(),
    })
}

//! What a config says about reaching brokers, as the bus wants it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use towpath_bus::{ClientCertificate, ExternalBroker, RabbitOptions};
use towpath_config::{BrokerConfig, Config};
use towpath_wire::{Name, cause};

/// `None` for the embedded bus.
pub fn rabbit_options(config: &Config) -> Result<Option<RabbitOptions>> {
    let BrokerConfig::Rabbit { urls, quorum, .. } = config.broker.clone() else {
        return Ok(None);
    };
    Ok(Some(RabbitOptions {
        brokers: urls,
        quorum,
        trusted_certificates: authorities(config)?,
        certificate: certificate(&config.broker),
        node: config.node.to_string(),
        is_external: false,
    }))
}

pub(crate) fn guest_options(
    broker: &BrokerConfig,
    node: &Name,
    trust: Option<String>,
) -> RabbitOptions {
    let brokers = if let BrokerConfig::Rabbit { urls, .. } = broker {
        urls.clone()
    } else {
        Vec::new()
    };
    let certificate = certificate(broker);
    RabbitOptions {
        brokers,
        quorum: false,
        trusted_certificates: trust,
        certificate,
        node: node.to_string(),
        is_external: true,
    }
}

fn certificate(broker: &BrokerConfig) -> Option<ClientCertificate> {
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

/// Tries the login to another system's broker, and whether that has an exchange.
pub async fn check_external_broker(
    config: &Config,
    broker: &BrokerConfig,
    exchange: Option<&str>,
) -> Result<()> {
    Ok(ExternalBroker::probe(
        guest_options(broker, &config.node, authorities(config)?),
        exchange,
    )
    .await?)
}

pub(crate) fn authorities(config: &Config) -> Result<Option<String>> {
    let read = |file: &PathBuf| {
        let pem = towpath_config::read_limited_text(file).with_context(|| {
            cause!(
                "cannot-read-ca-file",
                "cannot read ca_file {path}",
                path = file.display()
            )
        })?;
        let found = reqwest::Certificate::from_pem_bundle(pem.as_bytes())
            .is_ok_and(|found| !found.is_empty());
        found.then_some(pem).with_context(|| {
            cause!(
                "ca-file-not-pem",
                "ca_file {path} holds no PEM certificate",
                path = file.display()
            )
        })
    };
    config.ca_file.as_ref().map(read).transpose()
}

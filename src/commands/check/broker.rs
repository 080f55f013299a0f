//! Checks that the node can connect to its broker.

use towpath_bus::RabbitBus;
use towpath_config::Config;

use super::permissions;
use super::result::CheckResult;

/// Tries each address of the broker and, if any can be reached, the node's permissions.
pub(super) async fn check(config: &Config) -> Vec<CheckResult> {
    let mut checks = check_addresses(config).await;
    if checks.iter().any(CheckResult::passed) {
        checks.extend(permissions::on_own_broker(config).await);
    }
    checks
}

async fn check_addresses(config: &Config) -> Vec<CheckResult> {
    match towpath_node::rabbit_options(config) {
        Ok(Some(options)) => {
            let probes = RabbitBus::probe(&options).await.into_iter();
            probes
                .map(|probe| CheckResult {
                    what: format!("broker {}", probe.address),
                    problem: probe.problem.map(String::from),
                    warnings: Vec::new(),
                })
                .collect()
        }
        Ok(None) => vec![CheckResult::of("broker embedded".into(), Ok(()))],
        Err(error) => vec![CheckResult::of("broker".into(), Err(error))],
    }
}

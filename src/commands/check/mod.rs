//! `towpath check`: tries everything that a config names, and changes nothing.
//!
//! A config that passes should work under `towpath run`, so each check mirrors what the node would
//! do. `run_checks` lists them in the order in which they are printed. The modules hold the checks
//! for each part of a config, and `paths` the tests of folders and programs that they share.

mod broker;
mod mailboxes;
mod monitor;
mod paths;
mod permissions;
mod result;
mod sarracenia;
mod shares;
mod subscriptions;

use std::path::Path;

use anyhow::Result;
use paths::require_writable;
use result::CheckResult;
use serde_json::json;
use towpath_config::Config;
use towpath_fs::check_state_disk;
use towpath_http::HttpListener;

use crate::client;
use crate::output::Output;

pub(crate) async fn check(file: &Path, out: Output) -> Result<bool> {
    let config = match Config::load(file) {
        Ok(config) => config,
        Err(mistakes) => {
            out.report(
                &json!({ "ok": false, "mistakes": Vec::from_iter(mistakes.lines()) }),
                || [],
            )?;
            return Err(mistakes.into());
        }
    };
    let checks = run_checks(&config).await;
    let ok = checks.iter().all(CheckResult::passed);
    out.report(&json!({ "ok": ok, "checks": checks }), || {
        checks.iter().flat_map(CheckResult::lines)
    })?;
    Ok(ok)
}

async fn run_checks(config: &Config) -> Vec<CheckResult> {
    let mut checks = vec![CheckResult::of(
        format!("config of node {}", config.node),
        Ok(()),
    )];
    checks.extend(broker::check(config).await);
    checks.push(CheckResult::of(
        "what a monitor is told".into(),
        towpath_agent::check_registration(config),
    ));
    checks.extend(monitor::check_joined(config));
    checks.push(check_state_folder(&config.state_dir));

    // A running node holds its own ports, so they can be tried only while it is stopped.
    let is_stopped = matches!(client::is_running(&config.state_dir).await, Ok(false));
    let has_mail_api = config
        .mailboxes
        .iter()
        .any(|mailbox| mailbox.token.is_some());
    if config.serves_shares() || has_mail_api {
        checks.push(CheckResult::of(
            format!("listener on {}", config.listener.address),
            HttpListener::check(&config.listener, is_stopped).await,
        ));
    }
    checks.extend(shares::check(config).await);
    checks.extend(subscriptions::check(config).await);
    checks.extend(sarracenia::check(config).await);
    checks.extend(mailboxes::check(config));
    checks.push(CheckResult::of(
        format!("log in {}", config.log.folder.display()),
        require_writable(&config.log.folder),
    ));
    for channel in &config.channels {
        checks.push(CheckResult::of(
            format!("channel {}", channel.name),
            towpath_pager::check_channel(channel),
        ));
    }
    if let Some(monitor) = &config.monitor {
        checks.push(CheckResult::of(
            format!("console on {}", monitor.listener.address),
            HttpListener::check(&monitor.listener, is_stopped).await,
        ));
        checks.push(CheckResult::of(
            format!("ledger in {}", monitor.database),
            towpath_ledger::check_ledger(&monitor.database).await,
        ));
        checks.push(monitor::check_paging(config).await);
    }
    checks
}

fn check_state_folder(state_dir: &Path) -> CheckResult {
    let usable = check_state_disk(state_dir)
        .map_err(Into::into)
        .and_then(|()| require_writable(state_dir));
    CheckResult::of(format!("state folder {}", state_dir.display()), usable)
}

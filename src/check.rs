//! `towpath check`: tries all that a config names, and changes nothing.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use towpath_bus::Rabbit;
use towpath_config::{Broker, Config, Converter, Destination, Mailbox, Sr3Exchange, TableShare, Tls};
use towpath_disk::Tree;
use towpath_node::{Listener, check_guest};
use towpath_sql::{
    Database,
    source::{self, Source},
};
use towpath_wire::{RelPath, ShareId};

use crate::output::Output;

#[derive(Serialize)]
struct Check {
    what: String,
    problem: Option<String>,
    /// They do not make it fail.
    warnings: Vec<String>,
}

impl Check {
    fn of(what: String, outcome: Result<()>) -> Self {
        Self { what, problem: outcome.err().map(|error| format!("{error:#}")), warnings: Vec::new() }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let first = match &self.problem {
            None => format!("ok      {}", self.what),
            Some(problem) => format!("FAILED  {}: {problem}", self.what),
        };
        [first].into_iter().chain(self.warnings.iter().map(|warning| format!("warning {warning}")))
    }
}

pub(crate) async fn check(file: &Path, out: Output) -> Result<bool> {
    let config = match Config::load(file) {
        Ok(config) => config,
        Err(mistakes) => {
            out.report(&json!({ "ok": false, "mistakes": Vec::from_iter(mistakes.lines()) }), || [])?;
            return Err(mistakes.into());
        }
    };
    let mut checks = vec![Check::of(format!("config of node {}", config.node), Ok(()))];
    checks.extend(brokers(&config).await);
    checks
        .push(Check::of(format!("state folder {}", config.state_dir.display()), writable(&config.state_dir)));
    let stopped = matches!(crate::client::is_running(&config.state_dir).await, Ok(false));
    if config.serves_shares() || config.mailboxes.iter().any(|one| one.token.is_some()) {
        checks.push(Check::of(
            format!("listener on {}", config.listener.address),
            Listener::check(&config.listener, stopped).await,
        ));
    }
    for share in &config.shares {
        let readable = Tree::open(&share.path).and_then(|mut tree| tree.is_listable(&RelPath::root()));
        let readable = match readable.context("make the folder, and let the node's user read it") {
            Err(_) if share.is_relay && !share.path.exists() => writable(&share.path),
            readable => readable,
        };
        checks.push(Check::of(format!("share {} in {}", share.name, share.path.display()), readable));
    }
    for share in &config.table_shares {
        checks.push(tables(&config, share).await);
    }
    for subscription in &config.subscriptions {
        let mut own = config
            .shares
            .iter()
            .map(|share| &share.name)
            .chain(config.table_shares.iter().map(|share| &share.name));
        let reachable = config.broker != Broker::Embedded
            || subscription.sr3.is_some()
            || own.any(|share| {
                subscription.from.matches(&ShareId { source: config.node.clone(), share: share.clone() })
            });
        let reachable = reachable
            .then_some(())
            .context("the embedded bus has only this node's shares; check `from`, or set `broker`");
        let mut caveat = None;
        let (place, usable) = match &subscription.into {
            Destination::Folder(into) => (into.base().display().to_string(), writable(&into.base())),
            Destination::Tables(into) => (
                into.database.to_string(),
                match into.database.file() {
                    Some(file) if !file.exists() => file
                        .parent()
                        .filter(|folder| folder.is_dir())
                        .context("its folder does not exist")
                        .and_then(writable),
                    _ => Database::probe(into.database.with_password()).await.map(|said| caveat = said),
                },
            ),
        };
        let check =
            Check::of(format!("subscription {} into {place}", subscription.id()), reachable.and(usable));
        checks.push(Check { warnings: caveat.into_iter().map(String::from).collect(), ..check });
    }
    for hook in
        config.subscriptions.iter().filter_map(|subscription| subscription.to_folder()?.on_saved.as_ref())
    {
        checks
            .push(Check::of(format!("on_saved program {}", hook.program.display()), runnable(&hook.program)));
    }
    checks.extend(sarracenia(&config).await);
    checks.extend(config.mailboxes.iter().flat_map(mailbox));
    checks.push(Check::of(format!("log in {}", config.log.folder.display()), writable(&config.log.folder)));
    for channel in &config.channels {
        checks.push(Check::of(format!("channel {}", channel.name), towpath_pager::check(channel)));
    }
    if let Some(monitor) = &config.monitor {
        checks.push(Check::of(
            format!("console on {}", monitor.listener.address),
            Listener::check(&monitor.listener, stopped).await,
        ));
        checks.push(Check::of(
            format!("ledger in {}", monitor.database),
            towpath_monitor::check_ledger(&monitor.database).await,
        ));
        checks.push(paging(&config).await);
    }
    let ok = checks.iter().all(|check| check.problem.is_none());
    out.report(&json!({ "ok": ok, "checks": checks }), || checks.iter().flat_map(Check::lines))?;
    Ok(ok)
}

async fn tables(config: &Config, share: &TableShare) -> Check {
    let id = ShareId { source: config.node.clone(), share: share.name.clone() };
    let opened = async {
        Source::open(share, &id, &config.state_dir, None).await?;
        let faults = source::key_faults(share).await?;
        anyhow::ensure!(faults.is_empty(), faults.join("; "));
        Ok(())
    };
    let check = Check::of(format!("share {} in {}", share.name, share.database), opened.await);
    Check { warnings: source::warnings(share).await.unwrap_or_default(), ..check }
}

async fn sarracenia(config: &Config) -> Vec<Check> {
    let mut checks = Vec::new();
    for (subscription, feed) in
        config.subscriptions.iter().filter_map(|one| Some((one.id(), one.sr3.as_ref()?)))
    {
        let Sr3Exchange { broker, name } = &feed.exchange;
        checks.push(Check::of(
            format!("Sarracenia feed {subscription} on {name}"),
            check_guest(config, broker, Some(name)).await,
        ));
    }
    for (share, exchange) in config.shares.iter().filter_map(|one| Some((&one.name, one.sr3.as_ref()?))) {
        let what = format!("share {share} for Sarracenia on {}", exchange.name);
        let unpinned = "Sarracenia knows no pins; set `tls_cert`, or give its subscribers `tlsRigour lax`";
        let local = "only Sarracenia on this machine can download its files; set `listen` to an address that others reach";
        let towpath_config::Listener { address, advertise, tls, .. } = &config.listener;
        let warnings = [
            (*tls == Tls::OwnCertificate, unpinned),
            (address.ip().is_loopback() && advertise.is_none(), local),
        ];
        let warnings =
            warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect();
        checks.push(Check { warnings, ..Check::of(what, check_guest(config, &exchange.broker, None).await) });
    }
    checks
}

fn mailbox(mailbox: &Mailbox) -> Vec<Check> {
    let usable = Mailbox::TRAYS.iter().try_for_each(|tray| writable(&mailbox.path.join(tray)));
    let mut checks =
        vec![Check::of(format!("mailbox {} in {}", mailbox.address, mailbox.path.display()), usable)];
    if let Some(table) = &mailbox.routes {
        checks.push(Check::of(
            format!("route table of {}", mailbox.address),
            towpath_mailbox::read_routes(table).map(drop),
        ));
    }
    if let Some(Converter::Program(hook)) = &mailbox.converter {
        checks.push(Check::of(
            format!("convert_with program {}", hook.program.display()),
            runnable(&hook.program),
        ));
    }
    checks
}

async fn paging(config: &Config) -> Check {
    let what = "who is paged".to_owned();
    let (mistakes, warnings): (Vec<_>, Vec<_>) = match towpath_monitor::gaps(config).await {
        Ok(gaps) => gaps.into_iter().partition(|gap| gap.is_mistake),
        Err(error) => return Check::of(what, Err(error)),
    };
    let [mistakes, warnings] =
        [mistakes, warnings].map(|gaps| Vec::from_iter(gaps.into_iter().map(|gap| gap.text)));
    Check { what, problem: (!mistakes.is_empty()).then(|| mistakes.join("; ")), warnings }
}

async fn brokers(config: &Config) -> Vec<Check> {
    match towpath_node::rabbit_options(config) {
        Ok(Some(options)) => {
            let probes = Rabbit::probe(&options).await.into_iter();
            probes
                .map(|probe| Check {
                    what: format!("broker {}", probe.address),
                    problem: probe.problem,
                    warnings: Vec::new(),
                })
                .collect()
        }
        Ok(None) => vec![Check::of("broker embedded".into(), Ok(()))],
        Err(error) => vec![Check::of("broker".into(), Err(error))],
    }
}

/// A folder that is not there yet will be made in the nearest one that is.
fn writable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let writable = Tree::open(nearest).and_then(|tree| tree.is_writable());
    writable
        .with_context(|| format!("the node's user must be able to write in the folder {}", nearest.display()))
}

fn runnable(program: &Path) -> Result<()> {
    // Joined to a folder, an absolute path stays itself.
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&folders).map(|folder| folder.join(program));
    let found = places
        .any(|place| place.is_file() && rustix::fs::access(&place, rustix::fs::Access::EXEC_OK).is_ok());
    found.then_some(()).context("there is no such program, or it is not executable")
}

//! `towpath check`: tries all that a config names, and changes nothing.

mod permissions;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use towpath_bus::{Operation, Rabbit};
use towpath_config::{
    Broker, Config, Converter, Destination, MAX_FOLLOWED, Mailbox, Mode, Sr3Exchange, Subscription,
    TableShare, Tls,
};
use towpath_disk::{Guard, Tree, check_state_disk};
use towpath_node::{Identity, Listener, check_guest};
use towpath_sql::{
    source::{self, Source},
    target::{self, Saving},
};
use towpath_wire::{Kind, RelPath, ShareId, trust::Access};

use crate::output::Output;

#[derive(Serialize)]
struct CheckResult {
    what: String,
    problem: Option<String>,
    /// They do not make it fail.
    warnings: Vec<String>,
}

impl CheckResult {
    fn of(what: String, outcome: Result<()>) -> Self {
        Self {
            what,
            problem: outcome.err().map(|error| format!("{error:#}")),
            warnings: Vec::new(),
        }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let first = match &self.problem {
            None => format!("ok      {}", self.what),
            Some(problem) => format!("FAILED  {}: {problem}", self.what),
        };
        [first].into_iter().chain(
            self.warnings
                .iter()
                .map(|warning| format!("warning {warning}")),
        )
    }
}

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
    let mut checks = vec![CheckResult::of(
        format!("config of node {}", config.node),
        Ok(()),
    )];
    let brokers = brokers(&config).await;
    let has_broker = brokers.iter().any(|check| check.problem.is_none());
    checks.extend(brokers);
    if has_broker {
        checks.extend(permissions::on_own_broker(&config).await);
    }
    checks.push(CheckResult::of(
        "what a monitor is told".into(),
        towpath_agent::check_registration(&config),
    ));
    checks.extend(needs_joining(&config));
    let state = check_state_disk(&config.state_dir)
        .map_err(Into::into)
        .and_then(|()| writable(&config.state_dir));
    checks.push(CheckResult::of(
        format!("state folder {}", config.state_dir.display()),
        state,
    ));
    let stopped = matches!(
        crate::client::is_running(&config.state_dir).await,
        Ok(false)
    );
    if config.serves_shares() || config.mailboxes.iter().any(|one| one.token.is_some()) {
        checks.push(CheckResult::of(
            format!("listener on {}", config.listener.address),
            Listener::check(&config.listener, stopped).await,
        ));
    }
    for share in &config.shares {
        let readable =
            Tree::open(&share.path).and_then(|mut tree| tree.is_listable(&RelPath::root()));
        let readable = match readable.context("make the folder, and let the node's user read it") {
            Err(_) if share.is_relay && !share.path.exists() => writable(&share.path),
            readable => readable,
        };
        let readable = source_disks(&config, share).and(readable);
        checks.push(CheckResult::of(
            format!("share {} in {}", share.name, share.path.display()),
            readable,
        ));
    }
    for share in &config.table_shares {
        checks.push(tables(&config, share).await);
    }
    let subscriptions = config
        .subscriptions
        .iter()
        .map(|one| ("subscription", one, has_share(&config, one)));
    let offers = config
        .offers
        .iter()
        .map(|offer| ("offer", offer.template(), Ok(())));
    for (word, subscription, has_share) in subscriptions.chain(offers) {
        let mut warnings = Vec::new();
        let (place, usable) = match &subscription.into {
            Destination::Folder(into) => (
                into.base().display().to_string(),
                destination(&config, &into.base()),
            ),
            Destination::Tables(into) => (
                into.database.to_string(),
                match into.database.file() {
                    Some(file) if !file.exists() => file
                        .parent()
                        .filter(|folder| folder.is_dir())
                        .context("its folder does not exist")
                        .and_then(writable),
                    _ => {
                        let is_mirror = subscription.mode == Mode::Mirror;
                        let saving = Saving {
                            node: &config.node,
                            subscription: &subscription.id(),
                            into,
                            is_mirror,
                        };
                        target::check(saving).await.map(|said| warnings = said)
                    }
                },
            ),
        };
        let check = CheckResult::of(
            format!("{word} {} into {place}", subscription.id()),
            usable.and(has_share),
        );
        checks.push(CheckResult { warnings, ..check });
    }
    for hook in config
        .subscriptions
        .iter()
        .filter_map(|subscription| subscription.to_folder()?.on_saved.as_ref())
    {
        checks.push(CheckResult::of(
            format!("on_saved program {}", hook.program.display()),
            runnable(&hook.program),
        ));
    }
    checks.extend(sarracenia(&config).await);
    checks.extend(
        config
            .mailboxes
            .iter()
            .flat_map(|one| mailbox(&config, one)),
    );
    checks.push(CheckResult::of(
        format!("log in {}", config.log.folder.display()),
        writable(&config.log.folder),
    ));
    for channel in &config.channels {
        checks.push(CheckResult::of(
            format!("channel {}", channel.name),
            towpath_pager::check(channel),
        ));
    }
    if let Some(monitor) = &config.monitor {
        checks.push(CheckResult::of(
            format!("console on {}", monitor.listener.address),
            Listener::check(&monitor.listener, stopped).await,
        ));
        checks.push(CheckResult::of(
            format!("ledger in {}", monitor.database),
            towpath_monitor::check_ledger(&monitor.database).await,
        ));
        checks.push(paging(&config).await);
    }
    let ok = checks.iter().all(|check| check.problem.is_none());
    out.report(&json!({ "ok": ok, "checks": checks }), || {
        checks.iter().flat_map(CheckResult::lines)
    })?;
    Ok(ok)
}

/// The node knows its own shares, and on the embedded bus there are no others.
fn has_share(config: &Config, subscription: &Subscription) -> Result<()> {
    let is_embedded = config.broker == Broker::Embedded;
    let is_own = subscription.from.source.as_ref() == Some(&config.node);
    if subscription.sr3.is_some() || !(is_embedded || is_own) {
        return Ok(());
    }
    let folders = config.shares.iter().map(|share| (&share.name, Kind::Files));
    let tables = config
        .table_shares
        .iter()
        .map(|share| (&share.name, Kind::Rows));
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
        kinds.len() <= MAX_FOLLOWED,
        "a subscription follows up to {MAX_FOLLOWED} shares; divide them among several"
    );
    ensure!(
        kinds.contains(&subscription.kind()),
        "files are saved into a `path`, and tables into a `database`; this share has the other kind"
    );
    Ok(())
}

/// A check that fails for each part that does nothing until the node has joined a monitor, unless it has.
fn needs_joining(config: &Config) -> Vec<CheckResult> {
    if config.monitor.is_some() || Identity::is_in(&config.state_dir) {
        return Vec::new();
    }
    let approved = config
        .publications
        .iter()
        .filter(|(_, share)| share.access == Access::Approved);
    let routed = config
        .mailboxes
        .iter()
        .filter(|mailbox| mailbox.central_routes.is_some());
    let parts = (approved.map(|(name, _)| format!("approval of the share {name}")))
        .chain(routed.map(|mailbox| format!("central_routes of {}", mailbox.address)))
        .chain(
            config
                .offers
                .iter()
                .map(|offer| format!("offer {}", offer.name())),
        );
    let unjoined = || anyhow::anyhow!("this node has not joined a monitor; run `towpath join`");
    parts
        .map(|what| CheckResult::of(what, Err(unjoined())))
        .collect()
}

async fn tables(config: &Config, share: &TableShare) -> CheckResult {
    let id = ShareId {
        source: config.node.clone(),
        share: share.name.clone(),
    };
    let mut warnings = Vec::new();
    let opened = async {
        warnings = Source::open(share, &id, &config.state_dir, None)
            .await?
            .warnings()
            .await?;
        let faults = source::key_faults(share).await?;
        ensure!(faults.is_empty(), towpath_wire::Cause::joined("; ", faults));
        Ok(())
    };
    let check = CheckResult::of(
        format!("share {} in {}", share.name, share.database),
        opened.await,
    );
    CheckResult { warnings, ..check }
}

async fn sarracenia(config: &Config) -> Vec<CheckResult> {
    let mut checks = Vec::new();
    for (subscription, feed) in config
        .subscriptions
        .iter()
        .filter_map(|one| Some((one.id(), one.sr3.as_ref()?)))
    {
        let Sr3Exchange { broker, name } = &feed.exchange;
        let queue = feed.queue(&config.node, &subscription);
        let operation = Operation::ConsumeAsGuest {
            queue,
            exchange: name.clone(),
            topics: feed.topics.clone(),
        };
        let usable = async {
            check_guest(config, broker, Some(name)).await?;
            permissions::as_guest(config, broker, operation).await
        };
        let check = CheckResult::of(
            format!("Sarracenia feed {subscription} on {name}"),
            usable.await,
        );
        // A feed may have a prefix of its own, so this is no mistake.
        let subtopics = feed
            .topics
            .iter()
            .filter(|topic| !topic.starts_with("v03") && !topic.starts_with(['*', '#']));
        let warnings = subtopics.map(|topic| {
            format!("the topic {topic} is matched against whole routing keys, which usually start with v03.")
        });
        checks.push(CheckResult {
            warnings: warnings.collect(),
            ..check
        });
    }
    for (share, exchange) in config
        .shares
        .iter()
        .filter_map(|one| Some((&one.name, one.sr3.as_ref()?)))
    {
        let what = format!("share {share} for Sarracenia on {}", exchange.name);
        let unpinned =
            "Sarracenia knows no pins; set `tls_cert`, or give its subscribers `tlsRigour lax`";
        let local = "only Sarracenia on this machine can download its files; set `listen` to an address that others reach";
        let towpath_config::Listener {
            address,
            advertise,
            tls,
            ..
        } = &config.listener;
        let warnings = [
            (*tls == Tls::OwnCertificate, unpinned),
            (address.ip().is_loopback() && advertise.is_none(), local),
        ];
        let warnings = warnings
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, text)| text.into())
            .collect();
        let operation = Operation::Publish {
            exchange: exchange.name.clone(),
            key: "v03".into(),
        };
        let usable = permissions::as_guest(config, &exchange.broker, operation).await;
        checks.push(CheckResult {
            warnings,
            ..CheckResult::of(what, usable)
        });
    }
    checks
}

fn mailbox(config: &Config, mailbox: &Mailbox) -> Vec<CheckResult> {
    // A tray that is a symlink may lead to another disk.
    let try_tray = |tray: &&str| match mailbox.path.join(tray) {
        linked if linked.is_symlink() => destination(config, &linked),
        inside => writable(&inside),
    };
    let usable = destination_disk(config, &mailbox.path)
        .and_then(|()| Mailbox::TRAYS.iter().try_for_each(try_tray));
    let mut checks = vec![CheckResult::of(
        format!("mailbox {} in {}", mailbox.address, mailbox.path.display()),
        usable,
    )];
    if let Some(table) = &mailbox.routes {
        checks.push(CheckResult::of(
            format!("route table of {}", mailbox.address),
            towpath_mailbox::read_routes(table).map(drop),
        ));
    }
    if let Some(Converter::Program(hook)) = &mailbox.converter {
        checks.push(CheckResult::of(
            format!("convert_with program {}", hook.program.display()),
            runnable(&hook.program),
        ));
    }
    checks
}

async fn paging(config: &Config) -> CheckResult {
    let what = "who is paged".to_owned();
    let (mistakes, warnings): (Vec<_>, Vec<_>) = match towpath_monitor::flaws(config).await {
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

async fn brokers(config: &Config) -> Vec<CheckResult> {
    match towpath_node::rabbit_options(config) {
        Ok(Some(options)) => {
            let probes = Rabbit::probe(&options).await.into_iter();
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

fn destination(config: &Config, folder: &Path) -> Result<()> {
    destination_disk(config, folder)?;
    writable(folder)
}

/// The node would take neither a bare mount point for an empty share, nor one inside it for an empty folder.
fn source_disks(config: &Config, share: &towpath_config::Share) -> Result<()> {
    let folder = towpath_config::real_path(&share.path);
    let is_left_out = |point: &Path| {
        let inside = point
            .strip_prefix(&folder)
            .ok()
            .and_then(|path| RelPath::new(path.as_os_str().as_encoded_bytes()).ok());
        inside.is_some_and(|path| {
            !path.is_root() && (!share.recursive || share.selector.excludes(&path))
        })
    };
    let unmounted =
        Guard::new(&config.state_dir, &share.path).unmounted(towpath_disk::Access::Read)?;
    match unmounted.iter().find(|point| !is_left_out(point)) {
        Some(point) => anyhow::bail!(
            "no disk is mounted at {}; mount it, or start the node and run `towpath accept {}`",
            point.display(),
            share.name
        ),
        None => Ok(()),
    }
}

/// The node would wait for a folder whose disk is away.
fn destination_disk(config: &Config, folder: &Path) -> Result<()> {
    Ok(Guard::new(&config.state_dir, folder).predict()?)
}

/// A folder that is not there yet will be made in the nearest one that is.
fn writable(folder: &Path) -> Result<()> {
    let nearest = folder
        .ancestors()
        .find(|path| path.symlink_metadata().is_ok())
        .unwrap_or(folder);
    let writable = Tree::open(nearest).and_then(|tree| tree.is_writable());
    writable.with_context(|| {
        format!(
            "the node's user must be able to write in the folder {}",
            nearest.display()
        )
    })
}

fn runnable(program: &Path) -> Result<()> {
    // Joined to a folder, an absolute path stays itself.
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&folders).map(|folder| folder.join(program));
    let found = places.any(|place| {
        place.is_file() && rustix::fs::access(&place, rustix::fs::Access::EXEC_OK).is_ok()
    });
    found
        .then_some(())
        .context("there is no such program, or it is not executable")
}

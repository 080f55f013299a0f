//! Sends the node's health: after each sample, and between samples whenever it has changed.

use std::{
    cmp::Reverse,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use chrono::{DateTime, SubsecRound, Utc};
use futures_util::StreamExt;
use serde::Serialize;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use towpath_config::Subscription;
use towpath_node::{Node, blocking, every, lock};
use towpath_wire::{
    Body, Cause, Clock, Kind, cause,
    health::{Health, Host, ShareHealth, SubscriptionHealth},
    status::{ShareStatus, Shared, SubscriptionStatus},
};

use crate::{host::HostSampler, probe};

/// What shares, subscriptions and mailboxes may each take of a message.
const MAX_SECTION_BYTES: usize = 300 << 10;
/// How many differences a report names of one verification, and how long the names of all may be together.
const MAX_DIFFERENCES: usize = 20;
const MAX_DIFFERENCE_BYTES: usize = 16 << 10;

/// The latest report that the broker has taken. It may be lost after that, as when the monitor is restored.
#[derive(Default)]
pub(crate) struct LastReport {
    pub(crate) sent_at: Mutex<Option<DateTime<Utc>>>,
    /// A monitor has asked for it again.
    pub(crate) resend_requested: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct HealthReporter {
    node: Arc<Node>,
    last: Arc<LastReport>,
    settings: towpath_config::Health,
    subscriptions: Arc<[Subscription]>,
    host: watch::Sender<Option<Host>>,
}

impl HealthReporter {
    pub(crate) fn new(
        node: &Arc<Node>,
        last: &Arc<LastReport>,
        settings: towpath_config::Health,
        subscriptions: Vec<Subscription>,
    ) -> Self {
        Self {
            node: node.clone(),
            last: last.clone(),
            settings,
            subscriptions: subscriptions.into(),
            host: watch::channel(None).0,
        }
    }

    pub(crate) async fn sample(self) -> Result<()> {
        let watched = self.settings.processes.clone();
        let mut sampler = blocking(move || HostSampler::new(watched)).await?;
        let mut ticks = every(self.settings.every, Utc::now());
        loop {
            let clock_offset_ms = self.clock_offset().await;
            let (host, used) = blocking(move || (sampler.sample(), sampler)).await;
            sampler = used;
            self.host.send_replace(Some(Host {
                clock_offset_ms,
                ..host
            }));
            ticks.next().await;
        }
    }

    /// The monitor is taken to have read its clock halfway through the exchange.
    async fn clock_offset(&self) -> Option<i64> {
        let asked = Utc::now();
        let answer = self
            .node
            .post
            .ask_monitor(Body::Clock(Clock { now: asked }), Duration::from_secs(2))
            .await;
        let Body::Clock(Clock { now: theirs }) = answer? else {
            return None;
        };
        Some((asked + (Utc::now() - asked) / 2 - theirs).num_milliseconds())
    }

    pub(crate) async fn report(self) -> Result<()> {
        let (mut hosts, mut sent, mut pause) =
            (self.host.subscribe(), None, Duration::from_secs(10));
        loop {
            // The first report waits for the first sample, unless a disk hangs.
            let _ = timeout(pause, hosts.changed()).await;
            self.node.until_answering().await;
            let (began, host) = (Instant::now(), hosts.borrow_and_update().clone());
            let health = self.health(host).await?;
            // Counting a huge journal must not take up the node's time.
            pause = self
                .settings
                .probe_every
                .max(self.settings.every.min(began.elapsed() * 200));
            if self.last.resend_requested.swap(false, Relaxed) || sent.as_ref() != Some(&health) {
                let now = Utc::now().trunc_subsecs(3);
                let outcome = self
                    .node
                    .post
                    .announce([Body::Health(health.clone().into())])
                    .await;
                if outcome.is_ok() {
                    *lock(&self.last.sent_at) = Some(now);
                }
                sent = Some(health).filter(|_| outcome.is_ok());
            }
        }
    }

    async fn health(&self, host: Option<Host>) -> Result<Health> {
        let status = self.node.status().await?;
        let mut subscriptions = Vec::from_iter(
            status
                .subscriptions
                .into_iter()
                .map(|one| self.subscription(one)),
        );
        self.shorten_differences(&mut subscriptions);
        Ok(Health {
            version: status.version,
            started_at: status.started_at,
            problems: shorten_problems(status.problems),
            host,
            shares: fit_section(status.shares.into_iter().map(share).collect(), |one| {
                one.problems.len()
            }),
            subscriptions: fit_section(subscriptions, |one| one.problems.len()),
            mailboxes: fit_section(status.mailboxes, |one| one.problems.len()),
            forgeries: status.directory.and_then(|directory| directory.forgeries),
            outages: probe::outages(&self.node.store).await?,
            has_outbox: true,
        })
    }

    /// A report names a few of the differences that verifications have found, the latest verifications first.
    fn shorten_differences(&self, subscriptions: &mut [SubscriptionHealth]) {
        let mut verifications = Vec::from_iter(
            subscriptions
                .iter_mut()
                .filter_map(|one| one.last_verify.as_mut()),
        );
        verifications.sort_by_key(|verification| Reverse(verification.at));
        let mut room = MAX_DIFFERENCE_BYTES;
        for verification in verifications {
            let may_name = verification.of == Kind::Files || self.node.trust.may_quote_rows();
            verification
                .differences
                .truncate(if may_name { MAX_DIFFERENCES } else { 0 });
            verification.differences.retain(|difference| {
                room = room.saturating_sub(difference.subject.to_string().len());
                room > 0
            });
        }
    }

    fn subscription(&self, status: SubscriptionStatus) -> SubscriptionHealth {
        let folder = self
            .subscriptions
            .iter()
            .find(|one| one.id() == status.name)
            .and_then(Subscription::to_folder);
        // The problems of rows that were refused name their keys, and quote the database.
        let has_refused_rows = status.of == Kind::Rows && status.retrying + status.parked > 0;
        let problems = if has_refused_rows && !self.node.trust.may_quote_rows() {
            vec![cause!(
                "rows-refused-see-parked",
                "rows were refused; `towpath status` on {node} says why, as do its parked items",
                node = self.node.name
            )]
        } else {
            shorten_problems(status.problems)
        };
        SubscriptionHealth {
            state: state_name(status.state),
            name: status.name,
            from: status.from,
            of: status.of,
            problems,
            position: status.position,
            backlog: status.backlog,
            lag_seconds: status.lag_seconds,
            retrying: status.retrying,
            parked: status.parked,
            different: status.different,
            filter: folder
                .map(|into| into.selector.filter().clone())
                .unwrap_or_default(),
            group: folder.and_then(|into| Some(into.group.as_ref()?.name.clone())),
            last_verify: status.last_verify,
        }
    }
}

fn share(status: ShareStatus) -> ShareHealth {
    let (of, files, bytes) = match status.of {
        Shared::Files(folder) => (Kind::Files, folder.files, folder.bytes),
        Shared::Rows(_) => (Kind::Rows, 0, 0),
    };
    let (state, problems) = (state_name(status.state), shorten_problems(status.problems));
    ShareHealth {
        share: status.share.share,
        of,
        path: status.path,
        state,
        problems,
        backlog: status.backlog,
        files,
        bytes,
    }
}

/// As `status --json` spells it.
fn state_name(state: impl Serialize) -> String {
    serde_json::json!(state)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

fn shorten_problems(problems: Vec<Cause>) -> Vec<Cause> {
    problems
        .iter()
        .take(8)
        .map(|problem| problem.shortened(1000))
        .collect()
}

/// If not all fit into a message, those with the most problems do.
fn fit_section<T: Serialize>(mut all: Vec<T>, problems: impl Fn(&T) -> usize) -> Vec<T> {
    let size = |one: &T| towpath_wire::cause::beside::size_without_codes(one);
    if all.iter().map(size).sum::<usize>() > MAX_SECTION_BYTES {
        all.sort_by_key(|one| Reverse(problems(one)));
        let mut bytes = 0;
        all.retain(|one| {
            bytes += size(one);
            bytes <= MAX_SECTION_BYTES
        });
    }
    all
}

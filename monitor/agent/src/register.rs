//! Tells the monitor what the node's config has for the directory, and takes on what it answers.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chrono::Utc;
use tokio::time::sleep;
use towpath_config::{Config, Level, Metric};
use towpath_node::{AskError, Node, lock};
use towpath_pager::{Event, News, Page, Pager, Route};
use towpath_store::Batch;
use towpath_wire::{
    Address, Body, Cause, Kind, Name, Queue, Refusal, ShareId, cause, jitter,
    trust::{Entry, Listing, MailboxRouting, Registered, Registration, Search, Standing, Want},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Between registrations that nothing has prompted: the least, after one that had no answer, and the most.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(300)];
/// How soon it looks again whether an address has become free.
const IN_USE_RECHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Registrar {
    pub(crate) node: Arc<Node>,
    pub(crate) pager: Pager,
    /// Without the tables' columns, which the config does not know.
    pub(crate) registration: Registration,
    /// The channels through which the node itself pages.
    pub(crate) notify: Vec<towpath_config::ChannelName>,
    /// The addresses that it does not claim, since another node is reading their letters.
    pub(crate) in_use: Arc<Mutex<BTreeSet<Address>>>,
    /// The monitor's word that this node has joined it, if the node has no keys.
    pub(crate) missing_keys: Arc<Mutex<Option<Cause>>>,
}

pub(crate) fn registration_of(config: &Config) -> Registration {
    let listing = |(name, publication): (&Name, &towpath_config::Publication)| {
        let folder = config.shares.iter().find(|share| share.name == *name);
        let tables = config
            .table_shares
            .iter()
            .filter(|share| share.name == *name)
            .flat_map(|share| &share.tables);
        let listing = Listing {
            of: if folder.is_some() {
                Kind::Files
            } else {
                Kind::Rows
            },
            access: publication.access,
            about: publication.about.clone(),
            patterns: folder
                .map(|share| share.selector.filter().include.clone())
                .unwrap_or_default(),
            tables: tables
                .map(|table| (table.name.clone(), Vec::new()))
                .collect(),
        };
        (name.clone(), listing)
    };
    Registration {
        shares: config.publications.iter().map(listing).collect(),
        wants: config
            .subscriptions
            .iter()
            .filter(|one| one.sr3.is_none())
            .map(|one| Want {
                from: one.from.clone(),
                purpose: one.purpose.clone(),
            })
            .collect(),
        offers: config
            .offers
            .iter()
            .map(|offer| (offer.name().clone(), offer.template().kind()))
            .collect(),
        addresses: config
            .mailboxes
            .iter()
            .flat_map(|mailbox| mailbox.addresses())
            .collect(),
        mailboxes: (config.mailboxes.iter())
            .filter(|one| one.central_routes.is_some() || !one.aliases.is_empty())
            .map(|one| MailboxRouting {
                addresses: one.addresses(),
                central_routes: one.central_routes.clone(),
            })
            .collect(),
        ..Registration::default()
    }
}

/// A node that has joined none takes the answer of any monitor. A refusal counts as an answer.
async fn request_monitor(node: &Node, request: Body) -> Result<Body> {
    match node.trust.monitor() {
        Some(monitor) => match node.post.ask(monitor, request, REQUEST_TIMEOUT).await {
            Err(AskError::Refused(_, refusal)) => Ok(Body::Refusal(refusal)),
            answer => Ok(answer?),
        },
        None => (node.post.ask_monitor(request, REQUEST_TIMEOUT).await).with_context(|| {
            cause!(
                "no-monitor-answers",
                "no monitor answers; check that one is running, and on the same broker"
            )
        }),
    }
}

fn quoted(refusal: &Refusal) -> Cause {
    cause!(
        "monitor-says",
        "the monitor says: {reason}",
        reason = refusal
            .reason
            .map_texts(|text| text.escape_debug().to_string())
            .shortened(500)
    )
}

fn missing_keys_cause(answer: &Body) -> Option<Cause> {
    let Body::Refusal(refusal) = answer else {
        return None;
    };
    refusal
        .reason
        .coded()
        .is_some_and(|coded| coded.code == "keys-missing")
        .then(|| quoted(refusal))
}

/// The shares that this node may have or request.
pub async fn catalogue(node: &Node, mut search: Search) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    loop {
        let page = match request_monitor(node, Body::Search(search.clone())).await? {
            Body::Catalogue(page) => page,
            Body::Refusal(refusal) => bail!(quoted(&refusal)),
            _ => bail!(cause!(
                "monitor-answer-unknown",
                "the monitor gave an answer that this release cannot read"
            )),
        };
        let last = page.entries.last().map(|entry| entry.share.clone());
        all.extend(page.entries);
        if !page.more || last <= search.after {
            return Ok(all);
        }
        search.after = last;
    }
}

impl Registrar {
    pub(crate) async fn run(self) -> Result<()> {
        let (trust, mut columns) = (&self.node.trust, self.node.columns.subscribe());
        let (mut pause, mut wants_directory, mut said) = (PAUSES[0], false, None);
        loop {
            self.node.until_answering().await;
            let (view, mut registration) = (trust.view(), self.registration.clone());
            (registration.directory, registration.newer) = (
                view.directory.version,
                view.signed.clone().filter(|_| wants_directory),
            );
            registration.directory_run = Some(view.directory.revision().run);
            let in_use = self.addresses_in_use().await;
            registration
                .addresses
                .retain(|address| !in_use.contains(address));
            lock(&self.in_use).clone_from(&in_use);
            let known = columns.borrow_and_update().clone();
            // Names and types are left out before they would make the message too large.
            if !wants_directory && serde_json::to_vec(&known)?.len() < 512 << 10 {
                for (name, tables) in known {
                    registration.shares.entry(name).and_modify(|listing| {
                        listing
                            .tables
                            .extend(tables.into_iter().filter(|_| listing.of == Kind::Rows))
                    });
                }
            }
            let answer = tokio::select! {
                answer = request_monitor(&self.node, Body::Register(registration)) => answer,
                // The monitor may have just started, or have news that the answer would lack.
                () = self.nudged() => continue,
            };
            if let Ok(answer) = &answer {
                *lock(&self.missing_keys) =
                    missing_keys_cause(answer).filter(|_| trust.keys().is_none());
            }
            match answer {
                Ok(Body::Registered(answer)) => {
                    let was_asked = std::mem::replace(&mut wants_directory, answer.wants_directory);
                    pause = if wants_directory && !was_asked {
                        Duration::ZERO
                    } else {
                        PAUSES[1]
                    };
                    self.apply_response(answer).await?;
                }
                answer => {
                    let why = match &answer {
                        Ok(Body::Refusal(refusal)) => Some(quoted(refusal)),
                        Err(error) if trust.monitor().is_some() => Some(Cause::shown(error)),
                        _ => None,
                    };
                    match why.as_ref().filter(|_| why != said) {
                        Some(why) if answer.is_ok() => {
                            tracing::warn!("this node is not registered anew: {why}")
                        }
                        Some(why) => tracing::info!("this node is not registered anew: {why}"),
                        None => {}
                    }
                    (said, pause) = (
                        why,
                        if pause == PAUSES[1] {
                            PAUSES[0]
                        } else {
                            (pause * 2).clamp(PAUSES[0], PAUSES[1] / 5)
                        },
                    );
                }
            }
            tokio::select! {
                () = sleep(jitter(if in_use.is_empty() { pause } else { pause.min(IN_USE_RECHECK_INTERVAL) })) => {}
                () = trust.nudged.notified() => {}
                _ = columns.changed() => {}
            }
        }
    }

    /// The monitor may not have heard yet of a running mailbox whose node has not joined, so the broker is asked too.
    /// This node reads no queue before the address is its own, so any reader is another node.
    async fn addresses_in_use(&self) -> BTreeSet<Address> {
        let view = self.node.trust.view();
        let mut in_use = BTreeSet::new();
        if self.node.trust.monitor().is_none() {
            return in_use;
        }
        for address in self
            .registration
            .addresses
            .iter()
            .filter(|address| view.owner(address).is_none())
        {
            // Asking fails if there is no such queue.
            let readers = self
                .node
                .post
                .bus()
                .readers(&Queue::mail(address, &[], false).name)
                .await;
            if readers.is_ok_and(|readers| readers > 0) {
                in_use.insert(address.clone());
            }
        }
        in_use
    }

    pub(crate) fn problems(&self) -> Vec<Cause> {
        let describe = |address: &towpath_wire::Address| {
            cause!(
                "address-in-use",
                "{address} is a running mailbox of another node; stop that one, or give this node's mailbox another address",
                address
            )
        };
        lock(&self.in_use)
            .iter()
            .take(8)
            .map(describe)
            .chain(lock(&self.missing_keys).clone())
            .collect()
    }

    /// Nudges that come thick and fast must not keep every answer from being waited for.
    async fn nudged(&self) {
        sleep(Duration::from_secs(1)).await;
        self.node.trust.nudged.notified().await;
    }

    async fn apply_response(
        &self,
        Registered {
            standing,
            directory,
            ..
        }: Registered,
    ) -> Result<()> {
        let trust = &self.node.trust;
        let Some(standing) = standing.filter(|_| trust.monitor().is_some()) else {
            return Ok(());
        };
        if let Some(directory) = directory {
            trust.adopt(directory).await?;
        }
        let (
            Standing {
                withdrawn: known, ..
            },
            mut pages,
        ) = (&trust.view().standing, Batch::default());
        self.page(
            &mut pages,
            &Vec::from_iter(standing.withdrawn.difference(known)),
        );
        trust.set_standing(standing, pages).await
    }

    fn page(&self, batch: &mut Batch, withdrawn: &[&ShareId]) {
        if withdrawn.is_empty() {
            return;
        }
        withdrawn
            .iter()
            .for_each(|share| tracing::warn!("the share {share} has been withdrawn"));
        let channels = self
            .notify
            .iter()
            .filter_map(|name| self.pager.channel(name));
        let pages = channels
            .flat_map(|channel| Route::all_of(&channel))
            .map(|route| {
                let news = withdrawn.iter().map(|share| News {
                    alert: None,
                    event: Event::Opened,
                    level: Level::Major,
                    metric: Some(Metric::SubscriptionEnded),
                    node: self.node.name.clone(),
                    text: self
                        .pager
                        .voice(route.language)
                        .count("the share {n} has been withdrawn", share),
                    detail: String::new(),
                    at: Utc::now(),
                    unwatched: false,
                });
                Page {
                    news: news.collect(),
                    route,
                    console: None,
                    tried: Default::default(),
                }
            });
        self.pager.add(batch, pages);
    }
}

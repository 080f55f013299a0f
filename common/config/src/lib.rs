//! A node's settings, checked once.
//!
//! [`Config::load`] is the only way to get a [`Config`]; `check`, start-up and reload all go through it.

mod amount;
mod broker;
mod broker_access;
mod channel;
mod database;
mod database_options;
mod environment;
mod file;
mod folders;
mod health;
mod hook;
mod hosts;
mod into_folder;
mod into_tables;
mod limits;
mod listener;
mod locale;
mod log;
mod mailbox;
mod mapping;
mod mistakes;
mod monitor;
mod offer;
mod path;
mod pattern;
mod priority;
mod publication;
mod rollup;
mod schema;
mod secret;
mod section;
mod setting;
mod share;
mod sr3;
mod subscription;
mod table_share;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use chrono_tz::Tz;
use toml::de::DeTable;
use towpath_wire::{MAX_PACKET, Name, cause};

pub use broker::{Broker, BrokerCertificate};
pub use broker_access::BrokerPermissions;
pub use channel::{Address, Channel, ChannelName, Part, Provider, Quota, Template, WEB};
pub use database::DatabaseUrl;
pub use file::{read_whole, read_whole_text, real_path};
pub use health::{Health, Watched};
pub use hook::Hook;
pub use hosts::AllowedHost;
pub use into_folder::{Group, IntoFolder, Start, Via};
pub use into_tables::IntoTables;
pub use limits::{MAX_DIRECTORY_BYTES, MAX_FOLLOWED, MAX_REGISTERED};
pub use listener::{Listener, Tls};
pub use locale::{Language, zone_named};
pub use log::{Log, Rotation};
pub use mailbox::{Converter, Mailbox};
pub use mapping::{ColumnMapping, Condition, TableMapping};
pub use mistakes::{Mistake, Mistakes};
pub use monitor::{
    Alerting, Contact, DatedPattern, Due, Escalation, Expectation, Level, Metric, Monitor,
    OpenMetrics, Rule, Unit,
};
pub use offer::Offer;
pub use priority::{Claim, FilePriority, Weights};
pub use publication::Publication;
pub use rollup::{Aggregate, Function, Period, Rollup};
#[doc(hidden)]
pub use schema::schema;
pub use secret::{Secret, Tokens};
pub use share::{HoldConfig, Share, Watch};
pub use sr3::{Sr3Exchange, Sr3Feed};
pub use subscription::{Destination, Mode, Subscription};
pub use table_share::{Capture, ChangeTable, Cursor, SharedTable, TableShare};

use amount::BoundedSize;
use section::{ConfigSource, TomlSection};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub file: PathBuf,
    pub node: Name,
    pub broker: Broker,
    /// Authorities to trust besides the system's, for the broker, file servers and databases.
    pub ca_file: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub listener: Listener,
    /// The most bytes of content in one packet that this node sends or asks for.
    pub packet_size: u32,
    pub shares: Vec<Share>,
    pub table_shares: Vec<TableShare>,
    /// For each share of either kind.
    pub publications: BTreeMap<Name, Publication>,
    pub subscriptions: Vec<Subscription>,
    pub offers: Vec<Offer>,
    pub mailboxes: Vec<Mailbox>,
    /// The nodes whose consoles may have this one repair, retry and drop.
    pub commanders: Vec<Name>,
    /// Of pages, and of the console until a browser asks for another.
    pub language: Language,
    /// Of the times that people are shown, and of the days that totals and log files go by.
    pub zone: Tz,
    pub log: Log,
    pub health: Health,
    pub channels: Vec<Channel>,
    pub monitor: Option<Monitor>,
}

impl Config {
    /// Reports every mistake that it can find, not only the first.
    pub fn load(file: &Path) -> Result<Self, Mistakes> {
        read_file(file, Self::read).and_then(|((config, state_dir), mistakes)| match config {
            Some(config) if mistakes.is_empty() => Ok(config),
            config => Err(Mistakes {
                readable: config.map(Box::new),
                state_dir: Some(state_dir),
                ..mistakes
            }),
        })
    }

    /// The state's folder is known even if the rest is wrong.
    fn read(mut root: TomlSection, source: &ConfigSource) -> (Option<Self>, PathBuf) {
        let state_dir = root
            .get("state_dir")
            .unwrap_or_else(|| source.resolve("state"));
        (Self::read_rest(root, source, &state_dir), state_dir)
    }

    fn read_rest(mut root: TomlSection, source: &ConfigSource, state_dir: &Path) -> Option<Self> {
        let node: Option<Name> = root.require(
            "node",
            cause!(
                "config-give-node",
                "name this node, as in node = \"centre\""
            ),
        );
        if let Some(Err(why)) = node.as_ref().map(Name::check_for_node) {
            root.reject("node", why);
        }
        let broker = Broker::read(&mut root);
        let ca_file = root
            .get("ca_file")
            .map(|file| source.ca_file.get_or_init(|| file).clone());
        let listener = Listener::read(&mut root, 7460);
        let packet_size = root
            .get("packet_size")
            .map_or(256 << 10, |BoundedSize::<4096, { 1 << 20 }>(size)| {
                size as u32
            });
        let share::DeclaredShares {
            folders: mut shares,
            tables: table_shares,
            publications,
        } = share::read_all(&mut root);
        let mut subscriptions = root.read_each("subscribe", Subscription::read);
        let mut offers = root.read_each("offer", Offer::read);
        let mut mailboxes = root.read_each("mailbox", Mailbox::read);
        let weights = Weights::read(&mut root);
        subscriptions
            .iter_mut()
            .chain(&mut offers)
            .for_each(|(subscription, _)| subscription.weights = weights.clone());
        mailboxes
            .iter_mut()
            .for_each(|(mailbox, _)| mailbox.weights = weights.clone());
        let mut commanders: Vec<Name> = root.get("accept_commands_from").unwrap_or_default();
        let (language, zone) = (
            root.get("language").unwrap_or_default(),
            root.get("zone").unwrap_or_else(locale::system_time_zone),
        );
        let (log, channels) = (
            Log::read(&mut root, state_dir),
            Channel::read_all(&mut root),
        );
        let health = Health::read(&mut root, &channels);
        let monitor = root.read_within("monitor", |section| {
            Monitor::read(section, state_dir, &channels)
        });
        commanders.extend(node.clone().filter(|_| monitor.is_some()));
        root.finish();

        for (share, section) in &mut shares {
            share
                .sr3
                .iter_mut()
                .for_each(|exchange| exchange.default_to(&broker, section, "announce"));
        }
        for (subscription, section) in &mut subscriptions {
            subscription
                .sr3
                .iter_mut()
                .for_each(|feed| feed.exchange.default_to(&broker, section, "format"));
        }
        subscription::check_names(&subscriptions);
        folders::check(node.as_ref(), state_dir, &shares, &subscriptions);
        folders::check(None, state_dir, &[], &offers);
        folders::check_offers(&shares, &offers);
        subscription::find_table_relays(&table_shares, &mut offers);
        mailbox::check_distinct(&mailboxes);
        folders::check_mailboxes(state_dir, &mailboxes);
        folders::find_folder_relays(&mut shares, &mut subscriptions);
        subscription::find_table_relays(&table_shares, &mut subscriptions);
        let config = Self {
            file: source.file().to_owned(),
            node: node?,
            broker,
            ca_file,
            state_dir: state_dir.to_owned(),
            listener,
            packet_size: packet_size.min(MAX_PACKET),
            shares: shares.into_iter().map(|(share, _)| share).collect(),
            table_shares,
            publications,
            offers: section::reject_duplicates(offers, "name", Subscription::id)
                .into_iter()
                .map(Offer)
                .collect(),
            subscriptions: subscriptions
                .into_iter()
                .map(|(subscription, _)| subscription)
                .collect(),
            mailboxes: mailboxes.into_iter().map(|(mailbox, _)| mailbox).collect(),
            commanders,
            language,
            zone,
            log,
            health,
            channels,
            monitor,
        };
        limits::check(&config, &root);
        Some(config)
    }

    /// Whether its listener has files to serve, or programs to answer.
    pub fn serves_shares(&self) -> bool {
        self.shares
            .iter()
            .any(|share| !share.via_broker || share.tokens.all().next().is_some())
            || self
                .table_shares
                .iter()
                .any(|share| share.tokens.read.is_some())
    }

    /// The keys that differ in `other` and that a running node cannot take on.
    pub fn needs_restart(&self, other: &Self) -> Vec<&'static str> {
        let fixed = |config: &Self| {
            config
                .monitor
                .as_ref()
                .map(|monitor| (monitor.listener.clone(), monitor.database.clone()))
        };
        let keys = [
            ("node", self.node != other.node),
            (
                "broker / broker_cert / broker_key / queue_type",
                self.broker != other.broker,
            ),
            ("ca_file", self.ca_file != other.ca_file),
            ("packet_size", self.packet_size != other.packet_size),
            ("state_dir", self.state_dir != other.state_dir),
            ("listen / advertise / tls", self.listener != other.listener),
            (
                "[monitor] / monitor.listen / monitor.advertise / monitor.tls / monitor.database",
                fixed(self) != fixed(other),
            ),
        ];
        keys.into_iter()
            .filter_map(|(key, differs)| differs.then_some(key))
            .collect()
    }
}

/// Has `read` go through a TOML file. Returns what it made, and the mistakes that it noted.
fn read_file<T>(
    file: &Path,
    read: impl FnOnce(TomlSection, &ConfigSource) -> T,
) -> Result<(T, Mistakes), Mistakes> {
    let unread = |error| Mistakes::unreadable(file, &error);
    let text = read_whole_text(file).map_err(unread)?;
    Ok(read_text(
        &text,
        file,
        absolute(file).map_err(unread)?,
        read,
    ))
}

fn read_text<T>(
    text: &str,
    file: &Path,
    place: PathBuf,
    read: impl FnOnce(TomlSection, &ConfigSource) -> T,
) -> (T, Mistakes) {
    let source = ConfigSource::new(place, text);
    let (table, errors) = DeTable::parse_recoverable(text);
    errors.iter().for_each(|error| source.syntax(error, text));
    let made = read(TomlSection::root(&source, table.get_ref()), &source);
    (made, source.into_mistakes(file))
}

/// The same from wherever the command is given, since the state knows folders by their paths.
fn absolute(file: &Path) -> std::io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    Ok(file
        .parent()
        .zip(file.file_name())
        .map_or(file.clone(), |(folder, name)| real_path(folder).join(name)))
}

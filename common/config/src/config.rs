//! A node's whole config, and the order in which its file is read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chrono_tz::Tz;
use towpath_wire::{MAX_PACKET_BYTES, Name, cause};

use crate::across_sections::DataFlows;
use crate::reader::{
    ConfigSource, TomlSection, read_toml_file, reject_duplicates, without_sections,
};
use crate::value::amount::BoundedSize;
use crate::value::locale::system_time_zone;
use crate::{
    BrokerConfig, BrokerPermissions, ChannelConfig, ConfigMistakes, FolderDestinationConfig,
    HealthConfig, Language, ListenerConfig, LogConfig, MailboxConfig, MonitorConfig, OfferConfig,
    PublicationConfig, ShareConfig, SubscriptionConfig, TableShareConfig, real_path,
};

const DEFAULT_FILE_SERVER_PORT: u16 = 7460;

/// A node's settings, all of which have been checked. Its paths are absolute.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The file that the config was read from.
    pub file: PathBuf,
    pub node: Name,
    pub broker: BrokerConfig,
    /// Certificate authorities to trust besides the system's, for the broker, file servers and
    /// databases.
    pub ca_file: Option<PathBuf>,
    pub state_dir: PathBuf,
    /// The listener of the file server and the HTTP API.
    pub listener: ListenerConfig,
    /// The most bytes of content in one packet that this node sends or requests.
    pub packet_size: u32,
    /// The shares of folders.
    pub shares: Vec<ShareConfig>,
    pub table_shares: Vec<TableShareConfig>,
    /// The publication of each share, whether of a folder or of tables.
    pub publications: BTreeMap<Name, PublicationConfig>,
    pub subscriptions: Vec<SubscriptionConfig>,
    pub offers: Vec<OfferConfig>,
    pub mailboxes: Vec<MailboxConfig>,
    /// The monitors whose consoles may make this node repair, retry and drop.
    pub accept_commands_from: Vec<Name>,
    /// The language of pages, and of the console until a browser asks for another.
    pub language: Language,
    /// The time zone in which times are shown, and in which the days of totals and log files begin.
    pub zone: Tz,
    pub log: LogConfig,
    pub health: HealthConfig,
    pub channels: Vec<ChannelConfig>,
    pub monitor: Option<MonitorConfig>,
}

impl Config {
    /// Reads and checks a config file. The error has every mistake that can be found, and not only
    /// the first.
    pub fn load(file: &Path) -> Result<Self, ConfigMistakes> {
        let read = read_toml_file(file, |mut root, source| {
            // The state folder is read first, so that it is known even if all the rest is wrong.
            let state_dir = root
                .get("state_dir")
                .unwrap_or_else(|| source.resolve("state"));
            (Self::read(root, source, &state_dir), state_dir)
        });
        let ((config, state_dir), list) =
            read.map_err(|unreadable| ConfigMistakes::new(file, vec![unreadable]))?;
        match config {
            Some(config) if list.is_empty() => Ok(config),
            partial => Err(ConfigMistakes {
                partial_config: partial.map(Box::new),
                state_dir: Some(state_dir),
                ..ConfigMistakes::new(file, list)
            }),
        }
    }

    /// Reads all keys but `state_dir`. A wrong key is recorded in `source`, and counts as absent.
    /// Returns `None` only if the node has no valid name.
    fn read(mut root: TomlSection, source: &ConfigSource, state_dir: &Path) -> Option<Self> {
        let node = read_node_name(&mut root);
        let broker = BrokerConfig::read(&mut root);
        let ca_file = root
            .get("ca_file")
            .map(|file| source.ca_file.get_or_init(|| file).clone());
        let listener = ListenerConfig::read(&mut root, DEFAULT_FILE_SERVER_PORT);
        let packet_size = root
            .get("packet_size")
            .map_or(256 << 10, |BoundedSize::<4096, { 1 << 20 }>(size)| {
                size as u32
            });
        let mut flows = DataFlows::read(&mut root);
        let mut commanders: Vec<Name> = root.get("accept_commands_from").unwrap_or_default();
        let language = root.get("language").unwrap_or_default();
        let zone = root.get("zone").unwrap_or_else(system_time_zone);
        let log = LogConfig::read(&mut root, state_dir);
        let channels = ChannelConfig::read_all(&mut root);
        let health = HealthConfig::read(&mut root, &channels);
        let monitor = root.read_within("monitor", |section| {
            MonitorConfig::read(section, state_dir, &channels)
        });
        root.finish();

        // A monitor always accepts commands from its own console.
        if monitor.is_some() {
            commanders.extend(node.clone());
        }
        flows.default_sr3_brokers(&broker);
        flows.check(node.as_ref(), state_dir);
        flows.find_relays();
        let node = node?;
        flows.check_node_limits(&root);
        let offers = reject_duplicates(flows.offers, "name", SubscriptionConfig::id);
        Some(Self {
            file: source.file().to_owned(),
            node,
            broker,
            ca_file,
            state_dir: state_dir.to_owned(),
            listener,
            packet_size: packet_size.min(MAX_PACKET_BYTES),
            shares: without_sections(flows.shares.folders),
            table_shares: flows.shares.tables,
            publications: flows.shares.publications,
            offers: offers.into_iter().map(OfferConfig).collect(),
            subscriptions: without_sections(flows.subscriptions),
            mailboxes: without_sections(flows.mailboxes),
            accept_commands_from: commanders,
            language,
            zone,
            log,
            health,
            channels,
            monitor,
        })
    }

    /// Runs every section's reader for its effects on `source`, from which the schema is made.
    pub(crate) fn visit_keys(mut root: TomlSection, source: &ConfigSource) {
        let state_dir: PathBuf = root.get("state_dir").unwrap_or_default();
        Self::read(root, source, &state_dir);
    }

    /// Whether the listener has files to serve, or a share's HTTP API.
    pub fn serves_shares(&self) -> bool {
        let serves_folder =
            |share: &ShareConfig| !share.via_broker || share.tokens.all().next().is_some();
        let serves_tables = |share: &TableShareConfig| share.tokens.read.is_some();
        self.shares.iter().any(serves_folder) || self.table_shares.iter().any(serves_tables)
    }

    /// Returns the least permissions that this node needs on its broker.
    pub fn broker_permissions(&self) -> BrokerPermissions {
        BrokerPermissions::of(self)
    }

    /// If the absolute `path` lies in a folder whose files the node sends, replaces or removes,
    /// names that folder for a person.
    pub fn describe_managed_folder(&self, path: &Path) -> Option<String> {
        let path = real_path(path);
        let holds_path = |folder: &Path| path.starts_with(real_path(folder));
        if let Some(share) = self.shares.iter().find(|share| holds_path(&share.path)) {
            return Some(format!("the share {}", share.name));
        }
        for subscription in &self.subscriptions {
            let folders = subscription
                .folder_destination()
                .map(FolderDestinationConfig::existing_folders);
            if folders.iter().flatten().any(|folder| holds_path(folder)) {
                return Some(format!("the folder that {} is saved in", subscription.from));
            }
        }
        for mailbox in &self.mailboxes {
            for name in MailboxConfig::FOLDER_NAMES {
                if holds_path(&mailbox.path.join(name)) {
                    return Some(format!("{name} of the mailbox {}", mailbox.address));
                }
            }
        }
        holds_path(&self.state_dir).then(|| "the state folder".to_owned())
    }

    /// Returns the keys that differ in `other`, and that a reload cannot apply.
    pub fn needs_restart(&self, other: &Self) -> Vec<&'static str> {
        let monitor_keys = |config: &Self| {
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
                monitor_keys(self) != monitor_keys(other),
            ),
        ];
        keys.into_iter()
            .filter_map(|(key, differs)| differs.then_some(key))
            .collect()
    }
}

fn read_node_name(root: &mut TomlSection) -> Option<Name> {
    let advice = cause!(
        "config-give-node",
        "name this node, as in node = \"centre\""
    );
    let node: Name = root.require("node", advice)?;
    if let Err(why) = node.check_not_reserved() {
        root.reject("node", why);
    }
    Some(node)
}

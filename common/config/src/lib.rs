//! Reads a node's TOML config into checked values.
//!
//! # Invariants
//!
//! - [`Config::load`] is the only way to a [`Config`]. `check`, start-up and reload all use it.
//! - One pass reports every mistake, each with its line, its key and how to fix it.
//! - An unknown key is a mistake, and so is a value that cannot mean what was written.
//! - No secret is printed, either in a mistake or by `Debug`.
//!
//! # Where to start reading
//!
//! `config.rs` reads the file from top to bottom. Each section has a type with a `read` function,
//! which is the one place that knows the section's keys and defaults. `schema.rs` makes the JSON
//! Schema by running those functions on `outline.toml`, so a new table must be added there too.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `reader` | Reads TOML tables key by key, and collects mistakes |
//! | `value` | The kinds of value: sizes, durations, paths, patterns, URLs, secrets |
//! | `node` | The settings of the node as a whole |
//! | `share`, `subscription`, `mailbox`, `channel`, `monitor` | The sections of those names |
//! | `sr3`, `hook` | Keys that several sections have: Sarracenia, and users' programs |
//! | `across_sections` | Checks that compare sections: overlapping folders, relays, limits |

mod across_sections;
mod broker_permissions;
mod channel;
mod config;
mod file;
mod hook;
mod mailbox;
mod mapping_file;
mod mistakes;
mod monitor;
mod node;
mod reader;
mod schema;
mod share;
mod sr3;
mod subscription;
mod value;

pub use across_sections::limits::{MAX_DIRECTORY_BYTES, MAX_FOLLOWED_SHARES, MAX_REGISTERED_ITEMS};
pub use broker_permissions::BrokerPermissions;
pub use channel::{
    AddressKind, ChannelConfig, ChannelName, PagePart, PageQuota, PageTemplate, ProviderConfig,
    WEB_CHANNEL,
};
pub use config::Config;
pub use file::{read_limited, read_limited_text, real_path};
pub use hook::HookConfig;
pub use mailbox::{ConverterConfig, MailboxConfig};
pub use mapping_file::load_mapping_file;
pub use mistakes::ConfigMistakes;
pub use monitor::{
    AlertLevel, AlertingConfig, ContactConfig, DatedPattern, EscalationConfig, ExpectationConfig,
    ExpectedSchedule, Metric, MetricUnit, MonitorConfig, OpenMetrics, RuleConfig,
};
pub use node::broker::{BrokerCertificate, BrokerConfig};
pub use node::health::{HealthConfig, WatchedProcess};
pub use node::listener::{ListenerConfig, TlsConfig};
pub use node::log::{LogConfig, LogRotation};
pub use node::priority::{PriorityConfig, PriorityFactors};
pub use reader::ConfigMistake;
#[doc(hidden)]
pub use schema::schema;
pub use share::{
    CaptureConfig, ChangeTableConfig, CursorConfig, FilePriority, HoldConfig, PublicationConfig,
    ShareConfig, SharedTableConfig, TableShareConfig, WatchMode,
};
pub use sr3::{Sr3ExchangeConfig, Sr3FeedConfig};
pub use subscription::{
    Aggregate, AggregateFunction, ColumnCondition, ColumnMapping, DestinationConfig, DownloadVia,
    FolderDestinationConfig, GroupConfig, OfferConfig, RollupConfig, RollupPeriod, StartFrom,
    SubscriptionConfig, SubscriptionMode, TableDestinationConfig, TableMapping,
};
pub use value::allowed_host::AllowedHost;
pub use value::database_url::DatabaseUrl;
pub use value::locale::{Language, find_time_zone};
pub use value::secret::{ApiTokens, SecretText};

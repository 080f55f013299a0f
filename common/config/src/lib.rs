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

pub use across_sections::limits::{MAX_DIRECTORY_BYTES, MAX_FOLLOWED, MAX_REGISTERED};
pub use broker_permissions::BrokerPermissions;
pub use channel::{Address, Channel, ChannelName, Part, Provider, Quota, Template, WEB};
pub use config::Config;
pub use file::{read_whole, read_whole_text, real_path};
pub use hook::Hook;
pub use mailbox::{Converter, Mailbox};
pub use mapping_file::load_mapping_file;
pub use mistakes::Mistakes;
pub use monitor::{
    Alerting, Contact, DatedPattern, Due, Escalation, Expectation, Level, Metric, Monitor,
    OpenMetrics, Rule, Unit,
};
pub use node::{
    broker::{Broker, BrokerCertificate},
    health::{Health, Watched},
    listener::{Listener, Tls},
    log::{Log, Rotation},
    priority::{Claim, Weights},
};
pub use reader::Mistake;
#[doc(hidden)]
pub use schema::schema;
pub use share::{
    Capture, ChangeTable, Cursor, FilePriority, HoldConfig, Publication, Share, SharedTable,
    TableShare, Watch,
};
pub use sr3::{Sr3Exchange, Sr3Feed};
pub use subscription::{
    Aggregate, ColumnMapping, Condition, Destination, Function, Group, IntoFolder, IntoTables,
    Mode, Offer, Period, Rollup, Start, Subscription, TableMapping, Via,
};
pub use value::{
    allowed_host::AllowedHost,
    database_url::DatabaseUrl,
    locale::{Language, zone_named},
    secret::{Secret, Tokens},
};

//! The commands and their arguments, as clap parses them. The doc comments here are the text of
//! `--help` and of the man pages. Each command is implemented in its file in `commands`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use towpath_cargo::CargoFormat;
use towpath_registry::{RegistryChange, RegistryListing};
use towpath_wire::log::Severity;
use towpath_wire::trust::Category;
use towpath_wire::{Address, Name, Priority, ShareId};

/// Syncs files, database rows and messages between organisations over RabbitMQ, and proves that
/// they arrived.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success, 1 a failure or a difference, 2 bad usage or config."
)]
pub(crate) struct Cli {
    /// The node's config file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        default_value = "towpath.toml",
        display_order = 90
    )]
    pub(crate) config: PathBuf,
    /// Report as JSON
    #[arg(long, global = true, display_order = 91)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) task: CliCommand,
}

#[derive(Subcommand)]
pub(crate) enum CliCommand {
    /// Write a working example into a folder, and run it
    Quickstart {
        #[arg(default_value = "towpath-quickstart")]
        dir: PathBuf,
        /// Use this RabbitMQ instead of the embedded bus
        #[arg(long, value_name = "URL")]
        broker: Option<String>,
    },
    /// Write a config file to start from
    Init {
        /// This node's name [default: the machine's]
        #[arg(long)]
        node: Option<Name>,
        /// The RabbitMQ to use [default: the embedded bus]
        #[arg(long, value_name = "URL")]
        broker: Option<String>,
    },
    /// Check the config, and try its broker, folders and databases
    Check,
    /// Run the node until SIGTERM; SIGHUP reloads the config
    Run {
        /// Start it again whenever it ends or hangs
        #[arg(long)]
        supervise: bool,
        /// How long it may show no sign of life
        #[arg(long, requires = "supervise", value_name = "TIME", default_value = "60s", value_parser = parse_hang_timeout)]
        hang_after: Duration,
    },
    /// Show how each share, subscription and mailbox is doing
    Status,
    /// Compare what was saved with what the producer has
    Verify {
        /// A subscription's `name` or `from`; with `/SHARE` after it, that share alone [default:
        /// all]
        subscription: Option<String>,
        /// Repair the differences
        #[arg(long)]
        repair: bool,
    },
    /// List, retry or drop what has failed for good
    #[command(subcommand)]
    Parked(ParkedCommand),
    /// Print notices and receipts as they pass
    Tail {
        /// <source>.<share>.<folder>..., where * is one word and # any number
        #[arg(default_value = "#")]
        pattern: String,
    },
    /// Let a halted share, or whatever waits for a disk, go on with the folder that is there now
    ///
    /// The files that a share's folder lacks are announced as removed, and mirrors delete them.
    Accept {
        #[arg(required_unless_present = "folder")]
        share: Option<Name>,
        /// A mount point, or the folder of a subscription or mailbox, as `status` names it
        #[arg(long, conflicts_with = "share")]
        folder: Option<PathBuf>,
    },
    /// Stop expecting a share that a subscription with * has found, until it is heard of again
    Forget {
        /// <source>.<share>
        share: ShareId,
        /// At the producer: drop this group of the share instead, with its backlog
        #[arg(long)]
        group: Option<Name>,
    },
    /// List or restore the earlier versions that `keep_versions` has kept
    Versions {
        /// A file or folder in a subscription's folder [default: all]
        path: Option<PathBuf>,
        /// Copy them into this folder; nothing there is overwritten
        #[arg(long, value_name = "DIR")]
        restore: Option<PathBuf>,
        /// Which version of each file, by its number in the list [default for --restore: 1, the
        /// newest]
        #[arg(long, short)]
        number: Option<NonZeroUsize>,
    },
    /// Copy the node's state into a new folder, whether or not the node runs
    ///
    /// To restore it, stop the node, put the copy in place of the state folder, and start the node.
    Backup {
        /// The new folder, which must not exist yet
        dir: PathBuf,
    },
    /// Search the log, newest first
    Logs(LogsArgs),
    /// Try a channel that pages are sent by
    #[command(subcommand)]
    Alert(AlertCommand),
    /// Enrol this node with a monitor, before it runs
    Join {
        /// From `towpath admin invite`; with -, it is read from standard input
        token: String,
    },
    /// Search the shares that this node may have or request
    #[command(alias = "catalogue")]
    Catalog(CatalogArgs),
    /// On the monitor's machine: invite nodes, decide on requests, and make logins for the console
    Admin(AdminArgs),
    /// Print RabbitMQ users and permissions of least privilege for some nodes
    BrokerDefinitions(BrokerDefinitionsArgs),
    /// Install or remove the triggers that note a shared table's changes
    #[command(subcommand)]
    Capture(CaptureCommand),
    /// Copy tables or views straight from one database into another
    Copy(CopyArgs),
    /// Post a file as a letter, and say how far it has come
    Send(SendArgs),
    /// Show a cargo message's envelope, and the facts that it is routed by
    Inspect { file: PathBuf },
    /// Print a cargo message in the other format, and list on standard error what that cannot carry
    Convert {
        file: PathBuf,
        /// cargo-imp or cargo-xml
        #[arg(long, value_name = "FORMAT")]
        to: CargoFormat,
    },
    /// Show who would receive a message, and by which rules
    Route {
        file: PathBuf,
        /// The route table
        #[arg(long, value_name = "CSV")]
        routes: PathBuf,
        /// The sender
        #[arg(long, value_name = "ADDRESS")]
        from: Address,
        /// Recipients that the sender names, in place of the envelope's
        #[arg(long, value_name = "ADDRESS")]
        to: Vec<Address>,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
}

/// Parses the value of `--hang-after`.
fn parse_hang_timeout(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text)
        .ok()
        .filter(|time| (1..=86_400).contains(&time.as_secs()));
    time.ok_or("write a time from 1s to 1d")
}

#[derive(Args)]
pub(crate) struct SendArgs {
    pub(crate) file: PathBuf,
    /// Its recipients, with commas between [default: the envelope's, or the route table's]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    pub(crate) to: Vec<Address>,
    /// The sender, on a node with several mailboxes
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) from: Option<Address>,
    /// emergency, urgent, normal or deferred, or a code such as QU [default: the envelope's]
    #[arg(long)]
    pub(crate) priority: Option<Priority>,
    /// How long it may take, such as 2h [default: the mailbox's]
    #[arg(long, value_name = "TIME")]
    pub(crate) deadline: Option<humantime::Duration>,
    /// Have no receipts for it put into IN
    #[arg(long)]
    pub(crate) no_receipts: bool,
    /// Wait until it is delivered, and not only until the broker has it
    #[arg(long)]
    pub(crate) wait: bool,
}

#[derive(Args)]
pub(crate) struct LogsArgs {
    /// Part of the line, in any letter case
    pub(crate) text: Option<String>,
    /// On the monitor's machine: this node's log
    #[arg(long)]
    pub(crate) node: Option<Name>,
    /// On the monitor's machine: the warnings and errors of all nodes
    #[arg(long, conflicts_with = "node")]
    pub(crate) all: bool,
    /// This level and those above: trace, debug, info, warn or error
    #[arg(long)]
    pub(crate) level: Option<Severity>,
    /// Such as producer, consumer, mailbox, bus, agent, pager or monitor
    #[arg(long)]
    pub(crate) component: Option<String>,
    /// Only lines since then, such as 2h, 2026-01-31 or "2026-01-31 08:30"
    #[arg(long, value_name = "TIME")]
    pub(crate) since: Option<String>,
    /// Only lines before then
    #[arg(long, value_name = "TIME")]
    pub(crate) until: Option<String>,
    /// How many lines [default: 100, or all for --export]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub(crate) limit: Option<u32>,
    /// Write them to a file whose name ends in .xlsx, .docx or .csv
    #[arg(long, value_name = "FILE")]
    pub(crate) export: Option<PathBuf>,
    /// Have the node begin a new log file instead
    #[arg(long, conflicts_with_all = ["text", "node", "all", "export"])]
    pub(crate) rotate: bool,
}

#[derive(Subcommand)]
pub(crate) enum AlertCommand {
    /// Send a test page
    Test {
        channel: towpath_config::ChannelName,
        /// A phone number or user id [default: the channel's `to`]
        #[arg(long)]
        to: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct AdminArgs {
    #[command(subcommand)]
    pub(crate) task: AdminCommand,
    /// Make a change even though it ends subscriptions, or is warned of
    #[arg(long, short, global = true, display_order = 80)]
    pub(crate) yes: bool,
}

#[derive(Subcommand)]
pub(crate) enum AdminCommand {
    /// Show what the directory holds
    List { what: RegistryListing },
    #[command(flatten)]
    RegistryChange(RegistryChange),
    /// Keep a route table for the mailboxes whose `central_routes` names it
    SetRoutes {
        name: Name,
        #[arg(value_name = "CSV")]
        file: PathBuf,
    },
    /// Give a user of the console a new password, and print it
    Password {
        user: String,
        /// viewer, operator or admin. A user who is new needs one
        #[arg(long)]
        role: Option<String>,
        /// The user sees and changes only what concerns it; '' is the whole network
        #[arg(long, alias = "organization")]
        organisation: Option<String>,
    },
    /// Make a token for the API, and print it; one with the same name stops working
    Token {
        name: String,
        /// viewer, operator or admin
        #[arg(long, default_value = "viewer")]
        role: String,
        #[arg(long, alias = "organization")]
        organisation: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct CatalogArgs {
    /// Words that must all be in a share's name, title, description, metadata, patterns or columns
    pub(crate) text: Vec<String>,
    /// Only this category, and those below it
    #[arg(long)]
    pub(crate) category: Option<Category>,
    /// Only this node's shares
    #[arg(long)]
    pub(crate) node: Option<Name>,
    /// Only entries last changed since then, such as 7d or 2026-01-31
    #[arg(long, value_name = "TIME")]
    pub(crate) since: Option<String>,
    /// Only entries last changed before then
    #[arg(long, value_name = "TIME")]
    pub(crate) until: Option<String>,
}

#[derive(Args)]
pub(crate) struct BrokerDefinitionsArgs {
    /// The nodes' config files [default: that of -c]
    #[arg(value_name = "CONFIG")]
    pub(crate) files: Vec<PathBuf>,
    #[arg(long, default_value = "/")]
    pub(crate) vhost: String,
    /// Make up a password for each login, and write them to this new file
    #[arg(long, value_name = "FILE")]
    pub(crate) passwords: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum ParkedCommand {
    /// Show what is parked, and why
    List,
    /// Try again, with a new deadline
    Retry {
        /// From `parked list` [default: all]
        ids: Vec<i64>,
        /// The same as giving no id
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
    /// Give up on what is parked
    Drop(DropArgs),
}

#[derive(Subcommand)]
pub(crate) enum CaptureCommand {
    /// Make the triggers and change tables that are missing, and drop those no longer needed
    Install(CaptureArgs),
    /// Drop the triggers and change tables
    Remove(CaptureArgs),
    /// Print what `install` would run, for a DBA
    Sql {
        #[command(flatten)]
        shares: CaptureArgs,
        /// Print what `remove` would run instead
        #[arg(long)]
        remove: bool,
    },
}

#[derive(Args)]
pub(crate) struct CaptureArgs {
    /// A share's name [default: all that have tables]
    pub(crate) share: Option<Name>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct DropArgs {
    /// From `parked list`
    pub(crate) ids: Vec<i64>,
    /// All that is parked
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct CopyArgs {
    /// postgres://user@host/name, mysql://user@host/name, sqlite://path or odbc:DSN=name
    #[arg(value_name = "FROM_URL")]
    pub(crate) from: String,
    #[arg(value_name = "TO_URL")]
    pub(crate) to: String,
    /// A table or view, and its name in the target if that differs [default: those of --mapping]
    #[arg(long = "table", value_name = "NAME[=TARGET]", num_args = 1.., required_unless_present = "mapping")]
    pub(crate) tables: Vec<String>,
    /// A TOML file with a [tables.NAME] for each table that is not copied as it is
    #[arg(long, value_name = "FILE")]
    pub(crate) mapping: Option<PathBuf>,
    /// Read and convert every row, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

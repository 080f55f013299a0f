//! The command line. These comments are its help.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use towpath_wire::{Name, ShareId};

/// Syncs files and database rows between organisations over RabbitMQ, and proves that they arrived.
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
    pub(crate) task: Task,
}

#[derive(Subcommand)]
pub(crate) enum Task {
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
    Run,
    /// Show how each share and subscription is doing
    Status,
    /// Compare what was saved with what the producer has
    Verify {
        /// A subscription's `name` or `from` [default: all]
        subscription: Option<String>,
        /// Mend the differences
        #[arg(long)]
        repair: bool,
    },
    /// List, retry or drop what has failed for good
    #[command(subcommand)]
    Parked(ParkedTask),
    /// Print notices and receipts as they pass
    Tail {
        /// <source>.<share>.<folder>..., where * is one word and # any number
        #[arg(default_value = "#")]
        pattern: String,
    },
    /// Let a halted share go on with the folder that is now at its path
    ///
    /// The files that it lacks are announced as removed, and mirrors delete them.
    Accept { share: Name },
    /// Stop expecting a share that a subscription with * has found, until it is heard of again
    Forget {
        /// <source>.<share>
        share: ShareId,
        /// At the producer: drop this group of the share instead, with its backlog
        #[arg(long)]
        group: Option<Name>,
    },
    /// List or restore the former versions that `keep_versions` has kept
    Versions {
        /// A file or folder in a subscription's folder [default: all]
        path: Option<PathBuf>,
        /// Copy them into this folder; nothing there is overwritten
        #[arg(long, value_name = "DIR")]
        restore: Option<PathBuf>,
        /// Which version of each file, by its number in the list [default for --restore: 1, the newest]
        #[arg(long, short)]
        number: Option<NonZeroUsize>,
    },
    /// Install or remove the triggers that note a shared table's changes
    #[command(subcommand)]
    Capture(CaptureTask),
    /// Copy tables or views straight from one database into another
    Copy(Copy),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(crate) enum ParkedTask {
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
    /// Give up
    Drop(Dropped),
}

#[derive(Subcommand)]
pub(crate) enum CaptureTask {
    /// Make the triggers and change tables that are missing, and drop those no longer needed
    Install(Shares),
    /// Drop them
    Remove(Shares),
    /// Print what `install` would run, for a DBA
    Sql {
        #[command(flatten)]
        shares: Shares,
        /// Print what `remove` would run instead
        #[arg(long)]
        remove: bool,
    },
}

#[derive(Args)]
pub(crate) struct Shares {
    /// A share's name [default: all that have tables]
    pub(crate) share: Option<Name>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Dropped {
    /// From `parked list`
    pub(crate) ids: Vec<i64>,
    /// All that is parked
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct Copy {
    /// postgres://user@host/name, mysql://user@host/name or sqlite://path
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

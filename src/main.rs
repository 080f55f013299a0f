//! The `towpath` program. It only parses the command line, wires the other crates together, and
//! prints.
//!
//! # Conventions
//!
//! - A command returns `Ok(true)` for exit status 0, and `Ok(false)` for status 1 after it has
//!   printed a failure or a difference. An error gives status 1, or 2 if the usage or the config is
//!   wrong.
//! - Text for people goes through `output`, which escapes control characters.
//!
//! # Where to start
//!
//! | Module | Holds |
//! | --- | --- |
//! | `cli` | the commands, their arguments and their help |
//! | `commands` | one file for each command, named after it; `run` starts a node |
//! | `client` | the way to the running node |
//! | `output`, `progress` | printing, and progress bars |
//! | `cargo_file`, `new_config` | what several commands share |

mod cargo_file;
mod cli;
mod client;
mod commands;
mod new_config;
mod output;
mod progress;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use cli::Cli;
use output::{OutputClosed, UsageError};
use towpath_config::ConfigMistakes;

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.is::<OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            let is_usage_or_config = error.is::<ConfigMistakes>() || error.is::<UsageError>();
            ExitCode::from(if is_usage_or_config { 2 } else { 1 })
        }
    }
}

fn run(cli: Cli) -> Result<bool> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(commands::dispatch(cli));
    // A thread may still be hashing a large file. Its result is not needed, so it is not waited
    // for.
    runtime.shutdown_timeout(Duration::from_millis(200));
    outcome
}

//! The `towpath` command: it parses, wires the roles together, and prints.

mod admin;
mod alert;
mod backup;
mod capture;
mod cargo;
mod catalog;
mod check;
mod cli;
mod client;
mod copy;
mod definitions;
mod join;
mod logs;
mod output;
mod parked;
mod progress;
mod run;
mod send;
mod share;
mod starter;
mod status;
mod tail;
mod verify;
mod versions;

use std::{fs, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use towpath_config::{Config, Mistakes};

use cli::{Cli, CliCommand};
use output::{Output, UsageError};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(cli));
            // A thread that is still hashing a large file has nothing to finish.
            runtime.shutdown_timeout(Duration::from_millis(200));
            outcome
        });
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.is::<output::OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::from(if error.is::<Mistakes>() || error.is::<UsageError>() {
                2
            } else {
                1
            })
        }
    }
}

/// Returns whether all was found well.
async fn dispatch(
    Cli {
        config: file,
        json,
        task,
    }: Cli,
) -> Result<bool> {
    let out = Output { json };
    match task {
        CliCommand::Quickstart { dir, broker } => {
            let config = starter::quickstart(&dir, broker.as_deref()).await?;
            run::run(config.clone(), |console| {
                starter::advise(&dir, &config, console)
            })
            .await
        }
        CliCommand::Init { node, broker } => starter::init(&file, node, broker.as_deref()),
        CliCommand::Check => check::check(&file, out).await,
        CliCommand::Run {
            supervise: false, ..
        } => run::run(Config::load(&file)?, |_| Ok(())).await,
        CliCommand::Run { hang_after, .. } => {
            run::supervise(Config::load(&file)?, hang_after).await
        }
        CliCommand::Status => status::status(&file, out).await,
        CliCommand::Verify {
            subscription,
            repair,
        } => verify::verify(&file, subscription, repair, out).await,
        CliCommand::Parked(task) => parked::parked(&file, task, out).await,
        CliCommand::Tail { pattern } => tail::tail(&file, &pattern, out).await,
        CliCommand::Accept {
            share: Some(share), ..
        } => share::accept(&file, share, out).await,
        CliCommand::Accept { folder, .. } => {
            share::accept_folder(&file, &folder.unwrap_or_default(), out)
        }
        CliCommand::Forget { share, group } => share::forget(&file, share, group, out).await,
        CliCommand::Versions {
            path,
            restore,
            number,
        } => versions::versions(&file, path.as_deref(), restore.as_deref(), number, out),
        CliCommand::Backup { dir } => backup::backup(&file, &dir, out).await,
        CliCommand::Logs(task) => logs::logs(&file, task, out).await,
        CliCommand::Alert(task) => alert::alert(&file, task, out).await,
        CliCommand::Admin(task) => admin::admin(&file, task, out).await,
        CliCommand::Join { token } => join::join(&file, token, out).await,
        CliCommand::Catalog(task) => catalog::catalog(&file, task, out).await,
        CliCommand::BrokerDefinitions(task) => definitions::definitions(&file, task),
        CliCommand::Capture(task) => capture::capture(&file, task, out).await,
        CliCommand::Copy(task) => copy::copy(task, out).await,
        CliCommand::Send(task) => send::send(&file, task, out).await,
        CliCommand::Inspect { file } => cargo::inspect(&file, out),
        CliCommand::Convert { file, to } => cargo::convert(&file, to, out),
        CliCommand::Route {
            file,
            routes,
            from,
            to,
        } => cargo::route(&file, &routes, &from, &to, out),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "towpath", &mut script);
            output::print_bytes(script).map(|()| true)
        }
        CliCommand::Man { dir } => {
            let written = fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir));
            written
                .map(|()| true)
                .with_context(|| format!("cannot write into {}", dir.display()))
        }
    }
}

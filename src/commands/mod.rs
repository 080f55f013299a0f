//! The commands of `towpath`, one module each. [`dispatch`] calls the one that was asked for.

mod accept;
mod admin;
mod alert;
mod backup;
mod broker_definitions;
mod capture;
mod catalog;
mod check;
mod completions;
mod convert;
mod copy;
mod forget;
mod init;
mod inspect;
mod join;
mod logs;
mod man;
mod parked;
mod quickstart;
mod route;
mod run;
mod send;
mod status;
mod tail;
mod verify;
mod versions;

use anyhow::Result;
use towpath_config::Config;

use crate::cli::{Cli, CliCommand};
use crate::output::Output;

/// Runs a command. Returns `false` if the command has reported a failure or a difference.
pub(crate) async fn dispatch(cli: Cli) -> Result<bool> {
    let file = cli.config;
    let out = Output { json: cli.json };
    match cli.task {
        CliCommand::Quickstart { dir, broker } => {
            quickstart::quickstart(&dir, broker.as_deref()).await
        }
        CliCommand::Init { node, broker } => init::init(&file, node, broker.as_deref()),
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
        CliCommand::Parked(args) => parked::parked(&file, args, out).await,
        CliCommand::Tail { pattern } => tail::tail(&file, &pattern, out).await,
        CliCommand::Accept {
            share: Some(share), ..
        } => accept::accept(&file, share, out).await,
        CliCommand::Accept { folder, .. } => {
            accept::accept_folder(&file, &folder.unwrap_or_default(), out)
        }
        CliCommand::Forget { share, group } => forget::forget(&file, share, group, out).await,
        CliCommand::Versions {
            path,
            restore,
            number,
        } => versions::versions(&file, path.as_deref(), restore.as_deref(), number, out),
        CliCommand::Backup { dir } => backup::backup(&file, &dir, out).await,
        CliCommand::Logs(args) => logs::logs(&file, args, out).await,
        CliCommand::Alert(args) => alert::alert(&file, args, out).await,
        CliCommand::Admin(args) => admin::admin(&file, args, out).await,
        CliCommand::Join { token } => join::join(&file, token, out).await,
        CliCommand::Catalog(args) => catalog::catalog(&file, args, out).await,
        CliCommand::BrokerDefinitions(args) => broker_definitions::broker_definitions(&file, args),
        CliCommand::Capture(args) => capture::capture(&file, args, out).await,
        CliCommand::Copy(args) => copy::copy(args, out).await,
        CliCommand::Send(args) => send::send(&file, args, out).await,
        CliCommand::Inspect { file } => inspect::inspect(&file, out),
        CliCommand::Convert { file, to } => convert::convert(&file, to, out),
        CliCommand::Route {
            file,
            routes,
            from,
            to,
        } => route::route(&file, &routes, &from, &to, out),
        CliCommand::Completions { shell } => completions::completions(shell),
        CliCommand::Man { dir } => man::man(&dir),
    }
}

//! `towpath tail`.

use std::{io::Write, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use futures_util::StreamExt;
use towpath_bus::{Rabbit, RabbitOptions, SharedBus};
use towpath_config::Config;
use towpath_node::{Identity, commands::Replies};
use towpath_wire::{
    Body, Message, Name, Queue, Touched,
    command::{Command, Reply},
    decode, topic,
};

use crate::{
    client,
    output::{Output, UsageError, count},
};

pub(crate) async fn tail(file: &Path, pattern: &str, out: Output) -> Result<bool> {
    topic::check(pattern).map_err(|why| UsageError(why.to_string()))?;
    // Whoever names a node or a share means its folders too.
    let whole = pattern.split('.').count() <= 2 && !pattern.contains('#');
    let pattern = if whole {
        format!("{pattern}.#")
    } else {
        pattern.to_owned()
    };
    let print = |reply| match reply {
        Reply::Passed(message) => out.report(&message, || describe(&message)),
        _ => Ok(writeln!(std::io::stderr(), "listening for {pattern}")?),
    };
    // RabbitMQ can be listened to without a node; the embedded bus lives inside one, and so do the keys to what is sealed.
    let state_dir = client::locate(file)?.0;
    let can_unseal = Identity::is_in(&state_dir) && client::is_running(&state_dir).await?;
    let direct = Config::load(file)
        .ok()
        .filter(|_| !can_unseal)
        .map(|config| anyhow::Ok((towpath_node::rabbit_options(&config)?, config.node)));
    match direct.transpose()? {
        Some((Some(options), node)) => listen(options, &node, &pattern, print).await,
        _ => {
            client::call(
                file,
                Command::Tail {
                    pattern: pattern.clone(),
                },
                print,
            )
            .await
        }
    }
    .map(|()| true)
}

async fn listen(
    options: RabbitOptions,
    node: &Name,
    pattern: &str,
    print: impl Fn(Reply) -> Result<()>,
) -> Result<()> {
    let probes = Rabbit::probe(&options).await;
    if let Some(problem) = probes
        .iter()
        .map(|probe| probe.problem.as_deref())
        .collect::<Option<Vec<_>>>()
    {
        return Err(anyhow!(problem.join("; ")));
    }
    let (bus, (replies, mut passed)): (SharedBus, _) =
        (Arc::new(Rabbit::start(options)), Replies::channel());
    let listening = async {
        tokio::time::timeout(Duration::from_secs(60), bus.connected()).await?;
        let passing = bus.consume(&Queue::tail(node, pattern)).await?;
        towpath_node::tail(
            passing.map(|delivery| (decode(&delivery.frame), delivery.ack)),
            pattern,
            &replies,
        )
        .await
    };
    let printing = async {
        while let Some(reply) = passed.recv().await {
            print(reply)?;
        }
        Ok(())
    };
    tokio::try_join!(listening, printing).map(drop)
}

fn describe(message: &Message) -> Vec<String> {
    let (time, source) = (message.sent_at.format("%H:%M:%S%.3fZ"), &message.source);
    match &message.body {
        Body::Files(notice) => {
            Vec::from_iter(notice.items.good.iter().map(|item| match item.version() {
                Some(version) => format!(
                    "{time} put        {source}.{} {} ({})",
                    notice.share,
                    item.path,
                    ByteSize(version.size)
                ),
                None => format!("{time} remove     {source}.{} {}", notice.share, item.path),
            }))
        }
        Body::Rows(batch) => Vec::from_iter(batch.summary.iter().map(
            |Touched {
                 table, rows, gone, ..
             }| {
                format!(
                    "{time} rows       {source}.{} {table} ({rows} put, {gone} removed)",
                    batch.share
                )
            },
        )),
        Body::Receipts(receipts) => Vec::from_iter(receipts.items.iter().map(|receipt| {
            let producer = message.to.as_ref().map_or("*", Name::as_str);
            let path = receipt
                .path
                .as_ref()
                .map(ToString::to_string)
                .or(receipt.rows.map(|rows| count(rows, "row")));
            let path = path.map(|path| format!(" {path}")).unwrap_or_default();
            let reason = receipt
                .reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default();
            format!(
                "{time} {:10} {producer}.{}{path} at {source}{reason}",
                receipt.outcome, receipts.share
            )
        })),
        _ => Vec::new(),
    }
}

//! Ends the calls of `on_saved` that a crash of the node has left running, before they are made again.
//!
//! Each call has its name in its environment, where /proc shows it. So nothing need be written for a call,
//! and the programs that it has started are found too.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process_group};
use tokio::time::{Instant, sleep};
use towpath_node::blocking;
use towpath_wire::{RelPath, cause};

use super::FileFeed;

pub(super) const CALL: &str = "TOWPATH_CALL";
pub(super) const PATH: &str = "TOWPATH_PATH";
/// After this long, `status` shows a process that does not die.
const TIMEOUT: Duration = Duration::from_secs(10);

struct OrphanProcess {
    id: Pid,
    group: Pid,
    call: String,
    path: RelPath,
}

/// Tells this call from all others on the machine.
pub(super) fn call_name(feed: &FileFeed, job: i64) -> String {
    let record = &feed.records.feed;
    format!(
        "{}.{}.{}.{job}",
        feed.common.node.name, record.created_at, record.id
    )
}

/// What a finished call has left running on purpose stays.
pub(super) async fn kill_orphans(feed: &FileFeed) -> Result<()> {
    let began = Instant::now();
    while feed.hook_calls.any().await? {
        let mut processes = blocking(processes_of_calls).await;
        let unfinished = feed
            .hook_calls
            .with_keys(Vec::from_iter(processes.iter().map(|one| one.path.key())))
            .await?;
        processes.retain(|process| {
            unfinished
                .iter()
                .any(|job| process.call == call_name(feed, job.id))
        });
        let Some(OrphanProcess { id, path, .. }) = processes.first() else {
            break;
        };
        ensure!(
            began.elapsed() < TIMEOUT,
            cause!(
                "earlier-call-runs",
                "process {process} of an earlier call for {path} does not end; end it",
                process = id,
                path
            )
        );
        for process in &processes {
            let _ = kill_process_group(process.group, Signal::KILL);
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// A process that has died shows no environment.
fn processes_of_calls() -> Vec<OrphanProcess> {
    let process = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let value = |name: &str| {
            let mut settings = environment.split(|&byte| byte == 0);
            settings.find_map(|setting| setting.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        let call = str::from_utf8(value(CALL)?).ok()?.to_owned();
        // A call may have started this node, whose group is then left alone.
        let group = getpgid(Some(id)).ok().filter(|group| *group != getpgrp())?;
        Some(OrphanProcess {
            id,
            group,
            call,
            path: RelPath::new(value(PATH)?).ok()?,
        })
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(process)
        .collect()
}

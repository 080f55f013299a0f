//! Kills the calls of `on_saved` that a crash of the node has left running, before they are
//! repeated.
//!
//! Each call has its name in its environment, where the system shows it. So nothing needs to be
//! written for a call, and the programs that it has started are found too.

use std::time::Duration;

use anyhow::{Result, ensure};
use towpath_platform::process::{ForeignProcess, ProcessGroup};
use towpath_runtime::blocking;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::{Name, RelPath, cause};

use crate::state::feed_record::FeedRecord;
use crate::state::file_state::FileState;

/// The environment variable that has the [`call_name`].
pub(crate) const CALL_VARIABLE: &str = "TOWPATH_CALL";
/// The environment variable that has the file's path within the share.
pub(crate) const PATH_VARIABLE: &str = "TOWPATH_PATH";
/// After this long, `towpath status` shows a process that does not die.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// A process that belongs to some call of `on_saved` on this machine.
struct HookProcess {
    id: i32,
    group: ProcessGroup,
    call: String,
    path: RelPath,
}

/// Kills the processes of the feed's unfinished calls, and waits until they are gone. What a
/// finished call has left running on purpose is not touched.
pub(crate) async fn kill_orphans(state: &FileState, node: &Name) -> Result<()> {
    let began = Instant::now();
    while state.hook_calls.has_jobs().await? {
        let mut processes = blocking(hook_processes).await;
        let keys = Vec::from_iter(processes.iter().map(|process| process.path.to_key()));
        let unfinished = state.hook_calls.with_keys(keys).await?;
        processes.retain(|process| {
            unfinished
                .iter()
                .any(|job| process.call == call_name(node, &state.feed, job.id))
        });
        let Some(HookProcess { id, path, .. }) = processes.first() else {
            break;
        };
        ensure!(
            began.elapsed() < KILL_TIMEOUT,
            cause!(
                "earlier-call-runs",
                "process {process} of an earlier call for {path} does not end; end it",
                process = id,
                path
            )
        );
        for process in &processes {
            process.group.kill();
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Distinguishes one call from all others on the machine.
pub(crate) fn call_name(node: &Name, feed: &FeedRecord, job_id: i64) -> String {
    format!("{node}.{}.{}.{job_id}", feed.created_at, feed.id)
}

/// Blocks. A process that has died is not listed. Neither is the node's own process group, though a
/// call may have started this very node.
fn hook_processes() -> Vec<HookProcess> {
    ForeignProcess::all().filter_map(as_hook_process).collect()
}

fn as_hook_process(process: ForeignProcess) -> Option<HookProcess> {
    let call = str::from_utf8(process.variable(CALL_VARIABLE)?).ok()?;
    Some(HookProcess {
        id: process.id,
        group: process.group,
        call: call.to_owned(),
        path: RelPath::new(process.variable(PATH_VARIABLE)?).ok()?,
    })
}

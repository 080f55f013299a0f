//! A mount namespace in which a test can mount and unmount disks under a node.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Process, eventually};

/// The mounts exist only for the process that holds them, and for those that enter its namespace.
pub(crate) struct Mounts {
    holder: Process,
    /// The words that run a command among these mounts, in the folder that was given for that.
    pub(crate) entry: Vec<String>,
}

impl Mounts {
    /// Runs `script` in `folder`, which also gets its log. Later commands run in `home`.
    pub(crate) fn new(folder: &Path, script: &str, home: &Path) -> Self {
        let script = format!("{script} && echo ready && exec cat");
        let words = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script];
        let holder = Process::spawn(folder, "mounts.log", &words);
        holder.wait_for("ready");
        let id = holder.id().to_string();
        let home = home.to_str().unwrap();
        let entry = [
            "nsenter",
            "-t",
            &id,
            "-U",
            "-m",
            "--preserve-credentials",
            "env",
            "-C",
            home,
        ];
        Self {
            holder,
            entry: entry.map(Into::into).into(),
        }
    }

    /// The script is repeated until it succeeds, since a disk is busy while a node looks at it.
    pub(crate) fn shell(&self, script: &str) {
        let [program, arguments @ ..] = &self.entry[..] else {
            unreachable!()
        };
        eventually(script, || {
            let output = Command::new(program)
                .args(arguments)
                .args(["sh", "-c", script])
                .output()
                .unwrap();
            output.status.success().then_some(()).ok_or(output)
        });
    }

    /// The way by which the test reaches an absolute path as it is among these mounts.
    pub(crate) fn reach(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), path.display()).into()
    }
}

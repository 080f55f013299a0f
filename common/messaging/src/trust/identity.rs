//! The file in the state folder with a node's private keys, and its monitor's public keys.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_config::Config;
use towpath_platform::{FolderHandle, private};
use towpath_wire::trust::{Invitation, NodeKeys, PublicKeys};
use towpath_wire::{Name, cause};

const FILE: &str = "identity";
/// Holds the keys of a `join` that has had no response. The monitor may have enrolled them all the
/// same, so a second attempt uses them again.
const PENDING_FILE: &str = "identity.pending";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Identity {
    #[serde(rename = "v")]
    format: u32,
    node: Name,
    pub(super) keys: NodeKeys,
    pub(super) monitor: Name,
    pub(super) monitor_keys: PublicKeys,
}

impl Identity {
    /// Whether a node with this state folder has keys.
    pub fn is_in(state_dir: &Path) -> bool {
        state_dir.join(FILE).exists()
    }

    /// Reads the node's identity, if it has joined a monitor. A monitor makes its own at its first start.
    pub(super) fn load(config: &Config) -> Result<Option<Self>> {
        let path = config.state_dir.join(FILE);
        let is_monitor = config.monitor.is_some();
        let Some(identity) = Self::read(&path)? else {
            return is_monitor
                .then(|| Self::create_for_monitor(config))
                .transpose();
        };
        // The node was a monitor once, and has joined none since.
        if !is_monitor && identity.is_of_monitor() {
            return Ok(None);
        }
        let file = path.display();
        ensure!(
            identity.node == config.node,
            "{file} has the keys of {}; set `node` to that, or remove the file and join anew",
            identity.node
        );
        ensure!(
            !is_monitor || identity.is_of_monitor(),
            "this node has joined {}, and cannot be a monitor; remove [monitor] or {file}",
            identity.monitor
        );
        Ok(Some(identity))
    }

    /// Makes the identity with which a node asks to join. It becomes the node's own when the monitor
    /// has accepted it and [`Self::confirm`] is called.
    pub fn pending(state_dir: &Path, invitation: &Invitation) -> Result<Self> {
        let keys = match Self::read(&state_dir.join(PENDING_FILE)) {
            Ok(Some(earlier)) => earlier.keys,
            _ => NodeKeys::generate(),
        };
        let Invitation {
            node,
            monitor,
            monitor_keys,
            ..
        } = invitation.clone();
        let pending = Self {
            format: FORMAT,
            node,
            keys,
            monitor,
            monitor_keys,
        };
        pending.write_pending(state_dir)?;
        Ok(pending)
    }

    /// Durably replaces the node's identity with the pending one.
    pub fn confirm(state_dir: &Path) -> Result<()> {
        fs::rename(state_dir.join(PENDING_FILE), state_dir.join(FILE))
            .and_then(|()| FolderHandle::open(state_dir)?.flush())
            .with_context(|| {
                cause!(
                    "cannot-write-in",
                    "cannot write in {path}",
                    path = state_dir.display()
                )
            })
    }

    pub(super) fn is_of_monitor(&self) -> bool {
        self.monitor == self.node
    }

    fn create_for_monitor(config: &Config) -> Result<Self> {
        let keys = NodeKeys::generate();
        let identity = Self {
            format: FORMAT,
            node: config.node.clone(),
            monitor: config.node.clone(),
            monitor_keys: keys.public(),
            keys,
        };
        identity.write_pending(&config.state_dir)?;
        Self::confirm(&config.state_dir)?;
        Ok(identity)
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        let json = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| {
                cause!("cannot-read", "cannot read {path}", path = path.display())
            })?,
        };
        // A copy from a backup may have come with other permissions.
        let _ = private::restrict_file(path);
        // The parser's own message is not shown, since it might quote a key.
        match serde_json::from_slice::<Self>(&json) {
            Ok(identity) if identity.format == FORMAT => Ok(Some(identity)),
            _ => bail!(
                "{} is damaged, or of a later release; restore it, or remove it and join anew",
                path.display()
            ),
        }
    }

    fn write_pending(&self, state_dir: &Path) -> Result<()> {
        let path = state_dir.join(PENDING_FILE);
        let json = serde_json::to_vec(self)?;
        let written = private::create_file(&path).and_then(|mut file| {
            file.write_all(&json)?;
            file.sync_all()
        });
        written
            .with_context(|| cause!("cannot-write", "cannot write {path}", path = path.display()))
    }
}

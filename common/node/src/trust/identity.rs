//! The file with a node's private keys, and the monitor's public ones.

use std::{
    fs::{self, File, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use towpath_config::Config;
use towpath_wire::{
    Name, cause,
    trust::{Invitation, NodeKeys, PublicKeys},
};

const FILE: &str = "identity";
/// The keys of a `join` that has had no answer. The monitor may have enrolled them, so a second try uses the same.
const PENDING: &str = "identity.pending";

#[derive(Serialize, Deserialize)]
pub struct Identity {
    v: u32,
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

    /// A monitor makes its own at its first start.
    pub(super) fn of(config: &Config) -> Result<Option<Self>> {
        let (file, node) = (config.state_dir.join(FILE), config.node.clone());
        match (Self::read(&file)?, config.monitor.is_some()) {
            (None, false) => Ok(None),
            (None, true) => {
                let keys = NodeKeys::generate();
                let own = Self {
                    v: 1,
                    monitor: node.clone(),
                    node,
                    monitor_keys: keys.public(),
                    keys,
                };
                own.write(&config.state_dir)?;
                Self::confirm(&config.state_dir).map(|()| Some(own))
            }
            // It was a monitor once, and has joined none.
            (Some(own), false) if own.monitor == own.node => Ok(None),
            (Some(own), is_monitor) => {
                let file = file.display();
                ensure!(
                    own.node == node,
                    "{file} has the keys of {}; set `node` to that, or remove the file and join anew",
                    own.node
                );
                ensure!(
                    !is_monitor || own.monitor == node,
                    "this node has joined {}, and cannot be a monitor; remove [monitor] or {file}",
                    own.monitor
                );
                Ok(Some(own))
            }
        }
    }

    /// New keys, which are the node's once the monitor has taken them and [`Self::confirm`] is called.
    pub(crate) fn pending(state_dir: &Path, invitation: &Invitation) -> Result<Self> {
        let keys = Self::read(&state_dir.join(PENDING))
            .ok()
            .flatten()
            .map_or_else(NodeKeys::generate, |earlier| earlier.keys);
        let Invitation {
            node,
            monitor,
            monitor_keys,
            ..
        } = invitation.clone();
        let pending = Self {
            v: 1,
            node,
            keys,
            monitor,
            monitor_keys,
        };
        pending.write(state_dir).map(|()| pending)
    }

    pub(crate) fn confirm(state_dir: &Path) -> Result<()> {
        let renamed = fs::rename(state_dir.join(PENDING), state_dir.join(FILE));
        renamed
            .and_then(|()| File::open(state_dir)?.sync_all())
            .with_context(|| {
                cause!(
                    "cannot-write-in",
                    "cannot write in {path}",
                    path = state_dir.display()
                )
            })
    }

    fn read(file: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| {
                cause!("cannot-read", "cannot read {path}", path = file.display())
            })?,
        };
        // A copy from a backup may have come with other permissions.
        let _ = fs::set_permissions(file, Permissions::from_mode(0o600));
        // The parser's message might quote a key.
        let own = serde_json::from_slice(&bytes)
            .ok()
            .filter(|own: &Self| own.v == 1);
        own.map(Some).ok_or_else(|| {
            anyhow!(
                "{} is damaged, or of a later release; restore it, or remove it and join anew",
                file.display()
            )
        })
    }

    fn write(&self, state_dir: &Path) -> Result<()> {
        let (path, json) = (state_dir.join(PENDING), serde_json::to_vec(self)?);
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path);
        file.and_then(|mut file| file.write_all(&json).and_then(|()| file.sync_all()))
            .with_context(|| cause!("cannot-write", "cannot write {path}", path = path.display()))
    }
}

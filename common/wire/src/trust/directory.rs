//! The directory: the monitor's signed list of members, with their keys, addresses and approvals.
//!
//! Every node keeps a copy, so data keeps flowing while the monitor is away.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeKeys, PublicKeys};
use crate::{Address, InvalidValue, Name, ShareId, cause, compress};

/// A compressed directory, in base64, must fit into a message.
const MAX_COMPRESSED_BYTES: usize = 640 << 10;
/// An uncompressed directory must not fill a node's memory.
const MAX_JSON_BYTES: usize = 32 << 20;
/// The most runs of the monitor that a lineage lists. Earlier runs are assumed to be included.
const MAX_LINEAGE: usize = 1000;

/// What nodes need to know in order to trust each other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Directory {
    /// Rises with every change.
    pub version: i64,
    /// Every node that has ever joined.
    pub members: BTreeMap<Name, DirectoryMember>,
    /// The shares that need approval, each with the nodes that are approved.
    pub shares: BTreeMap<ShareId, BTreeSet<Name>>,
    /// For each share that was open to all before it came to need approval: when that ended. Only
    /// the monitor reads this.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub open_until: BTreeMap<ShareId, DateTime<Utc>>,
    /// Route tables by name, as CSV.
    pub routes: BTreeMap<Name, String>,
    /// An opaque id for each password and token of the console. Only the monitor reads them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logins: Option<BTreeSet<String>>,
    /// The directories that this one descends from: the last of each run of the monitor, oldest
    /// first, and then this one. A higher `version` does not prove descent, because a restored
    /// monitor signs one without knowing its latest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lineage: Vec<DirectoryRevision>,
}

/// Identifies one signed directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DirectoryRevision {
    /// A random number for the run of the monitor that signed the directory. It is 0 for a
    /// directory without a lineage.
    pub run: u32,
    pub version: i64,
}

impl DirectoryRevision {
    pub fn random_run() -> u32 {
        fastrand::u32(1..)
    }
}

/// A node that has joined the monitor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DirectoryMember {
    pub keys: PublicKeys,
    /// The node's keys before the current ones. A message that is signed with them is stale, but is
    /// no forgery.
    #[serde(
        rename = "former_keys",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub previous_keys: Option<PublicKeys>,
    pub state: MembershipState,
    #[serde(deserialize_with = "crate::time::required")]
    pub joined_at: DateTime<Utc>,
    pub organisation: String,
    /// The organisations that the node has left, oldest first. A restored monitor learns from them
    /// which organisation may see which of the node's records.
    #[serde(rename = "handovers", default, skip_serializing_if = "Vec::is_empty")]
    pub organisation_changes: Vec<OrganisationChange>,
    /// The shares for which the node's approval has ended. A restored monitor still accepts the
    /// node's receipts for them.
    #[serde(
        rename = "former_shares",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub previous_shares: BTreeSet<ShareId>,
    /// The addresses of the node's mailboxes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub addresses: BTreeSet<Address>,
}

/// Records that a node has left the organisation `from`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrganisationChange {
    pub from: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
}

/// Whether a member may take part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MembershipState {
    Active,
    Removed,
    /// A state that only a later release knows is read as this too.
    #[serde(other)]
    Disabled,
}

/// A directory with the monitor's signature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignedDirectory {
    /// The directory's JSON, compressed with zstd, in base64.
    directory: String,
    signature: String,
}

impl Directory {
    /// This directory's own revision.
    pub fn revision(&self) -> DirectoryRevision {
        self.lineage.last().copied().unwrap_or(DirectoryRevision {
            run: 0,
            version: self.version,
        })
    }

    fn revisions(&self) -> impl Iterator<Item = DirectoryRevision> {
        self.lineage.iter().copied().chain([self.revision()])
    }

    /// Whether this directory was made with knowledge of every decision up to the revision `other`.
    pub fn includes(&self, other: DirectoryRevision) -> bool {
        let is_too_old =
            self.lineage.len() >= MAX_LINEAGE && other.version < self.lineage[0].version;
        let follows = |own: DirectoryRevision| {
            (own.run == other.run || own.run == 0) && own.version >= other.version
        };
        other.version == 0 || is_too_old || self.revisions().any(follows)
    }

    /// Whether this directory descends from `older`, so that a node loses no decision by taking it.
    pub fn may_replace(&self, older: &Self) -> bool {
        self.includes(older.revision())
    }

    /// Returns the lineage of a new directory that has this revision, and descends from all of
    /// `parents`.
    pub fn lineage_of<'a>(
        revision: DirectoryRevision,
        parents: impl IntoIterator<Item = &'a Self>,
    ) -> Vec<DirectoryRevision> {
        let mut latest = BTreeMap::<u32, i64>::new();
        let inherited = parents.into_iter().flat_map(Self::revisions);
        for DirectoryRevision { run, version } in inherited.chain([revision]) {
            let known = latest.entry(run).or_default();
            *known = version.max(*known);
        }
        let mut lineage = Vec::from_iter(
            latest
                .into_iter()
                .map(|(run, version)| DirectoryRevision { run, version }),
        );
        lineage.sort_by_key(|revision| revision.version);
        lineage.split_off(lineage.len().saturating_sub(MAX_LINEAGE))
    }

    /// Returns the member with this name, unless it is disabled or removed.
    pub fn active_member(&self, node: &Name) -> Option<&DirectoryMember> {
        self.members
            .get(node)
            .filter(|member| member.state == MembershipState::Active)
    }

    /// Whether `node` may now have a share that needs approval. An active node may always have its
    /// own shares.
    pub fn allows(&self, share: &ShareId, node: &Name) -> bool {
        let is_approved = share.source == *node
            || self
                .shares
                .get(share)
                .is_some_and(|nodes| nodes.contains(node));
        is_approved && self.active_member(node).is_some()
    }

    /// Compresses and signs the directory. Fails if it is too large.
    pub fn sign(&self, keys: &NodeKeys) -> Result<SignedDirectory, InvalidValue> {
        let json =
            serde_json::to_vec(self).map_err(|error| InvalidValue(error.to_string().into()))?;
        let compressed = compress(&json);
        if compressed.len() > MAX_COMPRESSED_BYTES || json.len() > MAX_JSON_BYTES {
            return Err(InvalidValue(cause!(
                "directory-too-large",
                "the directory would be over 32 MiB, or 640 KiB when compressed; remove route tables or approvals"
            )));
        }
        let directory = BASE64_STANDARD.encode(compressed);
        Ok(SignedDirectory {
            signature: keys.sign("directory", &[directory.as_bytes()]),
            directory,
        })
    }
}

impl SignedDirectory {
    /// Checks the monitor's signature, and returns the directory.
    pub fn verify(&self, monitor: &PublicKeys) -> Result<Directory, InvalidValue> {
        if !monitor.verify("directory", &[self.directory.as_bytes()], &self.signature) {
            return Err(InvalidValue(cause!(
                "directory-unsigned",
                "a directory is not signed by the monitor"
            )));
        }
        let json = BASE64_STANDARD
            .decode(&self.directory)
            .ok()
            .and_then(|compressed| zstd::bulk::decompress(&compressed, MAX_JSON_BYTES).ok());
        let json = json.ok_or_else(|| {
            InvalidValue(cause!(
                "directory-damaged",
                "the directory is over 32 MiB, or is not sound zstd"
            ))
        })?;
        serde_json::from_slice(&json).map_err(|error| {
            InvalidValue(cause!(
                "directory-unreadable",
                "the directory cannot be read: {why}; upgrade Towpath",
                why = error
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_from_a_restored_monitor_replaces_only_what_its_backup_knew() {
        let after = |parents: &[&Directory], run, version| Directory {
            version,
            lineage: Directory::lineage_of(
                DirectoryRevision { run, version },
                parents.iter().copied(),
            ),
            ..Directory::default()
        };
        let without_lineage = Directory {
            version: 10,
            ..Directory::default()
        };
        let backup = after(&[&without_lineage], 1, 20);
        let revoking = after(&[&backup], 1, 30);
        let restored = after(&[&backup], 2, 40);
        assert!(restored.may_replace(&backup));
        assert!(restored.may_replace(&without_lineage));
        assert!(!restored.may_replace(&revoking));
        assert!(!revoking.may_replace(&restored));
        assert!(!restored.may_replace(&Directory {
            version: 15,
            ..Directory::default()
        }));
        let merged = after(&[&restored, &revoking], 2, 50);
        assert!(merged.may_replace(&restored));
        assert!(merged.may_replace(&revoking));

        let much_later = (3..1200).fold(merged, |last, run| after(&[&last], run, last.version + 1));
        assert_eq!(much_later.lineage.len(), MAX_LINEAGE);
        assert!(much_later.may_replace(&backup));
    }

    #[test]
    fn a_directory_past_its_limit_is_neither_signed_nor_opened() {
        let keys = NodeKeys::generate();
        let open = |size| {
            let mut json = serde_json::to_vec(&Directory::default()).unwrap();
            json.resize(size, b' ');
            let directory = BASE64_STANDARD.encode(compress(&json));
            let signature = keys.sign("directory", &[directory.as_bytes()]);
            SignedDirectory {
                signature,
                directory,
            }
            .verify(&keys.public())
        };
        assert_eq!(open(MAX_JSON_BYTES), Ok(Directory::default()));
        assert!(
            open(MAX_JSON_BYTES + 1)
                .unwrap_err()
                .to_string()
                .contains("over 32 MiB")
        );

        let sign = |size| {
            let mut noise = vec![0; size];
            fastrand::Rng::with_seed(1).fill(&mut noise);
            let routes = [("hub".parse().unwrap(), BASE64_STANDARD.encode(noise))].into();
            Directory {
                routes,
                ..Directory::default()
            }
            .sign(&keys)
        };
        assert!(sign(MAX_COMPRESSED_BYTES - 10_000).is_ok());
        assert!(
            sign(MAX_COMPRESSED_BYTES)
                .unwrap_err()
                .to_string()
                .contains("640 KiB when compressed")
        );
    }
}

//! Notices when a change is made to something that is no longer as its author saw it.
//!
//! Each view of a node, request, share or route table has a `version`. A change that brings it back as `seen` is
//! refused if the thing has another version by then.

use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{Hash, Name, ShareId, trust::Membership};
use towpath_words::Voice;

use super::{Change, Register, fields::Fields};

/// The version of what does not exist. A form that adds something has seen this.
const ABSENT: &str = "none";

pub(crate) fn version_of(content: Option<impl Serialize>) -> String {
    match content {
        Some(content) => {
            Hash::of(json!(content).to_string().as_bytes()).to_string()[..16].to_owned()
        }
        None => ABSENT.to_owned(),
    }
}

pub(crate) fn changed_meanwhile(voice: Voice) -> Refusal {
    let why = voice
        .say("somebody has changed this since you saw it, so nothing was done; look at it again");
    Refusal::new(StatusCode::CONFLICT, why)
}

impl Register {
    pub(super) fn node_version(&self, name: &Name) -> String {
        let node = self.nodes.get(name);
        let node = node.filter(|node| {
            node.membership() != Some(Membership::Removed) || node.invitation.is_some()
        });
        version_of(node.map(|node| (&node.organisation, &node.contact, &node.groups)))
    }

    pub(super) fn request_version(&self, share: &ShareId, node: &Name) -> String {
        version_of(self.request(share, node).map(|record| &record.request))
    }

    pub(super) fn share_version(&self, id: &ShareId) -> String {
        version_of(
            self.shares
                .get(id)
                .map(|share| (share.about(), &share.groups)),
        )
    }

    pub(super) fn routes_version(&self, name: &Name) -> String {
        version_of(self.routes.get(name))
    }

    /// Refuses the change if what it is about does not have the version `seen`.
    pub(super) fn check_seen(&self, change: &Change, seen: &str, voice: Voice) -> Answer<()> {
        let read = Fields(voice);
        let (field, version) = match change {
            Change::Invite { node, .. } | Change::Node { node, .. } => {
                ("node", self.node_version(&read.name("node", node)?))
            }
            Change::Approve { share, node }
            | Change::Return { share, node, .. }
            | Change::Revoke { share, node, .. }
            | Change::Request { share, node, .. }
            | Change::Withdraw { share, node } => (
                "node",
                self.request_version(&read.share("share", share)?, &read.name("node", node)?),
            ),
            Change::Describe { share, .. } => {
                ("share", self.share_version(&read.share("share", share)?))
            }
            Change::SetRoutes { name, .. }
            | Change::RestoreRoutes { name, .. }
            | Change::RemoveRoutes { name } => {
                ("name", self.routes_version(&read.name("name", name)?))
            }
            _ => return Ok(()),
        };
        if version == seen {
            Ok(())
        } else if seen == ABSENT {
            let why = voice.say("that name is taken; choose another, or edit the one that has it");
            Err(Refusal::new(StatusCode::CONFLICT, why).of_field(field))
        } else {
            Err(changed_meanwhile(voice))
        }
    }
}

//! Makes a person's change, if it is theirs to make. A refusal is in that person's language.

mod catalogue;
mod members;
mod requests;
mod rights;
mod routes;

use axum::http::StatusCode;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{
    Cause, Name,
    trust::{Membership, RequestState, Secret},
};

use super::{Change, fields::Fields, register::RegistryDraft};
use crate::accounts::Role;

fn conflict(why: impl Into<Cause>) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, why)
}

fn forbidden(why: impl Into<Cause>) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, why)
}

fn missing(why: impl Into<Cause>) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, why)
}

impl RegistryDraft {
    /// Returns the secret of a token, if the change makes one.
    pub(super) fn apply(
        &mut self,
        change: Change,
        monitor: &Name,
    ) -> Answer<Option<(Name, Secret)>> {
        let read = self.fields();
        let mut invited = None;
        match change {
            Change::Invite {
                node,
                about,
                valid_for,
            } => {
                let node = self.other_member(&node, monitor)?;
                invited = Some((node.clone(), self.invite(&node, about, valid_for)?));
            }
            Change::Rekey { node, valid_for } => {
                let node = self.other_member(&node, monitor)?;
                invited = Some((node.clone(), self.rekey(&node, valid_for)?));
            }
            Change::Node { node, about } => self.edit_node(&read.name("node", &node)?, about)?,
            Change::Disable { node } => {
                self.set_membership(&self.other_member(&node, monitor)?, Membership::Disabled)?
            }
            Change::Enable { node } => {
                self.set_membership(&self.other_member(&node, monitor)?, Membership::Active)?
            }
            Change::Remove { node } => self.remove(&self.other_member(&node, monitor)?)?,
            Change::Approve { share, node } => {
                self.decide(&share, &node, RequestState::Approved, "")?
            }
            Change::Return {
                share,
                node,
                reason,
            } => self.decide(&share, &node, RequestState::Returned, &reason)?,
            Change::Revoke {
                share,
                node,
                reason,
            } => self.decide(
                &share,
                &node,
                RequestState::Revoked,
                &reason.unwrap_or_default(),
            )?,
            Change::Request {
                share,
                node,
                purpose,
                place,
            } => self.request(&share, &node, purpose, place)?,
            Change::Withdraw { share, node } => self.withdraw(&share, &node)?,
            Change::Allow(rights) => self.allow(&rights)?,
            Change::Disallow(rights) => self.disallow(&rights)?,
            Change::Describe { share, about } => {
                self.describe_share(&read.share("share", &share)?, about)?
            }
            Change::AddCategory { category } => self.add_category(&category)?,
            Change::MoveCategory { category, to } => self.move_category(&category, &to)?,
            Change::RemoveCategory { category } => self.remove_category(&category)?,
            Change::SetRoutes { name, csv } => self.set_routes(&name, csv)?,
            Change::RestoreRoutes { name, .. } => self.restore_routes(&name)?,
            Change::RemoveRoutes { name } => self.remove_routes(&name)?,
        }
        Ok(invited)
    }

    fn fields(&self) -> Fields {
        Fields(self.by.voice)
    }

    fn require_network_admin(&self) -> Answer<()> {
        match self.by.is_network_admin() {
            true => Ok(()),
            false => Err(forbidden(
                self.by
                    .voice
                    .say("that needs an admin who has no organisation"),
            )),
        }
    }

    /// The refusal is the same whether or not there is such a node.
    fn require_operator_of(&self, node: &Name) -> Answer<()> {
        if self.by.role >= Role::Operator && self.register.represents(&self.by, node) {
            return Ok(());
        }
        Err(forbidden(self.by.voice.count(
            "that is for the operators and admins of {n}'s organisation",
            node,
        )))
    }
}

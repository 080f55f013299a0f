//! Changes to the members: invitations, descriptions, and whether they may take part.

use std::time::Duration;

use towpath_node::api::{Answer, Refusal};
use towpath_wire::{
    Name,
    trust::{EndReason, Handover, Membership, Secret},
};

use super::{conflict, forbidden, missing};
use crate::{
    accounts::Role,
    directory::{
        change::AboutNode,
        register::{NodeRecord, PendingInvitation, RegistryDraft},
        to_strings,
    },
};

const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(86_400);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

impl RegistryDraft {
    /// A name that an organisation does not have yet may be in use, and would bring that node's records into the
    /// organisation's scope. So only an admin of the whole network gives a name to an organisation.
    fn require_admin_of(&self, node: &Name) -> Answer<()> {
        let voice = self.by.voice;
        if self.by.role < Role::Admin {
            return Err(forbidden(
                voice.count("that needs the role {n}", voice.say("admin")),
            ));
        }
        if !self.register.represents(&self.by, node) {
            let why = voice.count(
                "your organisation has no node {n}; an admin of the whole network invites new ones",
                node,
            );
            return Err(missing(why).of_field("node"));
        }
        Ok(())
    }

    /// Reads the name of a node that the actor administers, and that is not the monitor.
    pub(super) fn other_member(&self, text: &str, monitor: &Name) -> Answer<Name> {
        let node = self.fields().name("node", text)?;
        self.require_admin_of(&node)?;
        if node == *monitor {
            return Err(
                conflict(self.by.voice.count("{n} is the monitor itself", node)).of_field("node"),
            );
        }
        Ok(node)
    }

    pub(super) fn node(&mut self, name: &Name) -> Answer<&mut NodeRecord> {
        let voice = self.by.voice;
        let unknown = || {
            missing(voice.count(
                "there is no node {n} in the directory; invite it first",
                name,
            ))
        };
        self.register.nodes.get_mut(name).ok_or_else(unknown)
    }

    /// An organisation's admin cannot undo what an admin of the whole network has decided.
    fn require_may_readmit(&self, name: &Name) -> Answer<()> {
        let is_shut_out = self.register.nodes.get(name).is_some_and(|node| {
            node.membership()
                .is_some_and(|state| state != Membership::Active)
                && !node.is_shut_out_by_own_admin
        });
        if is_shut_out && !self.by.is_network_admin() {
            let why = self.by.voice.count(
                "an admin of the whole network has shut {n} out, and must undo that",
                name,
            );
            return Err(forbidden(why));
        }
        Ok(())
    }

    pub(super) fn invite(
        &mut self,
        name: &Name,
        about: AboutNode,
        valid_for: Option<String>,
    ) -> Answer<Secret> {
        let voice = self.by.voice;
        self.require_may_readmit(name)?;
        if name.check_for_node().is_err() {
            let why = voice.count("a node cannot be named {n}; choose another name", name);
            return Err(Refusal::mistaken(why).of_field("node"));
        }
        if self
            .register
            .nodes
            .entry(name.clone())
            .or_default()
            .has_joined()
        {
            let why = voice.count(
                "a node named {n} has joined already; choose another name, or re-key it",
                name,
            );
            return Err(conflict(why).of_field("node"));
        }
        self.describe_node(name, about, true)?;
        self.make_token(name, valid_for, "invited")
    }

    pub(super) fn rekey(&mut self, name: &Name, valid_for: Option<String>) -> Answer<Secret> {
        self.require_may_readmit(name)?;
        if !self
            .register
            .nodes
            .get(name)
            .is_some_and(NodeRecord::has_joined)
        {
            return Err(conflict(
                self.by.voice.count("{n} has not joined; invite it", name),
            ));
        }
        self.make_token(name, valid_for, "re-key token made")
    }

    fn make_token(
        &mut self,
        name: &Name,
        valid_for: Option<String>,
        action: &str,
    ) -> Answer<Secret> {
        let voice = self.by.voice;
        let mistaken = |why: String| Refusal::mistaken(why).of_field("valid_for");
        let lasts = match valid_for.filter(|text| !text.trim().is_empty()) {
            Some(text) => voice.duration(&text).map_err(mistaken)?,
            None => DEFAULT_TOKEN_LIFETIME,
        };
        if lasts > MAX_TOKEN_LIFETIME {
            return Err(mistaken(voice.say("a token lasts up to 30d").into()));
        }
        let secret = Secret::random();
        let expires_at = self.now + lasts;
        self.node(name)?.invitation = Some(PendingInvitation {
            digest: secret.digest(),
            expires_at,
            used_by: None,
        });
        self.note(
            action,
            None,
            Some(name),
            format!("valid until: {}", voice.time(expires_at)),
        );
        Ok(secret)
    }

    pub(super) fn edit_node(&mut self, name: &Name, about: AboutNode) -> Answer<()> {
        self.require_admin_of(name)?;
        self.describe_node(name, about, false)
    }

    fn describe_node(&mut self, name: &Name, about: AboutNode, is_invitation: bool) -> Answer<()> {
        let read = self.fields();
        let before = self.node(name)?.clone();
        let groups = about
            .groups
            .as_deref()
            .map(|names| read.groups(names))
            .transpose()?;
        let contact = about
            .contact
            .map(|contact| read.text("contact", &contact, 200))
            .transpose()?;
        let organisation = about
            .organisation
            .as_deref()
            .map_or(before.organisation.as_str(), str::trim);
        // A group carries rights to the shares of other organisations.
        if organisation != before.organisation
            || groups.as_ref().is_some_and(|new| *new != before.groups)
        {
            self.require_network_admin()?;
        }
        if organisation != before.organisation {
            let others = self
                .register
                .nodes
                .iter()
                .filter(|(other, _)| *other != name);
            read.organisation(
                organisation,
                others.map(|(_, node)| node.organisation.as_str()),
            )?;
            // To name the organisation of a node that has none says whose it is. An invitation may be for anyone.
            if is_invitation || !before.organisation.is_empty() {
                self.leave_organisation(name);
            }
            if !before.organisation.is_empty() {
                let handover = Handover {
                    from: before.organisation.clone(),
                    at: self.now,
                };
                self.node(name)?.handovers.push(handover);
            }
        }
        let node = self.node(name)?;
        node.organisation = organisation.to_owned();
        if let Some(contact) = contact {
            node.contact = contact;
        }
        if let Some(groups) = groups {
            node.groups = groups;
        }
        let changes = [
            (node.organisation != before.organisation)
                .then(|| format!("organisation: {}", node.organisation)),
            (node.contact != before.contact).then(|| format!("contact: {}", node.contact)),
            (node.groups != before.groups)
                .then(|| format!("groups: {}", to_strings(&node.groups).join(", "))),
        ];
        let changes = Vec::from_iter(changes.into_iter().flatten());
        if !changes.is_empty() {
            self.note("node described", None, Some(name), changes.join("; "));
        }
        Ok(())
    }

    pub(super) fn set_membership(&mut self, name: &Name, state: Membership) -> Answer<()> {
        self.require_may_readmit(name)?;
        let voice = self.by.voice;
        let is_own_admin = !self.by.is_network_admin();
        let node = self.node(name)?;
        let Some(member) = node
            .member
            .as_mut()
            .filter(|member| member.state != Membership::Removed)
        else {
            return Err(conflict(
                voice.count("{n} has not joined, or is removed", name),
            ));
        };
        member.state = state;
        node.is_shut_out_by_own_admin = is_own_admin && state != Membership::Active;
        if state != Membership::Active {
            // A token that is out would let it back in.
            node.invitation = None;
        }
        let action = match state {
            Membership::Active => "enabled",
            Membership::Removed => "removed",
            Membership::Disabled => "disabled",
        };
        self.note(action, None, Some(name), "");
        Ok(())
    }

    /// The name of a node that has joined stays in the directory, so that nobody can speak in it unsigned.
    pub(super) fn remove(&mut self, name: &Name) -> Answer<()> {
        let had_addresses = self.register.unjoined_addresses.remove(name).is_some();
        if had_addresses && !self.register.nodes.contains_key(name) {
            self.note("removed", None, Some(name), "");
            return Ok(());
        }
        let node = self.node(name)?;
        if node.member.is_none() {
            self.note("removed", None, Some(name), "");
            self.end_grants(name, &EndReason::NodeRemoved(name.as_str()).cause());
            self.register.nodes.remove(name);
            return Ok(());
        }
        let was_invited_again = !node.has_joined() && node.invitation.take().is_some();
        if was_invited_again {
            self.note("removed", None, Some(name), "");
        } else {
            self.set_membership(name, Membership::Removed)?;
        }
        self.clear_removed(name);
        Ok(())
    }
}

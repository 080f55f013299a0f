//! Makes a person's change, if it is theirs to make.

use std::{collections::BTreeSet, time::Duration};

use axum::http::StatusCode;
use towpath_cargo::Routes;
use towpath_node::api::{Answer, Refusal, optional, parsed};
use towpath_wire::{
    Name, ShareId,
    trust::{
        Category, Membership,
        RequestState::{self, *},
        Secret,
    },
};

use super::{
    Change,
    change::{AboutNode, Rights},
    register::{Draft, NodeRecord, Pending, ShareRecord},
    rights::{Right, Subject},
};
use crate::accounts::{Role, organisation};

const LONGEST_TOKEN: Duration = Duration::from_secs(30 * 86_400);
const MOST_RIGHTS_AT_ONCE: usize = 10_000;

fn conflict(why: String) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, why)
}

fn within(text: &str, what: &str, most: usize) -> Answer<String> {
    let too_long = || Refusal::mistaken(format!("{what} has up to {most} characters"));
    Some(text.trim().to_owned()).filter(|text| text.chars().count() <= most).ok_or_else(too_long)
}

fn groups(names: &[String]) -> Answer<BTreeSet<Name>> {
    names.iter().filter_map(|name| optional(name.trim().trim_start_matches('@')).transpose()).collect()
}

impl Draft {
    /// Returns the secret of a token, if the change makes one.
    pub(super) fn apply(&mut self, change: Change, monitor: &Name) -> Answer<Option<(Name, Secret)>> {
        let other = |node: &str| match parsed::<Name>(node)? {
            node if node == *monitor => Err(conflict(format!("{node} is the monitor itself"))),
            node => Ok(node),
        };
        match change {
            Change::Invite { node, about, valid_for } => {
                return self.invite(other(&node)?, Some(about), valid_for).map(Some);
            }
            Change::Rekey { node, valid_for } => {
                return self.invite(other(&node)?, None, valid_for).map(Some);
            }
            Change::Node { node, about } => self.describe_node(&parsed(&node)?, about, false),
            Change::Disable { node } => self.set_membership(&other(&node)?, Membership::Disabled),
            Change::Enable { node } => self.set_membership(&other(&node)?, Membership::Active),
            Change::Remove { node } => self.remove(&other(&node)?),
            Change::Approve { share, node } => self.decide(&parsed(&share)?, &parsed(&node)?, Approved, ""),
            Change::Return { share, node, reason } => {
                self.decide(&parsed(&share)?, &parsed(&node)?, Returned, &reason)
            }
            Change::Revoke { share, node, reason } => {
                self.decide(&parsed(&share)?, &parsed(&node)?, Revoked, &reason.unwrap_or_default())
            }
            Change::Request { share, node, purpose, place } => self.request(
                &parsed(&share)?,
                &parsed(&node)?,
                purpose,
                optional(&place.unwrap_or_default())?,
            ),
            Change::Withdraw { share, node } => self.withdraw(&parsed(&share)?, &parsed(&node)?),
            Change::Allow(rights) => self.set_rights(&rights, true),
            Change::Disallow(rights) => self.set_rights(&rights, false),
            Change::Describe { share, title, description, category, metadata, groups } => {
                self.describe_share(&parsed(&share)?, [title, description, category], metadata, groups)
            }
            Change::AddCategory { category } => self.move_category(None, Some(parsed(&category)?)),
            Change::MoveCategory { category, to } => {
                self.move_category(Some(parsed(&category)?), Some(parsed(&to)?))
            }
            Change::RemoveCategory { category } => self.move_category(Some(parsed(&category)?), None),
            Change::SetRoutes { name, csv } => self.set_routes(parsed(&name)?, Some(csv)),
            Change::RemoveRoutes { name } => self.set_routes(parsed(&name)?, None),
        }
        .map(|()| None)
    }

    fn need_admin(&self) -> Answer<()> {
        self.by
            .is_admin()
            .then_some(())
            .ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "that needs the role admin"))
    }

    fn need_say_over(&self, node: &Name) -> Answer<()> {
        let refusal = || {
            Refusal::new(
                StatusCode::FORBIDDEN,
                format!("that is for the operators of {node}'s organisation, and for admins"),
            )
        };
        (self.by.role >= Role::Operator && self.register.speaks_for(&self.by, node))
            .then_some(())
            .ok_or_else(refusal)
    }

    fn node(&mut self, name: &Name) -> Answer<&mut NodeRecord> {
        self.register
            .nodes
            .get_mut(name)
            .ok_or_else(|| Refusal::unknown(format!("node {name} in the directory; invite it first")))
    }

    fn share(&mut self, id: &ShareId) -> Answer<&mut ShareRecord> {
        let unknown = || {
            Refusal::unknown(format!(
                "share {id} in the catalogue; its node must have joined, and have run since"
            ))
        };
        self.register.shares.get_mut(id).ok_or_else(unknown)
    }

    /// It is for a new node if something is said about it, and else for one that has joined.
    fn invite(
        &mut self,
        name: Name,
        about: Option<AboutNode>,
        valid_for: Option<String>,
    ) -> Answer<(Name, Secret)> {
        self.need_admin()?;
        let lasts = optional::<humantime::Duration>(&valid_for.unwrap_or_default())?
            .map_or(Duration::from_secs(86_400), Into::into);
        if lasts > LONGEST_TOKEN {
            return Err(Refusal::mistaken("a token lasts up to 30d"));
        } else if let Err(why) = name.check_for_node() {
            return Err(Refusal::mistaken(why));
        }
        let state =
            self.register.nodes.entry(name.clone()).or_default().member.as_ref().map(|member| member.state);
        match (about, state.is_some_and(|state| state != Membership::Removed)) {
            (Some(about), false) => self.describe_node(&name, about, true)?,
            (Some(_), true) => {
                return Err(conflict(format!(
                    "a node named {name} has joined already; choose another name, or re-key it"
                )));
            }
            (None, false) => return Err(conflict(format!("{name} has not joined; invite it"))),
            (None, true) => {}
        }
        let (secret, expires_at) = (Secret::random(), self.now + lasts);
        self.node(&name)?.invitation = Some(Pending { digest: secret.digest(), expires_at, used_by: None });
        self.note("invited", None, Some(&name), format!("for {}", humantime::format_duration(lasts)));
        Ok((name, secret))
    }

    fn describe_node(&mut self, name: &Name, about: AboutNode, is_invitation: bool) -> Answer<()> {
        self.need_admin()?;
        let former = self.node(name)?.organisation.clone();
        let next = about.organisation.as_deref().map_or(Ok(former.clone()), organisation)?;
        // To name the organisation of a node that has none says whose it is. An invitation may be for anyone.
        if next != former && (is_invitation || !former.is_empty()) {
            self.leave_organisation(name);
        }
        let node = self.node(name)?;
        let before = node.clone();
        node.organisation = next;
        node.contact =
            about.contact.map_or(Ok(before.contact.clone()), |contact| within(&contact, "a contact", 200))?;
        node.groups = about.groups.as_deref().map_or(Ok(before.groups.clone()), groups)?;
        if *node != before {
            let groups = Vec::from_iter(node.groups.iter().map(Name::as_str)).join(" ");
            let detail =
                format!("organisation: {}; contact: {}; groups: {groups}", node.organisation, node.contact);
            self.note("node described", None, Some(name), detail);
        }
        Ok(())
    }

    fn set_membership(&mut self, name: &Name, state: Membership) -> Answer<()> {
        self.need_admin()?;
        let node = self.node(name)?;
        let member = node.member.as_mut().filter(|member| member.state != Membership::Removed);
        member.ok_or_else(|| conflict(format!("{name} has not joined, or is removed")))?.state = state;
        // A token that is out would let it back in.
        node.invitation.take_if(|_| state != Membership::Active);
        self.note(["enabled", "removed", "disabled"][state as usize], None, Some(name), "");
        Ok(())
    }

    /// Its name stays in the directory, so that nobody can speak in it unsigned.
    fn remove(&mut self, name: &Name) -> Answer<()> {
        self.need_admin()?;
        let had_addresses = self.register.unjoined_addresses.remove(name).is_some();
        if had_addresses && !self.register.nodes.contains_key(name) {
            self.note("removed", None, Some(name), "");
        } else if self.node(name)?.member.is_none() {
            self.note("removed", None, Some(name), "");
            self.end_grants(name, &format!("{name} was removed"));
            self.register.nodes.remove(name);
        } else {
            self.set_membership(name, Membership::Removed)?;
            self.clear_removed(name);
        }
        Ok(())
    }

    /// An approval may come before the request.
    fn decide(&mut self, share: &ShareId, node: &Name, state: RequestState, reason: &str) -> Answer<()> {
        self.need_say_over(&share.source)?;
        let is_removed =
            self.node(node)?.member.as_ref().is_some_and(|member| member.state == Membership::Removed);
        let (needs_approval, reason) =
            (self.share(share)?.needs_approval(), within(reason, "a reason", 1000)?);
        let now = self.register.request(share, node).map(|record| record.request.state);
        let why = match (state, now) {
            _ if !needs_approval => format!("{share} is open to all; give it access = \"approved\" first"),
            _ if share.source == *node => format!("{share} is {node}'s own"),
            _ if now == Some(state) && state != Returned => return Ok(()),
            (Approved, _) if is_removed || !self.register.may_request(node, share) => {
                format!("{node} has no right to {share}; allow it first")
            }
            (Returned, _) if reason.is_empty() => {
                return Err(Refusal::mistaken("say why the request is returned"));
            }
            (Approved, _) | (Returned, Some(Awaiting)) | (Revoked, Some(Approved)) => {
                self.set_state(share, node, state, &reason);
                return Ok(());
            }
            (_, now) => format!(
                "the request of {node} for {share} is {}",
                now.map_or("not made", RequestState::as_str)
            ),
        };
        Err(conflict(why))
    }

    fn request(
        &mut self,
        share: &ShareId,
        node: &Name,
        purpose: Option<String>,
        place: Option<Name>,
    ) -> Answer<()> {
        self.need_say_over(node)?;
        let offers = self.node(node)?.offers.clone();
        // Whoever may not request it is not told that it is there.
        let offered = self
            .register
            .shares
            .get(share)
            .filter(|one| one.withdrawn_at.is_none() && self.register.may_request(node, share));
        let kind = offered
            .ok_or_else(|| Refusal::unknown(format!("share {share} that {node} may request")))?
            .listing
            .of;
        let known =
            self.register.request(share, node).map(|record| record.request.clone()).unwrap_or_default();
        let place = place.or(known.place);
        let is_configured = self.register.nodes[node].wants.iter().any(|want| want.from.matches(share));
        if place.as_ref().map_or(!is_configured, |place| offers.get(place) != Some(&kind))
            || share.source == *node
        {
            return Err(Refusal::mistaken(format!(
                "name a place that {node} offers for such a share of another node; its config needs an [[offer]] for that"
            )));
        }
        self.ask(share, node, &within(&purpose.unwrap_or(known.purpose), "a purpose", 1000)?);
        self.register
            .requests
            .entry(node.clone())
            .or_default()
            .entry(share.clone())
            .or_default()
            .request
            .place = place;
        Ok(())
    }

    fn withdraw(&mut self, share: &ShareId, node: &Name) -> Answer<()> {
        self.need_say_over(node)?;
        self.register
            .request(share, node)
            .ok_or_else(|| Refusal::unknown(format!("request of {node} for {share}")))?;
        self.set_state(share, node, Withdrawn, "");
        Ok(())
    }

    fn set_rights(&mut self, Rights { nodes, shares }: &Rights, is_given: bool) -> Answer<()> {
        if !(1..=MOST_RIGHTS_AT_ONCE).contains(&(nodes.len() * shares.len())) {
            return Err(Refusal::mistaken(
                "name some nodes and some shares, for up to 10,000 rights at once",
            ));
        }
        for (nodes, shares) in shares.iter().flat_map(|shares| nodes.iter().map(move |nodes| (nodes, shares)))
        {
            let right = Right { nodes: parsed(nodes)?, shares: parsed(shares)? };
            let share = match &right.shares {
                Subject::One(share) => self
                    .need_say_over(&share.source)
                    .and_then(|()| self.share(share).map(|_| Some(share.clone())))?,
                // A group may hold the shares of many organisations.
                Subject::Group(_) => self.need_admin().map(|()| None)?,
            };
            if let Subject::One(node) = &right.nodes {
                self.node(node)?;
            }
            let detail = format!("{} for {}", right.shares, right.nodes);
            if is_given && self.register.rights.insert(right.clone())
                || !is_given && self.register.rights.remove(&right)
            {
                self.note(if is_given { "right given" } else { "right taken" }, share.as_ref(), None, detail);
            }
        }
        match !is_given && self.events.is_empty() {
            true => {
                Err(Refusal::unknown("such right; a node may have its right through a group, such as @all"))
            }
            false => Ok(()),
        }
    }

    fn describe_share(
        &mut self,
        id: &ShareId,
        [title, description, category]: [Option<String>; 3],
        metadata: Option<Vec<String>>,
        in_groups: Option<Vec<String>>,
    ) -> Answer<()> {
        self.need_say_over(&id.source)?;
        let (now, share) = (self.now, self.share(id)?);
        let (edits, own) = (&mut share.edits, &share.listing.about);
        title.inspect(|title| edits.title = title.trim().into());
        description.inspect(|description| edits.description = description.trim().into());
        edits.category = category.map_or(Ok(edits.category.take()), |category| optional(&category))?;
        if let Some(pairs) = metadata {
            let pair = |text: &String| {
                text.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()))
            };
            let pairs = pairs.iter().filter(|text| !text.trim().is_empty()).map(pair).collect::<Option<_>>();
            edits.metadata = pairs.ok_or_else(|| Refusal::mistaken("write metadata as name=value"))?;
        }
        edits.check().map_err(|(key, why)| Refusal::mistaken(format!("{key}: {why}")))?;
        // What a form sends back unchanged goes on following the config.
        (edits.title == own.title).then(|| edits.title.clear());
        (edits.description == own.description).then(|| edits.description.clear());
        (edits.metadata == own.metadata).then(|| edits.metadata.clear());
        edits.category.take_if(|category| own.category.as_ref() == Some(category));
        share.groups = in_groups.as_deref().map_or(Ok(share.groups.clone()), groups)?;
        share.updated_at = now;
        let detail = serde_json::json!({ "edits": share.edits, "groups": share.groups });
        self.note("share described", Some(id), None, detail);
        Ok(())
    }

    /// Without `from` it is added, and without `to` removed.
    fn move_category(&mut self, from: Option<Category>, to: Option<Category>) -> Answer<()> {
        self.need_admin()?;
        let register = &mut self.register;
        if let Some(from) = &from {
            if !register.tree(register.shares.values()).contains_key(from) {
                return Err(Refusal::unknown(format!("category {from}")));
            }
            let moved = |category: &Category| match &to {
                Some(to) => category.moved(from, to).map_err(|why| Refusal::mistaken(why.to_string())),
                None => Err(conflict(format!("a share is in {category}; move it first"))),
            };
            for share in register.shares.values_mut().filter(|share| share.withdrawn_at.is_none()) {
                if let Some(category) = share.about().category.filter(|category| category.is_within(from)) {
                    share.edits.category = Some(moved(&category)?);
                }
            }
            for category in
                Vec::from_iter(register.categories.extract_if(.., |category| category.is_within(from)))
            {
                register.categories.extend(to.as_ref().map(|_| moved(&category)).transpose()?);
            }
        }
        register.categories.extend(to.iter().flat_map(Category::line));
        let detail =
            Vec::from_iter([&from, &to].map(|one| one.as_ref().map_or("none".into(), Category::to_string)));
        self.note("category changed", None, None, detail.join(" → "));
        Ok(())
    }

    fn set_routes(&mut self, name: Name, csv: Option<String>) -> Answer<()> {
        self.need_admin()?;
        match csv {
            Some(csv) => {
                Routes::parse(&csv).map_err(|problems| Refusal::mistaken(problems.to_string()))?;
                self.note("routes set", None, None, format!("{name}, {} lines", csv.lines().count()));
                self.register.routes.insert(name, csv);
            }
            None => {
                self.register
                    .routes
                    .remove(&name)
                    .ok_or_else(|| Refusal::unknown(format!("route table {name}")))?;
                self.note("routes removed", None, None, name);
            }
        }
        Ok(())
    }
}

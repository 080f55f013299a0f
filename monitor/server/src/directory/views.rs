//! The register as each node and each person may see it.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};
use towpath_wire::{
    Name, ShareId,
    trust::{Catalogue, Category, Entry, Listing, Membership, RequestState, Search},
};
use utoipa::ToSchema;

use super::{Actor, AuditSearch, Keeper, List, Register, register::ShareRecord, rights::Subject};
use crate::accounts::Role;

/// A node's page of the catalogue ends at about this many bytes.
const PAGE: usize = 256 << 10;

#[derive(Serialize, ToSchema)]
pub(crate) struct MemberView {
    pub(crate) node: String,
    /// invited, active, disabled or removed.
    pub(crate) state: &'static str,
    pub(crate) organisation: String,
    pub(crate) contact: String,
    pub(crate) groups: Vec<String>,
    pub(crate) addresses: Vec<String>,
    pub(crate) joined_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RequestView {
    pub(crate) share: String,
    pub(crate) node: String,
    /// awaiting approval, approved, returned, revoked or withdrawn; for an open share, subscribed.
    pub(crate) state: &'static str,
    pub(crate) purpose: String,
    pub(crate) reason: String,
    pub(crate) place: Option<String>,
    pub(crate) changed_at: DateTime<Utc>,
    /// Whether the caller acts for the share's owner, and for the node.
    pub(crate) may_decide: bool,
    pub(crate) may_change: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RightView {
    pub(crate) shares: String,
    pub(crate) nodes: String,
    pub(crate) may_change: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Branch {
    pub(crate) category: String,
    pub(crate) name: String,
    /// From 1.
    pub(crate) depth: usize,
    /// In it and below it.
    pub(crate) shares: usize,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ShareView {
    #[schema(value_type = Object)]
    pub(crate) entry: Entry,
    pub(crate) groups: Vec<String>,
    pub(crate) may_change: bool,
    /// The caller's nodes that may request it, each with a place that it offers for it.
    pub(crate) places: Vec<(String, String)>,
}

fn texts<T: ToString>(all: impl IntoIterator<Item = T>) -> Vec<String> {
    all.into_iter().map(|one| one.to_string()).collect()
}

impl Register {
    fn acts_for(&self, actor: &Actor, node: &Name) -> bool {
        actor.role >= Role::Operator && self.speaks_for(actor, node)
    }

    /// The published shares that are open, that are the actor's, or that one of its nodes may request.
    fn visible<'a>(&'a self, actor: &'a Actor) -> impl Iterator<Item = (&'a ShareId, &'a ShareRecord)> {
        let own = Vec::from_iter(self.nodes.keys().filter(|node| self.speaks_for(actor, node)));
        self.shares.iter().filter(move |(id, share)| {
            let may_have = || actor.is_admin() || own.iter().any(|node| self.may_request(node, id));
            share.withdrawn_at.is_none() && (!share.needs_approval() || may_have())
        })
    }

    fn entry(&self, id: &ShareId, share: &ShareRecord) -> Entry {
        let (organisation, contact) = self
            .nodes
            .get(&id.source)
            .map(|node| (node.organisation.clone(), node.contact.clone()))
            .unwrap_or_default();
        let listing = Listing { about: share.about(), ..share.listing.clone() };
        Entry {
            share: id.clone(),
            organisation,
            contact,
            updated_at: share.updated_at,
            listing,
            request: None,
            history: Vec::new(),
        }
    }

    fn found<'a>(
        &'a self,
        shares: impl Iterator<Item = (&'a ShareId, &'a ShareRecord)>,
        search: &'a Search,
    ) -> impl Iterator<Item = Entry> {
        let words = Vec::from_iter(search.text.split_whitespace().take(20).map(str::to_lowercase));
        let shares = shares.filter(|(id, share)| {
            search.after.as_ref().is_none_or(|after| *id > after)
                && search.node.as_ref().is_none_or(|node| id.source == *node)
                && search.since.is_none_or(|since| share.updated_at >= since)
                && search.until.is_none_or(|until| share.updated_at < until)
        });
        shares.map(|(id, share)| self.entry(id, share)).filter(move |entry| {
            let is_in =
                |wanted| entry.listing.about.category.as_ref().is_some_and(|own| own.is_within(wanted));
            // Chinese has no spaces between its words, so any part of the text counts.
            let text = if words.is_empty() { String::new() } else { all_text(entry) };
            search.category.as_ref().is_none_or(is_in) && words.iter().all(|word| text.contains(word))
        })
    }

    pub(crate) fn catalogue(&self, actor: &Actor, search: &Search, limit: usize) -> Catalogue {
        let mut found = self.found(self.visible(actor), search);
        Catalogue { entries: found.by_ref().take(limit).collect(), more: found.next().is_some() }
    }

    pub(crate) fn share_view(&self, actor: &Actor, id: &ShareId) -> Option<ShareView> {
        let (_, share) = self.visible(actor).find(|(one, _)| *one == id)?;
        let nodes = self.nodes.iter().filter(|(name, _)| {
            self.acts_for(actor, name) && self.may_request(name, id) && **name != id.source
        });
        let places = nodes.flat_map(|(name, node)| {
            let fitting = node.offers.iter().filter(|(_, kind)| **kind == share.listing.of);
            fitting.map(move |(place, _)| (name.to_string(), place.to_string()))
        });
        let (entry, may_change) = (self.entry(id, share), self.acts_for(actor, &id.source));
        Some(ShareView { entry, groups: texts(&share.groups), may_change, places: places.collect() })
    }

    /// With how many of these shares are in or below each.
    pub(super) fn tree<'a>(
        &self,
        shares: impl Iterator<Item = &'a ShareRecord>,
    ) -> BTreeMap<Category, usize> {
        let mut tree = BTreeMap::from_iter(self.categories.iter().map(|category| (category.clone(), 0)));
        for category in
            shares.filter(|share| share.withdrawn_at.is_none()).filter_map(|share| share.about().category)
        {
            category.line().for_each(|above| *tree.entry(above).or_default() += 1);
        }
        tree
    }

    pub(crate) fn branches(&self, actor: &Actor) -> Vec<Branch> {
        let branch = |(category, shares): (Category, usize)| {
            let names = category.names();
            Branch {
                name: names.last().cloned().unwrap_or_default(),
                depth: names.len(),
                category: category.to_string(),
                shares,
            }
        };
        self.tree(self.visible(actor).map(|(_, share)| share)).into_iter().map(branch).collect()
    }

    pub(crate) fn member_views(&self) -> Vec<MemberView> {
        let views = self.nodes.iter().map(|(name, node)| MemberView {
            node: name.to_string(),
            state: match node.member.as_ref().map(|member| member.state) {
                Some(Membership::Active) => "active",
                Some(Membership::Disabled) => "disabled",
                Some(Membership::Removed) => "removed",
                None => "invited",
            },
            organisation: node.organisation.clone(),
            contact: node.contact.clone(),
            groups: texts(&node.groups),
            addresses: texts(node.member.iter().flat_map(|member| &member.addresses)),
            joined_at: node.member.as_ref().map(|member| member.joined_at),
        });
        views.collect()
    }

    /// Those to or from the actor's organisation. The ones that await approval come first, and then the latest.
    pub(crate) fn request_views(&self, actor: &Actor, only: Option<&ShareId>) -> Vec<RequestView> {
        let theirs = self.all_requests().filter(|(share, node, _)| {
            only.is_none_or(|only| only == *share)
                && (self.speaks_for(actor, &share.source) || self.speaks_for(actor, node))
        });
        let mut views = Vec::from_iter(theirs.map(|(share, node, record)| {
            let (request, needs_approval) =
                (record.request.clone(), self.shares.get(share).is_some_and(ShareRecord::needs_approval));
            RequestView {
                share: share.to_string(),
                node: node.to_string(),
                state: if needs_approval || request.state == RequestState::Withdrawn {
                    request.state.as_str()
                } else {
                    "subscribed"
                },
                purpose: request.purpose,
                reason: request.reason,
                place: request.place.as_ref().map(Name::to_string),
                changed_at: record.changed_at,
                may_decide: needs_approval && self.acts_for(actor, &share.source),
                may_change: self.acts_for(actor, node),
            }
        }));
        views.sort_by_key(|view| {
            (view.state != RequestState::Awaiting.as_str(), std::cmp::Reverse(view.changed_at))
        });
        views
    }

    /// Those to groups of shares, and to the actor's own.
    pub(crate) fn right_views(&self, actor: &Actor) -> Vec<RightView> {
        let views = self.rights.iter().filter_map(|right| {
            let may_change = match &right.shares {
                Subject::One(share) => {
                    self.speaks_for(actor, &share.source).then(|| self.acts_for(actor, &share.source))?
                }
                Subject::Group(_) => actor.is_admin(),
            };
            Some(RightView { shares: right.shares.to_string(), nodes: right.nodes.to_string(), may_change })
        });
        views.collect()
    }

    pub(crate) fn routes(&self) -> BTreeMap<String, String> {
        self.routes.iter().map(|(name, csv)| (name.to_string(), csv.clone())).collect()
    }
}

fn all_text(Entry { share, organisation, listing, .. }: &Entry) -> String {
    let (about, mut text) = (&listing.about, vec![share.to_string(), organisation.clone()]);
    text.extend(
        [about.title.clone(), about.description.clone()]
            .into_iter()
            .chain(about.category.as_ref().map(Category::to_string)),
    );
    text.extend(
        about.metadata.iter().flat_map(|(name, value)| [name, value]).chain(&listing.patterns).cloned(),
    );
    text.extend(
        listing
            .tables
            .iter()
            .flat_map(|(table, columns)| columns.iter().map(|(name, _)| name).chain([table]))
            .cloned(),
    );
    text.join("\n").to_lowercase()
}

impl Keeper {
    /// One that has not joined sees the open shares.
    pub(super) async fn catalogue_for_node(&self, node: Option<&Name>, search: &Search) -> Result<Catalogue> {
        let (register, mut bytes) = (self.register(), 0);
        let visible = register.shares.iter().filter(|(id, share)| {
            share.withdrawn_at.is_none()
                && (!share.needs_approval() || node.is_some_and(|node| register.may_request(node, id)))
        });
        let (mut page, found) = (
            Catalogue { entries: Vec::new(), more: false },
            Vec::from_iter(register.found(visible, search).take(501)),
        );
        for mut entry in found {
            page.more = bytes > PAGE || page.entries.len() == 500;
            if page.more {
                break;
            }
            if let Some(record) = node.and_then(|node| register.request(&entry.share, node)) {
                let own = AuditSearch { share: Some(entry.share.clone()), node: node.cloned(), before: None };
                (entry.request, entry.history) =
                    (Some(record.request.clone()), self.audit(&Actor::shell(), &own, 10).await?);
            }
            bytes += json!(entry).to_string().len();
            page.entries.push(entry);
        }
        Ok(page)
    }

    /// For `towpath admin list`.
    pub(crate) async fn list(&self, list: List) -> Result<Vec<Value>> {
        let (register, admin) = (self.register(), Actor::shell());
        let rows = match list {
            List::Nodes => json!(register.member_views()),
            List::Shares => json!(register.catalogue(&admin, &Search::default(), usize::MAX).entries),
            List::Categories => json!(register.branches(&admin)),
            List::Requests => json!(register.request_views(&admin, None)),
            List::Rights => json!(register.right_views(&admin)),
            List::Routes => {
                register.routes().into_iter().map(|(name, csv)| json!({ "name": name, "csv": csv })).collect()
            }
            List::Audit => json!(self.audit(&admin, &AuditSearch::default(), 1000).await?),
        };
        Ok(serde_json::from_value(rows)?)
    }
}

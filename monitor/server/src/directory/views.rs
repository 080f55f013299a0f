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

use super::{
    Actor, AuditSearch, Keeper, List, Register,
    register::{NodeRecord, RequestRecord, ShareRecord},
    rights::{RequestRight, RightSubject},
    to_strings,
};
use crate::{accounts::Role, stored_text};

/// A node's page of the catalogue ends at about this many bytes.
const MAX_PAGE_BYTES: usize = 256 << 10;

#[derive(Serialize, ToSchema)]
pub(crate) struct MemberView {
    pub(crate) node: String,
    /// invited, expired (its invitation has), active, disabled or removed.
    pub(crate) state: &'static str,
    pub(crate) organisation: String,
    pub(crate) contact: String,
    pub(crate) groups: Vec<String>,
    pub(crate) addresses: Vec<String>,
    pub(crate) joined_at: Option<DateTime<Utc>>,
    /// Of a token that it can still join with.
    pub(crate) token_expires_at: Option<DateTime<Utc>>,
    /// For `seen` in a change.
    pub(crate) version: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RequestView {
    pub(crate) share: String,
    pub(crate) node: String,
    /// awaiting approval, approved, returned, revoked or withdrawn; for an open share, subscribed.
    pub(crate) state: &'static str,
    /// Why nothing flows, though it is approved or subscribed: share withdrawn, node has not joined, node disabled,
    /// producer disabled, or node does not subscribe.
    pub(crate) obstacle: Option<&'static str>,
    pub(crate) purpose: String,
    /// The purpose that it was approved with, if that has been rewritten since.
    pub(crate) approved_for: Option<String>,
    pub(crate) reason: String,
    /// It is told only to the node's organisation.
    pub(crate) place: Option<String>,
    pub(crate) changed_at: DateTime<Utc>,
    /// For `seen` in a change.
    pub(crate) version: String,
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
    /// For `seen` in a change.
    pub(crate) version: String,
    pub(crate) may_change: bool,
    /// The caller's nodes that may request it, each with a place that it offers for it.
    pub(crate) places: Vec<(String, String)>,
}

impl Register {
    fn acts_for(&self, actor: &Actor, node: &Name) -> bool {
        actor.role >= Role::Operator && self.represents(actor, node)
    }

    /// The published shares that are open, that are the actor's, or that one of its nodes may request.
    fn visible<'a>(
        &'a self,
        actor: &'a Actor,
    ) -> impl Iterator<Item = (&'a ShareId, &'a ShareRecord)> {
        let own = Vec::from_iter(
            self.nodes
                .keys()
                .filter(|node| self.represents(actor, node)),
        );
        self.shares.iter().filter(move |(id, share)| {
            let may_have =
                || actor.is_network_admin() || own.iter().any(|node| self.may_request(node, id));
            share.withdrawn_at.is_none() && (!share.needs_approval() || may_have())
        })
    }

    fn entry(&self, id: &ShareId, share: &ShareRecord) -> Entry {
        let (organisation, contact) = self
            .nodes
            .get(&id.source)
            .map(|node| (node.organisation.clone(), node.contact.clone()))
            .unwrap_or_default();
        let listing = Listing {
            about: share.about(),
            ..share.listing.clone()
        };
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
        let words = Vec::from_iter(
            search
                .text
                .split_whitespace()
                .take(20)
                .map(str::to_lowercase),
        );
        let shares = shares.filter(|(id, share)| {
            search.after.as_ref().is_none_or(|after| *id > after)
                && search.node.as_ref().is_none_or(|node| id.source == *node)
                && search.since.is_none_or(|since| share.updated_at >= since)
                && search.until.is_none_or(|until| share.updated_at < until)
        });
        shares
            .map(|(id, share)| self.entry(id, share))
            .filter(move |entry| {
                let is_in = |wanted| {
                    entry
                        .listing
                        .about
                        .category
                        .as_ref()
                        .is_some_and(|own| own.is_within(wanted))
                };
                // Chinese has no spaces between its words, so any part of the text counts.
                let text = if words.is_empty() {
                    String::new()
                } else {
                    all_text(entry)
                };
                search.category.as_ref().is_none_or(is_in)
                    && words.iter().all(|word| text.contains(word))
            })
    }

    pub(crate) fn catalogue(&self, actor: &Actor, search: &Search, limit: usize) -> Catalogue {
        let mut found = self.found(self.visible(actor), search);
        Catalogue {
            entries: found.by_ref().take(limit).collect(),
            more: found.next().is_some(),
        }
    }

    pub(crate) fn share_view(&self, actor: &Actor, id: &ShareId) -> Option<ShareView> {
        let (_, share) = self.visible(actor).find(|(one, _)| *one == id)?;
        let nodes = self.nodes.iter().filter(|(name, _)| {
            self.acts_for(actor, name) && self.may_request(name, id) && **name != id.source
        });
        let places = nodes.flat_map(|(name, node)| {
            let fitting = node.places_for(share.listing.of).into_iter();
            fitting.map(move |place| (name.to_string(), place.to_string()))
        });
        Some(ShareView {
            entry: self.entry(id, share),
            groups: to_strings(
                share
                    .groups
                    .iter()
                    .filter(|_| self.shows(actor, &id.source)),
            ),
            version: self.share_version(id),
            may_change: self.acts_for(actor, &id.source),
            places: places.collect(),
        })
    }

    /// With how many of these shares are in or below each.
    pub(super) fn tree<'a>(
        &self,
        shares: impl Iterator<Item = &'a ShareRecord>,
    ) -> BTreeMap<Category, usize> {
        let mut tree =
            BTreeMap::from_iter(self.categories.iter().map(|category| (category.clone(), 0)));
        for category in shares
            .filter(|share| share.withdrawn_at.is_none())
            .filter_map(|share| share.about().category)
        {
            category
                .line()
                .for_each(|above| *tree.entry(above).or_default() += 1);
        }
        tree
    }

    /// An organisation sees the categories of the shares that it sees.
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
        let tree = self.tree(self.visible(actor).map(|(_, share)| share));
        tree.into_iter()
            .filter(|(_, shares)| *shares > 0 || actor.sees_network())
            .map(branch)
            .collect()
    }

    /// The nodes in the actor's scope.
    pub(crate) fn member_views(&self, actor: &Actor, now: DateTime<Utc>) -> Vec<MemberView> {
        let shown = self
            .nodes
            .iter()
            .filter(|(name, _)| self.shows(actor, name));
        let views = shown.map(|(name, node)| {
            let unused = node
                .invitation
                .as_ref()
                .filter(|token| token.used_by.is_none());
            let token_expires_at = unused
                .map(|token| token.expires_at)
                .filter(|expiry| *expiry >= now);
            MemberView {
                node: name.to_string(),
                state: match node.membership() {
                    Some(Membership::Active) => "active",
                    Some(Membership::Disabled) => "disabled",
                    _ if token_expires_at.is_some() => "invited",
                    Some(Membership::Removed) if unused.is_none() => "removed",
                    _ => "expired",
                },
                organisation: node.organisation.clone(),
                contact: node.contact.clone(),
                groups: to_strings(&node.groups),
                addresses: to_strings(node.member.iter().flat_map(|member| &member.addresses)),
                joined_at: node.member.as_ref().map(|member| member.joined_at),
                token_expires_at,
                version: self.node_version(name),
            }
        });
        views.collect()
    }

    /// Those to or from the actor's organisation. The ones that await approval come first, and then the latest.
    pub(crate) fn request_views(&self, actor: &Actor, only: Option<&ShareId>) -> Vec<RequestView> {
        let theirs = self.all_requests().filter(|(share, node, _)| {
            only.is_none_or(|only| only == *share)
                && (self.represents(actor, &share.source) || self.represents(actor, node))
        });
        let mut views = Vec::from_iter(
            theirs.map(|(share, node, record)| self.request_view(actor, share, node, record)),
        );
        views.sort_by_key(|view| {
            (
                view.state != RequestState::Awaiting.as_str(),
                std::cmp::Reverse(view.changed_at),
            )
        });
        views
    }

    fn request_view(
        &self,
        actor: &Actor,
        share: &ShareId,
        node: &Name,
        record: &RequestRecord,
    ) -> RequestView {
        let request = &record.request;
        let needs_approval = self
            .shares
            .get(share)
            .is_some_and(ShareRecord::needs_approval);
        let is_subscribed = !needs_approval && request.state != RequestState::Withdrawn;
        let is_granted = is_subscribed || request.state == RequestState::Approved;
        RequestView {
            share: share.to_string(),
            node: node.to_string(),
            state: if is_subscribed {
                "subscribed"
            } else {
                request.state.as_str()
            },
            obstacle: self.obstacle(share, node, record).filter(|_| is_granted),
            purpose: request.purpose.clone(),
            approved_for: record.approved_for.clone(),
            reason: stored_text::request_reason(actor.voice, &request.reason),
            place: request
                .place
                .as_ref()
                .filter(|_| self.represents(actor, node))
                .map(Name::to_string),
            changed_at: record.changed_at,
            version: self.request_version(share, node),
            may_decide: needs_approval && self.acts_for(actor, &share.source),
            may_change: self.acts_for(actor, node),
        }
    }

    /// Why the node would get nothing of the share, even with an approval.
    fn obstacle(
        &self,
        share: &ShareId,
        node: &Name,
        record: &RequestRecord,
    ) -> Option<&'static str> {
        let membership = |name: &Name| self.nodes.get(name).and_then(NodeRecord::membership);
        let Some(published) = self
            .shares
            .get(share)
            .filter(|one| one.withdrawn_at.is_none())
        else {
            return Some("share withdrawn");
        };
        let has_destination = self.nodes.get(node).is_some_and(|asker| {
            let places = asker.places_for(published.listing.of);
            asker.wants.iter().any(|want| want.from.matches(share))
                || record
                    .request
                    .place
                    .as_ref()
                    .is_some_and(|place| places.contains(&place))
        });
        match membership(node) {
            None | Some(Membership::Removed) => Some("node has not joined"),
            Some(Membership::Disabled) => Some("node disabled"),
            _ if membership(&share.source) == Some(Membership::Disabled) => {
                Some("producer disabled")
            }
            _ if !has_destination => Some("node does not subscribe"),
            _ => None,
        }
    }

    /// How many requests await a decision by the actor's organisation.
    pub(crate) fn waiting_requests(&self, actor: &Actor) -> usize {
        let waiting = self.all_requests().filter(|(share, _, record)| {
            record.request.state == RequestState::Awaiting
                && self.represents(actor, &share.source)
                && self
                    .shares
                    .get(share)
                    .is_some_and(ShareRecord::needs_approval)
        });
        waiting.count()
    }

    /// An organisation sees the rights to its own shares, whether they name the share or a group that it is in.
    pub(super) fn shows_right(&self, actor: &Actor, right: &RequestRight) -> bool {
        match &right.shares {
            RightSubject::One(share) => self.represents(actor, &share.source),
            RightSubject::Group(_) if actor.sees_network() => true,
            group => self.shares.iter().any(|(id, share)| {
                self.represents(actor, &id.source)
                    && share.needs_approval()
                    && RightSubject::covering(id, &share.groups).contains(group)
            }),
        }
    }

    pub(crate) fn right_views(&self, actor: &Actor) -> Vec<RightView> {
        let views = self
            .rights
            .iter()
            .filter(|right| self.shows_right(actor, right))
            .map(|right| RightView {
                shares: right.shares.to_string(),
                nodes: right.nodes.to_string(),
                may_change: match &right.shares {
                    RightSubject::One(share) => self.acts_for(actor, &share.source),
                    RightSubject::Group(_) => actor.is_network_admin(),
                },
            });
        views.collect()
    }
}

fn all_text(
    Entry {
        share,
        organisation,
        listing,
        ..
    }: &Entry,
) -> String {
    let (about, mut text) = (
        &listing.about,
        vec![share.to_string(), organisation.clone()],
    );
    text.extend(
        [about.title.clone(), about.description.clone()]
            .into_iter()
            .chain(about.category.as_ref().map(Category::to_string)),
    );
    text.extend(
        about
            .metadata
            .iter()
            .flat_map(|(name, value)| [name, value])
            .chain(&listing.patterns)
            .cloned(),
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
    pub(super) async fn catalogue_for_node(
        &self,
        node: Option<&Name>,
        search: &Search,
    ) -> Result<Catalogue> {
        let (register, mut bytes) = (self.register(), 0);
        let visible = register.shares.iter().filter(|(id, share)| {
            share.withdrawn_at.is_none()
                && (!share.needs_approval()
                    || node.is_some_and(|node| register.may_request(node, id)))
        });
        let (mut page, found) = (
            Catalogue {
                entries: Vec::new(),
                more: false,
            },
            Vec::from_iter(register.found(visible, search).take(501)),
        );
        for mut entry in found {
            page.more = bytes > MAX_PAGE_BYTES || page.entries.len() == 500;
            if page.more {
                break;
            }
            if let Some(node) = node
                && let Some(record) = register.request(&entry.share, node)
            {
                entry.request = Some(record.request.clone());
                entry.history = self.request_history(&entry.share, node).await?;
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
            List::Nodes => json!(register.member_views(&admin, Utc::now())),
            List::Shares => json!(
                register
                    .catalogue(&admin, &Search::default(), usize::MAX)
                    .entries
            ),
            List::Categories => json!(register.branches(&admin)),
            List::Requests => json!(register.request_views(&admin, None)),
            List::Rights => json!(register.right_views(&admin)),
            List::Routes => {
                let tables = register.route_tables(&admin).into_iter();
                tables
                    .map(|table| json!({ "name": table.name, "csv": table.csv }))
                    .collect()
            }
            List::RouteVersions => json!(self.earlier_routes(&admin).await?),
            List::Audit => json!(self.audit(&admin, &AuditSearch::default(), 1000).await?),
        };
        Ok(serde_json::from_value(rows)?)
    }
}

//! The pages of the catalogue and the directory.

use askama::Template;
use axum::{extract::Path, response::Response};
use serde_json::json;
use towpath_node::api::{Answer, Query};
use towpath_wire::trust::{Access, Catalogue, Event};

use super::{show, view::View};
use crate::{
    console::api::directory::{self as api, AuditQuery, CatalogueQuery, OfShare},
    directory::{
        Branch, EarlierRoutes, MemberView, RequestView, RightView, RouteTable, ShareView,
        Suggestions,
    },
};

const AUDIT_PAGE: usize = 50;

fn suggestions(v: &View) -> Suggestions {
    v.caller
        .monitor
        .directory
        .register()
        .suggestions(&v.caller.actor())
}

#[derive(Template)]
#[template(path = "catalogue.html")]
struct Search<'a> {
    v: &'a View,
    q: CatalogueQuery,
    found: Catalogue,
    branches: Vec<Branch>,
}

impl Search<'_> {
    /// What the form that moves a category starts with.
    fn moving(&self, branch: &Branch) -> String {
        json!({ "category": branch.category, "to": branch.category }).to_string()
    }

    /// The same search in another category, from its first page.
    fn in_category(&self, category: &str) -> String {
        let q = &self.q;
        let fields = [
            ("text", &*q.text),
            ("node", &q.node),
            ("since", &q.since),
            ("until", &q.until),
            ("category", category),
        ];
        let filled = Vec::from_iter(fields.into_iter().filter(|(_, value)| !value.is_empty()));
        format!(
            "?{}",
            serde_urlencoded::to_string(filled).unwrap_or_default()
        )
    }
}

pub(super) async fn catalogue(v: View, asked: Answer<Query<CatalogueQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let found = api::catalogue(v.caller(), Query(q.clone())).await?.0;
        Ok(Search {
            v: &v,
            q,
            found,
            branches: api::categories(v.caller()).await.0,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "share.html")]
struct Share<'a> {
    v: &'a View,
    share: ShareView,
    requests: Vec<RequestView>,
    events: Vec<Event>,
    branches: Vec<Branch>,
    names: Suggestions,
}

impl Share<'_> {
    /// What the edit form starts with.
    fn filling(&self) -> String {
        let about = &self.share.entry.listing.about;
        let metadata = Vec::from_iter(
            about
                .metadata
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        )
        .join("\n");
        let category = about
            .category
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let values = json!({
            "title": about.title,
            "description": about.description,
            "category": category,
            "metadata": metadata,
            "groups": self.share.groups,
            "seen": self.share.version,
        });
        values.to_string()
    }
}

pub(super) async fn share(v: View, Path(id): Path<String>) -> Response {
    show(&v, async {
        Ok(Share {
            v: &v,
            share: api::share(v.caller(), Path(id.clone())).await?.0,
            requests: api::requests(v.caller(), Query(OfShare { share: id.clone() }))
                .await?
                .0,
            events: api::audit(
                v.caller(),
                Query(AuditQuery {
                    share: id,
                    ..AuditQuery::default()
                }),
            )
            .await?
            .0,
            branches: api::categories(v.caller()).await.0,
            names: suggestions(&v),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "requests.html")]
struct Requests<'a> {
    v: &'a View,
    requests: Vec<RequestView>,
    names: Suggestions,
}

pub(super) async fn requests(v: View) -> Response {
    show(&v, async {
        let requests = api::requests(v.caller(), Query(OfShare::default()))
            .await?
            .0;
        Ok(Requests {
            v: &v,
            requests,
            names: suggestions(&v),
        })
    })
    .await
}

impl RequestView {
    fn filling(&self) -> String {
        let Self {
            share,
            node,
            purpose,
            place,
            version,
            ..
        } = self;
        json!({ "share": share, "node": node, "purpose": purpose, "place": place, "seen": version })
            .to_string()
    }

    /// The API's body for a change that needs no more than this request.
    fn body(&self, action: &str) -> String {
        json!({ "do": action, "share": self.share, "node": self.node, "seen": self.version })
            .to_string()
    }

    /// A phrase with this request's `{share}` and `{node}`.
    fn say(&self, phrase: &str, v: &View) -> String {
        v.voice
            .fill(phrase, &[("share", &self.share), ("node", &self.node)])
    }
}

#[derive(Template)]
#[template(path = "members.html")]
struct Members<'a> {
    v: &'a View,
    members: Vec<MemberView>,
    names: Suggestions,
}

impl MemberView {
    fn filling(&self) -> String {
        let Self {
            node,
            organisation,
            contact,
            groups,
            version,
            ..
        } = self;
        json!({ "node": node, "organisation": organisation, "contact": contact, "groups": groups, "seen": version })
            .to_string()
    }

    fn body(&self, action: &str) -> String {
        json!({ "do": action, "node": self.node }).to_string()
    }

    fn has_joined(&self) -> bool {
        matches!(self.state, "active" | "disabled")
    }
}

pub(super) async fn members(v: View) -> Response {
    show(&v, async {
        Ok(Members {
            v: &v,
            members: api::members(v.caller()).await.0,
            names: suggestions(&v),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "rights.html")]
struct Rights<'a> {
    v: &'a View,
    rights: Vec<RightView>,
    names: Suggestions,
}

impl RightView {
    /// A phrase with this right's `{shares}` and `{nodes}`.
    fn say(&self, phrase: &str, v: &View) -> String {
        v.voice
            .fill(phrase, &[("shares", &self.shares), ("nodes", &self.nodes)])
    }
}

pub(super) async fn rights(v: View) -> Response {
    show(&v, async {
        Ok(Rights {
            v: &v,
            rights: api::rights(v.caller()).await.0,
            names: suggestions(&v),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "routes.html")]
struct Routes<'a> {
    v: &'a View,
    tables: Vec<RouteTable>,
    earlier: Vec<EarlierRoutes>,
    senders: Vec<String>,
}

impl Routes<'_> {
    fn blank(&self) -> String {
        let csv = "type,sender,origin,carrier,flight,stop1,stop2,final,to,fixed,note\n";
        json!({ "csv": csv, "seen": "none" }).to_string()
    }

    fn filling(&self, table: &RouteTable) -> String {
        json!({ "name": table.name, "csv": table.csv, "seen": table.version }).to_string()
    }

    /// The API's body that brings back an earlier version.
    fn restoring(&self, earlier: &EarlierRoutes) -> String {
        let present = self.tables.iter().find(|table| table.name == earlier.name);
        let seen = present.map_or("none", |table| &table.version);
        json!({ "do": "restore-routes", "name": earlier.name, "version": earlier.version, "seen": seen })
            .to_string()
    }

    /// A phrase with the `{name}` and the `{time}` of an earlier version.
    fn say(&self, phrase: &str, earlier: &EarlierRoutes) -> String {
        self.v.voice.fill(
            phrase,
            &[
                ("name", &earlier.name),
                ("time", &self.v.time(&earlier.replaced_at)),
            ],
        )
    }
}

pub(super) async fn routes(v: View) -> Response {
    let directory = &v.caller.monitor.directory;
    let reader = v.caller.actor();
    show(&v, async {
        let members = api::members(v.caller()).await.0;
        Ok(Routes {
            v: &v,
            tables: directory.register().route_tables(&reader),
            earlier: directory.earlier_routes(&reader).await?,
            senders: members
                .into_iter()
                .flat_map(|member| member.addresses)
                .collect(),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit<'a> {
    v: &'a View,
    q: AuditQuery,
    events: Vec<Event>,
    /// Where the next page starts, if there is one.
    older: Option<i64>,
    names: Suggestions,
}

pub(super) async fn audit(v: View, asked: Answer<Query<AuditQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let one_more = AuditQuery {
            limit: Some(AUDIT_PAGE as u32 + 1),
            ..q.clone()
        };
        let mut events = api::audit(v.caller(), Query(one_more)).await?.0;
        let older = (events.len() > AUDIT_PAGE).then(|| events[AUDIT_PAGE - 1].id);
        events.truncate(AUDIT_PAGE);
        Ok(Audit {
            v: &v,
            q,
            events,
            older,
            names: suggestions(&v),
        })
    })
    .await
}

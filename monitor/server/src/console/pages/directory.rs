//! The pages of the catalogue and the directory.

use std::collections::BTreeMap;

use askama::Template;
use axum::{extract::Path, response::Response};
use serde_json::json;
use towpath_node::api::{Answer, Query};
use towpath_wire::trust::{Access, Catalogue, Event};

use super::{show, view::View};
use crate::{
    console::api::directory::{self as api, AuditQuery, CatalogueQuery, OfShare},
    directory::{Branch, MemberView, RequestView, RightView, ShareView},
};

#[derive(Template)]
#[template(path = "catalogue.html")]
struct Search<'a> {
    v: &'a View,
    q: CatalogueQuery,
    found: Catalogue,
    branches: Vec<Branch>,
}

pub(super) async fn catalogue(v: View, asked: Answer<Query<CatalogueQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let found = api::catalogue(v.caller(), Query(q.clone())).await?.0;
        Ok(Search { v: &v, q, found, branches: api::categories(v.caller()).await.0 })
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
}

impl Share<'_> {
    /// What the edit form starts with.
    fn filling(&self) -> String {
        let about = &self.share.entry.listing.about;
        let metadata =
            Vec::from_iter(about.metadata.iter().map(|(name, value)| format!("{name}={value}"))).join("\n");
        let category = about.category.as_ref().map(ToString::to_string).unwrap_or_default();
        json!({ "title": about.title, "description": about.description, "category": category, "metadata": metadata, "groups": self.share.groups })
            .to_string()
    }
}

pub(super) async fn share(v: View, Path(id): Path<String>) -> Response {
    show(&v, async {
        Ok(Share {
            v: &v,
            share: api::share(v.caller(), Path(id.clone())).await?.0,
            requests: api::requests(v.caller(), Query(OfShare { share: id.clone() })).await?.0,
            events: api::audit(v.caller(), Query(AuditQuery { share: id, ..AuditQuery::default() })).await?.0,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "requests.html")]
struct Requests<'a> {
    v: &'a View,
    requests: Vec<RequestView>,
}

pub(super) async fn requests(v: View) -> Response {
    show(&v, async {
        Ok(Requests { v: &v, requests: api::requests(v.caller(), Query(OfShare::default())).await?.0 })
    })
    .await
}

impl RequestView {
    fn filling(&self) -> String {
        json!({ "share": self.share, "node": self.node, "purpose": self.purpose, "place": self.place.as_deref().unwrap_or_default() }).to_string()
    }
}

#[derive(Template)]
#[template(path = "members.html")]
struct Members<'a> {
    v: &'a View,
    members: Vec<MemberView>,
}

impl MemberView {
    fn filling(&self) -> String {
        json!({ "node": self.node, "organisation": self.organisation, "contact": self.contact, "groups": self.groups }).to_string()
    }
}

pub(super) async fn members(v: View) -> Response {
    show(&v, async { Ok(Members { v: &v, members: api::members(v.caller()).await.0 }) }).await
}

#[derive(Template)]
#[template(path = "rights.html")]
struct Rights<'a> {
    v: &'a View,
    rights: Vec<RightView>,
}

pub(super) async fn rights(v: View) -> Response {
    show(&v, async { Ok(Rights { v: &v, rights: api::rights(v.caller()).await.0 }) }).await
}

#[derive(Template)]
#[template(path = "routes.html")]
struct Routes<'a> {
    v: &'a View,
    tables: BTreeMap<String, String>,
}

impl Routes<'_> {
    fn filling(&self, name: &str) -> String {
        let csv = self
            .tables
            .get(name)
            .map_or("type,sender,origin,carrier,flight,stop1,stop2,final,to,fixed,note\n", String::as_str);
        json!({ "name": name, "csv": csv }).to_string()
    }
}

pub(super) async fn routes(v: View) -> Response {
    show(&v, async { Ok(Routes { v: &v, tables: api::routes(v.caller()).await.0 }) }).await
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit<'a> {
    v: &'a View,
    q: AuditQuery,
    events: Vec<Event>,
}

pub(super) async fn audit(v: View, asked: Answer<Query<AuditQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        Ok(Audit { v: &v, events: api::audit(v.caller(), Query(q.clone())).await?.0, q })
    })
    .await
}

//! The pages of the catalogue and the directory.

use askama::Template;
use axum::{extract::Path, response::Response};
use serde_json::json;
use towpath_node::api::{Answer, Query};
use towpath_wire::trust::{Access, Catalogue, Event};

use super::{context::PageContext, render_or_error};
use crate::{
    console::api::directory::{self as api, AuditQuery, CatalogueQuery, ShareFilter},
    directory::{
        Branch, EarlierRoutes, MemberView, RequestView, RightView, RouteTable, ShareView,
        Suggestions,
    },
};

const AUDIT_PAGE_SIZE: usize = 50;

fn suggestions(ctx: &PageContext) -> Suggestions {
    ctx.caller
        .monitor
        .directory
        .register()
        .suggestions(&ctx.caller.actor())
}

#[derive(Template)]
#[template(path = "catalogue.html")]
struct CataloguePage<'a> {
    ctx: &'a PageContext,
    query: CatalogueQuery,
    found: Catalogue,
    branches: Vec<Branch>,
}

impl CataloguePage<'_> {
    /// What the form that moves a category starts with.
    fn move_form_values(&self, branch: &Branch) -> String {
        json!({ "category": branch.category, "to": branch.category }).to_string()
    }

    /// The same search in another category, from its first page.
    fn category_link(&self, category: &str) -> String {
        let query = &self.query;
        let fields = [
            ("text", &*query.text),
            ("node", &query.node),
            ("since", &query.since),
            ("until", &query.until),
            ("category", category),
        ];
        let filled = Vec::from_iter(fields.into_iter().filter(|(_, value)| !value.is_empty()));
        format!(
            "?{}",
            serde_urlencoded::to_string(filled).unwrap_or_default()
        )
    }
}

pub(super) async fn catalogue(ctx: PageContext, query: Answer<Query<CatalogueQuery>>) -> Response {
    render_or_error(&ctx, async {
        let Query(query) = query?;
        let found = api::catalogue(ctx.caller(), Query(query.clone())).await?.0;
        Ok(CataloguePage {
            ctx: &ctx,
            query,
            found,
            branches: api::categories(ctx.caller()).await.0,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "share.html")]
struct SharePage<'a> {
    ctx: &'a PageContext,
    share: ShareView,
    requests: Vec<RequestView>,
    events: Vec<Event>,
    branches: Vec<Branch>,
    names: Suggestions,
}

impl SharePage<'_> {
    /// What the edit form starts with.
    fn form_values(&self) -> String {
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

pub(super) async fn share(ctx: PageContext, Path(id): Path<String>) -> Response {
    render_or_error(&ctx, async {
        Ok(SharePage {
            ctx: &ctx,
            share: api::share(ctx.caller(), Path(id.clone())).await?.0,
            requests: api::requests(ctx.caller(), Query(ShareFilter { share: id.clone() }))
                .await?
                .0,
            events: api::audit(
                ctx.caller(),
                Query(AuditQuery {
                    share: id,
                    ..AuditQuery::default()
                }),
            )
            .await?
            .0,
            branches: api::categories(ctx.caller()).await.0,
            names: suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "requests.html")]
struct RequestsPage<'a> {
    ctx: &'a PageContext,
    requests: Vec<RequestView>,
    names: Suggestions,
}

pub(super) async fn requests(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        let requests = api::requests(ctx.caller(), Query(ShareFilter::default()))
            .await?
            .0;
        Ok(RequestsPage {
            ctx: &ctx,
            requests,
            names: suggestions(&ctx),
        })
    })
    .await
}

impl RequestView {
    fn form_values(&self) -> String {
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
    fn say(&self, phrase: &str, ctx: &PageContext) -> String {
        ctx.voice
            .fill(phrase, &[("share", &self.share), ("node", &self.node)])
    }
}

#[derive(Template)]
#[template(path = "members.html")]
struct MembersPage<'a> {
    ctx: &'a PageContext,
    members: Vec<MemberView>,
    names: Suggestions,
}

impl MemberView {
    fn form_values(&self) -> String {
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

pub(super) async fn members(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        Ok(MembersPage {
            ctx: &ctx,
            members: api::members(ctx.caller()).await.0,
            names: suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "rights.html")]
struct RightsPage<'a> {
    ctx: &'a PageContext,
    rights: Vec<RightView>,
    names: Suggestions,
}

impl RightView {
    /// A phrase with this right's `{shares}` and `{nodes}`.
    fn say(&self, phrase: &str, ctx: &PageContext) -> String {
        ctx.voice
            .fill(phrase, &[("shares", &self.shares), ("nodes", &self.nodes)])
    }
}

pub(super) async fn rights(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        Ok(RightsPage {
            ctx: &ctx,
            rights: api::rights(ctx.caller()).await.0,
            names: suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "routes.html")]
struct RoutesPage<'a> {
    ctx: &'a PageContext,
    tables: Vec<RouteTable>,
    earlier: Vec<EarlierRoutes>,
    senders: Vec<String>,
}

impl RoutesPage<'_> {
    fn blank_form_values(&self) -> String {
        let csv = "type,sender,origin,carrier,flight,stop1,stop2,final,to,fixed,note\n";
        json!({ "csv": csv, "seen": "none" }).to_string()
    }

    fn form_values(&self, table: &RouteTable) -> String {
        json!({ "name": table.name, "csv": table.csv, "seen": table.version }).to_string()
    }

    /// The API's body that brings back an earlier version.
    fn restore_body(&self, earlier: &EarlierRoutes) -> String {
        let present = self.tables.iter().find(|table| table.name == earlier.name);
        let seen = present.map_or("none", |table| &table.version);
        json!({ "do": "restore-routes", "name": earlier.name, "version": earlier.version, "seen": seen })
            .to_string()
    }

    /// A phrase with the `{name}` and the `{time}` of an earlier version.
    fn say(&self, phrase: &str, earlier: &EarlierRoutes) -> String {
        self.ctx.voice.fill(
            phrase,
            &[
                ("name", &earlier.name),
                ("time", &self.ctx.time(&earlier.replaced_at)),
            ],
        )
    }
}

pub(super) async fn routes(ctx: PageContext) -> Response {
    let directory = &ctx.caller.monitor.directory;
    let reader = ctx.caller.actor();
    render_or_error(&ctx, async {
        let members = api::members(ctx.caller()).await.0;
        Ok(RoutesPage {
            ctx: &ctx,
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
struct AuditPage<'a> {
    ctx: &'a PageContext,
    query: AuditQuery,
    events: Vec<Event>,
    /// Where the next page starts, if there is one.
    older: Option<i64>,
    names: Suggestions,
}

pub(super) async fn audit(ctx: PageContext, query: Answer<Query<AuditQuery>>) -> Response {
    render_or_error(&ctx, async {
        let Query(query) = query?;
        let one_more = AuditQuery {
            limit: Some(AUDIT_PAGE_SIZE as u32 + 1),
            ..query.clone()
        };
        let mut events = api::audit(ctx.caller(), Query(one_more)).await?.0;
        let older = (events.len() > AUDIT_PAGE_SIZE).then(|| events[AUDIT_PAGE_SIZE - 1].id);
        events.truncate(AUDIT_PAGE_SIZE);
        Ok(AuditPage {
            ctx: &ctx,
            query,
            events,
            older,
            names: suggestions(&ctx),
        })
    })
    .await
}

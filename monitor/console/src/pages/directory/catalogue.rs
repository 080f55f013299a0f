//! The catalogue of shares, and the page of one share with its requests and its history.

use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use serde_json::json;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_registry::{CategoryView, NameSuggestions, RequestView, ShareView};
use towpath_wire::trust::{AuditEvent, CatalogueResults, ShareAccess};

use super::request_row;
use super::suggestions::directory_suggestions;
use crate::api::directory as api;
use crate::api::directory::{AuditQuery, CatalogueQuery, ShareFilter};
use crate::pages::context::PageContext;
use crate::pages::render::render_or_error;

#[derive(Template)]
#[template(path = "catalogue.html")]
struct CataloguePage<'a> {
    ctx: &'a PageContext,
    query: CatalogueQuery,
    found: CatalogueResults,
    branches: Vec<CategoryView>,
}

impl CataloguePage<'_> {
    /// Returns the JSON with which the dialog that moves a category is filled.
    fn move_form_values(&self, branch: &CategoryView) -> String {
        json!({ "category": branch.category, "to": branch.category }).to_string()
    }

    /// Returns the query for the same search in another category, from its first page.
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

pub(in crate::pages) async fn catalogue(
    ctx: PageContext,
    query: ApiResult<QueryParameters<CatalogueQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let found = api::catalogue(ctx.caller(), QueryParameters(query.clone()))
            .await?
            .0;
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
    events: Vec<AuditEvent>,
    branches: Vec<CategoryView>,
    names: NameSuggestions,
}

impl SharePage<'_> {
    /// Returns the JSON with which the share's edit dialog is filled.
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

pub(in crate::pages) async fn share(ctx: PageContext, Path(id): Path<String>) -> Response {
    render_or_error(&ctx, async {
        let Json(share) = api::share(ctx.caller(), Path(id.clone())).await?;
        let of_share = ShareFilter { share: id.clone() };
        let Json(requests) = api::requests(ctx.caller(), QueryParameters(of_share)).await?;
        let history = AuditQuery {
            share: id,
            ..AuditQuery::default()
        };
        let Json(events) = api::audit(ctx.caller(), QueryParameters(history)).await?;
        let Json(branches) = api::categories(ctx.caller()).await;
        Ok(SharePage {
            ctx: &ctx,
            share,
            requests,
            events,
            branches,
            names: directory_suggestions(&ctx),
        })
    })
    .await
}

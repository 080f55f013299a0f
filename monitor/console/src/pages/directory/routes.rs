//! The page of the route tables for letters, on which they are edited, tried and restored.

use askama::Template;
use axum::response::Response;
use serde_json::json;
use towpath_registry::{RouteTableVersion, RouteTableView};

use crate::api::directory as api;
use crate::pages::context::PageContext;
use crate::pages::render::render_or_error;

pub(in crate::pages) async fn routes(ctx: PageContext) -> Response {
    let registry = &ctx.caller.services.registry;
    let actor = ctx.caller.actor();
    render_or_error(&ctx, async {
        let members = api::members(ctx.caller()).await.0;
        Ok(RoutesPage {
            ctx: &ctx,
            tables: registry.snapshot().route_tables(&actor),
            earlier: registry.route_table_versions(&actor).await?,
            senders: members
                .into_iter()
                .flat_map(|member| member.addresses)
                .collect(),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "routes.html")]
struct RoutesPage<'a> {
    ctx: &'a PageContext,
    tables: Vec<RouteTableView>,
    earlier: Vec<RouteTableVersion>,
    /// The addresses that are suggested as the sender of a message to try.
    senders: Vec<String>,
}

impl RoutesPage<'_> {
    /// Returns the JSON with which the dialog for a new table is filled.
    fn blank_form_values(&self) -> String {
        let csv = "type,sender,origin,carrier,flight,stop1,stop2,final,to,fixed,note\n";
        json!({ "csv": csv, "seen": "none" }).to_string()
    }

    /// Returns the JSON with which a table's edit dialog is filled.
    fn form_values(&self, table: &RouteTableView) -> String {
        json!({ "name": table.name, "csv": table.csv, "seen": table.version }).to_string()
    }

    /// Returns the API's body that brings back an earlier version.
    fn restore_body(&self, earlier: &RouteTableVersion) -> String {
        let present = self.tables.iter().find(|table| table.name == earlier.name);
        let seen = present.map_or("none", |table| &table.version);
        json!({ "do": "restore-routes", "name": earlier.name, "version": earlier.version, "seen": seen })
            .to_string()
    }

    /// Translates a phrase, and fills in the `{name}` and the `{time}` of an earlier version.
    fn say(&self, phrase: &str, earlier: &RouteTableVersion) -> String {
        self.ctx.locale.fill(
            phrase,
            &[
                ("name", &earlier.name),
                ("time", &self.ctx.time(&earlier.replaced_at)),
            ],
        )
    }
}

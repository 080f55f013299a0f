//! Puts handlers under `/api/v1`, together with the OpenAPI document that describes them.

use axum::extract::FromRequestParts;
use axum::routing::{any, get};
use axum::{Json, Router};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Info, OpenApi, Paths};
use utoipa_axum::router::OpenApiRouter;

use super::error::ApiError;
use super::tokens::{AnyTokenHolder, Authenticator, Authenticators};

const ERROR_FORMAT: &str = "A request that fails is answered with 4xx or 5xx and {\"error\": \"why\"}. \
                            If one field of the request is at fault, \"field\" names it.";

/// Routes `handlers` and their document. Only a request from which `Caller` can be extracted may read
/// the document, or learn that a route does not exist.
pub fn with_openapi<S, Caller>(title: &str, handlers: OpenApiRouter<S>) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
    Caller: FromRequestParts<S> + Send + 'static,
{
    let document = OpenApi::new(Info::new(title, env!("CARGO_PKG_VERSION")), Paths::new());
    let api = OpenApiRouter::with_openapi(document).nest("/api/v1", handlers);
    let (routes, mut document) = api.split_for_parts();
    document.info.description = Some(ERROR_FORMAT.into());
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", scheme);

    let unknown_route =
        async |_: Caller| ApiError::not_found("such route; see /api/v1/openapi.json");
    routes
        .route(
            "/api/v1/openapi.json",
            get(async move |_: Caller| Json(document)),
        )
        .route("/api/{*rest}", any(unknown_route))
}

/// The handlers of all roles of a node, which are served as one API.
#[derive(Clone, Default)]
pub(crate) struct NodeApi {
    handlers: OpenApiRouter<Authenticators>,
    authenticators: Authenticators,
}

impl NodeApi {
    pub(crate) fn add(&mut self, handlers: OpenApiRouter<Authenticators>, admits: Authenticator) {
        self.handlers = std::mem::take(&mut self.handlers).merge(handlers);
        self.authenticators.0.push(admits);
    }

    pub(crate) fn into_routes(self) -> Router {
        if self.authenticators.0.is_empty() {
            return Router::new();
        }
        with_openapi::<_, AnyTokenHolder>("Towpath node", self.handlers)
            .with_state(self.authenticators)
    }
}

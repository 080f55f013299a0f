//! What the HTTP APIs have in common.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use towpath_config::SecretText;
use towpath_wire::{Cause, Hash, command::CommandReply};
use utoipa::openapi::{
    Info, OpenApi, Paths,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::router::OpenApiRouter;

pub use crate::upload::{Upload, refuse_conditions};

/// Why a node does not do what it was asked.
#[derive(Debug, Clone)]
pub struct ApiError {
    pub status: StatusCode,
    pub cause: Cause,
    /// The field of the request that is at fault. The console shows the refusal beside it.
    pub field: Option<String>,
}

pub type ApiResult<T> = Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, why: impl Into<Cause>) -> Self {
        Self {
            status,
            cause: why.into(),
            field: None,
        }
    }

    pub fn bad_request(why: impl Into<Cause>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    #[must_use]
    pub fn in_field(self, field: impl Into<String>) -> Self {
        Self {
            field: Some(field.into()),
            ..self
        }
    }

    pub fn not_found(what: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, Cause::of(&error.into()))
    }
}

impl From<ApiError> for CommandReply {
    fn from(
        ApiError {
            status, cause: why, ..
        }: ApiError,
    ) -> Self {
        if status.is_client_error() {
            Self::UsageError(why)
        } else {
            Self::Failed(why)
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let mut body = json!({ "error": self.cause });
        if let Some(field) = &self.field {
            body["field"] = field.as_str().into();
        }
        // A layer that knows the caller's language can say a cause with a code in that.
        let translatable = self.cause.coded().map(|_| Extension(self.clone()));
        (self.status, challenge, translatable, Json(body)).into_response()
    }
}

/// A query string. A field that a form left empty counts as absent.
pub struct QueryParameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryParameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let pairs = parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.ends_with('='));
        let read = axum::extract::Query::try_from_uri(&parse_parameter(&format!(
            "/?{}",
            Vec::from_iter(pairs).join("&")
        ))?);
        read.map(|query| Self(query.0))
            .map_err(|error| ApiError::bad_request(error.body_text()))
    }
}

pub fn parse_parameter<T: FromStr<Err: Display>>(text: &str) -> ApiResult<T> {
    text.trim()
        .parse()
        .map_err(|why: T::Err| ApiError::bad_request(Cause::from_display(&why)))
}

pub fn parse_optional_parameter<T: FromStr<Err: Display>>(text: &str) -> ApiResult<Option<T>> {
    (!text.trim().is_empty())
        .then(|| parse_parameter(text))
        .transpose()
}

/// The token in `Authorization: Bearer`.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

/// Whether the caller has sent this token.
pub fn has_token(headers: &HeaderMap, token: &SecretText) -> bool {
    // How long it takes to compare hashes says nothing about a token.
    bearer_token(headers)
        .is_some_and(|given| Hash::of(given.as_bytes()) == Hash::of(token.reveal().as_bytes()))
}

type Keeper = Arc<dyn Fn(&HeaderMap) -> bool + Send + Sync>;

/// What the roles serve as one API, and how each tells its callers.
#[derive(Clone, Default)]
pub(crate) struct Api {
    handlers: OpenApiRouter<Authenticators>,
    keepers: Authenticators,
}

#[derive(Clone, Default)]
pub struct Authenticators(Vec<Keeper>);

/// A caller that has the token of any share or mailbox.
struct Known;

impl FromRequestParts<Authenticators> for Known {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        Authenticators(keepers): &Authenticators,
    ) -> ApiResult<Self> {
        let why = "send the token of a share or a mailbox as Authorization: Bearer";
        let known = keepers
            .iter()
            .any(|knows| knows(&parts.headers))
            .then_some(Self);
        known.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, why))
    }
}

impl Api {
    pub(crate) fn add(&mut self, handlers: OpenApiRouter<Authenticators>, keeper: Keeper) {
        self.handlers = std::mem::take(&mut self.handlers).merge(handlers);
        self.keepers.0.push(keeper);
    }

    pub(crate) fn routes(self) -> Router {
        match self.keepers.0.is_empty() {
            true => Router::new(),
            false => {
                with_openapi::<_, Known>("Towpath node", self.handlers).with_state(self.keepers)
            }
        }
    }
}

/// Puts the handlers under `/api/v1`, with an OpenAPI document for those who are admitted as a `Caller`.
pub fn with_openapi<S, Caller>(title: &str, handlers: OpenApiRouter<S>) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
    Caller: FromRequestParts<S> + Send + 'static,
{
    let document = OpenApi::new(Info::new(title, env!("CARGO_PKG_VERSION")), Paths::new());
    let (routes, mut document) = OpenApiRouter::with_openapi(document)
        .nest("/api/v1", handlers)
        .split_for_parts();
    let failures = "A request that fails is answered with 4xx or 5xx and {\"error\": \"why\"}. \
                    If one field of the request is at fault, \"field\" names it.";
    document.info.description = Some(failures.into());
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", scheme);
    routes
        .route(
            "/api/v1/openapi.json",
            get(async move |_: Caller| Json(document)),
        )
        .route(
            "/api/{*rest}",
            any(async |_: Caller| ApiError::not_found("such route; see /api/v1/openapi.json")),
        )
}

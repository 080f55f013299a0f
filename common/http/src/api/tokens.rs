//! Recognises callers by their bearer tokens.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use towpath_config::SecretText;
use towpath_wire::Hash;

use super::error::{ApiError, ApiResult};

/// The token in `Authorization: Bearer`.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

/// Whether the caller has sent this token.
pub fn has_token(headers: &HeaderMap, token: &SecretText) -> bool {
    // Hashes are compared, since the time that this takes says nothing about the token.
    let expected = Hash::of(token.reveal().as_bytes());
    bearer_token(headers).is_some_and(|given| Hash::of(given.as_bytes()) == expected)
}

/// Tells whether a request has one of a role's tokens.
pub(crate) type Authenticator = Arc<dyn Fn(&HeaderMap) -> bool + Send + Sync>;

/// The state of the node's API: one authenticator for each role that has mounted handlers.
#[derive(Clone, Default)]
pub struct Authenticators(pub(super) Vec<Authenticator>);

/// Extracting this admits a caller that has the token of any share or mailbox.
pub(super) struct AnyTokenHolder;

impl FromRequestParts<Authenticators> for AnyTokenHolder {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, roles: &Authenticators) -> ApiResult<Self> {
        if roles.0.iter().any(|admits| admits(&parts.headers)) {
            return Ok(Self);
        }
        let why = "send the token of a share or a mailbox as Authorization: Bearer";
        Err(ApiError::new(StatusCode::UNAUTHORIZED, why))
    }
}

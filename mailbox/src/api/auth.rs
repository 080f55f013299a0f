//! Authenticates a request to the HTTP API. The bearer token also selects the mailbox.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use towpath_http::api::{ApiError, ApiResult, has_token};

use crate::mailbox::{Mailbox, Mailboxes};

/// Extracts the mailbox whose token the request has, or refuses the request with 401.
pub(super) struct AuthorizedMailbox(pub(super) Arc<Mailbox>);

impl FromRequestParts<Mailboxes> for AuthorizedMailbox {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, mailboxes: &Mailboxes) -> ApiResult<Self> {
        match mailbox_for_token(mailboxes, &parts.headers) {
            Some(mailbox) => Ok(Self(mailbox)),
            None => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "send a mailbox's token as Authorization: Bearer",
            )),
        }
    }
}

pub(super) fn mailbox_for_token(
    mailboxes: &Mailboxes,
    headers: &HeaderMap,
) -> Option<Arc<Mailbox>> {
    mailboxes.members().into_iter().find(|mailbox| {
        let token = mailbox.context.config.token.as_ref();
        token.is_some_and(|token| has_token(headers, token))
    })
}

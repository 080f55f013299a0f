//! Parses the parameters of a request, and turns a bad one into status 400.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use towpath_wire::Cause;

use super::error::{ApiError, ApiResult};

/// Extracts the query string. A field that a form has left empty counts as absent.
pub struct QueryParameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryParameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let filled = Vec::from_iter(pairs.filter(|pair| !pair.ends_with('=')));
        let uri = parse_parameter(&format!("/?{}", filled.join("&")))?;
        match Query::try_from_uri(&uri) {
            Ok(Query(parameters)) => Ok(Self(parameters)),
            Err(error) => Err(ApiError::bad_request(error.body_text())),
        }
    }
}

/// Parses a parameter, without the white space around it.
pub fn parse_parameter<T: FromStr<Err: Display>>(text: &str) -> ApiResult<T> {
    text.trim()
        .parse()
        .map_err(|why: T::Err| ApiError::bad_request(Cause::from_display(&why)))
}

/// Like [`parse_parameter`], but a blank text gives `None`.
pub fn parse_optional_parameter<T: FromStr<Err: Display>>(text: &str) -> ApiResult<Option<T>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    parse_parameter(text).map(Some)
}

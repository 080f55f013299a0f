//! The error with which a request or a command is refused.

use std::fmt::Display;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::json;
use towpath_wire::Cause;
use towpath_wire::command::CommandReply;

pub type ApiResult<T> = Result<T, ApiError>;

/// Why a request was not carried out. Any other error converts into one with status 500.
#[derive(Debug, Clone)]
pub struct ApiError {
    pub status: StatusCode,
    pub cause: Cause,
    /// The field of the request that is at fault. The console shows the error beside it.
    pub field: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl Into<Cause>) -> Self {
        Self {
            status,
            cause: cause.into(),
            field: None,
        }
    }

    pub fn bad_request(cause: impl Into<Cause>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// `what` completes the words "there is no".
    pub fn not_found(what: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what}"))
    }

    #[must_use]
    pub fn in_field(self, field: impl Into<String>) -> Self {
        Self {
            field: Some(field.into()),
            ..self
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, Cause::of(&error.into()))
    }
}

/// The same operations are also offered as commands, whose exit code tells the two classes apart.
impl From<ApiError> for CommandReply {
    fn from(error: ApiError) -> Self {
        if error.status.is_client_error() {
            Self::UsageError(error.cause)
        } else {
            Self::Failed(error.cause)
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let needs_token = self.status == StatusCode::UNAUTHORIZED;
        let challenge = needs_token.then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let mut body = json!({ "error": self.cause });
        if let Some(field) = &self.field {
            body["field"] = field.as_str().into();
        }
        // With this extension, a layer that knows the caller's language can translate the cause.
        let translatable = self.cause.coded().map(|_| Extension(self.clone()));
        (self.status, challenge, translatable, Json(body)).into_response()
    }
}

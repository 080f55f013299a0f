//! A request that hands over a file's bytes.

use axum::{
    body::{BodyDataStream, Bytes},
    extract::{FromRequest, Request},
    http::{HeaderMap, StatusCode, header},
};
use futures_util::TryStreamExt;

use crate::api::{ApiError, ApiResult};

pub struct Upload {
    /// Its `Content-Length`, or 0 if it has none.
    pub declared_length: u64,
    pieces: BodyDataStream,
}

impl Upload {
    pub async fn next(&mut self) -> ApiResult<Option<Bytes>> {
        let piece = self.pieces.try_next().await;
        piece.map_err(|error| ApiError::bad_request(format!("the body was cut short: {error}")))
    }
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let headers = request.headers();
        refuse_conditions(headers)?;
        if headers.contains_key(header::CONTENT_RANGE) {
            return Err(ApiError::bad_request(
                "an upload cannot be resumed; send all of it, without Content-Range",
            ));
        }
        if headers
            .get_all(header::CONTENT_ENCODING)
            .iter()
            .any(|coding| coding != "identity")
        {
            let why = "send the bytes as they are to be saved, without Content-Encoding";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let stated = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|size| size.to_str().ok()?.parse().ok());
        Ok(Self {
            declared_length: stated.unwrap_or(0),
            pieces: request.into_body().into_data_stream(),
        })
    }
}

/// To ignore a condition would destroy what the caller meant to spare.
pub fn refuse_conditions(headers: &HeaderMap) -> ApiResult<()> {
    let conditions = [
        header::IF_MATCH,
        header::IF_NONE_MATCH,
        header::IF_UNMODIFIED_SINCE,
    ];
    match conditions.iter().find(|name| headers.contains_key(*name)) {
        Some(name) => Err(ApiError::bad_request(format!(
            "a change cannot have a condition; leave out {name}"
        ))),
        None => Ok(()),
    }
}

//! A request whose body is the content of a file or a letter.

use axum::body::{BodyDataStream, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::TryStreamExt;

use super::error::{ApiError, ApiResult};

/// Extracts a body as a stream. It refuses any header that would change what the bytes mean, since
/// ignoring one would save other content than the caller intended.
pub struct Upload {
    /// The request's `Content-Length`, or 0 if it has none.
    pub declared_length: u64,
    pieces: BodyDataStream,
}

impl Upload {
    /// The next piece of the body, or `None` at its end.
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
            let why = "an upload cannot be resumed; send all of it, without Content-Range";
            return Err(ApiError::bad_request(why));
        }
        if headers
            .get_all(header::CONTENT_ENCODING)
            .iter()
            .any(|coding| coding != "identity")
        {
            let why = "send the bytes as they are to be saved, without Content-Encoding";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let length = headers.get(header::CONTENT_LENGTH);
        let declared_length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        Ok(Self {
            declared_length: declared_length.unwrap_or(0),
            pieces: request.into_body().into_data_stream(),
        })
    }
}

/// Refuses a conditional request. Ignoring the condition would destroy what the caller meant to keep.
pub fn refuse_conditions(headers: &HeaderMap) -> ApiResult<()> {
    for name in [
        header::IF_MATCH,
        header::IF_NONE_MATCH,
        header::IF_UNMODIFIED_SINCE,
    ] {
        if headers.contains_key(&name) {
            let why = format!("a change cannot have a condition; leave out {name}");
            return Err(ApiError::bad_request(why));
        }
    }
    Ok(())
}

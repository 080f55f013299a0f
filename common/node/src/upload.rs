//! A request that hands over a file's bytes.

use axum::{
    body::{BodyDataStream, Bytes},
    extract::{FromRequest, Request},
    http::{HeaderMap, StatusCode, header},
};
use futures_util::TryStreamExt;

use crate::api::{Answer, Refusal};

pub struct Upload {
    /// Its `Content-Length`, or 0 if it has none.
    pub stated: u64,
    pieces: BodyDataStream,
}

impl Upload {
    pub async fn next(&mut self) -> Answer<Option<Bytes>> {
        let piece = self.pieces.try_next().await;
        piece.map_err(|error| Refusal::mistaken(format!("the body was cut short: {error}")))
    }
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let headers = request.headers();
        unconditional(headers)?;
        if headers.contains_key(header::CONTENT_RANGE) {
            return Err(Refusal::mistaken(
                "an upload cannot be resumed; send all of it, without Content-Range",
            ));
        }
        if headers
            .get_all(header::CONTENT_ENCODING)
            .iter()
            .any(|coding| coding != "identity")
        {
            let why = "send the bytes as they are to be saved, without Content-Encoding";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let stated = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|size| size.to_str().ok()?.parse().ok());
        Ok(Self {
            stated: stated.unwrap_or(0),
            pieces: request.into_body().into_data_stream(),
        })
    }
}

/// To ignore a condition would destroy what the caller meant to spare.
pub fn unconditional(headers: &HeaderMap) -> Answer<()> {
    let conditions = [
        header::IF_MATCH,
        header::IF_NONE_MATCH,
        header::IF_UNMODIFIED_SINCE,
    ];
    match conditions.iter().find(|name| headers.contains_key(*name)) {
        Some(name) => Err(Refusal::mistaken(format!(
            "a change cannot have a condition; leave out {name}"
        ))),
        None => Ok(()),
    }
}

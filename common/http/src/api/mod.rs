//! What the node's API and the console's have in common: errors, parameters, tokens and OpenAPI.

mod error;
mod openapi;
mod parameters;
mod tokens;
mod upload;

pub use error::{ApiError, ApiResult};
pub(crate) use openapi::NodeApi;
pub use openapi::with_openapi;
pub use parameters::{QueryParameters, parse_optional_parameter, parse_parameter};
pub use tokens::{Authenticators, bearer_token, has_token};
pub use upload::{Upload, refuse_conditions};

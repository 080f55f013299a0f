//! The connections to a target database, as a feed holds them. The database sink defines them.

pub(crate) use crate::sink::database::pool::{ConnectionPool, TargetConnector};

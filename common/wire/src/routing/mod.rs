//! How messages find their readers on the broker.
//!
//! `route` gives each message its exchange and routing key, and `queue` binds each queue to the
//! keys that it receives. The two must agree. Every routing key starts with the sender's name, so
//! the broker's permissions can stop a login from sending in another node's name.

pub(crate) mod exchange;
pub(crate) mod queue;
pub(crate) mod route;

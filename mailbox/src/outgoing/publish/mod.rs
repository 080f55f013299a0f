//! Gives waiting deliveries to the broker.
//!
//! `publisher` is the task, which chooses the routes to serve. `route_round` publishes one round on
//! one route and records the outcome. `packing` cuts letters into parts and packs those into
//! messages. `unknown_address` decides what becomes of a delivery that no queue accepts.

mod packing;
pub(crate) mod publisher;
mod route_round;
mod unknown_address;

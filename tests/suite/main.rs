//! Black-box tests: real `towpath` processes, seen only through files, the command line and the wire.
//!
//! Tests named `case_NN` are the failures that users of similar products have met; docs/testing.md lists them.

mod broker;
mod catching_up;
mod commands;
mod crashes;
mod destination;
mod detection;
mod downloads;
mod flow;
mod harness;
mod layout;
mod messages;
mod verification;

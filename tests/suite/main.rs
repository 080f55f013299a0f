//! Black-box tests: real `towpath` processes, seen only through files, the command line and the wire.
//!
//! Tests named `case_NN` are the failures that users of similar products have met; docs/testing.md lists them.

mod backups;
mod broker;
mod broker_logins;
mod busy_files;
mod cargo;
mod catching_up;
mod commands;
mod compatibility;
mod copying;
mod crashes;
mod deploying;
mod destination;
mod detection;
mod differences;
mod downloads;
mod faults;
mod flow;
mod forgetting;
mod groups;
mod harness;
mod holding;
mod hooks;
mod limits;
mod mail;
mod messages;
mod monitor;
mod out_of_sight;
mod packets;
mod relays;
mod restoring;
mod rows;
mod sarracenia;
mod schemas;
mod services;
mod stories;
mod verification;
mod writers;

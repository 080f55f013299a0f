//! Mailboxes.

mod converting;
mod crowds;
mod failing;
mod flow;
mod folders;
mod losses;
mod priority;
mod programs;
mod routing;
mod several;
mod tracing;
mod watching;

use serde_json::{Value, json};

use crate::harness::*;

/// A sound air waybill number.
fn awb(serial: usize) -> String {
    format!("999-{serial:07}{}", serial % 7)
}

fn manifest(flight: &str, destination: &str, serial: usize) -> String {
    format!(
        "FFM/8\r\n1/{flight}/18JAN0930/PEK\r\n{destination}\r\n{}PEK{destination}/T2K40.5MC0.3/BOOKS\r\nLAST\r\n",
        awb(serial)
    )
}

/// It names no flight. `pieces` tells one from another.
fn status(serial: usize, pieces: usize) -> String {
    format!(
        "FSU/15\r\n{}PEKTNA/T{pieces}K40\r\nRCS/18JAN0800/PEK/T{pieces}K40\r\n",
        awb(serial)
    )
}

fn enveloped(priority: &str, to: &[&str], text: &str) -> String {
    format!("{priority} {}\r\n.PEKFMFM 180930\r\n{text}", to.join(" "))
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[track_caller]
fn holds(whole: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| whole.contains(part)),
        "wanted {parts:?} in:\n{whole}"
    );
}

/// A sender and a recipient, both running.
fn pair(world: &World, sender_keys: &str, recipient_keys: &str) -> (Mailbox, Mailbox) {
    let recipient = world.mailbox("b", recipient_keys).opened();
    (world.mailbox("a", sender_keys).opened(), recipient)
}

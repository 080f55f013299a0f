//! Codes for the common errors of the operating system.

use std::{
    io::{Error, ErrorKind},
    sync::Arc,
};

use super::{Cause, Coded};

/// Each code, with the kind of error that it stands for. None has parameters.
pub const SYSTEM_CODES: &[(&str, ErrorKind)] = &[
    ("os-address-in-use", ErrorKind::AddrInUse),
    ("os-address-unavailable", ErrorKind::AddrNotAvailable),
    ("os-broken-pipe", ErrorKind::BrokenPipe),
    ("os-busy", ErrorKind::ResourceBusy),
    ("os-connection-aborted", ErrorKind::ConnectionAborted),
    ("os-connection-refused", ErrorKind::ConnectionRefused),
    ("os-connection-reset", ErrorKind::ConnectionReset),
    ("os-exists", ErrorKind::AlreadyExists),
    ("os-file-too-large", ErrorKind::FileTooLarge),
    ("os-folder-not-empty", ErrorKind::DirectoryNotEmpty),
    ("os-host-unreachable", ErrorKind::HostUnreachable),
    ("os-is-a-folder", ErrorKind::IsADirectory),
    ("os-name-too-long", ErrorKind::InvalidFilename),
    ("os-network-down", ErrorKind::NetworkDown),
    ("os-network-unreachable", ErrorKind::NetworkUnreachable),
    ("os-no-memory", ErrorKind::OutOfMemory),
    ("os-no-space", ErrorKind::StorageFull),
    ("os-not-a-folder", ErrorKind::NotADirectory),
    ("os-not-found", ErrorKind::NotFound),
    ("os-other-disk", ErrorKind::CrossesDevices),
    ("os-permission-denied", ErrorKind::PermissionDenied),
    ("os-quota-exceeded", ErrorKind::QuotaExceeded),
    ("os-read-only", ErrorKind::ReadOnlyFilesystem),
    ("os-stale-handle", ErrorKind::StaleNetworkFileHandle),
    ("os-timed-out", ErrorKind::TimedOut),
];

/// The text stays the system's own. An error that carries a message of its own is not one of the system.
pub(super) fn cause(error: &Error) -> Option<Cause> {
    if error.get_ref().is_some() {
        return None;
    }
    let (code, _) = SYSTEM_CODES.iter().find(|(_, kind)| *kind == error.kind())?;
    let coded = Coded { code: (*code).to_owned(), params: [].into() };
    Some(Cause { text: error.to_string(), coded: Some(Arc::new(coded)) })
}

//! Codes for the common errors of the operating system.

use std::io::{Error, ErrorKind};

/// Each code, with the kind of error that it stands for. These codes have no parameters.
const BY_KIND: &[(&str, ErrorKind)] = &[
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

/// The codes of errors that have no `ErrorKind`, each with its error number. These numbers are the
/// same on every Unix.
const BY_NUMBER: &[(&str, i32)] = &[("os-io-error", 5), ("os-too-many-open-files", 24)];

/// Lists all codes of this file, so that a test can check that each is translated.
pub fn system_codes() -> impl Iterator<Item = &'static str> {
    BY_KIND
        .iter()
        .map(|(code, _)| *code)
        .chain(BY_NUMBER.iter().map(|(code, _)| *code))
}

/// Returns the code of an error of the operating system. An error that carries a message of its own
/// was made by a program, and has no code here.
pub(super) fn code_of(error: &Error) -> Option<&'static str> {
    if error.get_ref().is_some() {
        return None;
    }
    if let Some((code, _)) = BY_KIND.iter().find(|(_, kind)| *kind == error.kind()) {
        return Some(code);
    }
    let os_number = error.raw_os_error()?;
    let (code, _) = BY_NUMBER.iter().find(|(_, number)| *number == os_number)?;
    Some(code)
}

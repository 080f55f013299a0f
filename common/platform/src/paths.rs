//! Converts between the system's paths and the bytes that the wire and the state hold.
//!
//! A Unix path is any sequence of bytes, so no conversion here can fail or lose anything.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use towpath_wire::RelPath;

/// The bytes by which a path is stored, hashed or sent.
pub fn to_bytes(path: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    path.as_ref().as_bytes()
}

/// The inverse of [`to_bytes`].
pub fn from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Gives a [`RelPath`] the form that the system's calls take.
pub trait LocalPath {
    fn as_path(&self) -> &Path;
}

impl LocalPath for RelPath {
    fn as_path(&self) -> &Path {
        from_bytes(self.as_bytes())
    }
}

//! Reads the files that a config names, and resolves their paths.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use towpath_wire::cause;

const MAX_FILE_BYTES: usize = 16 << 20;

/// Reads a file of up to 16 MiB: a config, a mapping file, a route table, or a file that a setting
/// names.
pub fn read_limited(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // One byte past the limit is enough to show that the file is too large.
    File::open(file)?
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        let why = cause!(
            "config-file-too-large",
            "it has over {limit} MiB, which is the limit; check that it is the right file",
            limit = MAX_FILE_BYTES >> 20
        );
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

/// As [`read_limited`], for a file that must be UTF-8.
pub fn read_limited_text(file: &Path) -> io::Result<String> {
    String::from_utf8(read_limited(file)?)
        .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// Resolves symlinks and `..` in `path`. Unlike `canonicalize`, it also works if the end of the
/// path does not exist.
pub fn real_path(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
        }
        real = real.canonicalize().unwrap_or(real);
    }
    real
}

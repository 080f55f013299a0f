//! Tags a saved file with the subscription that wrote it.
//!
//! The tag lies on the file itself, so other nodes can read it, and it outlives the writer's state.
//! It is an extended attribute: eight bytes that bind it to one path and content, and then the
//! writer's name. It is kept short, so that it fits into the inode.

use std::fs::File;
use std::io::{self, ErrorKind};

use towpath_platform::file::{extended_attribute, set_extended_attribute};
use towpath_wire::{Hash, RelPath};

const ATTRIBUTE: &str = "user.towpath";
const BINDING_BYTES: usize = 8;
const MAX_TAG_BYTES: usize = 200;

/// Tags a file. This does nothing if the filesystem has no extended attributes, or the file is not
/// writable.
pub(super) fn tag_writer(file: &File, path: &RelPath, content: &Hash, writer: &str) {
    let tag = [&binding(path, content), writer.as_bytes()].concat();
    let _ = set_extended_attribute(file, ATTRIBUTE, &tag);
}

/// The subscription that wrote this content at this path, if the file has a tag that says so. On a
/// filesystem where no file can have a tag, this fails with `Unsupported`.
pub(super) fn tagged_writer(
    file: &File,
    path: &RelPath,
    content: &Hash,
) -> io::Result<Option<String>> {
    let mut buffer = [0; MAX_TAG_BYTES];
    let tag = match extended_attribute(file, ATTRIBUTE, &mut buffer) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
        tag => tag.unwrap_or_default(),
    };
    let writer = tag
        .strip_prefix(&binding(path, content))
        .filter(|name| is_writer_name(name));
    Ok(writer.map(|name| String::from_utf8_lossy(name).into_owned()))
}

/// Whether the file's tag names this writer. This needs no hash of the file, so it does not tell
/// whether the tag still holds; [`tagged_writer`] does.
pub(super) fn may_be_written_by(file: &File, writer: &str) -> bool {
    let mut buffer = [0; MAX_TAG_BYTES];
    let tag = extended_attribute(file, ATTRIBUTE, &mut buffer);
    tag.is_ok_and(|tag| tag.get(BINDING_BYTES..) == Some(writer.as_bytes()))
}

/// Anyone may have written a tag, and its name is going to be that of a folder.
fn is_writer_name(name: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"@.-".contains(byte);
    name.contains(&b'@') && name.iter().all(is_allowed)
}

fn binding(path: &RelPath, content: &Hash) -> [u8; BINDING_BYTES] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&content.0).update(path.as_bytes());
    let mut binding = [0; BINDING_BYTES];
    hasher.finalize_xof().fill(&mut binding);
    binding
}

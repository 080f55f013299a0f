//! Notes on a file itself which subscription wrote it. Other nodes can read that, and it outlives the
//! writer's state.
//!
//! The note is an extended attribute: eight bytes that tie it to one path and content, and the writer's
//! name. It is kept short, so that it fits into the inode.

use std::{fs::File, io};

use rustix::{
    fs::{XattrFlags, fgetxattr, fsetxattr},
    io::Errno,
};
use towpath_wire::{Hash, RelPath};

const ATTRIBUTE: &str = "user.towpath";

/// Does nothing where the filesystem has no extended attributes, or the file is not writable.
pub fn tag_writer(file: &File, path: &RelPath, content: &Hash, writer: &str) {
    let note = [&seal(path, content), writer.as_bytes()].concat();
    let _ = fsetxattr(file, ATTRIBUTE, &note, XattrFlags::empty());
}

/// Who wrote this content at this path. It fails with `Unsupported` where no file can have a note.
pub fn tagged_writer(file: &File, path: &RelPath, content: &Hash) -> io::Result<Option<String>> {
    let mut note = [0; 200];
    let length = match fgetxattr(file, ATTRIBUTE, &mut note[..]) {
        Err(Errno::NOTSUP) => return Err(io::ErrorKind::Unsupported.into()),
        length => length.unwrap_or_default(),
    };
    // The name is going to be that of a folder, and anyone may have written it.
    let is_name = |name: &&[u8]| {
        name.contains(&b'@')
            && name
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b"@.-".contains(byte))
    };
    let writer = note[..length]
        .strip_prefix(&seal(path, content))
        .filter(is_name);
    Ok(writer.map(|name| String::from_utf8_lossy(name).into_owned()))
}

/// Whether the file's note names this writer. Only [`tagged_writer`] tells whether the note still holds.
pub fn may_be_written_by(file: &File, writer: &str) -> bool {
    let mut note = [0; 200];
    fgetxattr(file, ATTRIBUTE, &mut note[..])
        .is_ok_and(|length| note.get(8..length) == Some(writer.as_bytes()))
}

fn seal(path: &RelPath, content: &Hash) -> [u8; 8] {
    let mut seal = [0; 8];
    blake3::Hasher::new()
        .update(&content.0)
        .update(path.as_bytes())
        .finalize_xof()
        .fill(&mut seal);
    seal
}

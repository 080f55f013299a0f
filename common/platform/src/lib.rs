//! Every call whose form depends on the operating system.
//!
//! No other crate names a Unix API or asks which system it runs on, so a port to another system
//! changes this crate alone. The modules wrap system calls and hold no policy. All calls block,
//! except those of [`local_socket`], [`signals`] and [`supervision`].
//!
//! Start with [`FolderHandle`], through which users' folders are read and changed.

pub mod file;
pub mod filesystem;
mod folder;
pub mod local_socket;
pub mod mounts;
pub mod paths;
pub mod private;
pub mod process;
pub mod signals;
mod stat;
pub mod supervision;
mod writers;

pub use file::PositionedIo;
pub use folder::{Creation, FolderHandle, FolderNames};
pub use paths::LocalPath;
pub use stat::{FileKind, FileStamp, FileStat};
pub use writers::{OpenState, is_only_reader};

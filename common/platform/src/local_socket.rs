//! A socket in a folder, by which programs of the same user reach a running process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

use crate::private;

const NAME: &str = "socket";
/// A socket's path has room for about 100 bytes, with its name.
const MAX_FOLDER_LENGTH: usize = 90;

pub type LocalStream = UnixStream;

pub struct LocalListener(UnixListener);

impl LocalListener {
    /// Replaces any socket in `folder`. The caller must know that no live process listens there.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let address = SocketPath::in_folder(folder)?;
        let _ = std::fs::remove_file(&address.path);
        let listener = UnixListener::bind(&address.path)?;
        private::restrict_file(&address.path)?;
        Ok(Self(listener))
    }

    pub async fn accept(&self) -> io::Result<LocalStream> {
        Ok(self.0.accept().await?.0)
    }
}

/// Connects to the socket in `folder`. If nobody listens there, the error is `NotFound` or
/// `ConnectionRefused`.
pub async fn connect(folder: &Path) -> io::Result<LocalStream> {
    let address = SocketPath::in_folder(folder)?;
    UnixStream::connect(&address.path).await
}

/// A path to the socket that is short enough. A folder with a long path is reached through an open
/// descriptor, so the path is valid only while this value exists.
struct SocketPath {
    path: PathBuf,
    _folder: File,
}

impl SocketPath {
    fn in_folder(folder: &Path) -> io::Result<Self> {
        let handle = File::open(folder)?;
        let path = if folder.as_os_str().len() < MAX_FOLDER_LENGTH {
            folder.join(NAME)
        } else {
            format!("/proc/self/fd/{}/{NAME}", handle.as_raw_fd()).into()
        };
        Ok(Self {
            path,
            _folder: handle,
        })
    }
}

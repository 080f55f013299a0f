//! Folders, as a user's program would write and read them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::eventually;

/// Bytes that do not compress, the same for the same seed.
pub(crate) fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
}

/// `None` is a folder.
pub(crate) type Listing = BTreeMap<PathBuf, Option<Stat>>;
/// A file's size, mtime and permission bits.
pub(crate) type Stat = (u64, i64, i64, u32);

impl Folder {
    pub(crate) fn at(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.at(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.at(name)).unwrap();
    }

    pub(crate) fn rename(&self, from: &str, to: &str) {
        fs::rename(self.at(from), self.at(to)).unwrap();
    }

    pub(crate) fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.at(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub(crate) fn backdate(&self, name: &str, hours: u64) {
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(hours * 3600);
        File::open(self.at(name))
            .unwrap()
            .set_modified(time)
            .unwrap();
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.at(name).symlink_metadata().is_ok()
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.at(name)).unwrap()
    }

    /// The paths of its files, work files apart.
    pub(crate) fn names(&self) -> Vec<String> {
        self.try_names().unwrap()
    }

    /// It fails if a file goes meanwhile.
    pub(crate) fn try_names(&self) -> io::Result<Vec<String>> {
        let files = self
            .list(false)?
            .into_iter()
            .filter(|(_, file)| file.is_some());
        Ok(files
            .map(|(path, _)| path.to_string_lossy().into_owned())
            .collect())
    }

    pub(crate) fn work_files(&self) -> usize {
        self.list(true)
            .unwrap_or_default()
            .iter()
            .filter(|(path, file)| is_work(path) && file.is_some())
            .count()
    }

    /// The size of all work files.
    pub(crate) fn work_bytes(&self) -> usize {
        let work = self
            .list(true)
            .unwrap_or_default()
            .into_iter()
            .filter(|(path, _)| is_work(path));
        work.filter_map(|(_, file)| Some(file?.0 as usize)).sum()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, name: &str, content: impl AsRef<[u8]>) {
        eventually(name, || match fs::read(self.at(name)) {
            Ok(found) if found == content.as_ref() => Ok(()),
            found => Err(found.map(|found| format!("{} other bytes", found.len()))),
        });
    }

    #[track_caller]
    pub(crate) fn wait_gone(&self, name: &str) {
        super::until(&format!("{name} to go"), || !self.has(name));
    }

    /// Waits until it holds the same folders and files as `source`, to the byte, mtime and permission bit.
    #[track_caller]
    pub(crate) fn wait_to_equal(&self, source: &Self) {
        eventually("equal folders", || {
            let list = |folder: &Self| folder.list(false).map_err(|error| vec![error.to_string()]);
            let (ours, theirs) = (list(self)?, list(source)?);
            let differing = ours
                .keys()
                .chain(theirs.keys())
                .filter(|path| ours.get(*path) != theirs.get(*path));
            let told = differing
                .take(5)
                .map(|path| format!("{path:?}: {:?}, not {:?}", ours.get(path), theirs.get(path)));
            Some(told.collect::<Vec<_>>())
                .filter(|told| !told.is_empty())
                .map_or(Ok(ours), Err)
        })
        .iter()
        .filter(|(_, file)| file.is_some())
        .for_each(|(path, _)| assert_eq!(hash(&self.at(path)), hash(&source.at(path)), "{path:?}"));
    }

    #[track_caller]
    pub(crate) fn wait_until_tidy(&self) {
        super::until("work files to go", || {
            self.list(true)
                .is_ok_and(|all| !all.keys().any(|path| is_work(path)))
        });
    }

    pub(crate) fn list(&self, with_work: bool) -> io::Result<Listing> {
        let (mut listing, mut folders) = (
            Listing::new(),
            Vec::from_iter(self.path.exists().then(PathBuf::new)),
        );
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.at(&folder))? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                if with_work || !is_work(&path) {
                    let meta = entry.metadata()?;
                    folders.extend(meta.is_dir().then(|| path.clone()));
                    let file = (
                        meta.len(),
                        meta.mtime(),
                        meta.mtime_nsec(),
                        meta.mode() & 0o777,
                    );
                    listing.insert(path, (!meta.is_dir()).then_some(file));
                }
            }
        }
        Ok(listing)
    }
}

pub(crate) fn is_work(path: &Path) -> bool {
    path.iter()
        .any(|name| name.as_encoded_bytes().starts_with(b".towpath"))
}

fn hash(path: &Path) -> blake3::Hash {
    blake3::Hasher::new()
        .update_reader(File::open(path).unwrap())
        .unwrap()
        .finalize()
}

//! Where this machine has disks mounted, and where it is meant to have them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use towpath_wire::cause;

const TABLE: &str = "/proc/self/mounts";
/// How long [`Freshness::Cached`] may miss a rename.
const CACHE_LIFETIME: Duration = Duration::from_millis(500);

/// How recent a reading of the mount table must be. Every mount and unmount shows at once either
/// way, but no event tells when a folder above a mount point is renamed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Mostly costs one system call, and may miss such a rename for half a second.
    Cached,
    Fresh,
}

/// One line of the kernel's table or of fstab(5), which have the same format.
#[derive(Debug, Default, PartialEq)]
pub struct MountEntry {
    pub point: PathBuf,
    filesystem: String,
    options: String,
}

/// What is mounted at one moment.
pub struct Mounts(Vec<MountEntry>);

struct MountCache {
    table: File,
    mounts: Arc<Mounts>,
    at: Instant,
}

impl Mounts {
    /// Reads the mount table, or takes it from the cache.
    pub fn now() -> io::Result<Arc<Self>> {
        Self::read(Freshness::Cached)
    }

    /// Reads the mount table. The result is the same `Arc` for as long as the mounts stay as they are.
    pub fn read(freshness: Freshness) -> io::Result<Arc<Self>> {
        static LAST: Mutex<Option<MountCache>> = Mutex::new(None);
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        let mut unchanged = None;
        if let Some(cache) = last.as_ref().filter(|cache| !has_changed(&cache.table)) {
            if freshness == Freshness::Cached && cache.at.elapsed() < CACHE_LIFETIME {
                return Ok(cache.mounts.clone());
            }
            unchanged = Some(cache.mounts.clone());
        }
        let unreadable = |error: io::Error| {
            io::Error::other(cause!(
                "cannot-read-because",
                "cannot read {path}: {why}",
                path = TABLE,
                why = error
            ))
        };
        let mut table = match last.take() {
            Some(cache) => cache.table,
            None => File::open(TABLE).map_err(unreadable)?,
        };
        let mut text = Vec::new();
        table
            .rewind()
            .and_then(|()| table.read_to_end(&mut text))
            .map_err(unreadable)?;
        let mut entries = parse(&text);
        // The automounter's entry is there whether or not its disk is.
        entries.retain(|entry| entry.filesystem != "autofs");
        let mounts = unchanged
            .filter(|mounts| mounts.0 == entries)
            .unwrap_or_else(|| Arc::new(Self(entries)));
        *last = Some(MountCache {
            table,
            mounts: mounts.clone(),
            at: Instant::now(),
        });
        Ok(mounts)
    }

    /// The mount point of the disk that holds `path`, which has no symlink in it.
    pub fn point_of<'a>(&self, path: &'a Path) -> &'a Path {
        path.ancestors()
            .find(|folder| self.has(folder))
            .unwrap_or(Path::new("/"))
    }

    /// Whether a disk is mounted at `point`.
    pub fn has(&self, point: &Path) -> bool {
        self.0.iter().any(|entry| entry.point == point)
    }

    /// The mounts inside `folder`, without the one at `folder` itself.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a MountEntry> {
        self.0
            .iter()
            .filter(move |entry| entry.point != folder && entry.point.starts_with(folder))
    }

    /// Whether the disk that `planned` describes is there. A sandbox may bind a bare mount point onto
    /// itself, so a disk must also differ from the one around it.
    pub fn satisfies(&self, planned: &MountEntry) -> bool {
        let device = |path: &Path| fs::metadata(path).map(|folder| folder.dev()).ok();
        let is_bind = planned.has_option("bind") || planned.has_option("rbind");
        self.has(&planned.point)
            && (is_bind || device(&planned.point) != device(&planned.point.join("..")))
    }
}

impl MountEntry {
    pub fn has_option(&self, option: &str) -> bool {
        self.options.split(',').any(|given| given == option)
    }
}

/// The mounts that /etc/fstab and the administrator's systemd units describe.
pub fn planned() -> Vec<MountEntry> {
    let mut entries = parse(&fs::read("/etc/fstab").unwrap_or_default());
    let units = fs::read_dir("/etc/systemd/system")
        .into_iter()
        .flatten()
        .flatten()
        .map(|unit| unit.path());
    for unit in units.filter(|unit| unit.extension().is_some_and(|kind| kind == "mount")) {
        entries.extend(parse_unit(&fs::read_to_string(unit).unwrap_or_default()));
    }
    entries
}

/// Whether the mounts have changed since the last call. The kernel raises a priority event on the
/// open table once for each change.
fn has_changed(table: &File) -> bool {
    poll(
        &mut [PollFd::new(table, PollFlags::PRI)],
        Some(&Timespec::default()),
    ) != Ok(0)
}

fn parse(table: &[u8]) -> Vec<MountEntry> {
    let entry = |line: &[u8]| {
        let mut fields = line
            .split(u8::is_ascii_whitespace)
            .filter(|field| !field.is_empty());
        fields.next().filter(|device| !device.starts_with(b"#"))?;
        let point = fields.next().filter(|point| point.starts_with(b"/"))?;
        let mut text = || String::from_utf8_lossy(fields.next().unwrap_or_default()).into_owned();
        Some(MountEntry {
            point: unescape(point),
            filesystem: text(),
            options: text(),
        })
    };
    table
        .split(|&byte| byte == b'\n')
        .filter_map(entry)
        .collect()
}

fn parse_unit(unit: &str) -> Option<MountEntry> {
    let value = |key: &str| {
        let mut settings = unit.lines().filter_map(|line| line.split_once('='));
        settings
            .rfind(|(name, _)| name.trim() == key)
            .map(|(_, value)| value.trim())
    };
    Some(MountEntry {
        point: value("Where")?.into(),
        filesystem: value("Type").unwrap_or_default().into(),
        options: value("Options").unwrap_or_default().into(),
    })
}

/// Decodes a path of the table, in which a space, tab, line feed or backslash is written as a
/// backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest
            .get(..3)
            .filter(|_| *first == b'\\')
            .and_then(|digits| str::from_utf8(digits).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_and_units_are_read_as_people_write_them() {
        let table = b"# /dev/sda /old ext4\r\n\n/swap none swap sw\n  UUID=1\t/mnt/my\\040disk/  xfs noauto,ro 0 0\r\nx /y";
        let entries = parse(table);
        assert!(
            entries
                .iter()
                .map(|entry| &entry.point)
                .eq([Path::new("/mnt/my disk"), Path::new("/y")])
        );
        assert!(entries[0].has_option("ro") && !entries[0].has_option("auto"));

        let unit = parse_unit("[Mount]\nWhat=/srv\n#Where=/old\nWhere = /mnt/data\nOptions=bind\n")
            .unwrap();
        assert!(unit.point == Path::new("/mnt/data") && unit.has_option("bind"));
    }
}

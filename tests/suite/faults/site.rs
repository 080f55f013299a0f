//! One node on a machine of its own: a small disk, a clock, and a link to the broker.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::process::Signal;

use crate::harness::*;

/// What is mounted in a node's folder.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Disk {
    Mirror,
    Mail,
    /// Inside the mirrored share. The other two fill up with the site's own disk, and this one does not.
    Annex,
}

impl Disk {
    /// Its mount point in the node's folder, and its place among the site's disks.
    fn path(self) -> &'static str {
        match self {
            Self::Mirror => "in",
            Self::Mail => "mail",
            Self::Annex => "out/annex",
        }
    }
}

pub(super) struct Site {
    pub(super) mailbox: Mailbox,
    pub(super) link: Proxy,
    /// Its disk is mounted only for this process, and for those that enter its namespace.
    _mounts: Mounts,
    /// The top of that disk. It holds `disks`, the node's folder, and the link `home` to that.
    top: PathBuf,
    pub(super) is_suspended: bool,
    /// What must not be on its disk: the clock, the backup and the logs.
    outside: PathBuf,
    runs: usize,
    /// A setting of its environment, for as long as it is meant to run.
    setting: String,
}

impl Deref for Site {
    type Target = Mailbox;

    fn deref(&self) -> &Mailbox {
        &self.mailbox
    }
}

impl Site {
    pub(super) fn new(
        world: &World,
        role: &str,
        evidence: &Path,
        disk_size: &str,
        disks: &[Disk],
    ) -> Self {
        let (mut mailbox, outside) = (world.mailbox(role, ""), evidence.join(role));
        fs::create_dir_all(&outside).unwrap();
        let point = mailbox.home.to_str().unwrap().to_owned();
        let annex = format!("{point}/disks/{}", Disk::Annex.path());
        let mount = format!(
            "mount -t tmpfs -o size={disk_size} tmpfs {point} && mkdir -p {annex} \
            && mount -t tmpfs tmpfs {annex}"
        );
        let mounts = Mounts::new(&outside, &mount, &mailbox.home.join("home"));
        let top = mounts.reach(&mailbox.home);
        fs::create_dir_all(top.join("node/taken")).unwrap();
        symlink("node", top.join("home")).unwrap();
        mailbox.home = top.join("home");
        mailbox.entry = mounts.entry.clone();
        let site = Self {
            mailbox,
            link: Proxy::start(),
            _mounts: mounts,
            top,
            is_suspended: false,
            outside,
            runs: 0,
            setting: String::new(),
        };
        site.set_clock(0);
        for &disk in disks {
            fs::create_dir_all(site.disks().at(disk.path())).unwrap();
            fs::create_dir_all(site.home.join(disk.path())).unwrap();
            site.mount(disk);
        }
        site
    }

    pub(super) fn disks(&self) -> Folder {
        Folder {
            path: self.top.join("disks"),
        }
    }

    pub(super) fn mount(&self, disk: Disk) {
        let hidden = self.folder(disk.path()).list(true).unwrap();
        assert!(
            hidden.is_empty(),
            "{} has written under the bare mount point of {disk:?}: {hidden:?}",
            self.name
        );
        self.as_root(&[
            "mount",
            "--no-mtab",
            "--bind",
            &format!("../disks/{}", disk.path()),
            disk.path(),
        ]);
    }

    /// Even if the node has files open there.
    pub(super) fn unmount(&self, disk: Disk) {
        self.as_root(&["umount", "--no-mtab", "--lazy", disk.path()]);
    }

    fn as_root(&self, words: &[&str]) {
        let output = Command::new(&self.entry[0])
            .args(&self.entry[1..])
            .args(words)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{words:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// Renames the node's folder, with all that is mounted in it. Only the users' programs follow the link to it.
    pub(super) fn move_home(&self) {
        let old = fs::read_link(&self.home).unwrap();
        let new = format!("{}-moved", old.display());
        fs::rename(self.top.join(old), self.top.join(&new)).unwrap();
        fs::remove_file(&self.home).unwrap();
        symlink(new, &self.home).unwrap();
    }

    /// A node that runs reloads it. One that is still starting would not survive the signal, and starts anew.
    pub(super) fn change_config(&mut self, config: &str) {
        let is_starting = self.look_after() != Health::Up && self.process.is_some();
        if is_starting {
            self.kill();
        }
        self.configure(config);
        match &self.process {
            Some(process) => process.signal(Signal::HUP),
            None if is_starting => self.launch(&self.setting.clone()),
            None => {}
        }
    }

    pub(super) fn suspend(&mut self) {
        self.process().signal(Signal::STOP);
        self.is_suspended = true;
    }

    pub(super) fn resume(&mut self) {
        self.process().signal(Signal::CONT);
        self.is_suspended = false;
    }

    /// Whether the node runs, has room, and is not about to crash.
    pub(super) fn is_sound(&mut self) -> bool {
        self.look_after() == Health::Up
            && !self.is_suspended
            && !self.setting.contains("CRASH")
            && !self.folder("").has("ballast")
    }

    /// It does not wait for the node to come up.
    pub(super) fn launch(&mut self, setting: &str) {
        self.kill();
        (self.runs, self.setting) = (self.runs + 1, setting.into());
        let clock = format!(
            "FAKETIME_TIMESTAMP_FILE={}",
            self.outside.join("clock").display()
        );
        let faked = [
            &format!("LD_PRELOAD={LIBFAKETIME}"),
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "FAKETIME_CACHE_DURATION=1",
            "NO_FAKE_STAT=1",
            &clock,
        ];
        let words = self
            .entry
            .iter()
            .map(String::as_str)
            .chain(faked)
            .chain([setting, "towpath", "run"]);
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        self.mailbox.process = Some(Process::spawn(
            &self.outside,
            &format!("{:03}.log", self.runs),
            &words,
        ));
    }

    pub(super) fn kill(&mut self) {
        self.mailbox.kill();
        self.is_suspended = false;
    }

    /// Does what a service manager would. A node may end only where it was told to, or if it starts on a full disk.
    pub(super) fn look_after(&mut self) -> Health {
        let Some(process) = &mut self.mailbox.process else {
            return Health::Down;
        };
        let (has_ended, log) = (process.has_ended(), process.log());
        assert!(
            !log.contains("LD_PRELOAD"),
            "libfaketime is missing: run tests/run"
        );
        match (has_ended, log.contains("is running")) {
            (false, true) => Health::Up,
            (false, false) => Health::Down,
            _ if log.contains("crashing at") => Health::Crashed,
            (true, was_up) => {
                let had_no_room = ["disk is full", "No space left", "disk I/O"]
                    .iter()
                    .any(|why| log.contains(why));
                assert!(
                    had_no_room && !was_up,
                    "{} has ended by itself:\n{log}",
                    self.name
                );
                if !self.folder("").has("ballast") {
                    self.launch(&self.setting.clone());
                }
                Health::Down
            }
        }
    }

    /// So many seconds ahead of the real one.
    pub(super) fn set_clock(&self, seconds: i64) {
        fs::write(self.outside.join("next"), format!("{seconds:+}\n")).unwrap();
        fs::rename(self.outside.join("next"), self.outside.join("clock")).unwrap();
    }

    pub(super) fn fill_disk(&self) {
        let ballast = File::create(self.home.join("ballast")).unwrap();
        until("a full disk", || {
            // In steps, since a call takes nothing if others have taken some of the room meanwhile.
            loop {
                let disk = statvfs(&self.home).unwrap();
                let step = (disk.f_bavail * disk.f_frsize).min(4 * MIB as u64);
                let size = ballast.metadata().unwrap().len();
                if step == 0 || fallocate(&ballast, FallocateFlags::empty(), size, step).is_err() {
                    return step == 0;
                }
            }
        });
    }

    pub(super) fn free_disk(&self) {
        self.folder("").remove("ballast");
    }

    pub(super) fn back_up(&self) {
        let backup = self.outside.join("backup");
        let _ = fs::remove_dir_all(&backup);
        self.run(&["backup", backup.to_str().unwrap()])
            .expect(0, "");
    }

    pub(super) fn lose_state(&self) {
        fs::remove_dir_all(self.home.join("state")).unwrap();
    }

    pub(super) fn restore_state(&self) {
        self.lose_state();
        assert!(copy(&self.outside.join("backup"), &self.home.join("state")));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            copy(&self.top, &self.outside.join("disk"));
        }
    }
}

#[derive(PartialEq)]
pub(super) enum Health {
    Up,
    Down,
    /// At its crash point.
    Crashed,
}

fn copy(from: &Path, to: &Path) -> bool {
    Command::new("cp")
        .arg("-a")
        .args([from, to])
        .status()
        .is_ok_and(|status| status.success())
}

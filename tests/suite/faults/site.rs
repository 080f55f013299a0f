//! One node on a machine of its own: a small disk, a clock, and a link to the broker.

use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::harness::*;

pub(super) struct Site {
    pub(super) mailbox: Mailbox,
    pub(super) link: Proxy,
    /// Its disk is mounted only for this process, and for those that enter its namespace.
    _disk: Process,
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
    pub(super) fn new(world: &World, role: &str, evidence: &Path, disk_size: &str) -> Self {
        let (mut mailbox, outside) = (world.mailbox(role, ""), evidence.join(role));
        fs::create_dir_all(&outside).unwrap();
        let home = mailbox.home.to_str().unwrap().to_owned();
        let mount = format!("mount -t tmpfs -o size={disk_size} tmpfs {home} && echo mounted && exec cat");
        let disk = Process::spawn(
            &outside,
            "disk.log",
            &["unshare", "--map-root-user", "--mount", "sh", "-c", &mount],
        );
        disk.wait_for("mounted");
        let id = disk.id().to_string();
        mailbox.home = format!("/proc/{id}/root{home}").into();
        mailbox.entry = ["nsenter", "-t", &id, "-U", "-m", "--preserve-credentials", "env", "-C", &home]
            .map(Into::into)
            .into();
        let site =
            Self { mailbox, link: Proxy::start(), _disk: disk, outside, runs: 0, setting: String::new() };
        site.set_clock(0);
        site
    }

    /// It does not wait for the node to come up.
    pub(super) fn launch(&mut self, setting: &str) {
        self.kill();
        (self.runs, self.setting) = (self.runs + 1, setting.into());
        let clock = format!("FAKETIME_TIMESTAMP_FILE={}", self.outside.join("clock").display());
        let faked = [
            "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "FAKETIME_CACHE_DURATION=1",
            "NO_FAKE_STAT=1",
            &clock,
        ];
        let words = self.entry.iter().map(String::as_str).chain(faked).chain([setting, "towpath", "run"]);
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        self.mailbox.process = Some(Process::spawn(&self.outside, &format!("{:03}.log", self.runs), &words));
    }

    pub(super) fn kill(&mut self) {
        self.mailbox.kill();
    }

    /// Does what a service manager would. A node may end only where it was told to, or if it starts on a full disk.
    pub(super) fn look_after(&mut self) -> Health {
        let Some(process) = &mut self.mailbox.process else { return Health::Down };
        let (has_ended, log) = (process.has_ended(), process.log());
        assert!(!log.contains("LD_PRELOAD"), "libfaketime is missing: run tests/run");
        match (has_ended, log.contains("is running")) {
            (false, true) => Health::Up,
            (false, false) => Health::Down,
            _ if log.contains("crashing at") => Health::Crashed,
            (true, was_up) => {
                let had_no_room =
                    ["disk is full", "No space left", "disk I/O"].iter().any(|why| log.contains(why));
                assert!(had_no_room && !was_up, "{} has ended by itself:\n{log}", self.name);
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
            let disk = statvfs(&self.home).unwrap();
            let (size, free) = (ballast.metadata().unwrap().len(), disk.f_bavail * disk.f_frsize);
            free == 0 || fallocate(&ballast, FallocateFlags::empty(), size, free).is_ok()
        });
    }

    pub(super) fn free_disk(&self) {
        self.folder("").remove("ballast");
    }

    pub(super) fn back_up(&self) {
        let backup = self.outside.join("backup");
        let _ = fs::remove_dir_all(&backup);
        self.run(&["backup", backup.to_str().unwrap()]).expect(0, "");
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
            copy(&self.home, &self.outside.join("disk"));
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
    std::process::Command::new("cp").arg("-a").args([from, to]).status().is_ok_and(|status| status.success())
}

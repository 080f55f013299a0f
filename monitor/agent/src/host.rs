//! Samples the machine's CPU, memory, disks and network, and the processes that the config watches.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use chrono::{SubsecRound, Utc};
use sysinfo::{
    Disks, Networks, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};
use towpath_config::WatchedProcess;
use towpath_runtime::time::Instant;
use towpath_wire::health::{DiskSample, HostSample, ProcessSample};

use crate::process::ProcessIdentity;

/// The most disks that a sample lists.
const MAX_DISKS: usize = 64;

/// Takes samples of the machine. It keeps the previous counters, because rates and CPU use are
/// differences between two readings. All its methods block.
pub(crate) struct HostSampler {
    watched: Vec<WatchedProcess>,
    system: System,
    disks: Disks,
    networks: Networks,
    refreshed_at: Instant,
}

impl HostSampler {
    /// Takes a first reading, and sleeps long enough for the first sample to show CPU use.
    pub(crate) fn new(watched: Vec<WatchedProcess>) -> Result<Self> {
        let mut sampler = Self {
            watched,
            system: System::new()?,
            disks: Disks::new()?,
            networks: Networks::new()?,
            refreshed_at: Instant::now(),
        };
        sampler.refresh();
        std::thread::sleep(sysinfo::MINIMUM_CPU_UPDATE_INTERVAL * 2);
        Ok(sampler)
    }

    /// Reads all counters again, and returns the time since they were last read.
    fn refresh(&mut self) -> Duration {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory();
        self.disks.refresh(true);
        self.networks.refresh(true);
        if !self.watched.is_empty() {
            let facts = ProcessRefreshKind::nothing()
                .with_cpu()
                .with_memory()
                .with_cmd(UpdateKind::Always)
                .with_exe(UpdateKind::Always);
            self.system.refresh_processes_specifics(
                ProcessesToUpdate::All,
                true,
                facts.without_tasks(),
            );
        }
        std::mem::replace(&mut self.refreshed_at, Instant::now()).elapsed()
    }

    /// The sample's clock offset is left for the caller to fill in.
    pub(crate) fn sample(&mut self) -> HostSample {
        let seconds = self.refresh().as_secs_f64().max(0.001);
        let rate = |bytes: u64| (bytes as f64 / seconds) as u64;
        let outward = || {
            self.networks
                .iter()
                .filter(|(name, _)| *name != "lo")
                .map(|(_, traffic)| traffic)
        };
        let load =
            System::load_average().map_or([0.0; 3], |load| [load.one, load.five, load.fifteen]);
        HostSample {
            at: Utc::now().trunc_subsecs(3),
            name: System::host_name().unwrap_or_default(),
            cores: self.system.cpus().len() as u32,
            cpu_percent: rounded(self.system.global_cpu_usage()),
            load,
            memory_used: self
                .system
                .total_memory()
                .saturating_sub(self.system.available_memory()),
            memory_total: self.system.total_memory(),
            disks: self.disks(rate),
            network_in: rate(outward().map(|traffic| traffic.received()).sum()),
            network_out: rate(outward().map(|traffic| traffic.transmitted()).sum()),
            clock_offset_ms: None,
            processes: self
                .watched
                .iter()
                .map(|watched| self.process(watched))
                .collect(),
        }
    }

    /// Lists each filesystem once, at its shortest mount point. Read-only images are left out,
    /// because they are always full.
    fn disks(&self, rate: impl Fn(u64) -> u64) -> Vec<DiskSample> {
        let is_image = |disk: &sysinfo::Disk| {
            ["squashfs", "iso9660", "erofs", "udf"]
                .iter()
                .any(|kind| disk.file_system() == *kind)
        };
        let mut disks = Vec::from_iter(
            self.disks
                .iter()
                .filter(|disk| disk.total_space() > 0 && !is_image(disk)),
        );
        disks.sort_by_key(|disk| (disk.mount_point().as_os_str().len(), disk.mount_point()));
        let mut devices = HashSet::new();
        let mut mounts = HashSet::new();
        disks.retain(|disk| {
            disk.mount_point().is_dir()
                && devices.insert((disk.name(), disk.total_space()))
                && mounts.insert(disk.mount_point())
        });
        let disks = disks.iter().take(MAX_DISKS).map(|disk| DiskSample {
            mount: disk.mount_point().display().to_string(),
            total: disk.total_space(),
            free: disk.available_space(),
            read: rate(disk.usage().read_bytes),
            written: rate(disk.usage().written_bytes),
        });
        disks.collect()
    }

    /// Sums up all processes of one watched program.
    fn process(&self, watched: &WatchedProcess) -> ProcessSample {
        let mut sum = ProcessSample {
            name: watched.name.clone(),
            ..ProcessSample::default()
        };
        let processes = self.system.processes().values();
        for process in processes.filter(|process| is_watched(watched, process)) {
            if matches!(
                process.status(),
                ProcessStatus::Zombie | ProcessStatus::Dead
            ) {
                sum.zombies += 1;
            } else {
                sum.running += 1;
                sum.cpu_percent += rounded(process.cpu_usage());
                sum.memory += process.memory();
            }
        }
        sum
    }
}

fn is_watched(watched: &WatchedProcess, process: &sysinfo::Process) -> bool {
    ProcessIdentity {
        name: process.name(),
        command: process.cmd(),
        executable: process.exe(),
    }
    .matches(watched)
}

/// Rounds to one decimal. A value that is not finite becomes 0, since JSON cannot hold it.
fn rounded(percent: f32) -> f64 {
    if percent.is_finite() {
        (f64::from(percent) * 10.0).round() / 10.0
    } else {
        0.0
    }
}

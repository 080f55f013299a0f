//! The metrics on which alert rules can be set.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};

/// What a metric's values count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricUnit {
    Count,
    Percent,
    Seconds,
    Bytes,
    BytesPerSecond,
}

/// Defines `Metric` from a table of variants, their names in the config, and their units.
macro_rules! metrics {
    ($($variant:ident $name:literal $unit:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Metric {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn unit(self) -> MetricUnit {
                [$(MetricUnit::$unit),*][self as usize]
            }

            /// Whether the metric is about expected data. No rule applies to these, since each
            /// `[[monitor.expect]]` sets its own level.
            pub fn is_expected(self) -> bool {
                matches!(self, Self::FilesMissing | Self::QuietSeconds)
            }
        }
    };
}

// The metrics of the machine come first.
metrics! {
    CpuPercent "cpu_percent" Percent,
    MemoryUsedPercent "memory_used_percent" Percent,
    LoadPerCore "load_per_core" Count,
    DiskUsedPercent "disk_used_percent" Percent,
    DiskFreeBytes "disk_free_bytes" Bytes,
    DiskRead "disk_read_bytes_per_second" BytesPerSecond,
    DiskWritten "disk_written_bytes_per_second" BytesPerSecond,
    NetworkIn "network_in_bytes_per_second" BytesPerSecond,
    NetworkOut "network_out_bytes_per_second" BytesPerSecond,
    ClockOffsetSeconds "clock_offset_seconds" Seconds,
    ProcessMissing "process_missing" Count,
    ProcessZombies "process_zombies" Count,
    ProcessCount "process_count" Count,
    ProcessCpuPercent "process_cpu_percent" Percent,
    ProcessMemoryBytes "process_memory_bytes" Bytes,
    NodeProblems "node_problems" Count,
    ShareHalted "share_halted" Count,
    ShareProblems "share_problems" Count,
    ShareBacklog "share_backlog" Count,
    SubscriptionStalled "subscription_stalled" Count,
    FailedTransfers "failed_transfers" Count,
    ParkedTransfers "parked_transfers" Count,
    Backlog "backlog" Count,
    LagSeconds "lag_seconds" Seconds,
    VerifyDifferences "verify_differences" Count,
    MailboxProblems "mailbox_problems" Count,
    LettersInErr "letters_in_err" Count,
    SubscriptionEnded "subscription_ended" Count,
    SubscriptionProblems "subscription_problems" Count,
    ForgedMessages "forged_messages" Count,
    MissedProbes "missed_probes" Count,
    BrokerOutageSeconds "broker_outage_seconds" Seconds,
    FilesMissing "files_missing" Count,
    QuietSeconds "quiet_seconds" Seconds,
}

impl FromStr for Metric {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let word = text.trim().to_lowercase();
        Self::ALL
            .iter()
            .copied()
            .find(|metric| metric.name() == word)
            .ok_or_else(|| {
                let names = Self::ALL
                    .iter()
                    .filter(|metric| !metric.is_expected())
                    .map(|metric| metric.name());
                cause!(
                    "config-choose",
                    "choose one of {choices}",
                    choices = Vec::from_iter(names).join(", ")
                )
            })
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromToml for Metric {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, str::parse)
    }
}

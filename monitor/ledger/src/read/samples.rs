//! Reads the samples of each node's health for the charts. Samples are merged into buckets of time,
//! and each bucket keeps the worst values, so that a short peak stays visible.

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::Name;
use towpath_wire::health::HostSample;
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::db::sql;

/// No more samples than this are held in memory at once.
const SAMPLES_PER_QUERY: i64 = 2000;

/// The worst lag and the largest backlog of a node in one interval.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LagSample {
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub lag_seconds: u64,
    pub backlog: u64,
}

/// Returns the worst values in each bucket of `step` milliseconds, with the time of its last
/// sample, oldest first.
pub(super) async fn host_samples(
    db: ScopedDb<'_>,
    node: &Name,
    since: DateTime<Utc>,
    step: i64,
) -> Result<Vec<HostSample>> {
    #[derive(Deserialize)]
    struct StoredHostSample {
        #[serde(with = "ts_milliseconds")]
        at: DateTime<Utc>,
        host: String,
    }
    let text = "SELECT at, host FROM {samples} WHERE node = ? AND at >= ? AND host IS NOT NULL
        ORDER BY at LIMIT ?";
    let bucket = |host: &HostSample| host.at.timestamp_millis() / step;
    let mut hosts = Vec::<HostSample>::new();
    let mut from = since;
    loop {
        let samples = db
            .rows::<StoredHostSample>(sql!(text, node, from, SAMPLES_PER_QUERY))
            .await?;
        for sample in &samples {
            let host = HostSample {
                at: sample.at,
                ..serde_json::from_str(&sample.host)?
            };
            match hosts
                .last_mut()
                .filter(|last| bucket(last) == bucket(&host))
            {
                Some(worst) => keep_worst(worst, host),
                None => hosts.push(host),
            }
        }
        match samples.get(SAMPLES_PER_QUERY as usize - 1) {
            Some(last) => from = last.at + chrono::TimeDelta::milliseconds(1),
            None => return Ok(hosts),
        }
    }
}

/// Returns the worst values of one node or of all in each bucket of `step` milliseconds, oldest
/// first.
pub(super) async fn lag_samples(
    db: ScopedDb<'_>,
    node: Option<&Name>,
    since: DateTime<Utc>,
    step: i64,
) -> Result<Vec<LagSample>> {
    let query = sql!(
        "SELECT max(at) AS at, max(lag_seconds) AS lag_seconds, max(backlog) AS backlog
            FROM {samples} WHERE at >= ?",
        since
    );
    let query = query.append(node.map(|node| sql!("AND node = ?", node)));
    db.rows(query.append([sql!(
        "GROUP BY samples.at - samples.at % ? ORDER BY 1",
        step
    )]))
    .await
}

/// Merges a later sample into the worst values of its bucket. Whatever has no worst value is taken
/// from the later sample.
fn keep_worst(worst: &mut HostSample, later: HostSample) {
    let earlier = std::mem::replace(worst, later);
    worst.cpu_percent = worst.cpu_percent.max(earlier.cpu_percent);
    worst.load = std::array::from_fn(|span| worst.load[span].max(earlier.load[span]));
    worst.memory_used = worst.memory_used.max(earlier.memory_used);
    worst.network_in = worst.network_in.max(earlier.network_in);
    worst.network_out = worst.network_out.max(earlier.network_out);
    let offsets = worst
        .clock_offset_ms
        .into_iter()
        .chain(earlier.clock_offset_ms);
    worst.clock_offset_ms = offsets.max_by_key(|offset| offset.unsigned_abs());
    for before in earlier.disks {
        let Some(disk) = worst
            .disks
            .iter_mut()
            .find(|disk| disk.mount == before.mount)
        else {
            worst.disks.push(before);
            continue;
        };
        disk.free = disk.free.min(before.free);
        disk.read = disk.read.max(before.read);
        disk.written = disk.written.max(before.written);
    }
    for before in earlier.processes {
        let Some(process) = worst
            .processes
            .iter_mut()
            .find(|process| process.name == before.name)
        else {
            worst.processes.push(before);
            continue;
        };
        process.running = process.running.min(before.running);
        process.zombies = process.zombies.max(before.zombies);
        process.cpu_percent = process.cpu_percent.max(before.cpu_percent);
        process.memory = process.memory.max(before.memory);
    }
}

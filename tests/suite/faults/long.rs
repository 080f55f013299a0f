//! What takes too long for every change, or is about time and memory. `tests/faults` runs these.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::{fs, thread};

use super::*;

fn number(name: &str) -> u64 {
    setting(name).parse().unwrap()
}

#[test]
#[ignore = "takes long: run tests/faults"]
fn seeds() {
    let (seeds, each) = (
        number("FIRST_SEED")..number("LAST_SEED") + 1,
        number("FAULTS_EACH") as usize,
    );
    let (seeds, totals, failed) = (
        Mutex::new(seeds),
        Mutex::new(BTreeMap::<_, usize>::new()),
        Mutex::new(Vec::new()),
    );
    let work = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            match catch_unwind(|| run("seed", seed, deck(seed).take(each))) {
                Ok((counts, traffic)) => {
                    println!("seed {seed} passed: {each} faults, {traffic}");
                    counts.into_iter().for_each(|(fault, count)| {
                        *totals.lock().unwrap().entry(fault).or_default() += count
                    });
                }
                Err(_) => failed.lock().unwrap().push(seed),
            }
        }
    };
    thread::scope(|scope| (0..number("SEEDS_AT_ONCE")).for_each(|_| _ = scope.spawn(work)));
    let totals = totals.into_inner().unwrap();
    println!(
        "{} faults passed: {totals:?}",
        totals.values().sum::<usize>()
    );
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
}

#[test]
#[ignore = "takes long: run tests/faults"]
fn points() {
    let crashes = deck::points().into_iter().map(|_| Fault::CrashPoint);
    let (counts, traffic) = run(
        "points",
        number("SEED"),
        [Fault::DamagedDownloads].into_iter().chain(crashes),
    );
    println!("{counts:?} passed: {traffic}");
}

#[test]
#[ignore = "takes long: run tests/faults"]
fn blockage() {
    let (counts, traffic) = run("blockage", number("SEED"), [Fault::Blockage]);
    println!("{counts:?} passed: {traffic}");
}

/// The faults in which receipts are most likely to be lost, or to be sent too early.
#[test]
#[ignore = "takes long: run tests/faults"]
fn ledger() {
    let faults = [
        Fault::DamagedDownloads,
        Fault::UnmountedMirror,
        Fault::BrokerDataLoss,
        Fault::DamagedDownloads,
    ];
    let (counts, traffic) = run("ledger", number("SEED"), faults);
    println!("{counts:?} passed: {traffic}");
}

#[test]
#[ignore = "takes long: run tests/faults"]
fn failover() {
    let pauses = kill_leaders("failover", 6);
    println!("delivery resumed after {pauses:.1?}");
    assert!(pauses.iter().all(|pause| *pause < Duration::from_secs(15)));
}

/// The nodes' clocks run this many times too fast, so that every retention is reached in the first half.
const HASTE: u32 = 3000;

#[test]
#[ignore = "takes long: run tests/faults"]
fn soak() {
    let mut scene = Scene::start(
        "soak",
        Plan {
            haste: Some(HASTE),
            ..Plan::of(1)
        },
    );
    let (since, length, mut samples) = (
        Instant::now(),
        Duration::from_secs(60 * number("MINUTES")),
        Vec::new(),
    );
    while since.elapsed() < length {
        scene.wait_beats(5);
        scene
            .sites
            .iter()
            .for_each(|site| site.set_clock((since.elapsed() * HASTE).as_secs() as i64));
        samples.push(scene.sites.each_ref().map(|site| measure(site)));
    }
    // All clocks stay where they are, and the ledger has kept only its last days.
    let beats = scene.record().beats;
    scene.record().ledger_since = beats;
    scene.finish();

    let (sixth, mut growing) = (samples.len() / 6, Vec::new());
    for (site, role) in ["source", "subscriber", "monitor"].into_iter().enumerate() {
        for (place, what) in ["KiB of memory", "descriptors", "KiB of state"]
            .into_iter()
            .enumerate()
        {
            let median = |part: Range<usize>| {
                let mut values =
                    Vec::from_iter(samples[part].iter().map(|sample| sample[site][place]));
                values.sort();
                values[values.len() / 2]
            };
            let sixths =
                Vec::from_iter((0..6).map(|part| median(part * sixth..(part + 1) * sixth)));
            println!("{role}, {what}, in each sixth of the time: {sixths:?}");
            growing
                .extend((sixths[5] * 100 > sixths[2].max(sixths[3]) * 105).then_some((role, what)));
        }
    }
    assert!(
        growing.is_empty(),
        "these have grown by over 5% since the middle: {growing:?}"
    );
}

fn measure(node: &Node) -> [usize; 3] {
    let state = node
        .folder("state")
        .list(true)
        .unwrap_or_default()
        .into_values()
        .flatten();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.process().id()))
        .unwrap()
        .count();
    [
        node.memory("VmRSS") / KIB,
        descriptors,
        state.map(|(size, ..)| size as usize).sum::<usize>() / KIB,
    ]
}

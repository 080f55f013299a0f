//! Three nodes with their own brokers and databases, at work; and what their operator does.
//!
//! The source shares a folder and some tables, and the subscriber mirrors both. A second folder has `hold`, and the
//! subscriber collects its reports with `on_saved`. It also mirrors them, as a witness of what has been announced.
//! Each of the two has a mailbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::MutexGuard;
use std::time::Instant;

use fastrand::Rng;

use super::honesty::{Honesty, RULES};
use super::lateness::Flow;
use super::load::Load;
use super::readers::TAKE;
use super::record::Record;
use super::site::{Disk, Health, Site};
use super::tables::{HARD_TABLES, common_schema, source_schema};
use super::writers::{Desk, TABLES, schema};
use crate::harness::*;

pub(super) const SOURCE: usize = 0;
pub(super) const SUBSCRIBER: usize = 1;
pub(super) const MONITOR: usize = 2;

/// Why a letter may go to ERR when a disk is full, and when its sender knows nothing yet of its recipient.
pub(super) const NO_ROOM: &[&str] = &["cannot keep a copy", "has no room for"];
pub(super) const STRANGER: &[&str] = &["no mailbox on this broker has"];

/// So many files are in the annex, and in the folder `plans`, from the start. None of them is ever removed.
const LASTING: usize = 10;

pub(super) fn lasting_files() -> impl Iterator<Item = String> {
    (0..LASTING).flat_map(|number| [format!("annex/{number}.txt"), format!("plans/{number}.txt")])
}

#[derive(Debug, Clone, Default)]
pub(super) struct Plan {
    pub(super) seed: u64,
    /// The nodes have joined the monitor, and the shares need approval.
    pub(super) is_joined: bool,
    pub(super) is_from_mariadb: bool,
    pub(super) has_quorum_queues: bool,
    /// More than one is a cluster.
    pub(super) brokers: usize,
    /// Retention is short, and the nodes do their periodic work so many times as often.
    pub(super) haste: Option<u32>,
}

impl Plan {
    /// Any eight seeds in a row have every combination, and the first four have each pair of values.
    pub(super) fn of(seed: u64) -> Self {
        let [is_joined, is_from_mariadb, has_quorum_queues] =
            [1, 2, 7].map(|bits| (seed & bits).count_ones() % 2 == 1);
        let has_quorum_queues = has_quorum_queues || Rabbit::is_always_version_4();
        Self {
            seed,
            is_joined,
            is_from_mariadb,
            has_quorum_queues,
            brokers: 1,
            haste: None,
        }
    }
}

/// Its parts end in this order.
pub(super) struct Scene {
    pub(super) load: Load,
    pub(super) sites: [Site; 3],
    pub(super) downloads: Proxy,
    /// The source's and the subscriber's, each with its node's link to it.
    pub(super) databases: [(Database, Proxy); 2],
    pub(super) servers: Servers,
    pub(super) brokers: Vec<Rabbit>,
    pub(super) plan: Plan,
    pub(super) evidence: Evidence,
    pub(super) honesty: Honesty,
    /// The flows that are not in the subscriber's config.
    pub(super) unsubscribed: Vec<Flow>,
    /// When each flow was last put back into it.
    pub(super) resubscribed_at: BTreeMap<Flow, Instant>,
    /// Since all was last healed, a node has lost its state, or it was restored or moved.
    pub(super) has_forgotten: bool,
    marks: u64,
    _world: World,
}

/// A folder with the story of a run, the nodes' logs and their disks. It stays if the run fails.
pub(super) struct Evidence {
    folder: PathBuf,
    story: fs::File,
    plan: Plan,
}

impl Evidence {
    fn new(name: &str, plan: &Plan) -> Self {
        let folder =
            PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", plan.seed));
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        Self {
            story: fs::File::create(folder.join("story")).unwrap(),
            folder,
            plan: plan.clone(),
        }
    }

    pub(super) fn tell(&self, what: impl std::fmt::Debug) {
        std::io::Write::write_all(
            &mut &self.story,
            format!("{:.23} {what:?}\n", chrono::Utc::now().to_rfc3339()).as_bytes(),
        )
        .unwrap();
    }
}

impl Drop for Evidence {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => eprintln!(
                "seed {} failed, with {:?}; see {}",
                self.plan.seed,
                self.plan,
                self.folder.display()
            ),
            false => fs::remove_dir_all(&self.folder).unwrap(),
        }
    }
}

impl Scene {
    pub(super) fn start(name: &str, plan: Plan) -> Self {
        let (evidence, mut brokers) = (Evidence::new(name, &plan), vec![Rabbit::start(&[])]);
        (1..plan.brokers).for_each(|_| brokers.push(brokers[0].add_node()));
        let (world, (servers, mut databases)) = (World::on(&brokers[0].url), Servers::start());
        databases.rotate_left(plan.is_from_mariadb.into());
        databases[SOURCE].run(&schema());
        databases[SOURCE].run(&source_schema(databases[SOURCE].engine));
        databases[SUBSCRIBER].run(&common_schema(databases[SUBSCRIBER].engine));
        let disk_size = if plan.haste.is_some() { "4g" } else { "400m" };
        let sites = [
            ("src", &[Disk::Mail, Disk::Annex][..]),
            ("dst", &[Disk::Mail, Disk::Mirror]),
            ("mon", &[]),
        ]
        .map(|(role, disks)| Site::new(&world, role, &evidence.folder, disk_size, disks));
        let desks = [SOURCE, SUBSCRIBER].map(|site| Desk {
            home: sites[site].folder(""),
            disks: sites[site].disks(),
            address: sites[site].address.clone(),
        });
        fs::create_dir(desks[SOURCE].reports().path).unwrap();
        let mut scene = Self {
            load: Load::start(desks, databases.clone(), &mut Rng::with_seed(plan.seed)),
            sites,
            downloads: Proxy::start(),
            databases: databases.map(|database| (database, Proxy::start())),
            servers,
            brokers,
            plan,
            evidence,
            honesty: Honesty::default(),
            unsubscribed: Vec::new(),
            resubscribed_at: BTreeMap::new(),
            has_forgotten: false,
            marks: 0,
            _world: world,
        };
        for path in lasting_files() {
            scene.sites[SOURCE].out().write(&path, &path);
            scene.record().note_file(&path, path.as_bytes());
        }
        scene.configure();
        scene.excuse_letters(STRANGER);
        scene.sites[SOURCE]
            .run(&["capture", "install"])
            .expect(0, "");
        scene.launch(MONITOR);
        if scene.plan.is_joined {
            scene.enrol_all();
        } else {
            [SOURCE, SUBSCRIBER]
                .into_iter()
                .for_each(|site| scene.launch(site));
        }
        scene.see_traffic_flow();
        scene.wait("the lasting files", |scene| {
            scene.lost_files().pop().map_or(Ok(()), Err)
        });
        scene.see_rows_follow();
        scene
    }

    fn configure(&self) {
        let is_joined = self.plan.is_joined;
        let [source, subscriber, monitor] = &self.sites;

        // Its own address on loopback keeps its port free while it is down.
        let server = format!(
            "127.{}.{}.{}:7460",
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255)
        );
        self.downloads.forward_to(&server);
        let scheme = if is_joined { "https" } else { "http" };
        let access = if is_joined { "approved" } else { "open" };
        let tables = [&TABLES[..], &HARD_TABLES].concat();
        let shares = format!(
            "listen = '{server}'\ntls = {is_joined}\nadvertise = '{scheme}://{}'
            [[share]]\nname = 'grid'\npath = 'out'\naccess = '{access}'
            [[share]]\nname = 'reports'\npath = 'reports'\nhold = '30d'
            [[share]]\nname = 'rain'\ndatabase = '{}'\ntables = {tables:?}\naccess = '{access}'",
            self.downloads.address(),
            self.database_url(SOURCE)
        );
        source.configure(&self.with_mailbox(source, &shares));
        subscriber.configure(&self.subscriber_config());
        let keys = match self.plan.haste {
            Some(_) => "keep_for = '3d'\nkeep_samples_for = '3d'\nkeep_totals_for = '3d'",
            None => RULES,
        };
        monitor.configure(&format!(
            "{}[monitor]\nlisten = '127.0.0.1:0'\n{keys}",
            self.node_keys(monitor)
        ));
    }

    fn node_keys(&self, site: &Site) -> String {
        let others = self.brokers[1..].iter().map(|broker| broker.url.clone());
        let urls = Vec::from_iter(
            [behind(&self.brokers[0].url, &site.link)]
                .into_iter()
                .chain(others),
        );
        let queues = if self.plan.has_quorum_queues {
            "quorum"
        } else {
            "classic"
        };
        let periods = match self.plan.haste {
            Some(_) => "health.every = '1h'\nlog.keep_for = '1d'",
            None => "health.every = '2s'",
        };
        format!("broker = {urls:?}\nqueue_type = '{queues}'\n{periods}\n")
    }

    fn with_mailbox(&self, site: &Site, sections: &str) -> String {
        let keys = if self.plan.haste.is_some() {
            "deadline = '2d'\nkeep_for = '1d'"
        } else {
            ""
        };
        site.config(&(self.node_keys(site) + sections), keys)
    }

    fn database_url(&self, site: usize) -> String {
        let (database, link) = &self.databases[site];
        behind(&database.url, link)
    }

    fn subscriber_config(&self) -> String {
        let mut sections = format!(
            "[[subscribe]]\nname = 'witness'\nfrom = 'src@.reports'\npath = 'witness'\n{MIRROR}\n"
        );
        for (flow, keys) in [
            (Flow::Mirror, format!("path = 'in'\n{MIRROR}")),
            (
                Flow::Collector,
                format!("path = 'collected'\nmode = 'collect'\n{}", on_saved(TAKE)),
            ),
            (
                Flow::Rows,
                format!("database = '{}'", self.database_url(SUBSCRIBER)),
            ),
        ] {
            if !self.unsubscribed.contains(&flow) {
                sections += &format!(
                    "[[subscribe]]\nfrom = 'src@.{}'\n{keys}\n",
                    flow.share().unwrap()
                );
            }
        }
        self.with_mailbox(&self.sites[SUBSCRIBER], &sections)
    }

    /// Changes the subscriber's config, so that it has every subscription but those of these flows.
    pub(super) fn subscribe_without(&mut self, flows: Vec<Flow>) {
        self.evidence.tell(("subscribing without", &flows));
        if flows.contains(&Flow::Rows) {
            self.excuse_sums();
        }
        let returning = self
            .unsubscribed
            .iter()
            .filter(|flow| !flows.contains(flow));
        self.resubscribed_at
            .extend(returning.map(|flow| (*flow, Instant::now())));
        self.unsubscribed = flows;
        let config = self.subscriber_config();
        self.sites[SUBSCRIBER].change_config(&config);
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.load.users.record()
    }

    pub(super) fn launch(&mut self, site: usize) {
        self.sites[site].launch(
            &self
                .plan
                .haste
                .map(|haste| format!("TOWPATH_HASTE={haste}"))
                .unwrap_or_default(),
        );
    }

    /// Waits as `eventually` does, and meanwhile looks after the nodes and holds them to the truth.
    #[track_caller]
    pub(super) fn wait<T, E: std::fmt::Debug>(
        &mut self,
        what: &str,
        mut probe: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> T {
        eventually(what, || {
            self.sites.iter_mut().for_each(|site| _ = site.look_after());
            self.assert_honest();
            probe(self)
        })
    }

    pub(super) fn wait_beats(&mut self, beats: u64) {
        let end = self.record().beats + beats;
        self.wait("more writes", |scene| {
            (scene.record().beats >= end).then_some(()).ok_or("too few")
        });
    }

    pub(super) fn wait_until_up(&mut self, site: usize) {
        self.wait("a node to run", |scene| {
            (scene.sites[site].look_after() == Health::Up)
                .then_some(())
                .ok_or(site)
        });
    }

    /// Runs a command until it succeeds, since a node may still be finding its broker.
    fn insist(&mut self, site: usize, words: &[&str]) -> String {
        self.wait(&words[..2].join(" "), |scene| {
            match scene.sites[site].run(words) {
                Finished { code: 0, out, .. } => Ok(out.trim().to_owned()),
                Finished { err, .. } => Err(err),
            }
        })
    }

    /// `how` is `invite` or `rekey`.
    pub(super) fn enrol(&mut self, site: usize, how: &str) {
        self.sites[site].kill();
        let name = self.sites[site].name.clone();
        let token = self.insist(MONITOR, &["admin", how, &name]);
        self.insist(site, &["join", &token]);
        self.launch(site);
    }

    pub(super) fn enrol_all(&mut self) {
        [SOURCE, SUBSCRIBER]
            .into_iter()
            .for_each(|site| self.enrol(site, "invite"));
        let [source, subscriber] = [SOURCE, SUBSCRIBER].map(|site| self.sites[site].name.clone());
        for share in ["grid", "rain"] {
            self.insist(
                MONITOR,
                &[
                    "admin",
                    "approve",
                    &format!("{source}.{share}"),
                    &subscriber,
                ],
            );
        }
    }

    /// Writes a file, a report, a row and a letter each way, and waits until all have arrived.
    #[track_caller]
    pub(super) fn see_traffic_flow(&mut self) {
        self.marks += 1;
        let (mark, users) = (self.marks.to_string(), self.load.users.clone());
        users
            .source
            .run(&format!("UPDATE gauge SET v = {mark} WHERE id = 0"));
        let report = users.desks[SOURCE]
            .write_report(&mut users.record(), format!("marks/{mark}"))
            .unwrap();
        let letters = {
            let mut record = users.record();
            users.desks[SOURCE].write_file(&mut record, "mark", mark.as_bytes());
            [SOURCE, SUBSCRIBER].map(|from| {
                users.desks[from].write_letter(
                    &mut record,
                    from,
                    &users.desks[1 - from].address,
                    b"",
                );
                (1 - from, record.letters.last().unwrap().hash)
            })
        };
        self.wait("traffic to flow", |scene| {
            scene.retry_letters();
            let has_file = fs::read(scene.sites[SUBSCRIBER].inbox().at("mark"))
                .is_ok_and(|found| found == mark.as_bytes());
            let has_letters = letters.map(|(to, hash)| users.record().trays[to].letters.contains_key(&hash));
            let row = || scene.databases[SUBSCRIBER].0.connect().try_run("SELECT v FROM gauge WHERE id = 0");
            let has_report = users.record().trays[SUBSCRIBER].reports.contains_key(&report);
            match (has_file, has_report, has_letters) {
                (true, true, [true, true]) if row().is_ok_and(|row| row == [mark.clone()]) => Ok(()),
                _ => Err(format!("the file: {has_file}; the report: {has_report}; the letters: {has_letters:?}; else the row")),
            }
        });
        self.evidence.tell("traffic flows");
        let mut record = self.record();
        record.can_hold = true;
        record.has_skewed_clock = false;
        let now = record.beats;
        record
            .excuses
            .values_mut()
            .for_each(|until| *until = now.min(*until));
    }

    /// Until traffic is next seen to flow.
    pub(super) fn excuse_letters(&self, causes: &[&'static str]) {
        self.record()
            .excuses
            .extend(causes.iter().map(|cause| (*cause, u64::MAX)));
    }

    /// Does as the notes in ERR say, where a fault explains them.
    pub(super) fn retry_letters(&self) {
        for (site, other) in [(SOURCE, SUBSCRIBER), (SUBSCRIBER, SOURCE)]
            .map(|(one, other)| (&self.sites[one], &self.sites[other]))
        {
            let err = site.tray("ERR");
            for note in err.try_names().unwrap_or_default() {
                let Some(name) = note.strip_suffix(".error.txt").filter(|name| err.has(name))
                else {
                    continue;
                };
                let text = fs::read_to_string(err.at(&note)).unwrap_or_default();
                let (mut record, first_name) = (self.record(), name.split('.').next().unwrap());
                let letter = record
                    .letters
                    .iter()
                    .position(|one| one.name == first_name && !one.is_misaddressed);
                let is_excused = |beat| {
                    record
                        .excuses
                        .iter()
                        .any(|(cause, until)| text.contains(cause) && beat <= *until)
                };
                if let Some(letter) =
                    letter.filter(|&letter| is_excused(record.letters[letter].beat))
                {
                    self.evidence.tell(("moving back", name, &text));
                    site.move_back(name, &format!("{}/{name}", other.address));
                    record.letters[letter].sent_at = Instant::now();
                    record.retried.insert(first_name.into());
                }
            }
        }
    }

    pub(super) fn back_up(&self) {
        self.sites.iter().for_each(|site| site.back_up());
        // MariaDB ends a dump that meets a TRUNCATE.
        eventually("a dump", || {
            self.servers.act("dump", self.databases[SOURCE].0.engine)
        });
        self.evidence.tell("backed up");
    }

    /// The names of the nodes' queues, each with how many messages it holds.
    pub(super) fn queues(&self, broker: usize) -> Vec<(String, u64)> {
        let list = self.brokers[broker].control(&[
            "list_queues",
            "--no-table-headers",
            "name",
            "messages",
        ]);
        let rows = list
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .filter(|(name, _)| name.starts_with("Q."));
        let mut queues =
            Vec::from_iter(rows.map(|(name, count)| (name.to_owned(), count.parse().unwrap_or(0))));
        queues.sort();
        queues
    }
}

/// The URL by which a server is reached through the proxy.
fn behind(url: &str, link: &Proxy) -> String {
    let address = url.split(['@', '/']).nth(3).unwrap();
    link.forward_to(address);
    url.replace(address, &link.address())
}

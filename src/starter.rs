//! `towpath init` and `towpath quickstart`: first config files.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use towpath_config::Config;
use towpath_sql::{
    Access, Database,
    source::{Installer, Task},
};
use towpath_wire::{Hash, Name, ShareId};

use crate::output::{UsageError, print_line};

const SAMPLES: [(&str, &str); 5] = [
    (
        "products/temperature/day-1.csv",
        "station,celsius\nharbour,11.5\nridge,4.0\n",
    ),
    (
        "products/rain/day-1.csv",
        "station,mm\nharbour,0.2\nridge,7.8\n",
    ),
    ("products/outlook.txt", "Showers clearing by evening.\n"),
    (
        "routes.csv",
        "type,sender,origin,carrier,flight,stop1,stop2,final,to\nFFM,,,,,,,TNA,TERMINAL-DEMO-000000\n",
    ),
    (
        "manifest.txt",
        "FFM/8\n1/FM9374/18JAN0930/PEK\nTNA\n999-12345675PEKTNA/T2K40.5MC0.3/BOOKS\nLAST\n",
    ),
];

const SAMPLE_TABLE: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS rainfall (station TEXT, day DATE, mm REAL, PRIMARY KEY (station, day));
    INSERT OR IGNORE INTO rainfall VALUES ('harbour', '2026-01-01', 0.2), ('ridge', '2026-01-01', 7.8)";

pub(crate) fn init(file: &Path, node: Option<Name>, broker: Option<&str>) -> Result<bool> {
    let of_machine = || {
        machine()
            .split('.')
            .next()?
            .to_lowercase()
            .replace('_', "-")
            .parse::<Name>()
            .ok()
    };
    let node = node
        .or_else(of_machine)
        .map_or("node".into(), |node| node.to_string());
    write(
        file,
        &set(
            &set(include_str!("../config/starter.toml"), "node", &node),
            "broker",
            broker.unwrap_or("embedded"),
        ),
    )?;
    print_line(format!(
        "Wrote {}. Add a share or a subscription to it, then run `towpath check` and `towpath run`.",
        file.display()
    ))?;
    Ok(true)
}

/// What an earlier quickstart has left in `dir` is kept.
pub(crate) async fn quickstart(dir: &Path, broker: Option<&str>) -> Result<Config> {
    let file = dir.join("towpath.toml");
    let is_new = !file.exists();
    if is_new {
        // Two people may try it on one broker.
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let place = Hash::of(format!("{} {}", machine(), dir.canonicalize()?.display()).as_bytes());
        let tag = format!("{:.4}", place.short());
        let own = |text: &str| {
            text.replace("\"demo", &format!("\"demo-{tag}"))
                .replace("-DEMO-0000", &format!("-DEMO-{}", tag.to_uppercase()))
        };
        for (name, text) in SAMPLES.map(|(name, text)| (dir.join(name), own(text))) {
            let written = fs::create_dir_all(name.parent().unwrap_or(dir))
                .and_then(|()| fs::write(&name, text));
            written.with_context(|| format!("cannot write {}", name.display()))?;
        }
        let text = own(include_str!("../config/quickstart.toml"));
        write(&file, &set(&text, "broker", broker.unwrap_or("embedded")))?;
    } else if let Some(broker) = broker {
        let draft = file.with_extension("new");
        write(&draft, &set(&fs::read_to_string(&file)?, "broker", broker))?;
        fs::rename(draft, &file)?;
    }
    let config = Config::load(&file)?;
    for share in config.table_shares.iter().filter(|_| is_new) {
        Database::open(share.database.with_password(), Access::Write)
            .await?
            .execute(SAMPLE_TABLE)
            .await?;
        let id = ShareId {
            source: config.node.clone(),
            share: share.name.clone(),
        };
        Installer::plan(
            share,
            &id,
            Task {
                wants_triggers: true,
                is_for_dba: false,
            },
        )
        .await?
        .run(|| {})
        .await?;
    }
    Ok(config)
}

/// What to try with a quickstart that runs.
pub(crate) fn advise(dir: &Path, config: &Config, console: Option<&str>) -> Result<()> {
    let (file, products) = (dir.join("towpath.toml"), dir.join("products"));
    let program = std::env::args().next().unwrap_or_else(|| "towpath".into());
    let [incoming, branch, centre, manifest, airline, terminal] = [
        "incoming",
        "branch.db",
        "centre.db",
        "manifest.txt",
        "airline",
        "terminal",
    ]
    .map(|name| quoted(&dir.join(name)));
    let [program, products, file] = [Path::new(&program), &products, &file].map(quoted);
    let login = match towpath_monitor::first_password(&config.state_dir) {
        Some(password) => format!("Log in as admin, with the password {password}"),
        None => format!("For a new password: {program} -c {file} admin password admin"),
    };
    let console = console.map_or(String::new(), |url| {
        format!("The console is at {url}\n{login}\n\n")
    });
    let advice = format!(
        "This node shares {products} and mirrors it into {incoming}. In another terminal, try:

    echo hello > {products}/hello.txt
    cat {incoming}/hello.txt
    {program} -c {file} status
    rm {incoming}/outlook.txt
    {program} -c {file} verify --repair
    {program} -c {file} tail

It also mirrors the table rainfall from {branch} into {centre}. With sqlite3, or any other client:

    sqlite3 -cmd '.timeout 5000' {branch} \"INSERT INTO rainfall VALUES ('ridge', '2026-01-02', 3.5)\"
    sqlite3 -cmd '.timeout 5000' {centre} 'SELECT * FROM rainfall'

It has two mailboxes. The airline's route table sends a flight manifest to the terminal, which reads XML:

    cp {manifest} {airline}/OUT/
    cat {terminal}/IN/manifest.xml
    cat {airline}/IN/*.receipt

{console}Ctrl-C stops it. {file} is an ordinary config to build on.\n "
    );
    advice
        .lines()
        .try_for_each(|line| print_line(line.trim_end()))
}

/// As a shell would need it.
fn quoted(path: &Path) -> String {
    match path.display().to_string() {
        plain
            if plain
                .chars()
                .all(|c| c.is_alphanumeric() || "/._-".contains(c)) =>
        {
            plain
        }
        other => format!("'{}'", other.replace('\'', r"'\''")),
    }
}

fn machine() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Gives a top-level key of a config another value.
fn set(config: &str, key: &str, value: &str) -> String {
    let (start, line) = (
        format!("{key} ="),
        format!("{key} = {}\n", toml::Value::from(value)),
    );
    match config
        .split_inclusive('\n')
        .position(|line| line.starts_with(&start))
    {
        Some(place) => config
            .split_inclusive('\n')
            .enumerate()
            .map(|(n, old)| if n == place { &line } else { old })
            .collect(),
        None => line + config,
    }
}

/// Writes a new config for its owner alone, as it may hold a password. One with mistakes is not kept.
fn write(file: &Path, text: &str) -> Result<()> {
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(file)
    {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(UsageError(format!(
            "{} is there already; edit it, or name another file with -c",
            file.display()
        )))?,
        opened => opened
            .and_then(|mut new| new.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?,
    }
    match Config::load(file) {
        Err(mistakes) if !mistakes.only_unset_variables() => {
            fs::remove_file(file)?;
            Err(mistakes.into())
        }
        _ => Ok(()),
    }
}

//! `towpath quickstart`: writes a working example into a folder, runs it, and says what to try.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use towpath_config::Config;
use towpath_platform::process::host_name;
use towpath_producer::capture::{InstallOptions, TriggerInstaller};
use towpath_sql::{Database, OpenMode};
use towpath_wire::{Hash, ShareId};

use super::run::run;
use crate::new_config::{self, with_key};
use crate::output::print_line;

/// The path and the content of each sample file.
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

pub(crate) async fn quickstart(dir: &Path, broker: Option<&str>) -> Result<bool> {
    let config = prepare(dir, broker).await?;
    run(config.clone(), |console| {
        print_advice(dir, &config, console)
    })
    .await
}

/// Writes the example, and returns its config. If `dir` has one from an earlier quickstart, that is
/// kept, and only its broker may change.
async fn prepare(dir: &Path, broker: Option<&str>) -> Result<Config> {
    let file = dir.join("towpath.toml");
    let is_new = !file.exists();
    if is_new {
        write_example(dir, &file, broker.unwrap_or("embedded"))?;
    } else if let Some(broker) = broker {
        let draft = file.with_extension("new");
        let text = with_key(&fs::read_to_string(&file)?, "broker", broker);
        new_config::write(&draft, &text)?;
        fs::rename(draft, &file)?;
    }
    let config = Config::load(&file)?;
    if is_new {
        create_sample_tables(&config).await?;
    }
    Ok(config)
}

fn write_example(dir: &Path, config_file: &Path, broker: &str) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    // Two people may try the example on one broker. So its node and mailboxes get a tag in their
    // names, which depends on the machine and the folder.
    let place = Hash::of(format!("{} {}", host_name(), dir.canonicalize()?.display()).as_bytes());
    let tag = format!("{:.4}", place.short());
    let tagged = |text: &str| {
        text.replace("\"demo", &format!("\"demo-{tag}"))
            .replace("-DEMO-0000", &format!("-DEMO-{}", tag.to_uppercase()))
    };
    for (name, text) in SAMPLES {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, tagged(text)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let text = tagged(include_str!("../../config/quickstart.toml"));
    new_config::write(config_file, &with_key(&text, "broker", broker))
}

/// Makes the sample table in each shared database, and installs its triggers.
async fn create_sample_tables(config: &Config) -> Result<()> {
    for share in &config.table_shares {
        Database::open(share.database.with_password(), OpenMode::Write)
            .await?
            .execute(SAMPLE_TABLE)
            .await?;
        let id = ShareId {
            source: config.node.clone(),
            share: share.name.clone(),
        };
        let task = InstallOptions {
            wants_triggers: true,
            is_for_dba: false,
        };
        let installer = TriggerInstaller::plan(share, &id, task).await?;
        installer.run(|| {}).await?;
    }
    Ok(())
}

/// Prints what to try while the example runs.
fn print_advice(dir: &Path, config: &Config, console: Option<&str>) -> Result<()> {
    let program = std::env::args().next().unwrap_or_else(|| "towpath".into());
    let program = shell_quoted(Path::new(&program));
    let path = |name: &str| shell_quoted(&dir.join(name));
    let file = path("towpath.toml");
    let products = path("products");
    let incoming = path("incoming");
    let branch = path("branch.db");
    let centre = path("centre.db");
    let manifest = path("manifest.txt");
    let airline = path("airline");
    let terminal = path("terminal");
    let login = match towpath_registry::first_password(&config.state_dir) {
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

/// A path as it must be typed in a shell.
fn shell_quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

//! A `towpath run` process, and the commands that an operator gives it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;

use super::{Folder, eventually, until};

/// The long runs of the fault suite name a release build.
static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    std::env::var("TOWPATH_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_towpath").into())
});

pub(crate) fn program() -> &'static str {
    &PROGRAM
}

pub(crate) struct Finished {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.out, self.err))
    }

    /// It ended with this code, and printed this somewhere.
    #[track_caller]
    pub(crate) fn expect(&self, code: i32, text: &str) -> &Self {
        let said = format!("{}{}", self.out, self.err);
        assert!(
            self.code == code && said.contains(text),
            "wanted {code} and {text:?}, got {} and:\n{said}",
            self.code
        );
        self
    }
}

/// Runs one command in `folder` to its end.
pub(crate) fn towpath(folder: &Path, arguments: &[&str]) -> Finished {
    finish(Command::new(&*PROGRAM).args(arguments).current_dir(folder))
}

fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

/// A process whose output goes to a file. It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// `towpath` among the words stands for the program under test.
    pub(crate) fn spawn(folder: &Path, log: &str, words: &[&str]) -> Self {
        let words: Vec<_> = words
            .iter()
            .map(|&word| {
                if word == "towpath" {
                    PROGRAM.as_str()
                } else {
                    word
                }
            })
            .collect();
        let log = folder.join(log);
        let output = File::create(&log).unwrap();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(folder)
            .env("TOWPATH", &*PROGRAM)
            .stdin(Stdio::piped());
        Self {
            child: command
                .stdout(output.try_clone().unwrap())
                .stderr(output)
                .spawn()
                .unwrap(),
            log,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, text: &str) -> String {
        eventually(text, || {
            Some(self.log())
                .filter(|log| log.contains(text))
                .ok_or_else(|| self.log())
        })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        eventually("the process to end", || {
            self.child.try_wait().unwrap().ok_or("it runs on")
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        // A process that is killed leaves these behind if it ran with libfaketime.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.child.id()));
        }
        let log = self.log();
        if std::thread::panicking() {
            let tail: Vec<_> = log.lines().rev().take(30).collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                Vec::from_iter(tail.into_iter().rev()).join("\n")
            );
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) home: PathBuf,
    broker: String,
    suffix: String,
    pub(crate) process: Option<Process>,
    /// What its commands are run through. That is `env`, unless it lives where this process does not.
    pub(crate) entry: Vec<String>,
}

impl Node {
    pub(super) fn new(name: String, home: PathBuf, broker: String, suffix: String) -> Self {
        fs::create_dir_all(&home).unwrap();
        Self {
            name,
            home,
            broker,
            suffix,
            process: None,
            entry: vec!["env".into()],
        }
    }

    /// Writes its config file anew.
    pub(crate) fn configure(&self, config: &str) {
        let listen = if config.contains("listen =") {
            ""
        } else {
            "listen = '127.0.0.1:0'\n"
        };
        let broker = if config.starts_with("broker =") {
            String::new()
        } else {
            format!("broker = '{}'\n", self.broker)
        };
        let text = format!(
            "node = '{}'\n{broker}{listen}{}",
            self.name,
            config
                .replace('@', &self.suffix)
                .replace(&format!("{}127.", self.suffix), "@127.")
        );
        fs::write(self.home.join("towpath.toml"), text).unwrap();
    }

    pub(crate) fn folder(&self, name: &str) -> Folder {
        Folder {
            path: self.home.join(name),
        }
    }

    /// Puts a backup in the place of its state. It must be stopped.
    pub(crate) fn restore(&self, backup: &Folder) {
        fs::remove_dir_all(self.home.join("state")).unwrap();
        fs::rename(&backup.path, self.home.join("state")).unwrap();
    }

    pub(crate) fn out(&self) -> Folder {
        self.folder("out")
    }

    pub(crate) fn inbox(&self) -> Folder {
        self.folder("in")
    }

    pub(crate) fn started(mut self) -> Self {
        self.start();
        self
    }

    pub(crate) fn start(&mut self) {
        // Root must be held to file permissions like any other user.
        let unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
        self.start_under(if geteuid().is_root() {
            &unprivileged
        } else {
            &[]
        });
    }

    /// Starts it by way of a program that ends by executing its arguments.
    pub(crate) fn start_under(&mut self, wrapper: &[&str]) {
        assert!(self.process.is_none(), "it is running already");
        self.process = Some(Process::spawn(
            &self.home,
            "log",
            &[wrapper, &["towpath", "run"]].concat(),
        ));
        self.process()
            .wait_for(&format!("{} is running", self.name));
    }

    /// Starts it so that it dies at a crash point.
    pub(crate) fn start_doomed(&mut self, point: &str) {
        let setting = format!("TOWPATH_CRASH_AT={point}");
        self.process = Some(Process::spawn(
            &self.home,
            "log",
            &["env", &setting, "towpath", "run"],
        ));
    }

    #[track_caller]
    pub(crate) fn wait_for_crash(&mut self) {
        self.process().wait_for("crashing at");
        self.process.take().unwrap().wait();
    }

    pub(crate) fn process(&self) -> &Process {
        self.process.as_ref().expect("it is running")
    }

    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert!(self.process.take().unwrap().wait().success());
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    /// Has it read its config again, and returns what it logs about that.
    pub(crate) fn reload(&self, config: &str) -> String {
        let outcomes = || {
            Vec::from_iter(
                self.process()
                    .log()
                    .lines()
                    .filter(|line| line.contains("the config was"))
                    .map(str::to_owned),
            )
        };
        let before = outcomes().len();
        self.configure(config);
        self.process().signal(Signal::HUP);
        until("the reload", || outcomes().len() > before);
        outcomes().pop().unwrap()
    }

    /// The address that its file server is bound to.
    pub(crate) fn server(&self) -> String {
        self.listener("files")
    }

    pub(super) fn listener(&self, what: &str) -> String {
        let start = format!("serving {what} on ");
        self.process()
            .wait_for(&start)
            .split(&start)
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Finished {
        finish(
            Command::new(&self.entry[0])
                .args(&self.entry[1..])
                .arg(&*PROGRAM)
                .args(arguments)
                .current_dir(&self.home),
        )
    }

    /// What `towpath status --json` prints.
    pub(crate) fn status(&self) -> Value {
        self.status_from_socket()
            .unwrap_or_else(|| self.run(&["status", "--json"]).json())
    }

    /// Asks the node on its command socket. Tests poll the status many times a second, and starting a
    /// process each time would cost more than all their other work. This gives `None` if the node does
    /// not answer there, as when it is stopped or has its state folder elsewhere.
    fn status_from_socket(&self) -> Option<Value> {
        let mut socket = UnixStream::connect(self.home.join("state/socket")).ok()?;
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .ok()?;
        socket.write_all(b"{\"command\":\"status\"}\n").ok()?;
        let mut reply = String::new();
        BufReader::new(socket).read_line(&mut reply).ok()?;
        let mut reply: Value = serde_json::from_str(&reply).ok()?;
        Some(reply.get_mut("status")?.take())
    }

    /// A number in the status of its first share.
    pub(crate) fn shared(&self, field: &str) -> usize {
        self.status()["shares"][0][field].as_u64().unwrap() as usize
    }

    /// A number in the status of its first subscription.
    pub(crate) fn subscribed(&self, field: &str) -> usize {
        self.status()["subscriptions"][0][field].as_u64().unwrap() as usize
    }

    #[track_caller]
    pub(crate) fn wait_status(&self, what: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
        eventually(what, || {
            let status = self.status();
            if holds(&status) {
                Ok(status)
            } else {
                Err(status)
            }
        })
    }

    /// Waits until `status` succeeds and prints this. A node that has just started may still be connecting.
    #[track_caller]
    pub(crate) fn wait_well(&self, text: &str) {
        eventually(text, || {
            if let Some(status) = self
                .status_from_socket()
                .filter(|status| status["ok"] != true)
            {
                return Err(status.to_string());
            }
            let status = self.run(&["status"]);
            if status.code == 0 && status.out.contains(text) {
                Ok(())
            } else {
                Err(status.out + &status.err)
            }
        });
    }

    /// Waits until `status` fails and gives this among its reasons.
    #[track_caller]
    pub(crate) fn wait_problem(&self, text: &str) -> Value {
        self.wait_status(text, |status| {
            status["ok"] == false && status.to_string().contains(text)
        })
    }

    /// Waits until its first share has announced so many changes.
    #[track_caller]
    pub(crate) fn wait_announced(&self, changes: u64) {
        self.wait_status("the notices", |status| {
            status["shares"][0]["seq"] == changes && status["shares"][0]["backlog"] == 0
        });
    }

    /// Waits until all is well, and every subscription has all that it has heard of.
    #[track_caller]
    pub(crate) fn wait_in_sync(&self) -> Value {
        self.wait_status("all to be in sync", |status| {
            status["ok"] == true
                && status["subscriptions"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|one| one["state"] == "in_sync")
        })
    }

    /// Waits until it has dealt with all that the producer's first share has in its journal now.
    #[track_caller]
    pub(crate) fn wait_level_with(&self, producer: &Self) {
        let share = producer.wait_status("a calm share", |status| {
            status["shares"][0]["pending"] == 0 && status["shares"][0]["state"] != "scanning"
        });
        self.wait_status("the producer's position", |status| {
            let level = |one: &Value| {
                one["state"] == "in_sync"
                    && one["position"].as_u64() >= share["shares"][0]["seq"].as_u64()
            };
            status["subscriptions"]
                .as_array()
                .unwrap()
                .iter()
                .all(level)
        });
    }

    /// The lines that its `on_saved` has written to the file `calls`.
    pub(crate) fn calls(&self) -> Vec<String> {
        fs::read_to_string(self.home.join("calls"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// The most memory that its process has had resident.
    pub(crate) fn peak_memory(&self) -> usize {
        self.memory("VmHWM")
    }

    pub(crate) fn memory(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process().id())).unwrap();
        let kib = status
            .split(&format!("{field}:"))
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap();
        kib.parse::<usize>().unwrap() * super::KIB
    }

    pub(crate) fn parked(&self) -> Vec<Value> {
        self.run(&["parked", "list", "--json"])
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub(crate) fn wait_parked(&self, count: usize) -> Vec<Value> {
        eventually("parked items", || {
            Some(self.parked())
                .filter(|parked| parked.len() == count)
                .ok_or_else(|| self.parked())
        })
    }
}

//! What the tests are written with.

mod browser;
mod console;
mod database;
pub(crate) mod extremes;
mod files;
mod mailbox;
mod modem;
mod mounts;
mod node;
mod providers;
mod proxy;
mod rabbit;
mod spy;
mod tap;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use browser::Browser;
pub(crate) use console::{Console, Response};
pub(crate) use database::{Database, ENGINES, Engine, Servers, Session};
pub(crate) use files::{Folder, Stat, is_work, noise};
pub(crate) use mailbox::Mailbox;
pub(crate) use modem::Modem;
pub(crate) use mounts::Mounts;
pub(crate) use node::{Finished, Node, Process, program, towpath};
pub(crate) use providers::Providers;
pub(crate) use proxy::{Behaviour, Proxy};
pub(crate) use rabbit::Rabbit;
pub(crate) use spy::Spy;
pub(crate) use tap::{Heard, Tap, refusal};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const MIRROR: &str = "mode = 'mirror'";
/// Preloaded, it gives a process another time of day.
pub(crate) const LIBFAKETIME: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

/// Far longer than an ordinary step takes, even on a busy machine.
const DEADLINE: Duration = Duration::from_secs(180);

/// The deadline of a step that keeps a core busy for long. Such a step takes several times longer beside other tests than alone.
pub(crate) const BULK_DEADLINE: Duration = Duration::from_secs(900);

/// Waits until `probe` succeeds. Its last error says what was there instead.
#[track_caller]
pub(crate) fn eventually<T, E: Debug>(what: &str, probe: impl FnMut() -> Result<T, E>) -> T {
    within(DEADLINE, what, probe)
}

#[track_caller]
pub(crate) fn within<T, E: Debug>(
    deadline: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<T, E>,
) -> T {
    let start = Instant::now();
    loop {
        let began = Instant::now();
        match probe() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > deadline => {
                panic!("waited in vain for {what}: {error:#?}")
            }
            Err(_) => std::thread::sleep(began.elapsed().max(Duration::from_millis(50))),
        }
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()).ok_or("it never held"));
}

pub(crate) fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run tests/run"))
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// What a JSON Schema of docs/schema finds wrong with files of JSON or TOML, one line for each.
pub(crate) fn schema_faults(schema: &str, files: impl IntoIterator<Item = PathBuf>) -> String {
    let mut python = std::process::Command::new(setting("TOWPATH_TEST_PYTHON"));
    python
        .current_dir(repository())
        .args(["tests/validate.py", &format!("docs/schema/{schema}.json")]);
    let output = python.args(files).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Runs one of the scripts that control the servers in `folder`. Returns its output, or its complaint.
fn script(name: &str, action: &str, folder: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut script = std::process::Command::new(repository().join("tests").join(name));
    let output = script
        .arg(action)
        .arg(folder)
        .args(arguments)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

/// One test's folder, and its own names on a broker.
pub(crate) struct World {
    folder: tempfile::TempDir,
    tag: String,
    pub(crate) broker: String,
}

impl World {
    /// On the RabbitMQ that all tests share.
    pub(crate) fn new() -> Self {
        Self::on(&setting("TOWPATH_TEST_AMQP"))
    }

    /// In a virtual host of its own, since a monitor hears every node on its broker.
    pub(crate) fn apart() -> Self {
        let world = Self::new();
        rabbit::add_virtual_host(&world.tag);
        Self {
            broker: world.broker.replace("%2f", &world.tag),
            ..world
        }
    }

    pub(crate) fn on(broker: &str) -> Self {
        let tag = std::iter::repeat_with(fastrand::lowercase)
            .take(8)
            .collect();
        Self {
            folder: tempfile::tempdir().unwrap(),
            tag,
            broker: broker.to_owned(),
        }
    }

    /// With names that are the same each time. The tag has eight letters.
    pub(crate) fn tagged(self, tag: &str) -> Self {
        Self {
            tag: tag.into(),
            ..self
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn name(&self, role: &str) -> String {
        format!("{role}-{}", self.tag)
    }

    /// A node that is not started yet. In its config, `@` stands for what follows a role in a node's name.
    pub(crate) fn node(&self, role: &str, config: &str) -> Node {
        let node = Node::new(
            self.name(role),
            self.path(role),
            self.broker.clone(),
            format!("-{}", self.tag),
        );
        node.configure(config);
        node
    }

    /// The node `src`, which shares its folder `out` as `grid`.
    pub(crate) fn producer(&self, node_keys: &str, share_keys: &str) -> Node {
        let node = self.node("src", &sharing(node_keys, share_keys));
        std::fs::create_dir_all(node.out().path).unwrap();
        node
    }

    /// A node that saves the producer's share in its folder `in`.
    pub(crate) fn subscriber(&self, role: &str, keys: &str) -> Node {
        self.node(role, &subscribing(keys))
    }

    /// A producer and a subscriber, running and in sync.
    pub(crate) fn pair(&self, share_keys: &str, subscription_keys: &str) -> (Node, Node) {
        let (src, dst) = (
            self.producer("", share_keys).started(),
            self.subscriber("dst", subscription_keys).started(),
        );
        dst.wait_in_sync();
        (src, dst)
    }

    /// The same, with downloads going through a proxy and, unless the keys say so, no other way.
    pub(crate) fn proxied_pair(
        &self,
        share_keys: &str,
        subscription_keys: &str,
    ) -> (Node, Node, Proxy) {
        let proxy = Proxy::start();
        let src = self
            .producer(&format!("advertise = '{}'", proxy.url()), share_keys)
            .started();
        proxy.forward_to(&src.server());
        let via = if subscription_keys.contains("via =") {
            ""
        } else {
            "via = 'http'\n"
        };
        let dst = self
            .subscriber("dst", &format!("{via}{subscription_keys}"))
            .started();
        dst.wait_in_sync();
        (src, dst, proxy)
    }

    /// Sees all notices and receipts of this world's nodes from now on.
    pub(crate) fn spy(&self) -> Spy {
        Spy::start(&self.broker, self.name("src"))
    }
}

/// An `on_saved` that runs a shell script, in which `$1` is the file.
pub(crate) fn on_saved(script: &str) -> String {
    format!("on_saved = ['sh', '-c', '''{script}''', 'sh']")
}

/// Has each saved file's path noted for [`Node::calls`].
pub(crate) const NOTE_CALL: &str = r#"echo "$TOWPATH_PATH" >> calls"#;

pub(crate) fn sharing(node_keys: &str, share_keys: &str) -> String {
    format!("{node_keys}\n[[share]]\nname = 'grid'\npath = 'out'\n{share_keys}\n")
}

pub(crate) fn subscribing(keys: &str) -> String {
    format!("[[subscribe]]\nfrom = 'src@.grid'\npath = 'in'\n{keys}\n")
}

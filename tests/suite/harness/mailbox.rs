//! A node with one mailbox, as the program beside it sees that.

use std::fs;
use std::ops::{Deref, DerefMut};

use serde_json::Value;

use super::{Folder, Node, Proxy, World, eventually};

pub(crate) struct Mailbox {
    pub(crate) node: Node,
    pub(crate) address: String,
}

impl World {
    pub(crate) fn address(&self, role: &str) -> String {
        format!("{role:-<12}{}", self.tag).to_uppercase()
    }

    /// A Type B address.
    pub(crate) fn alias(&self, number: u8) -> String {
        format!("{:.6}{number}", self.tag).to_uppercase()
    }

    pub(crate) fn aftn_alias(&self) -> String {
        self.tag.to_uppercase()
    }

    /// It is not started yet, and has an empty OUT.
    pub(crate) fn mailbox(&self, role: &str, keys: &str) -> Mailbox {
        self.mailbox_on(self.node(role, ""), role, keys)
    }

    /// One that reaches the broker only while the proxy forwards to [`Self::broker_address`].
    pub(crate) fn mailbox_behind(&self, proxy: &Proxy, role: &str, keys: &str) -> Mailbox {
        let broker = self
            .broker
            .replace(&self.broker_address(), &proxy.address());
        self.mailbox_on(
            Node::new(
                self.name(role),
                self.path(role),
                broker,
                format!("-{}", self.tag),
            ),
            role,
            keys,
        )
    }

    pub(crate) fn broker_address(&self) -> String {
        self.broker.split(['@', '/']).nth(3).unwrap().to_owned()
    }

    fn mailbox_on(&self, node: Node, role: &str, keys: &str) -> Mailbox {
        let mailbox = Mailbox {
            node,
            address: self.address(role),
        };
        mailbox.configure(&mailbox.config("", keys));
        fs::create_dir_all(mailbox.tray("OUT").path).unwrap();
        mailbox
    }
}

impl Deref for Mailbox {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Mailbox {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

impl Mailbox {
    pub(crate) fn config(&self, node_keys: &str, keys: &str) -> String {
        format!(
            "{node_keys}\n[[mailbox]]\naddress = '{}'\npath = 'mail'\n{keys}\n",
            self.address
        )
    }

    /// Running, with its queues made.
    pub(crate) fn opened(mut self) -> Self {
        self.start();
        self.wait_status("its queues", |status| {
            status["mailboxes"][0]["state"] != "waiting"
        });
        self
    }

    /// Known to the broker, and not running.
    pub(crate) fn away(self) -> Self {
        let mut mailbox = self.opened();
        mailbox.stop();
        mailbox
    }

    pub(crate) fn queue(&self) -> String {
        format!("Q.mail.{}", self.address)
    }

    pub(crate) fn tray(&self, name: &str) -> Folder {
        self.folder(&format!("mail/{name}"))
    }

    /// Writes a file in OUT. Its name may start with a recipient's folder.
    pub(crate) fn drop_off(&self, name: &str, content: impl AsRef<[u8]>) {
        let (draft, path) = (self.home.join("draft"), self.tray("OUT").at(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content)
            .and_then(|()| fs::rename(draft, path))
            .unwrap();
    }

    pub(crate) fn write_to(&self, recipient: &Self, name: &str, content: impl AsRef<[u8]>) {
        self.drop_off(&format!("{}/{name}", recipient.address), content);
    }

    /// The names in IN of its letters, or of its receipts, in the order in which they came.
    fn names_in(&self, receipts: bool) -> Vec<String> {
        let entries = fs::read_dir(self.tray("IN").path)
            .into_iter()
            .flatten()
            .flatten();
        let named = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry));
        let wanted = named.filter(|(name, _)| name.ends_with(".receipt") == receipts);
        let mut all = Vec::from_iter(
            wanted.map(|(name, entry)| (entry.metadata().unwrap().modified().unwrap(), name)),
        );
        all.sort();
        all.into_iter().map(|(_, name)| name).collect()
    }

    pub(crate) fn letters(&self) -> Vec<String> {
        self.names_in(false)
    }

    #[track_caller]
    pub(crate) fn wait_letters(&self, count: usize) -> Vec<String> {
        self.wait_names(false, count)
    }

    #[track_caller]
    pub(crate) fn wait_receipts(&self, count: usize) -> Vec<Value> {
        let read = |name: &String| serde_json::from_slice(&self.tray("IN").read(name)).unwrap();
        self.wait_names(true, count).iter().map(read).collect()
    }

    #[track_caller]
    fn wait_names(&self, receipts: bool, count: usize) -> Vec<String> {
        let names = eventually(&format!("{count} files in IN"), || {
            match self.names_in(receipts) {
                names if names.len() >= count => Ok(names),
                names => Err(names.len()),
            }
        });
        assert_eq!(names.len(), count, "{:?}", &names[..names.len().min(20)]);
        names
    }

    /// Waits for a file in ERR, and returns its note.
    #[track_caller]
    pub(crate) fn wait_err(&self, name: &str) -> String {
        let err = self.tray("ERR");
        eventually(name, || {
            fs::read_to_string(err.at(format!("{name}.error.txt")))
                .ok()
                .filter(|_| err.has(name))
                .ok_or_else(|| err.names())
        })
    }

    pub(crate) fn move_back(&self, name: &str, to: &str) {
        let to = self.tray("OUT").at(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::rename(self.tray("ERR").at(name), to).unwrap();
    }

    /// Waits until so many files are in BAK, and none in OUT.
    #[track_caller]
    pub(crate) fn wait_filed(&self, count: usize) -> Vec<String> {
        self.wait_counts(&[("backlog", 0), ("pending", 0)]);
        eventually("BAK", || {
            match (self.tray("BAK").names(), self.tray("OUT").try_names()) {
                (bak, Ok(out)) if bak.len() == count && out.is_empty() => Ok(bak),
                (bak, out) => Err((bak.len(), out.map(|out| out.len()))),
            }
        })
    }

    #[track_caller]
    pub(crate) fn wait_counts(&self, counts: &[(&str, usize)]) -> Value {
        let what = format!("{counts:?}");
        self.wait_status(&what, |status| {
            counts
                .iter()
                .all(|(field, count)| status["mailboxes"][0][field] == *count)
        })
    }
}

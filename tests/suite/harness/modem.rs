//! The real gammu-smsd, with its dummy phone.

use std::fs;
use std::path::PathBuf;

use super::{Process, World, eventually};

pub(crate) struct Modem {
    folder: PathBuf,
    daemon: Option<Process>,
}

impl Modem {
    /// Its daemon does not run yet, so texts stay in the outbox.
    pub(crate) fn new(world: &World) -> Self {
        let folder = world.path("modem");
        let place = |name: &str| {
            fs::create_dir_all(folder.join(name)).unwrap();
            format!("{}/{name}/", folder.display())
        };
        let [phone, inbox, outbox, sent, error] =
            ["phone", "inbox", "outbox", "sent", "error"].map(place);
        let config = format!(
            "[gammu]\nmodel = dummy\nconnection = none\ndevice = {phone}\n[smsd]\nservice = files\ncommtimeout = 1\nlogfile = stderr\n\
            inboxpath = {inbox}\noutboxpath = {outbox}\nsentsmspath = {sent}\nerrorsmspath = {error}\n"
        );
        fs::write(folder.join("smsdrc"), config).unwrap();
        Self {
            folder,
            daemon: None,
        }
    }

    pub(crate) fn started(mut self) -> Self {
        self.daemon = Some(Process::spawn(
            &self.folder,
            "log",
            &["gammu-smsd", "-c", "smsdrc"],
        ));
        self
    }

    /// The channel `modem`.
    pub(crate) fn channel(&self, keys: &str) -> String {
        format!(
            "[[channel]]\nname = 'modem'\nkind = 'gammu'\nconfig = '{}/smsdrc'\n{keys}\n",
            self.folder.display()
        )
    }

    /// The texts in one of its folders, oldest first, each after its number.
    pub(crate) fn texts(&self, folder: &str) -> Vec<String> {
        let mut files = Vec::from_iter(
            fs::read_dir(self.folder.join(folder))
                .unwrap()
                .map(|entry| entry.unwrap().path()),
        );
        files.sort();
        let texts = files.iter().map(|file| {
            let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
            let values = |start: &'static str| {
                text.lines()
                    .filter(move |line| line.starts_with(start))
                    .filter_map(|line| line.split("= ").nth(1))
            };
            let bytes = hex::decode(String::from_iter(values("Text"))).unwrap();
            let message = String::from_utf16_lossy(&Vec::from_iter(
                bytes
                    .chunks(2)
                    .map(|pair| u16::from_be_bytes([pair[0], pair[1]])),
            ));
            assert!(
                message.is_ascii() || values("Coding").all(|coding| coding.starts_with("Unicode")),
                "{text}"
            );
            format!(
                "{} {message}",
                values("Number ")
                    .next()
                    .unwrap_or_default()
                    .trim_matches('"')
            )
        });
        texts.collect()
    }

    #[track_caller]
    pub(crate) fn wait_sent(&self, text: &str) -> Vec<String> {
        eventually(text, || {
            Some(self.texts("sent"))
                .filter(|sent| sent.concat().contains(text))
                .ok_or_else(|| self.texts("outbox"))
        })
    }
}

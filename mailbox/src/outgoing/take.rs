//! Makes letters of the finished files in OUT. Each file stays there until `file` moves it.

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use tokio::task::JoinSet;
use towpath_cargo::{LARGEST, Routes};
use towpath_disk::{Kind, Stat, Tree, is_absent};
use towpath_node::lock;
use towpath_store::{Batch, now};
use towpath_wire::{
    Cause, RelPath, cause,
    command::Wishes,
    grouped,
    mail::{FileName, LetterId},
};

use super::{
    LetterContent,
    draft::{LetterDraft, too_large},
    find::OutWatcher,
    letters::{LetterTable, OutFile, StoredLetter, second},
    note,
};
use crate::mailbox::Mailbox;

/// A round has up to 500 files, or this many bytes.
const ROUND: usize = 8 << 20;
const LARGE_AT_ONCE: usize = 2;

struct FinishedFile {
    path: RelPath,
    stat: Stat,
    /// A large file is read aside beforehand, so that it holds up no other.
    read: Option<FileReadResult>,
}

/// `None` if the file changed or went while it was read.
type FileReadResult = io::Result<Option<LetterContent>>;

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    let mut finder = OutWatcher::start(&mailbox.config, mailbox.out_folder.clone()).await?;
    let (mut aside, mut found) = (LargeFileReader::default(), Vec::new());
    loop {
        if let Some(routes) = mailbox.routes().await? {
            found.extend(
                finder
                    .gather()
                    .await?
                    .into_iter()
                    .map(|(path, stat)| FinishedFile {
                        path,
                        stat,
                        read: None,
                    }),
            );
            let _gate = if found.is_empty() {
                None
            } else {
                Some(mailbox.out.close_gate().await)
            };
            let weigh =
                |file: &FinishedFile| (file.stat.stamp.size as usize).clamp(ROUND / 500, LARGEST);
            let mut taken = IntakeChanges::default();
            for files in grouped(std::mem::take(&mut found), ROUND, weigh) {
                // Each round is read while the one before is committed.
                let (round, ()) = tokio::try_join!(
                    IntakeRound::read(&mailbox, &routes, files),
                    taken.enter(&mailbox)
                )?;
                round
                    .changed
                    .into_iter()
                    .for_each(|path| finder.doubt(path));
                aside.add(round.large);
                taken = round.taken;
            }
            taken.enter(&mailbox).await?;
        } else {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        aside.start(&mailbox);
        if let Some(problems) = finder.review().await? {
            *lock(&mailbox.out.unsent) = problems;
        }
        mailbox
            .out
            .pending
            .store((finder.count() + aside.files.len()) as u64, Relaxed);
        tokio::select! {
            () = finder.wait() => {}
            Some(read) = aside.reading.join_next() => found.push(aside.finish(read?)),
        }
    }
}

/// Large files, which are copied a few at a time.
#[derive(Default)]
struct LargeFileReader {
    files: HashMap<RelPath, Stat>,
    waiting: VecDeque<RelPath>,
    reading: JoinSet<FinishedFile>,
}

impl LargeFileReader {
    fn add(&mut self, files: Vec<FinishedFile>) {
        for FinishedFile { path, stat, .. } in files {
            if self.files.insert(path.clone(), stat).is_none() {
                self.waiting.push_back(path);
            }
        }
    }

    fn start(&mut self, mailbox: &Arc<Mailbox>) {
        while let Some(path) = self
            .waiting
            .pop_front_if(|_| self.reading.len() < LARGE_AT_ONCE)
        {
            let (mailbox, stat) = (mailbox.clone(), self.files[&path]);
            self.reading.spawn_blocking(move || {
                // While OUT's disk is away, the file is only out of sight.
                let out = mailbox.out_folder.open();
                FinishedFile {
                    read: Some(
                        out.map_or(Ok(None), |mut out| read(&mailbox, &mut out, &path, &stat)),
                    ),
                    path,
                    stat,
                }
            });
        }
    }

    fn finish(&mut self, file: FinishedFile) -> FinishedFile {
        self.files.remove(&file.path);
        file
    }
}

fn read(mailbox: &Mailbox, out: &mut Tree, path: &RelPath, stat: &Stat) -> FileReadResult {
    let (file, opened) = match out.open_file(path) {
        Err(error) if is_absent(&error) => return Ok(None),
        opened => opened?,
    };
    let content = mailbox.service.spool.copy(&file, stat.stamp.size)?;
    let is_same = opened.stamp.inode == stat.stamp.inode
        && Stat::of(&file)?.stamp.unwritten_since(&stat.stamp);
    Ok((is_same && content.size == stat.stamp.size).then_some(content))
}

/// New letters, and known ones whose files have changed.
#[derive(Default)]
struct IntakeChanges {
    drafts: Vec<LetterDraft>,
    updated: Vec<StoredLetter>,
}

impl IntakeChanges {
    async fn enter(mut self, mailbox: &Mailbox) -> Result<()> {
        if self.drafts.is_empty() && self.updated.is_empty() {
            return Ok(());
        }
        // Their news is for `file` to hear.
        self.updated
            .iter_mut()
            .for_each(|record| record.pending_changes = 0);
        mailbox
            .enter(
                self.drafts,
                Batch::from([LetterTable::update(self.updated.iter())]),
            )
            .await
    }
}

struct IntakeRound {
    mailbox: Arc<Mailbox>,
    routes: Arc<Routes>,
    /// The letters that these files may be already, and those of which they may be retries.
    in_out: Vec<StoredLetter>,
    in_err: Vec<StoredLetter>,
    taken: IntakeChanges,
    large: Vec<FinishedFile>,
    changed: Vec<RelPath>,
}

impl IntakeRound {
    async fn read(
        mailbox: &Arc<Mailbox>,
        routes: &Arc<Routes>,
        files: Vec<FinishedFile>,
    ) -> Result<Self> {
        let (letters, stamps) = (&mailbox.out.letters, || {
            files.iter().map(|file| file.stat.stamp)
        });
        let (in_out, in_err) = tokio::try_join!(
            letters.in_out(stamps().map(|stamp| stamp.inode)),
            letters.in_err(stamps().map(|stamp| stamp.mtime))
        )?;
        let (taken, large, changed) = Default::default();
        let mut round = Self {
            mailbox: mailbox.clone(),
            routes: routes.clone(),
            in_out,
            in_err,
            taken,
            large,
            changed,
        };
        let reading = mailbox.scope.writing(move || {
            let mut out = round.mailbox.out_folder.open()?;
            files
                .into_iter()
                .for_each(|file| round.consider(&mut out, file));
            io::Result::Ok(round)
        });
        Ok(reading.await?)
    }

    fn consider(&mut self, out: &mut Tree, mut file: FinishedFile) {
        let (settings, stamp) = (&self.mailbox.config, file.stat.stamp);
        let origin = OutFile {
            path: file.path.clone(),
            inode: stamp.inode,
            mtime: stamp.mtime,
        };
        if self.in_out.iter().any(|known| {
            known.letter.origin.as_ref() == Some(&origin) && known.letter.size == stamp.size
        }) {
            return;
        }
        let content = match file.read.take() {
            // Its letter may have been filed while it was read again.
            Some(_) if !matches!(out.stat(&file.path), Ok(Some(now)) if now == file.stat) => {
                Ok(None)
            }
            Some(read) => read.map_err(unreadable),
            None if file.stat.kind != Kind::File => Err(cause!(
                "letter-not-a-file",
                "it is a link or a special file; put the file itself in OUT"
            )),
            None if stamp.size > settings.max_size => Err(too_large(settings)),
            None if stamp.size > LARGEST as u64 => return self.large.push(file),
            None => read(&self.mailbox, out, &file.path, &file.stat).map_err(unreadable),
        };
        let Some(content) = content.transpose() else {
            return self.changed.push(file.path);
        };
        let bytes = content
            .as_ref()
            .ok()
            .and_then(|content| content.bytes.as_deref());
        if bytes.is_some_and(|bytes| note::is_one(file.path.name(), bytes)) {
            // It came along when all of ERR was moved back.
            return drop(out.remove(&file.path));
        }
        if let Some(mut known) = self.same_file(out, &origin, content.as_ref().ok()) {
            known.letter.name = FileName::new(origin.path.name());
            known.letter.origin = Some(origin);
            return self.taken.updated.push(known);
        }
        let draft = self.draft(origin, &file.stat, content);
        self.taken.drafts.push(draft);
    }

    /// The letter whose file this is, though that has since been touched or renamed.
    fn same_file(
        &mut self,
        out: &mut Tree,
        now: &OutFile,
        content: Option<&LetterContent>,
    ) -> Option<StoredLetter> {
        let place = self.in_out.iter().position(|known| {
            known.letter.origin.as_ref().is_some_and(|was| {
                was.inode == now.inode
                    && known.letter.hash == content.map(|content| content.hash)
                    && was.path.folder() == now.path.folder()
                    && (was.path == now.path || matches!(out.stat(&was.path), Ok(None)))
            })
        })?;
        Some(self.in_out.swap_remove(place))
    }

    /// The letter whose file this is, back from ERR. Its note there is removed.
    fn retried(&mut self, origin: &OutFile, content: &LetterContent) -> Option<StoredLetter> {
        let (err, name) = (
            || self.mailbox.err.folder.open(),
            FileName::new(origin.path.name()),
        );
        let place = self.in_err.iter().position(|known| {
            known.letter.in_err.as_ref().is_some_and(|place| {
                known.letter.hash.is_none_or(|hash| hash == content.hash)
                    && place
                        .names()
                        .chain([known.letter.name.clone()])
                        .any(|known| known == name)
                    && (second(place.mtime), known.letter.size)
                        == (second(origin.mtime), content.size)
                    && !matches!(err().and_then(|mut err| place.find(&mut err)), Ok(Some(_)))
            })
        })?;
        let mut known = self.in_err.swap_remove(place);
        let name = note::name(&known.letter.in_err.take()?.name);
        let _ = err().and_then(|mut err| err.remove(name.as_path()));
        Some(known)
    }

    fn draft(
        &mut self,
        origin: OutFile,
        stat: &Stat,
        content: Result<LetterContent, Cause>,
    ) -> LetterDraft {
        let folder = origin
            .path
            .names()
            .next()
            .filter(|_| !origin.path.folder().is_root());
        let named = folder
            .map(|folder| String::from_utf8_lossy(folder).parse())
            .transpose();
        let hash = content
            .as_ref()
            .map(|content| content.hash)
            .unwrap_or_default();
        // The same file makes the same letter, even for a sender that has lost its state.
        let (address, stamp) = (self.mailbox.address().to_string(), stat.stamp.to_string());
        let mut id = LetterId::of(&[
            address.as_bytes(),
            origin.path.as_bytes(),
            stamp.as_bytes(),
            &hash.0,
        ])
        .dated(stat.stamp.ctime / 1_000_000);
        let mut name = FileName::new(origin.path.name());
        let mut wishes = Wishes {
            to: named.iter().flatten().cloned().collect(),
            ..Wishes::default()
        };
        if let Some(earlier) = content
            .as_ref()
            .ok()
            .and_then(|content| self.retried(&origin, content))
        {
            let letter = &earlier.letter;
            (id, name) = (letter.id.clone(), letter.name.clone());
            wishes.to = if folder.is_some() {
                wishes.to
            } else {
                letter.named.clone()
            };
            wishes.priority = Some(letter.priority).filter(|priority| !priority.is_normal());
            wishes.receipts = Some(letter.wants_receipts).filter(|_| letter.origin.is_none());
            self.taken.updated.push(earlier);
        }

        let settings = &self.mailbox.config;
        let mut draft = LetterDraft::new(settings, id, name, &wishes, now());
        (draft.letter.origin, draft.letter.size) = (Some(origin), stat.stamp.size);
        match content {
            Ok(content) => draft.fill(content, &self.mailbox, &self.routes, &wishes),
            Err(why) => draft.letter.fault = Some(why),
        }
        if let Err(why) = named {
            if !draft.messages.is_empty() {
                draft.send_to_nobody();
            }
            draft.letter.fault = Some(cause!(
                "out-folder-unknown",
                "its folder in OUT is an unknown address: {why}; move it to OUT/<the right address>/",
                why
            ));
            draft.to = std::mem::take(&mut draft.fixed);
        }
        draft
    }
}

fn unreadable(error: io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            cause!(
                "cannot-keep-copy",
                "the node cannot keep a copy: {why}; make room on the disk of its state folder",
                why = error
            )
        }
        _ => cause!(
            "letter-unreadable",
            "it is unreadable: {why}; let the node's user read it",
            why = error
        ),
    }
}

//! A list that may be too long for memory, and so overflows into a temporary file.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towpath_wire::cause;

const ITEMS_PER_CHUNK: usize = 2000;

/// A list that is filled, and then read once in the same order.
///
/// All chunks but the last are in an unnamed file, one line of JSON each. A short list needs no
/// file.
pub struct SpooledList<T> {
    folder: PathBuf,
    file: Option<File>,
    last_chunk: Vec<T>,
}

impl<T: Serialize + DeserializeOwned + Send> SpooledList<T> {
    /// An empty list, whose file will be in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            file: None,
            last_chunk: Vec::new(),
        }
    }

    /// Appends an item. After an error, the list must not be used.
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.last_chunk.len() == ITEMS_PER_CHUNK {
            let mut line = serde_json::to_vec(&std::mem::take(&mut self.last_chunk))?;
            line.push(b'\n');
            self.append_to_file(&line).with_context(|| {
                cause!("cannot-write-state", "cannot write to the state folder")
            })?;
        }
        self.last_chunk.push(item);
        Ok(())
    }

    fn append_to_file(&mut self, line: &[u8]) -> std::io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile_in(&self.folder)?,
        };
        file.write_all(line)?;
        self.file = Some(file);
        Ok(())
    }

    /// Reads the list, an item at a time.
    pub fn items(self) -> Result<impl Iterator<Item = Result<T>> + Send + use<T>> {
        let items = |chunk: Result<Vec<T>>| match chunk {
            Ok(items) => items.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        };
        Ok(self.chunks()?.flat_map(items))
    }

    /// Reads the list, a chunk at a time. No chunk is empty.
    pub fn chunks(mut self) -> Result<impl Iterator<Item = Result<Vec<T>>> + Send + use<T>> {
        if let Some(file) = &mut self.file {
            file.rewind()?;
        }
        let spilled = self
            .file
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n'));
        let last = Some(self.last_chunk)
            .filter(|last| !last.is_empty())
            .map(Ok);
        Ok(spilled
            .map(|line| Ok(serde_json::from_slice(&line?)?))
            .chain(last))
    }
}

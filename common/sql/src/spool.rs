//! A list that may be too long for the memory.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use towpath_wire::cause;

const ITEMS_PER_CHUNK: usize = 2000;

/// It is filled, and then read once, in chunks. All but the last chunk wait in a file without a
/// name.
pub(crate) struct Spool<T> {
    folder: PathBuf,
    file: Option<File>,
    last_chunk: Vec<T>,
}

impl<T: Serialize + DeserializeOwned + Send> Spool<T> {
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            file: None,
            last_chunk: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, item: T) -> Result<()> {
        if self.last_chunk.len() == ITEMS_PER_CHUNK {
            let mut line = serde_json::to_vec(&std::mem::take(&mut self.last_chunk))?;
            line.push(b'\n');
            let file = self
                .file
                .take()
                .map_or_else(|| tempfile::tempfile_in(&self.folder), Ok);
            let file = file.and_then(|mut file| file.write_all(&line).map(|()| file));
            self.file = Some(file.with_context(|| {
                cause!("cannot-write-state", "cannot write to the state folder")
            })?);
        }
        self.last_chunk.push(item);
        Ok(())
    }

    pub(crate) fn items(self) -> Result<impl Iterator<Item = Result<T>> + Send + use<T>> {
        let items = |chunk: Result<Vec<T>>| {
            chunk.map_or_else(
                |error| vec![Err(error)],
                |items| items.into_iter().map(Ok).collect(),
            )
        };
        Ok(self.chunks()?.flat_map(items))
    }

    pub(crate) fn chunks(mut self) -> Result<impl Iterator<Item = Result<Vec<T>>> + Send + use<T>> {
        self.file.as_mut().map(File::rewind).transpose()?;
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

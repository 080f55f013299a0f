//! `towpath man`: writes the man pages into a folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::cli::Cli;

pub(crate) fn man(dir: &Path) -> Result<bool> {
    fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .with_context(|| format!("cannot write into {}", dir.display()))?;
    Ok(true)
}

//! Writing files so that a crash or a full disk leaves them readable.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Gives `path` new contents all at once: a reader, or a crash, finds either the old file or the new.
pub fn replace_file(path: &Path, contents: &[u8]) -> Result<()> {
    // Not named after `path`: TensorBoard reads every file with "tfevents" in its name.
    let partial = path.with_file_name(format!(".partial-{:08x}", crc32c::crc32c(path.as_os_str().as_encoded_bytes())));
    dqn_store::write_atomic_via(path, &partial, contents)
}

/// A file that grows by whole records.
#[derive(Debug)]
pub(crate) struct AppendFile {
    path: PathBuf,
    file: File,
    length: u64,
}

impl AppendFile {
    /// Replaces whatever is at `path` with `contents`.
    pub fn create(path: PathBuf, contents: &[u8]) -> Result<Self> {
        replace_file(&path, contents)?;
        let file =
            File::options().append(true).open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, file, length: contents.len() as u64 })
    }

    pub fn append(&mut self, record: &[u8]) -> Result<()> {
        if let Err(error) = self.file.write_all(record) {
            // Half a record would spoil the next one, once the disk has room again.
            let _ = self.file.set_len(self.length);
            return Err(error).with_context(|| format!("cannot write {}", self.path.display()));
        }
        self.length += record.len() as u64;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

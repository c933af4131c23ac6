//! Files that survive a crash or a full disk: written whole or not at all, and checked when read.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};

const MAGIC: &[u8; 8] = b"arcd-dqn";
const PARTIAL: &str = "partial";

/// Replaces `path` only once all of `bytes` are on disk.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomic_via(path, &path.with_added_extension(PARTIAL), bytes)
}

/// As [`write_atomic`], where the unfinished file must have a name of the caller's choosing.
pub fn write_atomic_via(path: &Path, partial: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(path, partial, bytes, 0o666)
}

/// As [`write_atomic`], for the owner's eyes only.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(path, &path.with_added_extension(PARTIAL), bytes, 0o600)
}

fn write_with_mode(path: &Path, partial: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(partial, path)?;
        File::open(path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref()))?.sync_all()
    };
    write().inspect_err(|_| drop(fs::remove_file(partial))).with_context(|| format!("cannot write {}", path.display()))
}

/// Creates `dir` and keeps other processes out of it until the result is dropped or this process dies.
pub fn lock_dir(dir: &Path) -> Result<File> {
    let open = fs::create_dir_all(dir).and_then(|()| File::open(dir));
    let file = open.with_context(|| format!("cannot create the directory {}", dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another process is using {}", dir.display()),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", dir.display())),
    }
}

/// A file that a later release wrote. Unlike a damaged one, it must not be skipped and overwritten.
#[derive(Debug)]
pub struct LaterFormat(u32);

impl std::fmt::Display for LaterFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "its format, {}, is from a later release", self.0)
    }
}

impl std::error::Error for LaterFormat {}

/// Numbered checkpoint files of one kind, `KIND-NUMBER.ckpt`.
/// Each is a magic word, a `u32` format version, the value in postcard's encoding, and a CRC-32 of all that.
#[derive(Clone)]
pub struct Series {
    dir: PathBuf,
    kind: &'static str,
    format: u32,
}

impl Series {
    pub fn new(dir: &Path, kind: &'static str, format: u32) -> Self {
        Self { dir: dir.to_owned(), kind, format }
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{}-{number:06}.ckpt", self.kind))
    }

    /// The numbers on disk, newest first.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.files()?.into_iter().filter(|(_, path)| path.extension().is_some_and(|last| last != PARTIAL));
        let mut numbers: Vec<u64> = names.map(|(number, _)| number).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        Ok(numbers)
    }

    /// Deletes every other file of the series, and what interrupted writes left behind.
    pub fn retain(&self, keep: impl Fn(u64) -> bool) -> Result<()> {
        for (number, path) in self.files()? {
            if !keep(number) || path != self.path(number) {
                fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn files(&self) -> Result<Vec<(u64, PathBuf)>> {
        if !self.dir.exists() {
            return Ok(Vec::new());
        }
        let number = |path: &Path| {
            let name = path.file_name()?.to_str()?.trim_end_matches(PARTIAL).trim_end_matches('.');
            name.strip_prefix(self.kind)?.strip_prefix('-')?.strip_suffix(".ckpt")?.parse().ok()
        };
        let entries = fs::read_dir(&self.dir).with_context(|| format!("cannot list {}", self.dir.display()))?;
        Ok(entries.flatten().filter_map(|entry| Some((number(&entry.path())?, entry.path()))).collect())
    }

    pub fn write(&self, number: u64, value: &impl Serialize) -> Result<()> {
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {}", self.dir.display()))?;
        let mut bytes = postcard::to_io(value, [&MAGIC[..], &self.format.to_le_bytes()].concat())?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        write_atomic(&self.path(number), &bytes)
    }

    pub fn read<T: DeserializeOwned>(&self, number: u64) -> Result<T> {
        let path = self.path(number);
        let read = || self.decode(&fs::read(&path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let (sealed, checksum) = bytes.split_last_chunk().context("it is cut short")?;
        ensure!(crc32fast::hash(sealed) == u32::from_le_bytes(*checksum), "it is damaged: the checksum is wrong");
        let (format, body) =
            sealed.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).context("it is not a checkpoint")?;
        let format = u32::from_le_bytes(*format);
        ensure!(format <= self.format, LaterFormat(format));
        Ok(postcard::from_bytes(body)?)
    }

    /// What `load` makes of the newest number, up to `newest`, that it can read. Each one passed over is logged.
    pub fn newest_readable<T>(&self, newest: u64, mut load: impl FnMut(u64) -> Result<T>) -> Result<Option<(u64, T)>> {
        for number in self.numbers()?.into_iter().filter(|number| *number <= newest) {
            match load(number) {
                Ok(value) => return Ok(Some((number, value))),
                Err(error) if error.is::<LaterFormat>() => return Err(error),
                Err(error) => tracing::warn!("{error:#}; falling back to the checkpoint before it"),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests;

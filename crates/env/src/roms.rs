//! Finding, reading and checking ROMs.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use ale_sys::Title;

use crate::{EnvError, Result};

/// ALE's own limit.
const MAX_BYTES: usize = 512 << 10;

/// Where the ROMs of named games are: `$DQN_ROMS`, else `roms` beside the executable, else in ALE's source.
pub fn rom_directory() -> PathBuf {
    let beside_executable = || Some(env::current_exe().ok()?.with_file_name("roms")).filter(|roms| roms.is_dir());
    let chosen = env::var_os("DQN_ROMS").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    chosen.or_else(beside_executable).unwrap_or_else(|| ale_sys::SOURCE_ROMS.into())
}

/// A ROM that ALE supports.
#[derive(Clone)]
pub struct Rom {
    pub title: Title,
    pub bytes: Arc<[u8]>,
}

impl Rom {
    pub fn of(title: Title) -> Result<Self> {
        let path = rom_directory().join(title.id()).with_extension("bin");
        let bytes =
            read(&path).map_err(|cause| EnvError::MissingRom { game: title.id(), path: path.clone(), cause })?;
        let rom = Self::check(bytes, path.display())?;
        if rom.title != title {
            let problem = format!("is the ROM of {}, not of {}", rom.title.id(), title.id());
            return Err(EnvError::BadRom { rom: path.display().to_string(), problem });
        }
        Ok(rom)
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let bytes = read(path).map_err(|cause| EnvError::UnreadableRom { path: path.to_owned(), cause })?;
        Self::check(bytes, format_args!("the ROM file {}", path.display()))
    }

    pub fn check(bytes: Vec<u8>, origin: impl fmt::Display) -> Result<Self> {
        let problem = if bytes.is_empty() {
            "is empty".into()
        } else if bytes.len() > MAX_BYTES {
            format!("is larger than {} KiB, which no cartridge is", MAX_BYTES >> 10)
        } else if let Some(title) = Title::identify(&bytes) {
            return Ok(Self { title, bytes: bytes.into() });
        } else {
            "is not one that ALE supports: its checksum matches none of the games in `dqn games`".into()
        };
        Err(EnvError::BadRom { rom: origin.to_string(), problem })
    }
}

impl fmt::Debug for Rom {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.title.id())
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

//! `run.json`: what made a run, and on what.

use std::fs;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

/// The contents of `run.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// The version of the whole run directory, CSV files included.
    pub format: u32,
    /// The version of the program.
    pub version: String,
    /// The command line that started the run.
    pub command: Vec<String>,
    /// The game's id.
    pub game: String,
    /// Absent for a game with no ROM.
    pub rom_sha256: Option<String>,
    /// The name of the protocol that the scores belong to.
    pub protocol: String,
    /// The learner's device.
    pub device: String,
    /// The version of libtorch.
    pub torch: String,
    /// The learner's machine.
    pub hardware: Hardware,
}

impl RunRecord {
    /// The file's name in a run directory.
    pub const FILE: &str = "run.json";
    /// The format that this program writes, and the latest that it reads.
    pub const FORMAT: u32 = 1;

    /// The text of the file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("strings and integers always serialise") + "\n"
    }

    /// Reads the record of the run in `run_dir`.
    pub fn read(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(Self::FILE);
        let read = || Self::parse(&fs::read_to_string(&path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let text = text.trim_start_matches('\u{feff}');
        // The version comes first, since a later format may have other fields.
        let Versioned { format } = serde_json::from_str(text)?;
        ensure!(
            format <= Self::FORMAT,
            "the run has format {format} and this dqn reads up to format {}; use a newer dqn",
            Self::FORMAT
        );
        Ok(serde_json::from_str(text)?)
    }
}

/// The machine, as far as this process may use it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// The processor's model name.
    pub cpu: String,
    /// Logical cores, within any container limit.
    pub cores: usize,
    /// Memory, within any container limit.
    pub memory_bytes: u64,
}

impl Hardware {
    /// Describes this machine. What the system does not tell is left as "unknown" or 0.
    pub fn detect() -> Self {
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted).ok();
        let cpu = system.as_ref().and_then(|system| system.cpus().first());
        Self {
            cpu: cpu.map_or("unknown", |cpu| cpu.brand().trim()).to_owned(),
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            memory_bytes: system
                .as_ref()
                .map_or(0, |system| system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)),
        }
    }
}

use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, EnvError>;

#[derive(Debug, thiserror::Error)]
pub enum EnvError {
    #[error(
        "unknown game `{name}`{}; `dqn games` lists them",
        nearest.map(|nearest| format!(" (did you mean `{nearest}`?)")).unwrap_or_default()
    )]
    UnknownGame { name: String, nearest: Option<&'static str> },

    #[error("cannot read the ROM of {game} at {}: {cause}; DQN_ROMS names the directory of ROMs", path.display())]
    MissingRom { game: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot read the ROM file {}: {cause}", path.display())]
    UnreadableRom { path: PathBuf, cause: io::Error },

    #[error("{rom} {problem}")]
    BadRom { rom: String, problem: String },

    #[error("the emulator failed: {0}")]
    Emulator(String),

    #[error("cannot restore the environment's saved state: {0}")]
    BadState(String),

    #[error("cannot run for {0} seconds")]
    BadDuration(f64),
}

impl From<ale_sys::AleError> for EnvError {
    fn from(error: ale_sys::AleError) -> Self {
        Self::Emulator(error.to_string())
    }
}

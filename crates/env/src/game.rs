//! What GAME on a command line stands for.

use std::path::Path;

use ale_sys::Title;
use dqn_recipe::{EnvConfig, EnvSpec, Observation, nearest};
use sha2::{Digest, Sha256};

use crate::atari::Atari;
use crate::cartpole::{self, CartPole};
use crate::roms::Rom;
use crate::spelling::{squash, undecorate};
use crate::{EnvError, Environment, Result};

/// The ROM ids of the Atari games, in alphabetical order.
pub fn games() -> Vec<&'static str> {
    let mut ids: Vec<_> = Title::all().map(Title::id).collect();
    ids.sort_unstable();
    ids
}

/// A game whose ROM has been read and checked. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Game(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Atari { rom: Rom, custom: bool },
    CartPole,
}

impl Game {
    /// Takes a ROM id, one of Gymnasium's names, `cartpole` or the path of a ROM file. A name wins over a file.
    pub fn resolve(text: &str) -> Result<Self> {
        let (name, decorated) = undecorate(text);
        let path = Path::new(text);
        if name == cartpole::NAME {
            Ok(Self(Kind::CartPole))
        } else if let Some(title) = title_named(&name) {
            Ok(Self(Kind::Atari { rom: Rom::of(title)?, custom: false }))
        } else if path.is_file() || (!decorated && text.contains(['/', '.'])) {
            Ok(Self(Kind::Atari { rom: Rom::from_file(path)?, custom: true }))
        } else {
            let nearest = nearest(&name, games().into_iter().chain([cartpole::NAME]));
            Err(EnvError::UnknownGame { name: text.to_owned(), nearest })
        }
    }

    pub fn from_rom(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self(Kind::Atari { rom: Rom::check(bytes, "the ROM")?, custom: true }))
    }

    /// Whether Gymnasium would take sticky actions or a frame skip from this spelling. Here the recipe sets them.
    pub fn spelling_implies_protocol(text: &str) -> bool {
        let (name, decorated) = undecorate(text);
        decorated && title_named(&name).is_some()
    }

    /// The ROM id, or `cartpole`.
    pub fn name(&self) -> &str {
        match &self.0 {
            Kind::Atari { rom, .. } => rom.title.id(),
            Kind::CartPole => cartpole::NAME,
        }
    }

    /// The ROM, if it came from a file or from bytes.
    pub fn custom_rom(&self) -> Option<&[u8]> {
        match &self.0 {
            Kind::Atari { rom, custom: true } => Some(&rom.bytes),
            _ => None,
        }
    }

    pub fn rom_sha256(&self) -> Option<String> {
        let Kind::Atari { rom, .. } = &self.0 else { return None };
        Some(Sha256::digest(&rom.bytes).iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn spec(&self, config: &EnvConfig) -> Result<EnvSpec> {
        Ok(match &self.0 {
            Kind::Atari { rom, .. } => EnvSpec {
                observation: Observation::Pixels,
                actions: rom.title.actions().len(),
                stack: config.stack_steps as usize,
                frames_per_step: config.skip_frames.into(),
            },
            Kind::CartPole => cartpole::SPEC,
        })
    }

    /// An environment that is ready to step, as Gymnasium's is after `reset(seed=seed)`.
    pub fn create(&self, config: &EnvConfig, seed: u32) -> Result<Box<dyn Environment>> {
        Ok(match &self.0 {
            Kind::Atari { rom, .. } => Box::new(Atari::new(rom, config, seed)?),
            Kind::CartPole => Box::new(CartPole::new(config, seed)),
        })
    }
}

fn title_named(squashed: &str) -> Option<Title> {
    Title::all().find(|title| squash(title.id()) == squashed)
}

//! Atari with its preprocessing, and CartPole, behind one trait.

mod atari;
mod bench;
mod cartpole;
mod error;
mod game;
mod numpy_random;
mod pixels;
mod rollover;
mod roms;
mod saved;
mod spelling;

pub use bench::bench;
pub use error::{EnvError, Result};
pub use game::{Game, games};
pub use roms::rom_directory;

/// One running game. It neither stacks frames nor resets by itself.
pub trait Environment: Send {
    /// The newest 84x84 frame, or CartPole's four little-endian `f32`. After an ending, the true last one.
    fn frame(&self) -> &[u8];

    /// Takes an index into the game's actions. After an ending it only reports that ending again.
    ///
    /// # Panics
    /// If `action` is not below the spec's `actions`.
    fn step(&mut self, action: usize) -> Step;

    /// Starts the next game.
    fn reset(&mut self);

    /// The lives left; 0 in a game that has none.
    fn lives(&self) -> i32;

    fn action_names(&self) -> Vec<String>;

    /// The screen in colour, for people.
    fn render(&self) -> Image;

    /// All that decides what happens from now on, later games included.
    fn save(&mut self) -> Vec<u8>;

    /// Continues from what `save` gave for the same game and settings. An error changes nothing.
    fn restore(&mut self, saved: &[u8]) -> Result<()>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    /// Not clipped.
    pub reward: f32,
    pub terminated: bool,
    pub truncated: bool,
    /// Reported whatever the recipe says; the game goes on.
    pub life_lost: bool,
    /// The game's score counter overflowed, which `reward` shows as a large loss.
    pub score_rolled_over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub width: usize,
    pub height: usize,
    pub rgb: Vec<u8>,
}

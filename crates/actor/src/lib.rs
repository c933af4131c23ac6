//! Steps many emulators, acts in batches and streams transitions. Evaluation is the same loop, inserting nothing.

mod brain;
mod control;
mod evaluate;
mod link;
mod reports;
mod team;
mod worker;

pub use control::{ActorOptions, run};
pub use evaluate::{EvalOptions, Spectator, evaluate};
pub use link::Link;

//! The typed run configuration: its keys, the built-in recipes, loading and validation.

mod load;
mod print;
mod schedule;
mod schema;
mod spec;
mod stored;
mod validate;

pub use load::{BUILTIN, RecipeError, builtin_summary, parse_count};
pub use print::Difference;
pub use schema::*;
pub use spec::{EnvSpec, FRAME_SIDE, Observation, nearest};
pub use stored::{RunIdentity, StoredRecipe};

#[cfg(test)]
mod tests;

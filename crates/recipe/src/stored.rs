//! A run directory's `recipe.toml`: every key, and which run this is.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    Recipe, RecipeError,
    load::{Result, read_table},
};

/// What makes a run this run, beside its recipe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunIdentity {
    /// Random; it keeps the services of different runs apart.
    pub id: String,
    /// A ROM id, `cartpole`, or the name of a ROM file.
    pub game: String,
    /// The built-in recipe or the file that the run started from.
    pub recipe: String,
    pub seed: u32,
    pub deterministic: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecipe {
    pub identity: RunIdentity,
    pub recipe: Recipe,
}

impl StoredRecipe {
    pub const FILE: &str = "recipe.toml";

    pub fn read(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(Self::FILE);
        Self::read_file(&path).map_err(|error| error.within(path.display()))
    }

    fn read_file(path: &Path) -> Result<Self> {
        let table = read_table(path)?;
        let identity = table.get("identity").cloned();
        let recipe = Recipe::from_table(table)?;
        recipe.validate()?;
        let identity =
            identity.ok_or_else(|| RecipeError("it has no [identity], so this is not a run directory".into()))?;
        Ok(Self { identity: identity.try_into().map_err(|error| RecipeError(error.message().to_owned()))?, recipe })
    }

    pub fn to_toml(&self) -> String {
        let identity = toml::to_string(&self.identity).expect("an identity is plain data");
        format!("{}\n[identity]\n{identity}", self.recipe.to_toml())
    }
}

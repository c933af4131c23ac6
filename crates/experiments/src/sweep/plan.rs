//! From the command line to a checked list of runs. Nothing here writes or starts anything.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dqn_recipe::{BUILTIN, Recipe, StoredRecipe};

use super::SweepArgs;
use super::names::directory_name;
use crate::reference::game_set;

/// More than this is a typing mistake, which would otherwise fill the memory.
const MAX_RUNS: usize = 100_000;
/// A longer run goes on in the same directory, so this key is no part of a name.
const LENGTH_KEY: &str = "run.total_frames";

#[derive(Debug)]
pub struct PlannedRun {
    pub dir: PathBuf,
    /// What follows `dqn train`, apart from the directory and the share of the machine.
    pub arguments: Vec<String>,
}

/// A recipe with one choice of settings.
struct Variant {
    name: String,
    recipe: Recipe,
    arguments: Vec<String>,
}

/// The runs, seed by seed, so that a sweep that is cut short has covered the grid evenly.
pub fn plan(args: &SweepArgs, resolve_game: &dyn Fn(&str) -> Result<String>) -> Result<Vec<PlannedRun>> {
    let games = games(&args.games, resolve_game)?;
    let variants = variants(args)?;
    let seed_count: usize = args.seeds.iter().map(|range| range.size_hint().0).sum();
    let count = seed_count.saturating_mul(games.len()).saturating_mul(variants.len());
    ensure!((1..=MAX_RUNS).contains(&count), "that makes {count} runs; a sweep takes from 1 to {MAX_RUNS}");

    let mut shared = Vec::new();
    shared.extend(args.frames.map(|frames| format!("--frames={frames}")));
    shared.extend(args.until_score.map(|score| format!("--until-score={score}")));
    shared.extend(args.deterministic.then(|| "--deterministic".to_owned()));

    let mut runs = Vec::new();
    for seed in without_repeats(args.seeds.iter().cloned().flatten().collect(), |seed| *seed) {
        for game in &games {
            for variant in &variants {
                let dir = args.dir.join(&variant.name).join(directory_name(game, &[])).join(format!("seed-{seed}"));
                warn_if_changed(&dir, &variant.recipe);
                let mut arguments = vec![game.clone()];
                arguments.extend_from_slice(&variant.arguments);
                arguments.push(format!("--seed={seed}"));
                arguments.extend_from_slice(&shared);
                runs.push(PlannedRun { dir, arguments });
            }
        }
    }
    Ok(runs)
}

/// Each game's id, or for a ROM file its path.
fn games(typed: &[String], resolve_game: &dyn Fn(&str) -> Result<String>) -> Result<Vec<String>> {
    let mut games = Vec::new();
    for name in listed(typed).flat_map(|name| game_set(name).unwrap_or_else(|| vec![name])) {
        let id = resolve_game(name)?;
        let game = if Path::new(name).is_file() { name.to_owned() } else { id };
        games.push(if game.starts_with('-') { format!("./{game}") } else { game });
    }
    Ok(without_repeats(games, String::clone))
}

fn variants(args: &SweepArgs) -> Result<Vec<Variant>> {
    let grid = settings_grid(&args.set, &args.vary)?;
    let length = Vec::from_iter(args.frames.map(|frames| format!("{LENGTH_KEY}={frames}")));
    let mut variants = Vec::new();
    for typed in listed(&args.recipe) {
        let source =
            BUILTIN.iter().map(|(name, _)| *name).find(|name| name.eq_ignore_ascii_case(typed)).unwrap_or(typed);
        let base = Recipe::load(source, &[""; 0])?;
        for settings in &grid {
            let settings_and_length = [settings.as_slice(), &length].concat();
            let recipe = (base.clone().with_overrides(&settings_and_length))
                .with_context(|| format!("recipe {source} with {}", settings_and_length.join(" ")))?;
            let mut changes = recipe.differences(&base);
            changes.retain(|change| change.key != LENGTH_KEY);
            let mut arguments = vec![format!("--recipe={source}")];
            arguments.extend(settings.iter().map(|setting| format!("--set={setting}")));
            variants.push(Variant { name: directory_name(source, &changes), recipe, arguments });
        }
    }
    Ok(without_repeats(variants, |variant| variant.name.clone()))
}

/// Every combination of the varied values, each after the fixed settings.
fn settings_grid(fixed: &[String], varied: &[String]) -> Result<Vec<Vec<String>>> {
    let key_of = |setting: &str| setting.split('=').next().unwrap_or_default().trim().to_ascii_lowercase();
    let mut keys: HashSet<String> = fixed.iter().map(|setting| key_of(setting)).collect();
    let mut grid = vec![fixed.to_vec()];
    for axis in varied {
        let (_, values) = axis
            .split_once('=')
            .with_context(|| format!("`{axis}` is not KEY=V1,V2, as in --vary learner.batch_size=32,64"))?;
        let key = key_of(axis);
        ensure!(key != LENGTH_KEY, "a shorter run is the start of a longer one: use --frames, then `dqn report --at`");
        ensure!(keys.insert(key.clone()), "{key} is given twice; list all its values in one --vary");
        let choices: Vec<String> = values.split(',').map(|value| format!("{key}={}", value.trim())).collect();
        ensure!(grid.len() * choices.len() <= MAX_RUNS, "--vary makes more than {MAX_RUNS} combinations");
        let extended =
            |row: Vec<String>| choices.iter().map(move |choice| [&row[..], std::slice::from_ref(choice)].concat());
        grid = grid.into_iter().flat_map(extended).collect();
    }
    Ok(grid)
}

/// Splits words at commas, unless the word is a file, as in `Pong (USA, Europe).bin`.
fn listed(words: &[String]) -> impl Iterator<Item = &str> {
    words.iter().flat_map(|word| match Path::new(word).is_file() {
        true => vec![word.as_str()],
        false => word.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
    })
}

fn without_repeats<T, K: Eq + std::hash::Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// A run resumes from its stored recipe, so an edit to a recipe file does not reach it.
fn warn_if_changed(dir: &Path, recipe: &Recipe) {
    if let Ok(stored) = StoredRecipe::read(dir)
        && let Some(change) = stored.recipe.differences(recipe).iter().find(|change| change.key != LENGTH_KEY)
    {
        tracing::warn!("{} keeps the recipe that it started with, where {change}", dir.display());
    }
}

//! From `train`'s options and what the run directory already holds, to a plan. Nothing is written here.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use dqn_env::Game;
use dqn_learner::{Plan, RunDir, table_spec};
use dqn_qnet::Device;
use dqn_recipe::{BUILTIN, Recipe, RunIdentity, StoredRecipe, Torso};
use dqn_replay_server::{check_memory, memory_limit, typical_bytes};
use dqn_telemetry::{Hardware, RunRecord};

use crate::args::TrainArgs;

/// With fewer emulators than this, a small network answers sooner on the CPU than a GPU does.
const GPU_ACTOR_EMULATORS: u32 = 64;
/// The learner's small batches gain nothing from more CPU threads than this.
const MAX_LEARNER_THREADS: usize = 8;

pub struct Planned {
    pub plan: Plan,
    pub game: Game,
    pub path: PathBuf,
    pub cores: usize,
    /// For the actor in this process.
    pub actor_threads: usize,
    pub actor_device: Device,
}

pub fn resolve_game(text: &str) -> Result<Game> {
    let game = Game::resolve(text)?;
    if Game::spelling_implies_protocol(text) {
        tracing::info!("taking `{text}` for {}; the recipe, not the name, sets the protocol", game.name());
    }
    Ok(game)
}

/// The game of a stored run.
pub fn game_of(run_dir: &Path, identity: &RunIdentity) -> Result<Game> {
    let rom = run_dir.join(RunDir::ROM);
    Ok(if rom.exists() { Game::from_rom(read(&rom)?)? } else { Game::resolve(&identity.game)? })
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    const MAX_BYTES: u64 = 2 << 30;
    let read = || {
        let file = fs::metadata(path)?;
        ensure!(file.is_file() && file.len() <= MAX_BYTES, "it is not a file of at most 2 GiB");
        Ok(fs::read(path)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A built-in recipe's name, or a file's without its directory.
fn recipe_label(name_or_file: &str) -> String {
    let builtin = BUILTIN.iter().map(|(name, _)| *name).find(|name| name.eq_ignore_ascii_case(name_or_file));
    let file = || Path::new(name_or_file).file_name().unwrap_or_default().to_string_lossy().into_owned();
    builtin.map_or_else(file, str::to_owned)
}

impl Planned {
    pub fn new(args: &TrainArgs, single_process: bool) -> Result<Self> {
        ensure!(args.until_score.is_none_or(f64::is_finite), "--until-score must be a number");
        let game = resolve_game(&args.game)?;
        let (label, seed) = (recipe_label(args.recipe.name()), args.seed.unwrap_or(0));
        let default_path = || format!("runs/{}-{}-{seed}", game.name(), label.trim_end_matches(".toml")).into();
        let path = args.run_dir.clone().unwrap_or_else(default_path);
        let stored = RunDir::inspect(&path)?;
        let initial_weights =
            args.init_from.as_deref().filter(|_| !path.join(RunDir::MODEL).exists()).map(read).transpose()?;
        let mut run = match stored {
            Some(stored) => resumed(stored, args, &game, &path)?,
            None => {
                let id = format!("{:016x}", rand::random::<u64>());
                let identity = RunIdentity {
                    id,
                    game: game.name().to_owned(),
                    recipe: label,
                    seed,
                    deterministic: args.deterministic,
                };
                StoredRecipe { identity, recipe: args.recipe.load()? }
            }
        };
        run.recipe =
            run.recipe.with_overrides(args.frames.map(|frames| format!("run.total_frames={frames}")).as_slice())?;
        ensure!(
            single_process || !run.identity.deterministic,
            "a deterministic run needs all services in one process: use `dqn train`"
        );

        let (spec, device) = (game.spec(&run.recipe.env)?, args.hardware.device()?);
        let table = table_spec(&run, &spec);
        if single_process {
            check_memory(&table)?;
        }
        // The copy is worth having only with room to spare, since some games take twice the typical size.
        let mirror = typical_bytes(&table).saturating_mul(if single_process { 4 } else { 2 }) <= memory_limit();
        let (threads, actor_threads) = share_cores(args.hardware.cores(), &run.recipe, device, single_process);
        let is_heavy = run.recipe.actor.envs >= GPU_ACTOR_EMULATORS || run.recipe.network.torso == Torso::Impala;
        let (rom, until_score) = (game.custom_rom().map(<[u8]>::to_vec), args.until_score);
        let plan = Plan {
            run,
            learning_time: None,
            spec,
            rom,
            until_score,
            initial_weights,
            device,
            threads,
            single_process,
            mirror,
        };
        Ok(Self {
            plan,
            game,
            path,
            cores: args.hardware.cores(),
            actor_threads,
            actor_device: if is_heavy { device } else { Device::CPU },
        })
    }

    /// The first thing to touch the disk.
    pub fn open_run_dir(&self) -> Result<RunDir> {
        let Plan { run, device, .. } = &self.plan;
        let record = RunRecord {
            format: RunRecord::FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            game: run.identity.game.clone(),
            rom_sha256: self.game.rom_sha256(),
            protocol: run.recipe.env.protocol(),
            device: device.describe(),
            torch: dqn_qnet::torch_version(),
            hardware: Hardware::detect(),
        };
        let run_dir = RunDir::open(&self.path, run, &record, self.game.custom_rom())?;
        tracing::info!(
            game = %record.game, recipe = %run.identity.recipe, protocol = %record.protocol, seed = run.identity.seed,
            frames = run.recipe.run.total_frames, device = %record.device, dir = %self.path.display(), "starting"
        );
        Ok(run_dir)
    }
}

/// The stored run, unless the options ask for another. Options that are left out ask for nothing.
fn resumed(stored: StoredRecipe, args: &TrainArgs, game: &Game, path: &Path) -> Result<StoredRecipe> {
    let identity = &stored.identity;
    let conflict =
        |what: String| format!("{} holds another run: {what}. Give another --run-dir for a new one", path.display());
    let differs = |what, ours: &dyn ToString, theirs: &dyn ToString| {
        let (ours, theirs) = (ours.to_string(), theirs.to_string());
        ensure!(ours == theirs, conflict(format!("its {what} is {ours}, not {theirs}")));
        Ok(())
    };
    differs("game", &identity.game, &game.name())?;
    if path.join(RunRecord::FILE).exists() {
        let hashes = [RunRecord::read(path)?.rom_sha256, game.rom_sha256()].map(Option::unwrap_or_default);
        differs("ROM's SHA-256", &hashes[0], &hashes[1])?;
    }
    differs("seed", &identity.seed, &args.seed.unwrap_or(identity.seed))?;
    ensure!(identity.deterministic || !args.deterministic, conflict("it is not deterministic".into()));
    let mut asked = stored.recipe.clone();
    if let Some(recipe) = &args.recipe.recipe {
        differs("recipe", &identity.recipe, &recipe_label(recipe))?;
        asked = asked.with_keys_of(recipe)?;
    }
    let mut recipe = asked.with_overrides(&args.recipe.set)?;
    recipe.run.total_frames = recipe.run.total_frames.max(stored.recipe.run.total_frames);
    let differences =
        stored.recipe.differences(&recipe).into_iter().filter(|difference| difference.key != "run.total_frames");
    let differences: Vec<String> = differences.map(|difference| difference.to_string()).collect();
    ensure!(differences.is_empty(), conflict(differences.join("; ")));
    Ok(StoredRecipe { recipe, ..stored })
}

/// Threads for the learner and for the actor beside it.
fn share_cores(cores: usize, recipe: &Recipe, device: Device, with_actor: bool) -> (usize, usize) {
    if device.is_cuda() {
        // One core launches updates, and one moves messages and frames.
        return (1, cores.saturating_sub(2).max(1));
    }
    // A step costs the actor about what training on three samples costs the learner.
    let actor_share = 3.0 / (3.0 + recipe.replay.samples_per_insert);
    let actor = ((cores as f64 * actor_share).round() as usize).max(1);
    // On a small machine the learner also takes what the actor leaves of its core. A small network gains nothing by it.
    let least = if matches!(recipe.network.torso, Torso::Nature | Torso::Impala) { cores.min(2) } else { 1 };
    let learner = if with_actor { (cores - actor).max(least) } else { cores };
    let useful = MAX_LEARNER_THREADS * (recipe.learner.batch_size as usize).div_ceil(128);
    (learner.min(useful), actor)
}

//! The real replay server and learner, on a corridor that is small enough for a table of values.

use std::sync::Arc;

use anyhow::Result;
use dqn_actor::Link;
use dqn_learner::{Plan, RunDir};
use dqn_proto::{FrameKind, InsertHello, Listener, Peer, Record, Run, codec::encode_raw};
use dqn_qnet::{Device, Mode, Policy};
use dqn_recipe::{EnvSpec, Observation, Recipe, RunIdentity, StoredRecipe};
use dqn_telemetry::{Hardware, RunRecord};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio_util::sync::CancellationToken;

const STATES: usize = 5;
const DISCOUNT: f32 = 0.8;
/// Short, so that many transitions are truncated ones, which must bootstrap.
const EPISODE_STEPS: u32 = 3;
const SPEC: EnvSpec = EnvSpec { observation: Observation::Vector(STATES), actions: 2, stack: 1, frames_per_step: 1 };

/// Action 1 goes right and action 0 left, but one move in ten slips. The right exit pays 1 and the left 0.3.
fn corridor(state: usize, action: usize, rng: &mut StdRng) -> (Option<usize>, f32) {
    match (state, (action == 1) != rng.random_bool(0.1)) {
        (0, false) => (None, 0.3),
        (_, false) => (Some(state - 1), 0.0),
        (_, true) if state + 1 == STATES => (None, 1.0),
        (_, true) => (Some(state + 1), 0.0),
    }
}

fn tabular_q_learning() -> [[f32; 2]; STATES] {
    let (mut q, mut rng) = ([[0f32; 2]; STATES], StdRng::seed_from_u64(1));
    for sweep in 0..100_000 {
        for (state, action) in (0..STATES).flat_map(|state| [(state, 0), (state, 1)]) {
            let (next, reward) = corridor(state, action, &mut rng);
            let target = reward + DISCOUNT * next.map_or(0.0, |next| q[next][0].max(q[next][1]));
            q[state][action] += (target - q[state][action]) * 10.0 / (10.0 + sweep as f32);
        }
    }
    q
}

fn one_hot(state: usize) -> Vec<u8> {
    (0..STATES).flat_map(|other| f32::from(other == state).to_le_bytes()).collect()
}

async fn play_at_random(replay: Peer, run: Run) -> Result<()> {
    const EPISODES_PER_CHUNK: u32 = 8;
    let hello = InsertHello {
        run: Some(run),
        lanes: 1,
        chunk_steps: EPISODES_PER_CHUNK * EPISODE_STEPS,
        ..InsertHello::default()
    };
    let (mut link, mut rng) = (Link::new(replay, hello), StdRng::seed_from_u64(2));
    let record = |kind: FrameKind, state| Record {
        kind: kind.into(),
        frame: encode_raw(&one_hot(state)).into(),
        ..Record::default()
    };
    loop {
        link.credit().await?;
        let mut records = Vec::new();
        for _ in 0..EPISODES_PER_CHUNK {
            let mut state = rng.random_range(0..STATES);
            records.push(record(FrameKind::Start, state));
            for step in 1..=EPISODE_STEPS {
                let action = rng.random_range(0..2);
                let (next, reward) = corridor(state, action, &mut rng);
                let going_on = if step == EPISODE_STEPS { FrameKind::Truncated } else { FrameKind::Step };
                state = next.unwrap_or(state);
                records.push(Record {
                    action: action as u32,
                    reward,
                    ..record(next.map_or(FrameKind::Terminal, |_| going_on), state)
                });
                if next.is_none() {
                    break;
                }
            }
        }
        link.send(records);
    }
}

async fn learned_values(overrides: &[&str]) -> Result<Vec<f32>> {
    let scaled_down = [
        "run.total_frames=40k",
        "network.hidden_units=32",
        &format!("learner.discount={DISCOUNT}"),
        "learner.batch_size=128",
        "learner.return_steps=1",
        "learner.advantage_learning=0",
        "learner.target_every_updates=25",
        "optimizer.learning_rate=3e-3",
        "optimizer.half_life_steps=10k",
        "replay.min_size=1000",
        "eval.every_frames=0",
    ];
    let recipe = Recipe::load("quick", &[&scaled_down, overrides].concat())?;
    let identity = RunIdentity {
        id: "corridor".into(),
        game: "corridor".into(),
        recipe: "quick".into(),
        seed: 0,
        deterministic: false,
    };
    let (run, dir) = (StoredRecipe { identity, recipe: recipe.clone() }, tempfile::tempdir()?);
    let [version, game, protocol, device, torch] = Default::default();
    let (format, hardware) = (RunRecord::FORMAT, Hardware::detect());
    let record =
        RunRecord { format, version, command: Vec::new(), game, rom_sha256: None, protocol, device, torch, hardware };
    let run_dir = RunDir::open(dir.path(), &run, &record, None)?;

    let ((replay_listener, replay), (listener, _), stop) =
        (Listener::in_process(), Listener::in_process(), CancellationToken::new());
    tokio::spawn(dqn_replay_server::serve(replay_listener, Some(run_dir.checkpoints()), stop.clone()));
    tokio::spawn(play_at_random(replay.clone(), Run::new(&run.identity.id)));
    let (rom, until_score, learning_time, initial_weights) = Default::default();
    let (device, single_process) = (Device::CPU, true);
    let plan = Plan {
        run,
        spec: SPEC,
        rom,
        until_score,
        learning_time,
        initial_weights,
        device,
        threads: 1,
        single_process,
        mirror: true,
    };
    dqn_learner::run(plan, run_dir, listener, replay, Arc::new(|_, _, _| Ok(Vec::new())), stop).await?;

    let mut policy = Policy::new(&recipe, &SPEC, Device::CPU, Mode::Evaluate)?;
    policy.load(&std::fs::read(dir.path().join(RunDir::MODEL))?)?;
    policy.q_values(&(0..STATES).flat_map(one_hot).collect::<Vec<_>>(), 0)
}

async fn assert_converges(overrides: &[&str]) {
    let (learned, expected) = (learned_values(overrides).await.unwrap(), tabular_q_learning().concat());
    assert_eq!(learned.len(), expected.len());
    let worst = learned.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(worst < 0.025, "learned {learned:.3?}, but the table has {expected:.3?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn values_converge_to_tabular_q_learning_with_uniform_replay() {
    assert_converges(&["replay.priority_exponent=0", "learner.loss=squared", "network.dueling=false"]).await;
}

/// Rare slips have the largest errors, so without importance weights the values would be far off.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn values_converge_to_tabular_q_learning_with_priorities_and_double_q() {
    assert_converges(&["replay.priority_exponent=0.6", "replay.importance_exponent=1", "learner.double_q=true"]).await;
}

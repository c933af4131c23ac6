//! Several updates of every kind of agent, beside the same updates by autograd in `reference.py`.

use std::{fs, path::Path};

use safetensors::{Dtype, tensor::TensorView};

use super::*;
use crate::{measure::relative_difference, shim, weight_file};

const UPDATES: u64 = 4;
/// Makes every periodic thing happen within those updates.
const BUSY: &str = "learner.target_every_updates=2 learner.average_every_updates=2 optimizer.half_life_steps=2 \
                    optimizer.learning_rate=1e-3";

/// A ReLU input within rounding of zero makes two right gradients differ, so a new case may need other weights.
fn cases() -> Vec<(Recipe, EnvSpec)> {
    let mut cases = vec![
        (PIXELS, "quick", "learner.average_rate=0.3".to_owned()),
        (PIXELS, "quick", "network.frame_difference_gain=0 network.init=glorot".into()),
        (PIXELS, "quick", "optimizer.kind=centred_rmsprop learner.shift_pixels=0".into()),
        (PIXELS, "nature", String::new()),
        (PIXELS, "dqn2013", "learner.target_every_updates=1 learner.shift_pixels=16".into()),
        (PIXELS, "apex", "optimizer.max_grad_norm=0.1 network.torso=small".into()),
        (PIXELS, "rainbow", "network.torso=small network.value_limit=2".into()),
        (PIXELS, "btr", "learner.batch_size=2 network.frame_difference_gain=2 learner.average_rate=0.5".into()),
        (EnvSpec { stack: 1, ..PIXELS }, "quick", "network.head=iqn network.quantiles=3".into()),
        (EnvSpec { stack: 3, ..PIXELS }, "quick", "network.hidden_units=21 learner.batch_size=1".into()),
        (VECTORS, "quick", "network.head=iqn learner.loss=squared network.noisy_sigma=0.5".into()),
    ];
    for head in ["scalar", "c51", "iqn"] {
        for target in [
            "learner.double_q=false",
            "learner.double_q=true",
            "learner.double_q=true learner.advantage_learning=0.7",
            "learner.double_q=false learner.munchausen_alpha=0.9 learner.munchausen_tau=0.2 learner.munchausen_clip=-0.3",
        ] {
            cases.push((
                VECTORS,
                "rainbow",
                format!("network.head={head} network.init=he network.value_limit=3 {target}"),
            ));
        }
    }
    cases.into_iter().map(|(spec, name, overrides)| (recipe(name, &format!("{BUSY} {overrides}")), spec)).collect()
}

fn write_tensors(path: &Path, tensors: &[(&str, Dtype, &[u8])]) {
    let view = |&(name, dtype, bytes): &(_, Dtype, _)| {
        (name, TensorView::new(dtype, vec![<[u8]>::len(bytes) * 8 / dtype.bitsize()], bytes).unwrap())
    };
    fs::write(path, safetensors::serialize(tensors.iter().map(view), None).unwrap()).unwrap();
}

/// What one back end made of a case.
struct Run {
    outcomes: Vec<crate::Outcome>,
    start: Vec<u8>,
    first_gradients: Vec<u8>,
    end: crate::Weights,
}

/// Trains, and leaves in `directory` all that the reference needs to do the same.
fn run(recipe: &Recipe, spec: &EnvSpec, mut trainer: Trainer, directory: &Path) -> Run {
    let layout = trainer.update.online.layout.clone();
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("recipe.toml"), recipe.to_toml()).unwrap();
    fs::write(
        directory.join("trained.safetensors"),
        weight_file::encode(&layout, &trainer.update.trained.flat).unwrap(),
    )
    .unwrap();
    let (start, mut outcomes, mut first_gradients) = (export(&mut trainer).online, Vec::new(), None);
    for update in 0..UPDATES {
        let batch = batch(recipe, spec, update);
        outcomes.extend(trainer.submit(batch.clone()).unwrap());
        first_gradients.get_or_insert_with(|| weight_file::encode(&layout, &trainer.update.gradients.flat).unwrap());
        let Frames::Stacked { states, next_states } = &batch.frames else { unreachable!() };
        let state_type = if spec.observation == Observation::Pixels { Dtype::U8 } else { Dtype::F32 };
        let mut noise = vec![0f32];
        for pass in trainer.update.inputs.noise.iter().filter(|pass| pass.numel() > 0) {
            noise.extend(shim::elements::<f32>(pass).unwrap());
        }
        let first_pixel = shim::elements::<i64>(&trainer.update.inputs.first_pixel).unwrap();
        let tensors = [
            ("states", state_type, states.as_slice()),
            ("next_states", state_type, next_states),
            ("actions", Dtype::I64, bytemuck::cast_slice(&batch.actions)),
            ("first_pixel", Dtype::I64, bytemuck::cast_slice(first_pixel)),
            ("returns", Dtype::F32, bytemuck::cast_slice(&batch.returns)),
            ("discounts", Dtype::F32, bytemuck::cast_slice(&batch.discounts)),
            ("weights", Dtype::F32, bytemuck::cast_slice(&batch.weights)),
            ("noise", Dtype::F32, bytemuck::cast_slice(&noise[1..])),
        ];
        write_tensors(&directory.join(format!("batch{update}.safetensors")), &tensors);
    }
    Run { outcomes, start, first_gradients: first_gradients.unwrap(), end: export(&mut trainer) }
}

fn compare(run: &Run, expected: &[u8], case: &str) {
    let close = |what: &str, found: &[f32], tolerance: f32| {
        let wanted = floats(expected, what);
        let difference = relative_difference(found, &wanted);
        assert!(found.len() == wanted.len() && difference <= tolerance, "{case}: {what} is off by {difference}");
    };
    let outcomes = || run.outcomes.iter();
    close("losses", &outcomes().map(|outcome| outcome.loss).collect::<Vec<_>>(), 1e-3);
    close("mean_q", &outcomes().map(|outcome| outcome.mean_q).collect::<Vec<_>>(), 2e-3);
    close("norms", &outcomes().filter_map(|outcome| outcome.grad_norm).collect::<Vec<_>>(), 2e-3);
    close("priorities", &outcomes().flat_map(|outcome| outcome.priorities.clone()).collect::<Vec<_>>(), 1e-3);
    for name in SafeTensors::deserialize(&run.start).unwrap().names() {
        close(&format!("gradient/{name}"), &floats(&run.first_gradients, name), 1e-3);
        for (which, end) in [("online", &run.end.online), ("target", run.end.target.as_ref().unwrap())] {
            // Single steps are touchy where a gradient is near zero, so the whole change is compared by its length.
            let wanted = floats(expected, &format!("{which}/{name}"));
            let distance =
                |values: Vec<f32>| values.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
            let (error, change) = (distance(floats(end, name)), distance(floats(&run.start, name)));
            assert!(error <= 0.02 * change, "{case}: {which} {name} is off by {error} in a change of {change}");
        }
    }
}

#[test]
fn losses_gradients_and_weights_match_pytorch_for_every_agent_and_back_end() {
    let root = tempfile::tempdir().unwrap();
    let mut runs = Vec::new();
    for (index, (recipe, spec)) in cases().iter().enumerate() {
        let directory = root.path().join(index.to_string());
        for (simd, threads) in [(None, 1), (Simd::best(), 2)] {
            let run = run(recipe, spec, trainer_with(recipe, spec, simd, threads), &directory);
            runs.push((format!("case {index} with {simd:?}"), directory.clone(), run));
        }
    }
    python("src/tests/reference.py", &[root.path()]);
    for (case, directory, run) in runs {
        compare(&run, &fs::read(directory.join("expected.safetensors")).unwrap(), &case);
    }
}

#[test]
fn the_python_example_gives_the_same_q_values_and_plays() {
    let root = tempfile::tempdir().unwrap();
    let (pong, cartpole) = (EnvSpec { actions: 6, ..PIXELS }, EnvSpec { actions: 2, ..VECTORS });
    let mut found = Vec::new();
    for (game, spec) in [("pong", pong), ("cartpole", cartpole)] {
        for name in ["quick", "nature", "dqn2013", "rainbow", "btr"] {
            let recipe = recipe(name, "env.max_episode_frames=60 learner.batch_size=2 network.init=he");
            let mut trainer = trainer(&recipe, &spec);
            train(&mut trainer, &recipe, &spec, 4);
            let (weights, states) = (export(&mut trainer).online, states(&spec, 3, 0));
            let identity = dqn_recipe::RunIdentity {
                id: "0".into(),
                game: game.into(),
                recipe: name.into(),
                seed: 0,
                deterministic: false,
            };
            let directory = root.path().join(format!("{game}-{name}"));
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("model.safetensors"), &weights).unwrap();
            fs::write(directory.join("states"), &states).unwrap();
            found.push((
                directory.clone(),
                policy(&recipe, &spec, Mode::Evaluate, &weights).q_values(&states, 0).unwrap(),
            ));
            fs::write(directory.join("recipe.toml"), dqn_recipe::StoredRecipe { identity, recipe }.to_toml()).unwrap();
        }
    }
    let printed = python("src/tests/run_example.py", &[root.path()]);
    assert_eq!(printed.matches("score").count(), 2, "{printed}");
    for (directory, q_values) in found {
        let expected: Vec<f32> = serde_json::from_slice(&fs::read(directory.join("q.json")).unwrap()).unwrap();
        let difference = relative_difference(&q_values, &expected);
        assert!(q_values.len() == expected.len() && difference < 1e-3, "{}: off by {difference}", directory.display());
    }
}

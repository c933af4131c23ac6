//! Weight files, checkpoints, and the policies that read weights.

use safetensors::{Dtype, tensor::TensorView};

use super::*;
use crate::measure::relative_difference;

fn initial_weights(recipe: &Recipe, spec: &EnvSpec) -> Vec<u8> {
    export(&mut trainer(recipe, spec)).online
}

/// `file` with `hidden.bias` replaced, or removed, under a given format.
fn rewritten(file: &[u8], bias: Option<TensorView>, format: &str) -> Vec<u8> {
    let mut tensors = SafeTensors::deserialize(file).unwrap().tensors();
    tensors.retain(|(name, _)| name != "hidden.bias");
    tensors.extend(bias.map(|bias| ("hidden.bias".to_owned(), bias)));
    safetensors::serialize(tensors, Some([("arcade_dqn_weights".into(), format.into())].into())).unwrap()
}

#[test]
fn wrong_weights_are_refused_with_the_cause_and_the_old_ones_stay() {
    let quick = recipe("quick", "");
    let (good, states) = (initial_weights(&quick, &VECTORS), states(&VECTORS, 2, 0));
    let mut policy = policy(&quick, &VECTORS, Mode::Evaluate, &good);
    let before = policy.q_values(&states, 0).unwrap();
    let infinite = f32::INFINITY.to_le_bytes().repeat(32);
    for (weights, cause) in [
        (Vec::new(), "not a safetensors file"),
        (good[..good.len() - 1].to_vec(), "not a safetensors file"),
        (rewritten(&good, None, "1"), "lack `hidden.bias`"),
        (rewritten(&good, None, "2"), "format 2"),
        (rewritten(&good, TensorView::new(Dtype::F32, vec![32], &infinite).ok(), "1"), "not finite"),
        (rewritten(&good, TensorView::new(Dtype::I32, vec![32], &infinite).ok(), "1"), "not F32"),
        (initial_weights(&quick, &EnvSpec { actions: 4, ..VECTORS }), "`output.weight` has shape [5, 32]"),
        (initial_weights(&quick, &PIXELS), "have `conv0.bias`"),
    ] {
        assert!(error(policy.load(&weights)).contains(cause), "{cause}");
        assert_eq!(policy.q_values(&states, 0).unwrap(), before);
    }
}

#[test]
fn a_policy_needs_weights_and_whole_states() {
    let recipe = recipe("quick", "");
    let mut policy = Policy::new(&recipe, &PIXELS, Device::CPU, Mode::Explore).unwrap();
    assert!(error(policy.q_values(&[], 0)).contains("no weights"));
    policy.load(&initial_weights(&recipe, &PIXELS)).unwrap();
    assert!(error(policy.q_values(&[0; 7056], 0)).contains("whole number of states"));
    assert!(policy.q_values(&[], 0).unwrap().is_empty());
}

#[test]
fn exploring_noise_is_a_function_of_the_seed_and_evaluation_has_none() {
    for recipe in [recipe("rainbow", ""), recipe("btr", "network.noisy_sigma=0")] {
        let (weights, states) = (initial_weights(&recipe, &VECTORS), states(&VECTORS, 3, 0));
        let [exploring, evaluating] = [Mode::Explore, Mode::Evaluate].map(|mode| {
            let mut policy = policy(&recipe, &VECTORS, mode, &weights);
            [1, 2, 1].map(|seed| policy.q_values(&states, seed).unwrap())
        });
        assert!(exploring[0] == exploring[2] && exploring[0] != exploring[1]);
        assert_eq!(evaluating[0], evaluating[1]);
    }
}

#[test]
fn a_states_values_do_not_depend_on_its_batch_beyond_rounding() {
    let (recipe, states) = (recipe("quick", ""), states(&PIXELS, 11, 0));
    let mut policy = policy(&recipe, &PIXELS, Mode::Evaluate, &initial_weights(&recipe, &PIXELS));
    let alone: Vec<f32> =
        states.chunks(PIXELS.state_bytes()).flat_map(|state| policy.q_values(state, 0).unwrap()).collect();
    assert!(relative_difference(&policy.q_values(&states, 0).unwrap(), &alone) < 1e-4);
}

#[test]
fn initial_weights_and_noise_have_the_stated_spread() {
    let deviation =
        |values: &[f32]| (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
    let near = |values: &[f32], wanted: f32| (deviation(values) / wanted - 1.0).abs() < 0.06;
    let he = initial_weights(&recipe("quick", "network.hidden_units=256"), &PIXELS);
    assert!(
        near(&floats(&he, "conv1.weight"), (2.0f32 / 256.0).sqrt()) && deviation(&floats(&he, "conv1.bias")) == 0.0
    );
    assert!(near(&floats(&he, "output.weight"), 0.1 * (2.0f32 / 256.0).sqrt()));
    let glorot = initial_weights(&recipe("nature", "network.init=glorot"), &PIXELS);
    assert!(near(&floats(&glorot, "conv1.weight"), (2.0f32 / (16.0 * (32.0 + 64.0))).sqrt()));
    assert!(near(&floats(&glorot, "hidden.weight"), (2.0f32 / (3136.0 + 32.0)).sqrt()));
    assert_eq!(deviation(&floats(&glorot, "hidden.bias")), 0.0);
    let uniform = initial_weights(&recipe("rainbow", ""), &PIXELS);
    assert!(near(&floats(&uniform, "conv0.weight"), (1.0f32 / 256.0 / 3.0).sqrt()));
    assert!(near(&floats(&uniform, "hidden.weight_sigma"), 0.1 / 56.0));

    let mut noise = Vec::new();
    crate::network::NoiseShape { factors: 4000, quantiles: 8 }.fill(&mut noise, 500, &mut Pcg64Mcg::seed_from_u64(0));
    let (factors, fractions) = noise.split_at(4000);
    // A factor is the signed root of a standard normal number.
    assert!(
        near(&factors.iter().map(|factor| factor * factor).collect::<Vec<_>>(), 1.0)
            && factors.iter().sum::<f32>().abs() < 200.0
    );
    assert!(near(fractions, (1.0f32 / 3.0).sqrt()) && fractions.iter().all(|fraction| (0.0..1.0).contains(fraction)));
}

#[test]
fn a_run_started_from_weights_has_them_as_both_networks() {
    for (name, tolerance) in [("quick", 1e-5), ("btr", 0.05)] {
        let recipe = recipe(name, "learner.average_rate=1");
        let weights = initial_weights(&recipe, &PIXELS);
        let mut trainer = Trainer::new(&recipe, &PIXELS, TrainerOptions { seed: 1, ..OPTIONS }).unwrap();
        export(&mut trainer);
        trainer.init_from(&weights).unwrap();
        let started = export(&mut trainer);
        for name in SafeTensors::deserialize(&weights).unwrap().names() {
            assert!(
                relative_difference(&floats(&started.online, name), &floats(&weights, name)) <= tolerance,
                "{name}"
            );
        }
        assert!(started.target == Some(weights));
    }
}

#[test]
fn a_damaged_checkpoint_is_refused_and_changes_nothing() {
    let recipe = recipe("quick", "");
    let mut trainer = trainer(&recipe, &VECTORS);
    let old = trainer.save().unwrap();
    train(&mut trainer, &recipe, &VECTORS, 2);
    let current = trainer.save().unwrap();
    for at in (0..64).chain((64..old.len()).step_by(997)) {
        let mut flipped = old.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(
            error(trainer.restore(&flipped)).contains("damaged")
                && error(trainer.restore(&old[..at])).contains("damaged")
        );
    }
    assert!(error(trainer.restore(&super::trainer(&recipe, &PIXELS).save().unwrap())).contains("another network"));
    assert!(trainer.save().unwrap() == current);
}

//! What a CUDA graph needs of an update, as far as a CPU can show it.

use anyhow::{Result, bail};
use dqn_recipe::BUILTIN;

use super::*;
use crate::{
    shim,
    trainer::{graph::capture_checked, inputs::Source, update::Update},
};

fn stored_batch(recipe: &Recipe, spec: &EnvSpec, seed: u64) -> Batch {
    let slots = |first| (first..).take(recipe.learner.batch_size as usize * spec.stack).map(|slot| slot % 5).collect();
    let upload_frames = frames(spec, 5, &mut Pcg64Mcg::seed_from_u64(seed));
    let frames = Frames::Stored {
        upload_slots: (0..5).collect(),
        upload_frames,
        state_slots: slots(seed as i64),
        next_state_slots: slots(2),
    };
    Batch { frames, ..batch(recipe, spec, seed) }
}

/// Where the buffers are that outlive an update.
fn addresses(update: &Update) -> Vec<usize> {
    let inputs = &update.inputs;
    let others = [&update.report, &update.gradients.flat, &inputs.schedule, &inputs.transitions.actions]
        .into_iter()
        .chain(&inputs.states);
    update.state().iter().chain(others).map(|buffer| buffer.data_ptr().addr()).collect()
}

/// A replay repeats operations, shapes, constants and addresses, and cannot hand a value to the host.
#[test]
fn every_update_issues_the_same_operations_and_reads_nothing_back() {
    for (name, _) in BUILTIN {
        let recipe = recipe(name, "learner.batch_size=2 learner.target_every_updates=2 optimizer.half_life_steps=1");
        let mut trainer = trainer_with(&recipe, &PIXELS, None, 1);
        trainer.reserve_frame_store(5).unwrap();
        let [first, second] = [0, 1].map(|seed| {
            trainer.submit(stored_batch(&recipe, &PIXELS, seed)).unwrap();
            (shim::trace(|| trainer.update.run(Source::Store).unwrap()), addresses(&trainer.update))
        });
        assert!(first == second, "{name}");
        assert!(first.0.contains("aten::convolution_backward") && first.0.contains("aten::index_select"));
        for forbidden in ["aten::item", "aten::_local_scalar_dense", "aten::nonzero", "aten::is_nonzero", "aten::equal"]
        {
            assert!(!first.0.contains(forbidden), "{name} issues {forbidden}");
        }
    }
    assert!(shim::trace(|| assert_eq!(tch::Tensor::from(1).int64_value(&[]), 1)).contains("aten::item"));
}

/// Checks a stand-in for a graph, and that the check leaves no trace.
fn check(capture: fn(&mut Update) -> Result<()>, replay: fn(&mut Update) -> Result<()>) -> Result<()> {
    let recipe = recipe("btr", "");
    let mut trainer = trainer_with(&recipe, &VECTORS, None, 1);
    train(&mut trainer, &recipe, &VECTORS, 2);
    let before = trainer.save().unwrap();
    let verdict = capture_checked(&mut trainer.update, Source::Host, capture, |(), update| replay(update)).unwrap();
    assert!(trainer.save().unwrap() == before);
    verdict
}

#[test]
fn a_graph_is_used_only_if_it_does_what_an_eager_update_does() {
    let faithful = |update: &mut Update| update.run(Source::Host);
    check(|_| Ok(()), faithful).unwrap();
    assert!(error(check(|_| bail!("no capture"), faithful)).contains("no capture"));
    assert!(error(check(|_| Ok(()), |_| Ok(()))).contains("losses and priorities differ"));
    let twice_the_rate = |update: &mut Update| {
        let _ = update.inputs.schedule.f_mul_scalar_(2.0)?;
        update.run(Source::Host)
    };
    assert!(error(check(|_| Ok(()), twice_the_rate)).contains("weight changes differ"));
    assert!(error(check(|_| Ok(()), |update| update.run(Source::Host).and_then(|()| bail!("lost")))).contains("lost"));
}

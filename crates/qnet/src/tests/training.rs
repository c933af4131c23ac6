//! What a trainer does between and around its updates.

use super::*;
use crate::{bench, compare_devices, shim};

#[test]
fn the_target_is_copied_at_exactly_its_period_and_exported_only_when_new() {
    for period in [1, 3, 7] {
        let recipe = recipe("nature", &format!("learner.target_every_updates={period}"));
        let mut trainer = trainer(&recipe, &VECTORS);
        for updates in 0..16 {
            let weights = export(&mut trainer);
            assert_eq!((weights.updates, weights.target_updates), (updates, updates - updates % period));
            assert_eq!(weights.target, (updates % period == 0).then_some(weights.online));
            train(&mut trainer, &recipe, &VECTORS, 1);
        }
    }
}

#[test]
fn a_restored_trainer_continues_bit_for_bit() {
    let busy = "learner.target_every_updates=2 learner.average_rate=0.5 learner.average_every_updates=3 optimizer.half_life_steps=3";
    for (name, spec) in [("quick", PIXELS), ("nature", VECTORS), ("rainbow", VECTORS), ("btr", PIXELS)] {
        let recipe = recipe(name, &format!("{busy} learner.batch_size=2"));
        let mut original = trainer(&recipe, &spec);
        train(&mut original, &recipe, &spec, 3);
        let mut resumed = Trainer::new(&recipe, &spec, TrainerOptions { seed: 99, ..OPTIONS }).unwrap();
        resumed.restore(&original.save().unwrap()).unwrap();
        assert_eq!(export(&mut resumed), export(&mut original));
        assert_eq!(train(&mut resumed, &recipe, &spec, 3), train(&mut original, &recipe, &spec, 3));
        assert!(resumed.save().unwrap() == original.save().unwrap(), "{name}");
    }
}

#[test]
fn looking_ahead_changes_no_bit_across_target_copies() {
    const AHEAD: u64 = 3;
    for overrides in ["", "learner.double_q=true", "learner.advantage_learning=0 learner.munchausen_alpha=0.9"] {
        let recipe = recipe("quick", &format!("learner.target_every_updates=16 learner.batch_size=8 {overrides}"));
        let (mut plain, mut hurried) = (trainer(&recipe, &PIXELS), trainer(&recipe, &PIXELS));
        let mut lookahead = hurried.lookahead().unwrap().unwrap();
        let mut value = |update: u64| lookahead.value(&states(&PIXELS, 8, 2 * update + 1)).unwrap();
        let mut values: std::collections::VecDeque<_> = (0..AHEAD).map(&mut value).collect();
        for update in 0..22 {
            values.push_back(value(update + AHEAD));
            let outcomes = hurried.submit_valued(batch(&recipe, &PIXELS, update), values.pop_front()).unwrap();
            assert_eq!(outcomes, train(&mut plain, &recipe, &PIXELS, 1));
        }
        // Another batch's values show that they are really used.
        let outcomes = hurried.submit_valued(batch(&recipe, &PIXELS, 22), values.pop_back()).unwrap();
        assert_ne!(outcomes, train(&mut plain, &recipe, &PIXELS, 1));
    }
    assert!(trainer(&recipe("rainbow", ""), &PIXELS).lookahead().unwrap().is_none());
}

#[test]
fn weights_depend_on_the_seed_and_not_on_timing_or_torchs_generator() {
    let recipe = recipe("quick", "network.noisy_sigma=0.5 learner.batch_size=16");
    let run = |seed, torch_seed| {
        tch::manual_seed(torch_seed);
        let mut trainer = Trainer::new(&recipe, &PIXELS, TrainerOptions { threads: 3, seed, ..OPTIONS }).unwrap();
        train(&mut trainer, &recipe, &PIXELS, 8);
        export(&mut trainer).online
    };
    assert!(run(0, 1) == run(0, 2));
    assert!(run(0, 1) != run(1, 1));
}

#[test]
fn stored_frames_train_as_stacked_ones_do_while_slots_are_reused() {
    const SLOTS: usize = 9;
    for spec in [PIXELS, VECTORS] {
        let (recipe, generator) = (recipe("quick", ""), &mut Pcg64Mcg::seed_from_u64(0));
        let (mut stored, mut stacked) = (trainer(&recipe, &spec), trainer(&recipe, &spec));
        assert!(stored.reserve_frame_store(SLOTS).unwrap());
        let mut mirror = vec![vec![0; spec.frame_bytes()]; SLOTS];
        for uploads in [30, 0, 1, if spec == VECTORS { 5000 } else { 12 }, 3] {
            let mut slots =
                |count: usize| -> Vec<i64> { (0..count).map(|_| generator.random_range(0..SLOTS as i64)).collect() };
            let (upload_slots, state_slots, next_state_slots) =
                (slots(uploads), slots(6 * spec.stack), slots(6 * spec.stack));
            let upload_frames = frames(&spec, uploads, generator);
            for (&slot, frame) in upload_slots.iter().zip(upload_frames.chunks(spec.frame_bytes())) {
                mirror[slot as usize] = frame.to_vec();
            }
            let gather = |slots: &[i64]| slots.iter().flat_map(|&slot| mirror[slot as usize].clone()).collect();
            let frames = Frames::Stacked { states: gather(&state_slots), next_states: gather(&next_state_slots) };
            let batch = Batch { frames, ..batch(&recipe, &spec, 0) };
            let frames = Frames::Stored { upload_slots, upload_frames, state_slots, next_state_slots };
            assert_eq!(stored.submit(Batch { frames, ..batch.clone() }).unwrap(), stacked.submit(batch).unwrap());
        }
    }
}

#[test]
fn a_frame_store_that_does_not_fit_is_declined() {
    let mut trainer = trainer(&recipe("quick", ""), &PIXELS);
    assert!(!trainer.reserve_frame_store(1 << 40).unwrap() && !trainer.reserve_frame_store(usize::MAX).unwrap());
    assert!(trainer.reserve_frame_store(10).unwrap());
}

#[test]
fn a_malformed_batch_is_refused_and_changes_nothing() {
    let recipe = recipe("quick", "");
    let (mut trainer, good) = (trainer(&recipe, &VECTORS), batch(&recipe, &VECTORS, 0));
    let stored = |upload_slots: Vec<i64>, slot| {
        let frames = Frames::Stored {
            upload_slots,
            upload_frames: Vec::new(),
            state_slots: vec![0; 6],
            next_state_slots: vec![slot; 6],
        };
        Batch { frames, ..good.clone() }
    };
    assert!(error(trainer.submit(stored(vec![], 0))).contains("no frame store"));
    trainer.reserve_frame_store(4).unwrap();
    let before = trainer.save().unwrap();
    for (batch, cause) in [
        (stored(vec![], 4), "slot 4"),
        (stored(vec![], -1), "slot -1"),
        (stored(vec![0], 0), "bytes of uploads"),
        (Batch { actions: vec![3; 6], ..good.clone() }, "action 3"),
        (Batch { weights: vec![1.0; 5], ..good.clone() }, "5 weights"),
        (Batch { frames: Frames::Stacked { states: vec![0], next_states: vec![] }, ..good.clone() }, "bytes of states"),
    ] {
        assert!(error(trainer.submit(batch)).contains(cause), "{cause}");
    }
    assert!(trainer.save().unwrap() == before);
}

#[test]
fn a_nan_reaches_the_outcome_and_stops_the_export() {
    for name in ["quick", "nature", "rainbow", "apex"] {
        let recipe = recipe(name, "learner.average_rate=1");
        let mut trainer = trainer(&recipe, &PIXELS);
        let last_good = trainer.start_export().unwrap();
        let outcomes = trainer.submit(Batch { returns: vec![f32::NAN; 6], ..batch(&recipe, &PIXELS, 0) }).unwrap();
        assert!(outcomes[0].loss.is_nan() && outcomes[0].priorities[0].is_nan(), "{name}");
        assert!(train(&mut trainer, &recipe, &PIXELS, 1)[0].loss.is_nan(), "{name}");
        assert!(error(trainer.start_export().unwrap().finish()).contains("not finite"), "{name}");
        assert_eq!(std::thread::spawn(|| last_good.finish()).join().unwrap().unwrap().updates, 0);
    }
}

#[test]
fn importance_weights_scale_the_loss_and_not_the_priorities() {
    let recipe = recipe("quick", "");
    let outcome = |weight| {
        trainer(&recipe, &VECTORS)
            .submit(Batch { weights: vec![weight; 6], ..batch(&recipe, &VECTORS, 0) })
            .unwrap()
            .remove(0)
    };
    let (full, quarter) = (outcome(1.0), outcome(0.25));
    assert_eq!((full.loss / 4.0, full.priorities), (quarter.loss, quarter.priorities));
}

/// Action 1 moves right along four states and earns 1 on leaving the last; action 0 stays.
#[test]
fn every_head_learns_the_values_of_a_chain() {
    let spec = EnvSpec { actions: 2, ..VECTORS };
    let state = |index: usize| (0..4).flat_map(move |at| f32::from(at == index).to_le_bytes());
    let chain = Batch {
        frames: Frames::Stacked {
            states: (0..8).flat_map(|row| state(row / 2)).collect(),
            next_states: (0..8).flat_map(|row| state(row / 2 + row % 2)).collect(),
        },
        actions: [0, 1].repeat(4),
        returns: (0..8).map(|row| f32::from(row == 7)).collect(),
        discounts: (0..8).map(|row| if row == 7 { 0.0 } else { 0.5 }).collect(),
        weights: vec![1.0; 8],
    };
    let optimal = [0.0625, 0.125, 0.125, 0.25, 0.25, 0.5, 0.5, 1.0];
    for head in ["scalar", "c51", "iqn"] {
        let overrides = "learner.batch_size=8 learner.advantage_learning=0 learner.target_every_updates=20 learner.average_rate=0.2 \
                         network.value_limit=1 network.atoms=33 optimizer.learning_rate=1e-2 optimizer.half_life_steps=200";
        let recipe = recipe("quick", &format!("{overrides} network.head={head}"));
        let mut trainer = trainer(&recipe, &spec);
        (0..500).for_each(|_| drop(trainer.submit(chain.clone()).unwrap()));
        let mut policy = policy(&recipe, &spec, Mode::Evaluate, &export(&mut trainer).online);
        let found = policy.q_values(&(0..4).flat_map(state).collect::<Vec<_>>(), 0).unwrap();
        assert!(crate::measure::relative_difference(&found, &optimal) < 0.03, "{head}: {found:?}");
    }
}

#[test]
fn bf16_stays_near_fp32_and_is_not_the_same() {
    for (name, spec) in [("quick", PIXELS), ("rainbow", VECTORS), ("btr", PIXELS)] {
        let recipe = recipe(name, "network.precision=bf16 learner.batch_size=2 optimizer.learning_rate=1e-5");
        let found =
            compare_devices(&recipe, &spec, Device::CPU, &[0, 1].map(|seed| batch(&recipe, &spec, seed))).unwrap();
        assert!(
            found.loss_difference < 0.02 && 0.0 < found.q_difference && found.q_difference < 0.2,
            "{name}: {found:?}"
        );
        assert!(!found.used_graph);
    }
}

#[test]
fn the_benchmark_trains_and_needs_batches() {
    let recipe = recipe("quick", "");
    assert!(bench(&recipe, &VECTORS, OPTIONS, &[batch(&recipe, &VECTORS, 0)], 0.0).unwrap().is_normal());
    assert!(error(bench(&recipe, &VECTORS, OPTIONS, &[], 1.0)).contains("no batches"));
}

#[test]
fn devices_are_named_and_a_missing_one_is_explained() {
    assert_eq!(Device::resolve("CPU").unwrap().to_string(), "cpu");
    assert!(Device::CPU.describe().starts_with("cpu") && shim::torch_version().starts_with("2."));
    for name in ["gpu", "cuda:", "cuda:-1", ""] {
        assert!(error(Device::resolve(name)).contains("use auto, cpu, cuda or cuda:N"));
    }
    let cause =
        if Device::resolve("auto").unwrap().is_cuda() { "there is no cuda:300" } else { "CUDA is not available: " };
    let message = error(Device::resolve("cuda:300"));
    // This also shows that the linker has kept libtorch's CUDA half.
    let has_cuda_half = Path::new(&std::env::var_os("LIBTORCH").unwrap()).join("lib/libtorch_cuda.so").exists();
    assert!(message.contains(cause) && message.contains("CPU only") != has_cuda_half, "{message}");
}

#[test]
fn running_out_of_memory_is_a_short_error() {
    let too_large = || Ok(tch::Tensor::f_empty([1 << 60], (tch::Kind::Uint8, tch::Device::Cpu))?);
    let message = error(crate::error::explained(too_large));
    assert!(message.starts_with("the device ran out of memory") && !message.contains('\n'), "{message}");
}

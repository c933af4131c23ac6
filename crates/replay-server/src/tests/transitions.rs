use std::collections::HashSet;

use dqn_proto::{Batch, Priorities};
use proptest::prelude::*;

use super::{model::*, *};

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn both_sample_modes_give_what_a_naive_replay_holds_across_eviction_and_reconnection(spec in any_spec(), seed: u64) {
        let keys = [true, false].map(|mirrors| {
            let (mut model, mut replay) = (Model::new(spec, seed), Replay::new(spec, EPOCH).unwrap());
            Model::connect(&mut replay);
            let batches = [model.run(&mut replay, 120, mirrors), model.run(&mut replay, 30, mirrors)].concat();
            batches.into_iter().map(|batch| batch.keys).collect::<Vec<_>>()
        });
        prop_assert!(keys[0].len() > 500);
        prop_assert_eq!(&keys[0], &keys[1]);
    }

    #[test]
    fn every_step_becomes_one_transition_once_its_dead_stream_expires(spec in any_spec(), seed: u64) {
        let spec = TableSpec { capacity: 10_000, ..spec };
        let (mut model, mut replay) = (Model::new(spec, seed), Replay::new(spec, EPOCH).unwrap());
        Model::connect(&mut replay);
        let batches = model.run(&mut replay, 20, true);
        let sent: Vec<u64> = batches.iter().flat_map(|batch| batch.new_frame_ids.clone()).collect();
        prop_assert_eq!(sent.iter().collect::<HashSet<_>>().len(), sent.len(), "a frame reached the mirror twice");
        replay.disconnect(STREAM);
        (0..61).for_each(|_| replay.tick());
        prop_assert_eq!(replay.stats().transitions, model.steps);
        let resumed = replay.connect(&InsertHello { resume: true, ..hello(STREAM, 3) });
        prop_assert_eq!(resumed.unwrap_err().code(), tonic::Code::NotFound);
    }
}

#[test]
fn memory_stays_flat_once_the_table_is_full() {
    let spec = TableSpec { frame_bytes: 96, stack: 4, return_steps: 3, capacity: 2000, ..spec() };
    let (mut model, mut replay) = (Model::new(spec, 1), Replay::new(spec, EPOCH).unwrap());
    Model::connect(&mut replay);
    model.run(&mut replay, 400, true);
    let full = replay.stats().memory_bytes;
    model.run(&mut replay, 2000, true);
    assert!(replay.stats().memory_bytes < full * 5 / 4);
}

fn probability_of(key: u64, replay: &mut Replay) -> f32 {
    let found = |batch: Batch| Some(batch.probabilities[batch.keys.iter().position(|&other| other == key)?]);
    std::iter::from_fn(|| replay.sample(SAMPLER)).find_map(found).unwrap()
}

fn prioritized(capacity: u64) -> TableSpec {
    TableSpec { capacity, priority_exponent: 0.5, samples_per_insert: 64.0, ..spec() }
}

fn update(epoch: u64, keys: &[u64], priorities: &[f32]) -> Priorities {
    Priorities { epoch, keys: keys.to_vec(), priorities: priorities.to_vec() }
}

#[test]
fn the_exponent_is_applied_once_and_new_transitions_get_the_highest_priority() {
    let mut replay = connected(prioritized(10));
    send(&mut replay, STREAM, episode(&[0.0; 2])).unwrap();
    replay.update_priorities(update(EPOCH, &[0, 1], &[4.0, 9.0])).unwrap();
    assert_eq!(probability_of(0, &mut replay), 2.0 / 5.0);
    send(&mut replay, STREAM, vec![record(FrameKind::Step, 0.0)]).unwrap();
    assert_eq!(probability_of(2, &mut replay), 3.0 / 8.0);
}

#[test]
fn a_late_priority_for_an_evicted_key_or_another_epoch_is_dropped() {
    let mut replay = connected(prioritized(2));
    send(&mut replay, STREAM, episode(&[0.0; 3])).unwrap();
    replay.update_priorities(update(EPOCH, &[0, 4], &[100.0, 100.0])).unwrap();
    replay.update_priorities(update(EPOCH + 1, &[2], &[100.0])).unwrap();
    assert_eq!(probability_of(2, &mut replay), 0.5);
}

#[test]
fn impossible_priorities_are_refused_whole() {
    let mut replay = connected(prioritized(2));
    send(&mut replay, STREAM, episode(&[0.0; 2])).unwrap();
    for bad in [f32::NAN, f32::INFINITY, -1.0] {
        assert!(replay.update_priorities(update(EPOCH, &[0, 1], &[9.0, bad])).is_err());
    }
    assert_eq!(probability_of(0, &mut replay), 0.5);
}

#[test]
fn an_actors_values_give_the_n_step_error_as_the_first_priority() {
    let mut replay =
        connected(TableSpec { actor_priorities: true, return_steps: 2, priority_exponent: 1.0, ..prioritized(10) });
    let step = |kind, reward, action_value, next_value| Record { action_value, next_value, ..record(kind, reward) };
    let records = vec![
        record(FrameKind::Start, 0.0),
        step(FrameKind::Step, 1.0, 1.0, 50.0),
        step(FrameKind::Truncated, 2.0, 1.0, 8.0),
    ];
    send(&mut replay, STREAM, records).unwrap();
    // |1 + 2/2 + 8/4 - 1| = 3 and |2 + 8/2 - 1| = 5.
    assert_eq!(probability_of(0, &mut replay), 3.0 / 8.0);
}

#[test]
fn a_round_commits_in_emulator_order_whatever_order_it_came_in() {
    let returns = [[0, 1], [1, 0]].map(|arrival: [u32; 2]| {
        let mut replay = connected(TableSpec { rounds: true, ..spec() });
        for order in arrival {
            let stream = 100 + u64::from(arrival[order as usize]);
            replay.connect(&InsertHello { order, ..hello(stream, 1) }).unwrap();
            send(&mut replay, stream, episode(&[order as f32])).unwrap();
        }
        assert_eq!(replay.stats().transitions, 0);
        replay.commit();
        replay.sample(SAMPLER).unwrap().returns
    });
    assert_eq!(returns[0], returns[1]);
    assert!(returns[0].contains(&0.0) && returns[0].contains(&1.0));
}

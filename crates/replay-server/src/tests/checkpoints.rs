use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use proptest::{collection::vec, prelude::*, sample::Index};

use super::{model::*, *};
use crate::{
    checkpoint::Checkpoints,
    core::{Frames, Snapshot},
};

fn write(replay: &mut Replay, dir: &Path, number: u64) {
    let (snapshot, frames) = replay.snapshot(number);
    Checkpoints::new(dir).write(number, snapshot, &frames, &[number - 1]).unwrap();
}

fn restore(spec: TableSpec, dir: &Path) -> (u64, Replay) {
    let (number, mut replay) = Checkpoints::new(dir).restore(spec, EPOCH + 1, u64::MAX).unwrap().unwrap();
    Model::connect(&mut replay);
    (number, replay)
}

fn running(spec: TableSpec, seed: u64) -> (Model, Replay) {
    let mut replay = Replay::new(spec, EPOCH).unwrap();
    Model::connect(&mut replay);
    (Model::new(spec, seed), replay)
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_restored_table_goes_on_as_the_one_that_was_saved(spec in any_spec(), seed: u64) {
        let (dir, (mut model, mut replay)) = (tempfile::tempdir().unwrap(), running(spec, seed));
        for number in 1..=3 {
            model.run(&mut replay, 10, true);
            write(&mut replay, dir.path(), number);
        }
        let (_, mut restored) = restore(spec, dir.path());
        prop_assert!(model.clone().run(&mut restored, 40, true) == model.run(&mut replay, 40, true));
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_mangled_snapshot_is_refused_or_safe_to_sample(spec in any_spec(), seed: u64, edits in vec(any::<(Index, u8)>(), 1..3)) {
        let (mut model, mut replay) = running(spec, seed);
        model.run(&mut replay, 3, false);
        send(&mut replay, STREAM, model.chunk()).unwrap();
        let mut bytes = postcard::to_stdvec(&replay.snapshot(1)).unwrap();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok((mut snapshot, frames)) = postcard::from_bytes::<(Snapshot, Vec<Arc<Frames>>)>(&bytes)
            && snapshot.attach(&BTreeMap::from([(1, frames)])).is_ok()
            && let Ok(mut restored) = Replay::new(spec, EPOCH).unwrap().restore(snapshot)
        {
            restored.add_sampler(SAMPLER, true);
            (0..61).for_each(|_| restored.tick());
            for batch in std::iter::from_fn(|| restored.sample(SAMPLER)).take(4) {
                prop_assert_eq!(batch.states.len(), (spec.batch_size * spec.stack) as usize);
            }
        }
    }
}

#[test]
fn frames_are_written_once_and_pruned_when_evicted() {
    let spec = TableSpec { frame_bytes: 96, capacity: 2000, ..spec() };
    let (dir, (mut model, mut replay)) = (tempfile::tempdir().unwrap(), running(spec, 1));
    let size =
        |number: u64| fs::metadata(dir.path().join(format!("frames-{number:06}.ckpt"))).map(|file| file.len()).ok();
    for (number, chunks) in [(1, 200), (2, 5)] {
        model.run(&mut replay, chunks, true);
        write(&mut replay, dir.path(), number);
    }
    assert!(size(2).unwrap() < size(1).unwrap() / 10);
    for number in 3..=4 {
        model.run(&mut replay, 300, true);
        write(&mut replay, dir.path(), number);
    }
    assert_eq!((size(1), size(2)), (None, None));
    assert_eq!(restore(spec, dir.path()).0, 4);
}

#[test]
fn a_damaged_checkpoint_falls_back_and_a_failed_write_is_made_up_for() {
    let spec = TableSpec { frame_bytes: 96, ..spec() };
    let (dir, (mut model, mut replay)) = (tempfile::tempdir().unwrap(), running(spec, 1));
    model.run(&mut replay, 3, true);
    drop(replay.snapshot(1));
    replay.forget_file(1);
    write(&mut replay, dir.path(), 2);
    let saved_steps = model.steps;
    model.run(&mut replay, 3, true);
    write(&mut replay, dir.path(), 3);
    fs::write(dir.path().join("frames-000003.ckpt"), "damaged").unwrap();
    let (number, restored) = restore(spec, dir.path());
    assert_eq!((number, restored.stats().inserted_steps), (2, saved_steps));
}

use proptest::{collection::vec, prelude::*};

use super::*;

fn has_credit(replay: &mut Replay, stream: u64) -> bool {
    replay.grants();
    replay.position(stream).allowed > replay.position(stream).stored
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn someone_can_always_proceed_and_the_ratio_holds(
        samples_per_insert in 0.05f64..40.0,
        batch_size in 1u32..600,
        return_steps in 1u32..20,
        actors in 1u64..300,
        choices in vec(any::<(u64, u8)>(), 600),
    ) {
        let spec = TableSpec { samples_per_insert, batch_size, return_steps, min_size: 50, ..spec() };
        let mut replay = connected(spec);
        // `STREAM` stays connected and never sends, as a frozen actor would.
        (0..actors).for_each(|actor| replay.connect(&hello(100 + actor, 1)).unwrap());
        let mut samples = 0.0;
        for (actor, choice) in choices {
            let stream = 100 + actor % actors;
            if choice < 10 {
                replay.disconnect(stream);
                replay.connect(&hello(stream, 1)).unwrap();
            }
            if choice < 200 && has_credit(&mut replay, stream) {
                send(&mut replay, stream, episode(&[0.0; 16])).unwrap();
            } else if replay.sample(SAMPLER).is_some() {
                samples += f64::from(batch_size);
            } else {
                prop_assert!(has_credit(&mut replay, stream), "neither side can proceed");
            }
            let earned = replay.stats().inserted_steps as f64 * samples_per_insert;
            let band = 8.0 * f64::from(batch_size) + (4.0 * 16.0 * (actors + 1) as f64 + 70.0) * samples_per_insert;
            prop_assert!((0.0..=band).contains(&(earned - samples)));
        }
    }
}

#[test]
fn a_stalled_learner_stops_the_actors_and_a_chunk_without_credit_is_refused() {
    let mut replay = connected(TableSpec { capacity: 100_000, ..spec() });
    let accepted = (0..1000).take_while(|_| send(&mut replay, STREAM, episode(&[0.0; 16])).is_ok()).count();
    assert_eq!(accepted, 4);
    assert_eq!(replay.stats().transitions, 64);
}

#[test]
fn filling_the_replay_earns_no_burst_of_updates() {
    let mut replay = connected(TableSpec { min_size: 80, ..spec() });
    for _ in 0..5 {
        assert!(replay.sample(SAMPLER).is_none());
        send(&mut replay, STREAM, episode(&[0.0; 16])).unwrap();
    }
    assert_eq!(replay.stats().batches_due, 1);
}

#[test]
fn a_chunk_sent_again_after_a_cut_is_stored_once() {
    let (mut replay, chunk) = (connected(spec()), Chunk { sequence: 0, records: episode(&[1.0; 3]) });
    replay.insert(STREAM, chunk.clone()).unwrap();
    replay.disconnect(STREAM);
    replay.connect(&InsertHello { resume: true, ..hello(STREAM, 1) }).unwrap();
    replay.insert(STREAM, chunk).unwrap();
    assert_eq!((replay.position(STREAM).stored, replay.stats().transitions), (1, 3));
}

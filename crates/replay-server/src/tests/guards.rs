use dqn_proto::Mirror;
use proptest::{collection::vec, prelude::*, sample::Index};
use prost::Message;

use super::{model::*, *};

#[test]
fn a_bad_chunk_is_refused_with_its_cause_and_stores_nothing() {
    let step = || record(FrameKind::Step, 0.0);
    let with_frame = |frame: &[u8]| Record { frame: frame.to_vec().into(), ..step() };
    let cases = [
        (vec![Record { lane: 1, ..step() }], "no such lane"),
        (vec![Record { action: 6, ..step() }], "no such action"),
        (vec![Record { kind: 17, ..step() }], "kind"),
        (vec![Record { reward: f32::NAN, ..step() }], "NaN"),
        (vec![with_frame(&codec::encode_raw(&f32::NAN.to_le_bytes()))], "NaN"),
        (vec![with_frame(&[0, 1, 2])], "does not decompress"),
        (vec![with_frame(&[1, 0xff, 0xff])], "does not decompress"),
        (vec![with_frame(&[9])], "codec"),
        (vec![record(FrameKind::Context, 0.0)], "context"),
        (vec![record(FrameKind::Terminal, 0.0), step()], "must follow a start"),
        (vec![step(); 16], "more steps"),
    ];
    for (bad, cause) in cases {
        let mut replay = connected(TableSpec { float_frames: true, ..spec() });
        let refusal = send(&mut replay, STREAM, [episode(&[1.0]), bad].concat()).unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal} lacks {cause}");
        assert_eq!(replay.stats().transitions, 0);
        send(&mut replay, STREAM, episode(&[1.0])).unwrap();
    }
}

#[test]
fn a_table_that_could_never_be_sampled_or_held_is_refused() {
    assert!(Replay::new(TableSpec { min_size: 101, ..spec() }, EPOCH).is_err());
    assert!(Replay::new(TableSpec { samples_per_insert: f64::NAN, ..spec() }, EPOCH).is_err());
    let refusal = crate::check_memory(&TableSpec { capacity: 1 << 50, ..spec() }).unwrap_err();
    assert!(refusal.to_string().contains("replay.capacity"));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn whatever_a_mangled_chunk_leaves_in_the_table_can_be_sampled(spec in any_spec(), seed: u64, edits in vec(any::<(Index, u8)>(), 1..4)) {
        let (mut model, mut replay) = (Model::new(spec, seed), Replay::new(spec, EPOCH).unwrap());
        Model::connect(&mut replay);
        model.run(&mut replay, 2, false);
        let mut bytes = Chunk { sequence: 2, records: model.chunk() }.encode_to_vec();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let before = replay.stats();
        if Chunk::decode(&bytes[..]).is_ok_and(|chunk| replay.insert(STREAM, chunk).is_err()) {
            prop_assert_eq!(replay.stats(), before);
        }
        let mut mirror = Mirror::new(spec.frame_bytes as usize, false);
        while let Some(batch) = replay.sample(SAMPLER) {
            mirror.absorb(&batch).unwrap();
            prop_assert!(mirror.stack(&batch).is_ok() && batch.returns.iter().all(|sum| sum.is_finite()));
        }
    }
}

use std::process::Command;

use dqn_experiments::reference::{atari5_estimate, game_set, human_normalised};
use dqn_experiments::stats::{bootstrap_interval, interquartile_mean, mean, mean_interval, median};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Deserialize;

use crate::fixture::succeeds;

#[derive(Deserialize)]
struct PeerAnswer {
    /// The median and the interquartile mean.
    estimates: [f64; 2],
    intervals: [(f64, f64); 2],
    first_game_interval: (f64, f64),
}

#[test]
fn estimates_and_intervals_agree_with_rliable_and_scipy() {
    let mut rng = Pcg64Mcg::seed_from_u64(1);
    let mut skewed = |game: usize| (game + 1) as f64 * (2.0 * rng.random::<f64>()).exp() / 10.0;
    let tables = [(9, 5), (26, 3), (4, 10), (1, 101), (7, 2)]
        .map(|(games, runs)| Vec::from_iter((0..games).map(|game| Vec::from_iter((0..runs).map(|_| skewed(game))))));
    let python = std::env::var_os("DQN_PYTHON").expect("DQN_PYTHON is not set; run the tests with scripts/test");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/experiments/peer_statistics.py");
    let answers = succeeds(Command::new(python).arg(script).arg(serde_json::to_string(&tables).unwrap()));
    let answers: [PeerAnswer; 5] = serde_json::from_str(&answers).unwrap();

    let gap = |ours: (f64, f64), theirs: (f64, f64)| (ours.0 - theirs.0).abs().max((ours.1 - theirs.1).abs());
    for (table, peer) in tables.iter().zip(answers) {
        assert!(gap(mean_interval(&table[0]).unwrap(), peer.first_game_interval) < 1e-9);
        assert!(gap((median(table), interquartile_mean(table)), peer.estimates.into()) < 1e-12);
        let intervals = [bootstrap_interval(table, median), bootstrap_interval(table, interquartile_mean)];
        for (ours, theirs) in intervals.into_iter().flatten().zip(peer.intervals) {
            // The two draw different resamples.
            let share = gap(ours, theirs) / (theirs.1 - theirs.0);
            println!("the ends differ by {share:.4} of the width");
            assert!(share < 0.04, "{ours:?} against {theirs:?}");
        }
        assert!(intervals.iter().all(Option::is_some));
    }
}

#[test]
fn too_few_scores_give_no_interval() {
    assert_eq!([&[][..], &[3.0], &[1.0, f64::NAN]].map(mean_interval), [None; 3]);
    assert_eq!(mean_interval(&[21.0; 4]), Some((21.0, 21.0)));
    assert_eq!(bootstrap_interval(&[vec![1.0, 2.0], vec![1.0]], median), None);
}

#[test]
fn the_2015_scores_have_their_known_median_of_79_percent() {
    let rows: Vec<(String, f64, f64, f64)> =
        csv::Reader::from_reader(&include_bytes!("../../data/nature_dqn_2015.csv")[..])
            .deserialize()
            .map(Result::unwrap)
            .collect();
    let table: Vec<_> = rows.iter().map(|(game, .., dqn)| vec![human_normalised(game, *dqn).unwrap()]).collect();
    assert!((median(&table) - 0.793).abs() < 5e-4);
    assert_eq!(human_normalised("cartpole", 500.0), None);
}

#[test]
fn atari5_needs_all_five_games_and_floors_each_at_random_play() {
    // The weights sum to 0.9653, so 99% everywhere gives 100^0.9653 - 1 percent.
    assert!((atari5_estimate(|_| Some(0.99)).unwrap() - 0.8423).abs() < 1e-4);
    assert_eq!(atari5_estimate(|_| Some(-3.0)), Some(0.0));
    assert_eq!(atari5_estimate(|game| (game != "qbert").then_some(1.0)), None);
    assert_eq!(game_set("Atari-5").unwrap(), ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

    #[test]
    fn intervals_hold_their_estimate_and_repeat(
        table in prop::collection::vec(prop::collection::vec(-1e4..1e6, 2..7), 1..6),
    ) {
        let (low, high) = mean_interval(&table[0]).unwrap();
        prop_assert!((low..=high).contains(&mean(&table[0])));
        let (low, high) = bootstrap_interval(&table, median).unwrap();
        prop_assert!((low..=high).contains(&median(&table)));
        prop_assert_eq!(bootstrap_interval(&table, median), Some((low, high)));
    }
}

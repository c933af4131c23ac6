use std::fs;
use std::path::Path;

use dqn_telemetry::{CsvLog, Episode};
use tempfile::tempdir;

use crate::fake_dqn::dqn;
use crate::fixture::{FakeRun, Report, fails, succeeds, write_evaluations};

const PONG: FakeRun<'_> = FakeRun::PONG;
const STICKY: &[&str] = &["env.sticky_actions=0.25", "env.noop_max=0"];

fn report(dir: &Path, words: &str) -> Report {
    succeeds(&mut dqn(dir, &format!("report {words}")));
    Report::read(dir)
}

fn edit(file: &Path, from: &str, to: &str) {
    fs::write(file, fs::read_to_string(file).unwrap().replace(from, to)).unwrap();
}

#[test]
fn protocols_are_never_pooled_and_each_gets_only_its_own_published_results() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("a"), |_| 10.0);
    FakeRun { settings: STICKY, ..PONG }.write(&dir.path().join("b"), |_| -10.0);
    FakeRun { settings: &["env.skip_frames=3"], ..PONG }.write(&dir.path().join("c"), |_| 5.0);
    let report = report(dir.path(), ".");
    let pong = |protocol: &str| report.section(&format!("pong <span class=\"tag\">{protocol}"));
    let (noop, sticky, other) = (pong("noop<"), pong("sticky<"), pong("noop skip_frames=3"));
    assert!(
        noop.contains(">10.0<") && noop.contains("DQN 2015") && noop.contains(">18.9<") && !noop.contains("Dopamine")
    );
    assert!(sticky.contains(">-10.0<") && sticky.contains("Dopamine Rainbow") && !sticky.contains("DQN 2015"));
    assert!(other.contains(">5.0<") && !other.contains("Dopamine") && !other.contains("DQN 2015"));
}

#[test]
fn runs_of_different_lengths_are_compared_where_the_shortest_ends() {
    let dir = tempdir().unwrap();
    let millions = |frames| frames as f64 / 1e6;
    PONG.write(&dir.path().join("short"), millions);
    FakeRun { recipe: "nature", frames: 4_000_000, ..PONG }.write(&dir.path().join("long"), millions);
    let by_default = report(dir.path(), "long short");
    assert_eq!(by_default.column("training_frames"), ["1000000"; 2]);
    assert_eq!(by_default.column("training_games"), ["20"; 2]);
    assert!(
        by_default.column("training_score").iter().all(|score| (score.parse::<f64>().unwrap() - 0.9525).abs() < 1e-9)
    );
    assert!(by_default.page.contains("compared at 1M frames, where short ends"));

    let chosen = report(dir.path(), "long short --at 2M --window 1M");
    assert_eq!(chosen.column("training_games"), ["200", ""]);
    assert!(chosen.page.contains("short has no training score at 2M frames"));
}

#[test]
fn a_curve_is_the_mean_and_range_of_the_seeds_until_one_ends() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("a"), |_| -20.0);
    FakeRun { seed: 2, frames: 2_000_000, ..PONG }.write(&dir.path().join("b"), |_| 20.0);
    let report = report(dir.path(), ".");
    let chart = report.section("<figure>");
    let tick = |score: &str| {
        let before_label = chart.split_once(&format!("\">{score}</text>")).unwrap().0;
        before_label.rsplit_once('"').unwrap().1.parse::<f64>().unwrap() - 4.0
    };
    let assert_heights = |class: &str, scores: &[&str]| {
        let path = chart.split_once(&format!("class=\"{class}\" d=\"M")).unwrap().1.split_once("h0").unwrap().0;
        let mut heights: Vec<f64> =
            path.split('L').map(|point| point.split_once(' ').unwrap().1.parse().unwrap()).collect();
        heights.dedup();
        assert_eq!(heights, Vec::from_iter(scores.iter().map(|score| tick(score))), "{class}");
    };
    assert_heights("line", &["0"]);
    assert_heights("band", &["20", "-20"]);
    assert_heights("line tail", &["20"]);
}

#[test]
fn a_curve_ends_on_a_mean_and_not_on_its_last_game_alone() {
    // In floating point, this length holds a little more than 30 of its own thirtieths.
    const FRAMES: u64 = 1_990_000;
    let dir = tempdir().unwrap();
    FakeRun { frames: FRAMES, ..PONG }.write(&dir.path().join("a"), |_| 1.0);
    let report = report(dir.path(), "a");
    let line = report.section("<figure>").split_once("class=\"agent").unwrap().1;
    let path = line.split_once("class=\"line\" d=\"M").unwrap().1.split_once("h0").unwrap().0;
    assert_eq!(path.split('L').count(), 30);
}

#[test]
fn a_short_run_is_scored_by_its_last_sixteen_games() {
    let dir = tempdir().unwrap();
    FakeRun { frames: 100_000, ..PONG }.write(&dir.path().join("a"), |frames| (frames / 5000) as f64);
    let report = report(dir.path(), "a");
    assert_eq!(
        (report.column("training_score"), report.column("training_since_frames")),
        (vec!["12.5"], vec!["20000"])
    );
}

#[test]
fn a_run_counts_as_finished_though_its_last_game_ended_a_little_earlier() {
    let dir = tempdir().unwrap();
    FakeRun { frames: 1_985_000, ..PONG }.write(&dir.path().join("a"), |_| 1.0);
    assert_eq!(report(dir.path(), "a").column("training_frames"), ["2000000"]);
}

#[test]
fn evaluations_are_compared_at_the_latest_shared_point_and_not_at_their_best() {
    let dir = tempdir().unwrap();
    for (name, seed, points) in [
        ("a", 1, &[(500_000, 20.0), (1_000_064, 3.0), (1_300_000, 8.0)][..]),
        ("b", 2, &[(500_000, 0.0), (1_000_512, 5.0), (1_500_000, 9.0)]),
    ] {
        FakeRun { seed, ..PONG }.write(&dir.path().join(name), |_| 0.0);
        write_evaluations(&dir.path().join(name), points);
    }
    assert_eq!(report(dir.path(), ".").column("evaluation_score"), ["3.0", "5.0"]);
    assert_eq!(report(dir.path(), ". --at 700k").column("evaluation_score"), ["20.0", "0.0"]);
}

#[test]
fn exploring_actors_scores_enter_no_summary_and_are_not_called_evaluation() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("a"), |_| 1.0);
    FakeRun { recipe: "apex", ..PONG }.write(&dir.path().join("b"), |_| 2.0);
    let before = report(dir.path(), ".");
    assert_eq!(before.column("evaluation_score"), ["", ""]);
    assert!(
        !before.section("Training scores over").contains("apex") && !before.page.contains("Evaluation scores over")
    );

    write_evaluations(&dir.path().join("b"), &[(1_000_000, 14.6)]);
    let after = report(dir.path(), ".");
    assert!(after.section("Evaluation scores over").contains("apex"));
    assert_eq!(after.column("evaluation_normalised"), ["", "1.0"]);
}

#[test]
fn rolled_over_scores_are_flagged_and_left_out() {
    let dir = tempdir().unwrap();
    let run = dir.path().join("a");
    PONG.write(&run, |_| 7.0);
    let wrapped = Episode { frames: 1_000_000, score: -999_000.0, score_rolled_over: true, ..Episode::default() };
    CsvLog::open(&run, 200).unwrap().append(&wrapped).unwrap();
    let report = report(dir.path(), "a");
    assert_eq!((report.column("training_score"), report.column("rolled_over_games")), (vec!["7.0"], vec!["1"]));
    assert!(report.page.contains("rolled over in 1 of its games") && !report.page.contains("-200k"));
}

#[test]
fn runs_are_grouped_by_what_changes_learning() {
    let dir = tempdir().unwrap();
    let settings: [&[&str]; 3] = [&[], &["run.total_frames=9M", "checkpoint.keep=9"], &["network.torso=nature"]];
    for (seed, settings) in (0..).zip(settings) {
        FakeRun { settings, seed, ..PONG }.write(&dir.path().join(seed.to_string()), |_| 0.0);
    }
    FakeRun { recipe: "nature", settings: &["actor.envs=3"], ..PONG }.write(&dir.path().join("3"), |_| 0.0);
    PONG.write(&dir.path().join("4"), |_| 0.0);
    edit(&dir.path().join("4/run.json"), "[]", r#"["--init-from", "model.safetensors"]"#);
    let (small, large) = ("quick network.torso=small", "quick network.torso=nature");
    assert_eq!(
        report(dir.path(), ".").column("agent"),
        [small, small, large, "nature (modified)", "quick (pretrained)"]
    );
}

#[test]
fn summaries_compare_agents_only_on_games_that_all_of_them_played() {
    let dir = tempdir().unwrap();
    // The human score on Pong, and a random one on Freeway.
    for (recipe, game, score) in [("quick", "pong", 14.6), ("quick", "freeway", 0.0), ("nature", "pong", 14.6)] {
        FakeRun { recipe, game, ..PONG }.write(&dir.path().join(format!("{recipe}-{game}")), |_| score);
    }
    let report = report(dir.path(), ".");
    let (both, one) = (report.section("scores over 2 games"), report.section("scores over 1 game"));
    assert!(both.contains("quick") && both.contains(">50.0%<") && !both.contains("nature"));
    assert!(one.contains("quick") && one.contains("nature") && one.contains(">100.0%<"));
    assert!(!report.page.contains(">Atari-5 estimate<"));
}

#[test]
fn the_five_games_bring_the_atari5_estimate() {
    let dir = tempdir().unwrap();
    for game in dqn_experiments::reference::game_set("atari5").unwrap() {
        FakeRun { game, ..PONG }.write(&dir.path().join(game), |_| 0.0);
    }
    assert!(report(dir.path(), ".").section("scores over 5 games").contains(">Atari-5 estimate<"));
}

#[test]
fn a_run_counts_once_however_it_is_named_linked_or_copied() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("runs/a"), |_| 1.0);
    FakeRun { frames: 100_000, ..PONG }.write(&dir.path().join("runs/_backup"), |_| 1.0);
    fs::copy(dir.path().join("runs/a/recipe.toml"), dir.path().join("runs/_backup/recipe.toml")).unwrap();
    std::os::unix::fs::symlink(".", dir.path().join("runs/loop")).unwrap();
    let report = report(dir.path(), "runs ./runs/a");
    assert_eq!(report.column("run_dir"), ["runs/a"]);
    assert!(report.page.contains("runs/_backup is a copy of runs/a"));
}

#[test]
fn different_roms_of_one_name_are_different_games() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("a"), |_| 1.0);
    PONG.write(&dir.path().join("b"), |_| 1.0);
    edit(&dir.path().join("b/run.json"), "0123456789", "abcdefabcdef");
    assert_eq!(report(dir.path(), ".").column("game"), ["pong (ROM 01234567)", "pong (ROM abcdefab)"]);
}

#[test]
fn users_text_stays_text_and_the_page_loads_nothing() {
    let dir = tempdir().unwrap();
    FakeRun { game: "<script>\"&", ..PONG }.write(&dir.path().join("=1+<img>"), |_| 1.0);
    let report = report(dir.path(), "=1+<img>");
    assert_eq!((report.column("run_dir"), report.column("game")), (vec!["'=1+<img>"], vec!["<script>\"&"]));
    assert!(report.page.contains("&lt;script&gt;&quot;&amp;"));
    assert!(["<script", "<img", "<link", "src=", "url(", "://"].iter().all(|text| !report.page.contains(text)));
}

#[test]
fn runs_with_no_game_or_one_game_are_drawn_without_bad_numbers() {
    let dir = tempdir().unwrap();
    FakeRun { frames: 0, ..PONG }.write(&dir.path().join("a"), |_| 0.0);
    FakeRun { frames: 5000, seed: 2, ..PONG }.write(&dir.path().join("b"), |_| -21.0);
    FakeRun { frames: 0, game: "cartpole", ..PONG }.write(&dir.path().join("c"), |_| 0.0);
    let report = report(dir.path(), ".");
    assert_eq!(report.column("training_score"), ["", "", "-21.0"]);
    assert!(report.page.contains("a has not finished a game") && report.page.contains("<figure>"));
    assert!(!report.page.contains("NaN") && !report.page.contains("inf"));
}

#[test]
fn an_unreadable_run_is_an_error_but_the_others_are_reported() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("good"), |_| 1.0);
    PONG.write(&dir.path().join("nan"), |_| f64::NAN);
    PONG.write(&dir.path().join("newer"), |_| 1.0);
    edit(&dir.path().join("newer/run.json"), "\"format\": 1", "\"format\": 2");
    let error = fails(&mut dqn(dir.path(), "report ."));
    assert!(error.contains("nan/episodes.csv") && error.contains("format 2"), "{error}");
    assert_eq!(Report::read(dir.path()).column("run_dir"), ["./good"]);
}

#[test]
fn mistakes_are_named_and_no_file_of_the_users_is_overwritten() {
    let dir = tempdir().unwrap();
    PONG.write(&dir.path().join("a"), |_| 1.0);
    fs::create_dir(dir.path().join("empty")).unwrap();
    for (words, cause) in [
        ("a missing", "cannot read the directory missing"),
        ("a empty", "empty holds no run"),
        ("a --out a/recipe.toml", "must end in .html"),
        ("a --out a/episodes.html", "a/episodes.csv is not from an earlier report"),
        ("a --at 0", "more than 0"),
    ] {
        let error = fails(&mut dqn(dir.path(), &format!("report {words}")));
        assert!(error.contains(cause), "{words}: {error}");
    }
    assert_eq!(report(dir.path(), "a").column("training_score"), ["1.0"]);
}

use std::collections::HashSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::tempdir;

use crate::fake_dqn::dqn;
use crate::fixture::{Report, fails, succeeds};

const GRID: &str = "sweep pong freeway --seeds 1-2 --vary learner.batch_size=32,64 --frames 200k --jobs 2 --dir out";

fn events(dir: &Path, event: &str) -> Vec<String> {
    let journal = fs::read_to_string(dir.join("journal")).unwrap_or_default();
    journal.lines().filter(|line| line.starts_with(event)).map(str::to_owned).collect()
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Starts [`GRID`] and waits until two runs have finished and two are held.
fn held_sweep(dir: &Path) -> Child {
    fs::write(dir.join("hold"), "").unwrap();
    let sweep = dqn(dir, GRID).process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| events(dir, "started freeway").len() == 2);
    sweep
}

/// The words after `train` in each command that a dry run prints.
fn planned(dir: &Path, words: &str, more: &[&str]) -> Vec<Vec<String>> {
    let printed = succeeds(dqn(dir, words).args(more).arg("--dry-run"));
    let commands = printed.lines().filter(|line| line.contains(" train "));
    commands.map(|line| shlex::split(line).unwrap().split_off(2)).collect()
}

#[test]
fn a_sweep_stopped_by_ctrl_c_goes_on_from_there_and_ends_in_one_report() {
    let dir = tempdir().unwrap();
    let mut sweep = held_sweep(dir.path());
    assert!(fails(&mut dqn(dir.path(), GRID)).contains("another sweep is running in out"));
    kill_process_group(Pid::from_child(&sweep), Signal::INT).unwrap();
    assert_eq!(sweep.wait().unwrap().code(), Some(130));
    assert_eq!(["started", "finished", "stopped-130"].map(|event| events(dir.path(), event).len()), [4, 2, 2]);

    fs::remove_file(dir.path().join("hold")).unwrap();
    succeeds(&mut dqn(dir.path(), GRID));
    assert_eq!(["started", "finished"].map(|event| events(dir.path(), event).len()), [10, 8]);
    let report = Report::read(&dir.path().join("out"));
    assert_eq!(report.column("training_score"), ["1.0", "2.0"].repeat(4));
    assert_eq!(report.column("agent")[1..3], ["quick learner.batch_size=32", "quick learner.batch_size=64"]);
    assert_eq!(report.column("run_dir")[2], "out/quick+learner.batch_size=64/freeway/seed-1");
}

#[test]
fn sigterm_is_passed_on_and_waited_for() {
    let dir = tempdir().unwrap();
    let mut sweep = held_sweep(dir.path());
    kill_process(Pid::from_child(&sweep), Signal::TERM).unwrap();
    assert_eq!(sweep.wait().unwrap().code(), Some(143));
    assert_eq!(events(dir.path(), "stopped-143").len(), 2);
}

#[test]
fn a_killed_sweep_leaves_no_orphans() {
    let dir = tempdir().unwrap();
    let mut sweep = held_sweep(dir.path());
    sweep.kill().unwrap();
    sweep.wait().unwrap();
    wait_until(|| events(dir.path(), "stopped-143").len() == 2);
}

#[test]
fn another_ctrl_c_kills_runs_that_do_not_stop() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("deaf"), "").unwrap();
    let mut sweep = held_sweep(dir.path());
    wait_until(|| {
        kill_process(Pid::from_child(&sweep), Signal::INT).unwrap();
        sweep.try_wait().unwrap().is_some()
    });
    assert_eq!(sweep.wait().unwrap().code(), Some(130));
}

#[test]
fn a_failed_run_is_named_and_neither_stops_the_rest_nor_enters_the_report() {
    let dir = tempdir().unwrap();
    let error = fails(&mut dqn(dir.path(), "sweep boxing,pong --seeds 4 --jobs 1 --dir out"));
    let summary = error.split_once("1 of 2 runs failed").unwrap().1;
    assert!(summary.contains("out/quick/boxing/seed-4.log ends with: error: the loss is NaN"), "{error}");
    let report = Report::read(&dir.path().join("out"));
    assert_eq!(report.column("game"), ["pong"]);
    assert!(report.page.contains("out/quick/boxing/seed-4 failed"));
}

#[test]
fn jobs_share_the_cores_and_the_devices() {
    let dir = tempdir().unwrap();
    succeeds(&mut dqn(dir.path(), "sweep pong --seeds 1,2 --jobs 2 --device cuda:0,cuda:1"));
    let threads = (std::thread::available_parallelism().unwrap().get() / 2).max(1);
    let mut started = events(dir.path(), "started");
    started.sort();
    assert_eq!(started, [0, 1].map(|device| format!("started pong cuda:{device} {threads}")));
}

#[test]
fn a_mistake_anywhere_is_named_before_anything_starts() {
    let dir = tempdir().unwrap();
    for (words, cause) in [
        ("pong pongg", "unknown game pongg"),
        ("pong --recipe quick,rainbo", "did you mean `rainbow`"),
        ("pong --vary learner.discount=0.9,7", "learner.discount=7"),
        ("pong --vary learner.batchsize=8,16", "did you mean `learner.batch_size`"),
        ("pong --vary learner.discount", "is not KEY=V1,V2"),
        ("pong --vary learner.discount=0.9 --set learner.discount=0.8", "given twice"),
        ("pong --vary run.total_frames=1M,2M", "use --frames"),
        ("pong --seeds 5-1", "rising range"),
        ("pong --seeds 0-4294967295", "4294967296 runs"),
        ("pong --until-score nan", "expected a score"),
        ("pong --jobs 0", "--jobs"),
        ("pong --device cpu,gpu", "auto, cpu, cuda or cuda:N"),
        (",", "0 runs"),
    ] {
        let error = fails(&mut dqn(dir.path(), &format!("sweep {words}")));
        assert!(error.contains(cause), "{words}: {error}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_dry_run_prints_each_distinct_run_once_and_writes_nothing() {
    let dir = tempdir().unwrap();
    let count = |words| planned(dir.path(), words, &[]).len();
    assert_eq!(
        ["sweep atari5 --seeds 0", "sweep atari49 --seeds 0", "sweep atari5 atari57 --seeds 0"].map(count),
        [5, 49, 57]
    );
    assert_eq!(count("sweep pong Pong --seeds 1-3,2,9 --recipe quick,Quick --vary optimizer.epsilon=1e-4,0.0001"), 4);
    assert_eq!(
        count("sweep pong --recipe quick,nature --vary learner.double_q=true,false --vary actor.envs=1,2,3"),
        36
    );

    let words = "sweep pong --seeds 7 --frames 1.5M --until-score -5 --set network.torso=nature --deterministic";
    let command = planned(dir.path(), words, &[])[0].join(" ");
    let expected = "pong --recipe=quick --set=network.torso=nature --seed=7 --frames=1500000 --until-score=-5 \
                    --deterministic --run-dir=runs/sweep/quick+network.torso=nature/pong/seed-7 --threads=";
    assert!(command.starts_with(expected), "{command}");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn files_with_awkward_names_get_separate_directories_inside_the_sweep() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("sub")).unwrap();
    let long = "x".repeat(250);
    let names = [
        "a b",
        "a_b",
        "A_B",
        "sub/a_b",
        "sub/../a_b",
        "...",
        "Pong (USA, Europe).bin",
        "$(x);'é",
        "report.html",
        &long,
    ];
    let mut arguments = Vec::new();
    for name in names {
        fs::write(dir.path().join(name), "").unwrap();
        arguments.extend([name, "--recipe", name]);
    }
    let commands = planned(dir.path(), "sweep --seeds 1 --dir out", &arguments);
    assert!(commands.iter().all(|words| names.contains(&words[0].as_str())));
    let run_dirs: HashSet<_> =
        commands.iter().flatten().filter_map(|word| word.strip_prefix("--run-dir=out/")).collect();
    assert_eq!(run_dirs.len(), names.len() * names.len());
    let is_safe =
        |name: &str| name.len() < 200 && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-' | '~'));
    assert!(run_dirs.iter().all(|dir| dir.split('/').count() == 3 && dir.split('/').all(is_safe)), "{run_dirs:?}");
}

//! The tuned emulator against ale-py's stock one, step by step.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{array, env, fs, thread};

use ale_sys::{Action, Title};

use crate::emulator;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ale/stock_traces.py");
const FIELDS: [&str; 7] = ["reward", "lives", "terminated", "truncated", "RAM", "screen before last", "last screen"];
type Record = [u32; FIELDS.len()];

/// Every type of cartridge, every screen height, paddles, collisions, and frames of uneven length.
const VARIED: [&str; 16] = [
    "air_raid",
    "battle_zone",
    "breakout",
    "carnival",
    "elevator_action",
    "journey_escape",
    "klax",
    "montezuma_revenge",
    "ms_pacman",
    "pitfall2",
    "pong",
    "pooyan",
    "robotank",
    "solaris",
    "video_checkers",
    "video_pinball",
];

#[test]
fn varied_games_equal_stock_ale() {
    compare(&VARIED, 300);
}

#[test]
#[ignore = "about an hour of CPU; STEPS shortens it"]
fn all_games_equal_stock_ale() {
    let steps = env::var("STEPS").map_or(20_000, |steps| steps.parse().expect("STEPS is a number"));
    compare(&Title::all().map(Title::id).collect::<Vec<_>>(), steps);
}

fn compare(games: &[&str], steps: usize) {
    let differences: Vec<String> = thread::scope(|scope| {
        let jobs = ["noop", "sticky"].map(|protocol| {
            scope.spawn(move || {
                let traces = stock_traces(games, protocol, steps);
                let cases = games.iter().zip(traces);
                cases.filter_map(|(game, trace)| first_difference(game, protocol, &trace, steps)).collect::<Vec<_>>()
            })
        });
        jobs.into_iter().flat_map(|job| job.join().unwrap()).collect()
    });
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// The files of ale-py's traces. They are kept, since recording them takes most of the time.
fn stock_traces(games: &[&str], protocol: &str, steps: usize) -> Vec<PathBuf> {
    let cache = env::var_os("DQN_CACHE").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    let directory = Path::new(&cache).join(format!("ale-traces/{:08x}", crc32fast::hash(&fs::read(SCRIPT).unwrap())));
    fs::create_dir_all(&directory).unwrap();
    let files: Vec<_> = games.iter().map(|game| directory.join(format!("{game}.{protocol}"))).collect();
    let is_whole = |file: &Path| file.metadata().is_ok_and(|file| file.len() as usize >= steps * size_of::<Record>());
    let missing = files.iter().filter(|file| !is_whole(file)).flat_map(|file| file.file_name());
    let python = env::var_os("DQN_PYTHON").expect("DQN_PYTHON is not set: run the tests with scripts/test");
    let status = Command::new(python).arg(SCRIPT).arg(&directory).arg(steps.to_string()).args(missing).status();
    assert!(status.unwrap().success());
    files
}

fn first_difference(game: &str, protocol: &str, trace: &Path, steps: usize) -> Option<String> {
    let trace = fs::read(trace).unwrap();
    let records = trace.as_chunks::<4>().0.as_chunks::<{ FIELDS.len() }>().0;
    let stock = records[..steps].iter().map(|record| record.map(u32::from_le_bytes));
    play(game, protocol == "sticky").zip(stock).enumerate().find_map(|(step, (ours, stock))| {
        let same: [bool; FIELDS.len()] = array::from_fn(|field| ours[field] == stock[field]);
        let field = same.iter().position(|same| !same)?;
        Some(format!("{game} ({protocol}): {} differs at step {step}", FIELDS[field]))
    })
}

/// The play of stock_traces.py. Only two screens in four are looked at, as in training.
fn play(game: &str, sticky: bool) -> impl Iterator<Item = Record> {
    let actions = Title::all().find(|title| title.id() == game).unwrap().actions();
    let (mut emulator, mut state, mut action) = (emulator(game, sticky), u32::from(sticky), Action::NOOP);
    let mut draw = move |count: usize| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 16) as usize % count
    };
    (0..).map(move |step| {
        if step == 0 || step == 100 || emulator.status().is_over() {
            emulator.reset().unwrap();
            for _ in 0..if sticky { 0 } else { 1 + draw(30) } {
                emulator.act(Action::NOOP).unwrap();
            }
        }
        if draw(3) == 0 {
            action = actions[draw(actions.len())];
        }
        let reward: i32 =
            (0..4).map_while(|_| (!emulator.status().is_over()).then(|| emulator.act(action).unwrap())).sum();
        let (status, ram) = (emulator.status(), crc32fast::hash(emulator.ram()));
        let screens = emulator.screens();
        let [previous, last] = [screens.previous, screens.current].map(|screen| crc32fast::hash(screen.as_flattened()));
        [reward as u32, status.lives as u32, status.terminated.into(), status.truncated.into(), ram, previous, last]
    })
}

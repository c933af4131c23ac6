//! Run directories with chosen scores, and reading what a report made of them.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use dqn_recipe::{Recipe, RunIdentity, StoredRecipe};
use dqn_telemetry::{CsvLog, Episode, Evaluation, Hardware, RunRecord};

#[derive(Clone, Copy)]
pub struct FakeRun<'a> {
    pub game: &'a str,
    pub recipe: &'a str,
    pub settings: &'a [&'a str],
    pub seed: u32,
    pub frames: u64,
}

impl FakeRun<'_> {
    pub const PONG: Self = Self { game: "pong", recipe: "quick", settings: &[], seed: 1, frames: 1_000_000 };

    /// One game ends every 5,000 frames, with the score that `score` gives for that frame count.
    pub fn write(self, dir: &Path, score: impl Fn(u64) -> f64) {
        let recipe = Recipe::load(self.recipe, self.settings).unwrap();
        let record = RunRecord {
            format: RunRecord::FORMAT,
            version: "0.1.0".into(),
            command: Vec::new(),
            game: self.game.into(),
            rom_sha256: Some("0123456789".into()),
            protocol: recipe.env.protocol(),
            device: "cpu".into(),
            torch: "2.16.0".into(),
            hardware: Hardware { cpu: "Test CPU".into(), cores: 2, memory_bytes: 1 << 33 },
        };
        let identity = RunIdentity {
            id: dir.display().to_string(),
            game: self.game.into(),
            recipe: self.recipe.into(),
            seed: self.seed,
            deterministic: false,
        };
        fs::create_dir_all(dir).unwrap();
        fs::write(dir.join(RunRecord::FILE), record.to_json()).unwrap();
        fs::write(dir.join(StoredRecipe::FILE), StoredRecipe { identity, recipe }.to_toml()).unwrap();
        let mut log = CsvLog::open(dir, 0).unwrap();
        for frames in (5000..=self.frames).step_by(5000) {
            let seconds = frames as f64 / 4000.0;
            log.append(&Episode { frames, seconds, score: score(frames), ..Episode::default() }).unwrap();
        }
    }
}

pub fn write_evaluations(dir: &Path, points: &[(u64, f64)]) {
    let mut log = CsvLog::open(dir, 0).unwrap();
    for &(frames, mean) in points {
        log.append(&Evaluation { frames, seconds: 1.0, mean, episodes: 16, epsilon: 0.001 }).unwrap();
    }
}

pub struct Report {
    pub page: String,
    rows: Vec<HashMap<String, String>>,
}

impl Report {
    pub fn read(dir: &Path) -> Self {
        let rows = csv::Reader::from_path(dir.join("report.csv")).unwrap().deserialize().map(Result::unwrap).collect();
        Self { page: fs::read_to_string(dir.join("report.html")).unwrap(), rows }
    }

    pub fn column(&self, name: &str) -> Vec<&str> {
        self.rows.iter().map(|row| row[name].as_str()).collect()
    }

    /// The page between `start` and the end of its section.
    pub fn section(&self, start: &str) -> &str {
        let (_, rest) = self.page.split_once(start).unwrap_or_else(|| panic!("the page has no {start:?}"));
        rest.split_once("</section>").unwrap().0
    }
}

/// The standard output of a command that must succeed.
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// The standard error of a command that must fail without a panic.
pub fn fails(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)), "{status}: {message}");
    message
}

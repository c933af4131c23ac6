use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use dqn_telemetry::Events;
use serde_json::{Value, json};

#[test]
fn tensorboard_shows_the_curves_without_the_points_that_a_resume_dropped() {
    let dir = tempfile::tempdir().unwrap();
    let mut tensorboard = crate::python()
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/telemetry/read_events.py"))
        .arg(dir.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut answers = BufReader::new(tensorboard.stdout.take().unwrap()).lines();
    let mut assert_shown = |curves: Value| {
        writeln!(tensorboard.stdin.as_ref().unwrap()).unwrap();
        let views: Value = serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap();
        assert_eq!(views, json!({"left open": curves, "opened now": curves, "no purging": curves}));
    };

    let mut events = Events::open(dir.path(), 0).unwrap();
    events.scalars(100, &[("train/score", -21.0), ("loss", 0.0)]).unwrap();
    events.scalars(200, &[("train/score", -20.5)]).unwrap();
    events.scalars(300, &[("train/score", -3.0), ("loss", 0.5)]).unwrap();
    assert_shown(json!({"train/score": [[100, -21.0], [200, -20.5], [300, -3.0]], "loss": [[100, 0.0], [300, 0.5]]}));

    let first = fs::read_dir(dir.path()).unwrap().next().unwrap().unwrap().path();
    File::options().append(true).open(first).unwrap().write_all(b"torn").unwrap();
    Events::open(dir.path(), 200).unwrap().scalars(350, &[("train/score", 18.0)]).unwrap();
    assert_shown(json!({"train/score": [[100, -21.0], [200, -20.5], [350, 18.0]], "loss": [[100, 0.0]]}));

    assert!(tensorboard.wait().unwrap().success());
}

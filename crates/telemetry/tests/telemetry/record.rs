use std::fs;

use dqn_telemetry::{Hardware, RunRecord};

#[test]
fn a_record_reads_back_with_this_machine_in_it() {
    let hardware = Hardware::detect();
    assert!(!hardware.cpu.is_empty() && hardware.cores >= 1 && hardware.memory_bytes > 1 << 28, "{hardware:?}");
    let record = RunRecord {
        format: RunRecord::FORMAT,
        version: "0.1.0".into(),
        command: vec!["dqn".into(), "my \"game\".bin".into()],
        game: "cartpole".into(),
        rom_sha256: None,
        protocol: "noop".into(),
        device: "cpu".into(),
        torch: "2.16.0".into(),
        hardware,
    };
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(RunRecord::FILE), record.to_json()).unwrap();
    assert_eq!(RunRecord::read(dir.path()).unwrap(), record);
}

#[test]
fn a_later_format_is_refused_whatever_its_fields() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(RunRecord::FILE), r#"{"format": 2, "games": []}"#).unwrap();
    let error = format!("{:#}", RunRecord::read(dir.path()).unwrap_err());
    assert!(error.contains("run.json") && error.contains("format 2") && error.contains("newer dqn"), "{error}");
}

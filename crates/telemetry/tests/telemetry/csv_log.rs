use std::fs;

use dqn_telemetry::{CsvLog, Episode, Evaluation, Row, read_rows};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

const HEADER: &str = "frames,seconds,score,epsilon,steps,truncated,score_rolled_over";

fn episode(frames: u64) -> Episode {
    Episode { frames, seconds: 1.5, score: -21.0, epsilon: 0.1, steps: 800, truncated: true, score_rolled_over: false }
}

fn run_with(text: &str) -> TempDir {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join(Episode::FILE), text).unwrap();
    dir
}

#[test]
fn rows_are_readable_as_soon_as_they_are_appended() {
    let dir = tempdir().unwrap();
    let mut log = CsvLog::open(dir.path(), 0).unwrap();
    assert_eq!(read_rows::<Episode>(dir.path()).unwrap(), []);
    log.append(&episode(7)).unwrap();
    let text = fs::read_to_string(dir.path().join("episodes.csv")).unwrap();
    assert_eq!(text, format!("{HEADER}\n7,1.5,-21.0,0.1,800,true,false\n"));

    CsvLog::<Evaluation>::open(dir.path(), 0).unwrap().sync().unwrap();
    assert_eq!(
        fs::read_to_string(dir.path().join("evaluations.csv")).unwrap(),
        "frames,seconds,mean,episodes,epsilon\n"
    );
}

#[test]
fn a_file_that_a_spreadsheet_or_pandas_saved_again_reads_the_same() {
    for text in [
        format!("\u{feff}{HEADER}\r\n\r\n,,,,,,\r\n7,1.5,-21,0.1,800,TRUE,FALSE\r\n"),
        format!(",{HEADER}\n0, 7,\"1.5\",-21.0,0.1,800,True,False"),
    ] {
        assert_eq!(read_rows::<Episode>(run_with(&text).path()).unwrap(), [episode(7)], "{text:?}");
    }
}

#[test]
fn a_damaged_row_is_named_by_file_line_and_column_and_left_alone() {
    for newline in ["\n", "\r\n"] {
        let text = [HEADER, "1,1,1,1,1,true,true", "", "2,1,high,1,1,true,true", ""].join(newline);
        let dir = run_with(&text);
        let error = format!("{:#}", read_rows::<Episode>(dir.path()).unwrap_err());
        assert!(error.contains("episodes.csv: line 4: column `score`"), "{error}");
        assert!(CsvLog::<Episode>::open(dir.path(), 2).is_err());
        assert_eq!(fs::read_to_string(dir.path().join(Episode::FILE)).unwrap(), text);
    }
}

#[test]
fn another_table_is_refused_by_its_header() {
    let error = read_rows::<Episode>(run_with("frames;score\n").path()).unwrap_err();
    assert!(format!("{error:#}").contains("no column `frames`"));
}

#[test]
fn rubbish_after_the_checkpoint_does_not_prevent_a_resume() {
    let dir = run_with(&format!("{HEADER}\n7,1.5,-21,0.1,800,true,false\n\0\0\0\n9,1"));
    assert_eq!(CsvLog::<Episode>::open(dir.path(), 1).unwrap().rows(), 1);
    assert_eq!(read_rows::<Episode>(dir.path()).unwrap(), [episode(7)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

    #[test]
    fn a_file_cut_anywhere_resumes_with_exactly_its_kept_whole_rows(
        scores in prop::collection::vec(-1e9..1e9, 1..8), cut in 0usize..60, keep in 0usize..10,
    ) {
        let dir = tempdir().unwrap();
        let mut expected: Vec<_> = scores.into_iter().map(|score| Episode { score, ..episode(1) }).collect();
        let mut log = CsvLog::open(dir.path(), 0).unwrap();
        expected.iter().for_each(|row| log.append(row).unwrap());
        let path = dir.path().join(Episode::FILE);
        let text = fs::read_to_string(&path).unwrap();
        let end = (text.len() - cut.min(text.len())).max(HEADER.len());
        fs::write(&path, &text[..end]).unwrap();
        expected.truncate(text[..text.len().min(end + 1)].matches('\n').count() - 1);
        prop_assert_eq!(&read_rows::<Episode>(dir.path()).unwrap(), &expected);

        let mut log = CsvLog::open(dir.path(), keep as u64).unwrap();
        log.append(&episode(2)).unwrap();
        expected.truncate(keep);
        expected.push(episode(2));
        prop_assert_eq!(log.rows(), expected.len() as u64);
        prop_assert_eq!(read_rows::<Episode>(dir.path()).unwrap(), expected);
    }
}

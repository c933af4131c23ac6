use proptest::prelude::*;

use super::*;

fn series_of(values: &[&str]) -> (tempfile::TempDir, Series) {
    let dir = tempfile::tempdir().unwrap();
    let series = Series::new(dir.path(), "test", 1);
    for (number, value) in (1..).zip(values) {
        series.write(number, value).unwrap();
    }
    (dir, series)
}

fn newest(series: &Series) -> Result<Option<(u64, String)>> {
    series.newest_readable(u64::MAX, |number| series.read(number))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 32, ..Default::default() })]

    #[test]
    fn a_damaged_file_falls_back_to_the_one_before(at in any::<prop::sample::Index>(), flip in 0u8..=255) {
        let (_dir, series) = series_of(&["older", "newer"]);
        let mut bytes = fs::read(series.path(2)).unwrap();
        let at = at.index(bytes.len());
        if flip < 128 { bytes.truncate(at) } else { bytes[at] ^= flip }
        fs::write(series.path(2), bytes).unwrap();
        prop_assert_eq!(newest(&series).unwrap(), Some((1, "older".into())));
    }
}

#[test]
fn a_later_format_is_an_error_and_not_skipped() {
    let (dir, series) = series_of(&["ours"]);
    Series::new(dir.path(), "test", 2).write(2, &"theirs").unwrap();
    assert!(format!("{:#}", newest(&series).unwrap_err()).contains("later release"));
}

#[test]
fn a_full_disk_leaves_the_old_file() {
    let (_dir, series) = series_of(&["good"]);
    std::os::unix::fs::symlink("/dev/full", series.path(1).with_added_extension(PARTIAL)).unwrap();
    assert!(format!("{:#}", series.write(1, &"lost").unwrap_err()).contains("No space left"));
    assert_eq!(newest(&series).unwrap(), Some((1, "good".into())));
}

#[test]
fn pruning_takes_old_and_interrupted_files_only() {
    let (dir, series) = series_of(&["a", "b"]);
    fs::write(series.path(3).with_added_extension(PARTIAL), "torn").unwrap();
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    assert_eq!(series.numbers().unwrap(), [2, 1]);
    series.retain(|number| number >= 2).unwrap();
    assert_eq!(series.numbers().unwrap(), [2]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}

#[test]
fn a_directory_has_one_owner_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let lock = lock_dir(dir.path()).unwrap();
    assert!(lock_dir(dir.path()).unwrap_err().to_string().contains("another process"));
    drop(lock);
    assert!(lock_dir(dir.path()).is_ok());
}

//! Noticing that a game's decimal score counter has overflowed.

/// No game's counter is shorter, and some games take fines of nearly 1,000.
const SMALLEST_COUNTER: i64 = 10_000;

/// Whether `reward` takes `score` from the top tenth of a counter's range back to near zero.
pub fn rolled_over(score: i64, reward: i32) -> bool {
    let loss = -i64::from(reward);
    let Some(digits) = loss.checked_ilog10() else { return false };
    let range = 10i64.pow(digits + 1);
    range >= SMALLEST_COUNTER && loss >= range / 10 * 9 && score >= loss
}

#[cfg(test)]
mod tests {
    use super::rolled_over;

    #[test]
    fn a_fall_from_the_top_of_a_counter_is_a_rollover() {
        assert!(rolled_over(999_950, -999_900));
        assert!(rolled_over(9_999, -9_999));
    }

    #[test]
    fn gains_and_fines_are_not() {
        for (score, reward) in [(999_000, 900), (0, 0), (20, -1), (-4_000, -9_500), (2_000, -900), (50_000, -2_000)] {
            assert!(!rolled_over(score, reward), "{score} {reward}");
        }
    }
}

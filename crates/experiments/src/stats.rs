//! Statistics of scores. Those over several games follow Agarwal et al. 2021 and their library, rliable.
//!
//! A table of scores has one list for each game, with one score for each run.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

const CONFIDENCE: f64 = 0.95;
const RESAMPLES: usize = 10_000;

/// The mean; NaN of no scores.
pub fn mean(scores: &[f64]) -> f64 {
    scores.iter().sum::<f64>() / scores.len() as f64
}

/// The sample standard deviation, given two scores or more.
pub fn standard_deviation(scores: &[f64]) -> Option<f64> {
    let degrees = scores.len().checked_sub(1).filter(|&degrees| degrees > 0)?;
    let centre = mean(scores);
    Some((scores.iter().map(|score| (score - centre).powi(2)).sum::<f64>() / degrees as f64).sqrt())
}

/// Student's 95% confidence interval of the mean, given two scores or more, all finite.
pub fn mean_interval(scores: &[f64]) -> Option<(f64, f64)> {
    let deviation = standard_deviation(scores).filter(|deviation| deviation.is_finite())?;
    let margin = critical_t(scores.len() - 1) * deviation / (scores.len() as f64).sqrt();
    Some((mean(scores) - margin, mean(scores) + margin))
}

/// The t that `|T|` stays under with probability [`CONFIDENCE`], by bisection on atan(t / sqrt(degrees)).
fn critical_t(degrees: usize) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..f64::MANTISSA_DIGITS {
        let angle = f64::midpoint(low, high);
        *(if t_coverage(angle, degrees) < CONFIDENCE { &mut low } else { &mut high }) = angle;
    }
    low.tan() * (degrees as f64).sqrt()
}

/// For whole degrees of freedom, Student's distribution is a finite series in powers of the angle's cosine.
fn t_coverage(angle: f64, degrees: usize) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let even = degrees.is_multiple_of(2);
    let (mut term, mut sum) = (if even { 1.0 } else { cos }, 0.0);
    for power in (degrees % 2..degrees - 1).step_by(2) {
        sum += term;
        term *= cos * cos * (power + 1) as f64 / (power + 2) as f64;
    }
    if even { sin * sum } else { FRAC_2_PI * (angle + sin * sum) }
}

/// The median, over games, of each game's mean score.
pub fn median(table: &[Vec<f64>]) -> f64 {
    quantile(&sorted(table.iter().map(|runs| mean(runs)).collect()), 0.5)
}

/// The mean of the middle half of all runs' scores.
pub fn interquartile_mean(table: &[Vec<f64>]) -> f64 {
    let scores = sorted(table.concat());
    let quarter = scores.len() / 4;
    mean(&scores[quarter..scores.len() - quarter])
}

/// The 95% percentile interval of `statistic` when each game's runs are drawn again, with replacement.
///
/// The same table always gives the same interval. A game with one run hides its spread, so then there is none.
pub fn bootstrap_interval(table: &[Vec<f64>], statistic: impl Fn(&[Vec<f64>]) -> f64) -> Option<(f64, f64)> {
    if table.is_empty() || table.iter().any(|runs| runs.len() < 2) {
        return None;
    }
    let mut rng = Pcg64Mcg::seed_from_u64(0);
    let mut drawn = table.to_vec();
    let resample = |_| {
        for (drawn, runs) in drawn.iter_mut().zip(table) {
            drawn.fill_with(|| runs[rng.random_range(..runs.len())]);
        }
        statistic(&drawn)
    };
    let values = sorted((0..RESAMPLES).map(resample).collect());
    let tail = (1.0 - CONFIDENCE) / 2.0;
    Some((quantile(&values, tail), quantile(&values, 1.0 - tail)))
}

fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// Interpolates between neighbours, as NumPy does.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let position = share * last as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

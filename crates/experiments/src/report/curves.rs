//! Learning curves: from each run's games to one line and band for an agent.

use super::runs::Run;
use super::scores::Measure;
use crate::stats::mean;

/// Training games are averaged in this many equal stretches of an agent's longest run.
const BINS: f64 = 30.0;

/// An x and a score.
pub type Point = (f64, f64);

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Frames,
    Seconds,
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub x: f64,
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Default)]
pub struct Curve {
    /// Only where every run has scores. A mean over the runs that are left would jump whenever one ends.
    pub common: Vec<Spread>,
    /// The runs that go on after that, one by one.
    pub tails: Vec<Vec<Point>>,
    /// Single evaluations.
    pub dots: Vec<Point>,
}

impl Curve {
    pub fn new(runs: &[&Run], measure: Measure, axis: Axis) -> Self {
        let mut lines: Vec<_> = runs.iter().map(|run| points(run, measure, axis)).collect();
        lines.retain(|line| !line.is_empty());
        let dots = match measure {
            Measure::Evaluation => lines.concat(),
            Measure::Training => {
                let longest = lines.iter().map(|line| last_x(line)).fold(f64::MIN_POSITIVE, f64::max);
                lines = lines.iter().map(|line| binned(line, longest)).collect();
                Vec::new()
            }
        };
        let start = lines.iter().map(|line| line[0].0).fold(f64::NEG_INFINITY, f64::max);
        let end = lines.iter().map(|line| last_x(line)).fold(f64::INFINITY, f64::min);
        if lines.is_empty() || start > end {
            return Self { common: Vec::new(), tails: lines, dots };
        }
        let inner = lines[0].iter().map(|point| point.0).filter(|&x| start < x && x < end);
        let common = [start].into_iter().chain(inner).chain([end]).map(|x| spread(&lines, x)).collect();
        // A last bin that merely ends a little later than the others' is no tail.
        let tails = lines.iter().filter(|line| last_x(line) > end * (1.0 + 1.0 / BINS)).map(|line| {
            let later = line.iter().copied().filter(|point| point.0 > end);
            [(end, interpolate(line, end))].into_iter().chain(later).collect()
        });
        Self { common, tails: tails.collect(), dots }
    }

    /// Everything that is drawn.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        let band = self.common.iter().flat_map(|spread| [(spread.x, spread.low), (spread.x, spread.high)]);
        band.chain(self.tails.iter().flatten().copied()).chain(self.dots.iter().copied())
    }
}

fn points(run: &Run, measure: Measure, axis: Axis) -> Vec<Point> {
    let x = |frames: u64, seconds: f64| if axis == Axis::Frames { frames as f64 } else { seconds };
    let mut points: Vec<Point> = match measure {
        Measure::Training => {
            let trusted = run.episodes.iter().filter(|row| !row.score_rolled_over);
            trusted.map(|row| (x(row.frames, row.seconds), row.score)).collect()
        }
        Measure::Evaluation => run.evaluations.iter().map(|row| (x(row.frames, row.seconds), row.mean)).collect(),
    };
    points.sort_by(|one, other| one.0.total_cmp(&other.0));
    points
}

fn last_x(line: &[Point]) -> f64 {
    line[line.len() - 1].0
}

fn binned(points: &[Point], longest: f64) -> Vec<Point> {
    // Dividing by a rounded width could put the last game in a bin of its own.
    let bin_of = |point: &Point| (point.0 / longest * BINS).ceil();
    let bins = points.chunk_by(|one, other| bin_of(one) == bin_of(other));
    bins.map(|bin| bin.iter().copied().unzip()).map(|(xs, ys): (Vec<_>, Vec<_>)| (mean(&xs), mean(&ys))).collect()
}

fn spread(lines: &[Vec<Point>], x: f64) -> Spread {
    let scores: Vec<f64> = lines.iter().map(|line| interpolate(line, x)).collect();
    let (low, high) = extent(scores.iter().copied());
    Spread { x, mean: mean(&scores), low, high }
}

/// `x` lies within the line.
fn interpolate(line: &[Point], x: f64) -> f64 {
    match line.partition_point(|point| point.0 < x) {
        0 => line[0].1,
        after => {
            let ((x0, y0), (x1, y1)) = (line[after - 1], line[after]);
            y0 + (y1 - y0) * (x - x0) / (x1 - x0)
        }
    }
}

/// The lowest and the highest.
pub fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)))
}

//! One game on the page: its charts, and a table that is also their legend.

use maud::{Markup, html};

use super::chart::{Pen, Series, line_chart};
use super::curves::{Axis, Curve, Spread, extent};
use super::numbers::{percent, score, short_range};
use super::scores::{self, Measure};
use super::study::{Game, Study};
use crate::reference::{self, NATURE_FRAMES, NATURE_LABEL, PublishedCurve, human_normalised};
use crate::stats::{mean, standard_deviation};

/// Published curves run on to this multiple of our longest run, to show when they catch up.
const PUBLISHED_REACH: u64 = 2;

const CHARTS: [(&str, Measure, Axis); 3] = [
    ("Training score by frames", Measure::Training, Axis::Frames),
    ("Training score by time", Measure::Training, Axis::Seconds),
    ("Evaluation score by frames", Measure::Evaluation, Axis::Frames),
];

pub fn render(study: &Study<'_>, game: &Game<'_>) -> Markup {
    let longest = game.entries.iter().map(|entry| scores::length(entry.run)).max().unwrap_or(0);
    let mut published = reference::published_curves(&study.protocol, game.name);
    for curve in &mut published {
        curve.points.retain(|point| point.frames <= longest.saturating_mul(PUBLISHED_REACH));
    }
    published.retain(|curve| !curve.points.is_empty());
    let section = Section { study, game, published };
    html! {
        section.game {
            h3 { (game.name) " " span.tag { (study.protocol) } }
            div.charts { (section.charts()) }
            div.scroll { (section.table()) }
        }
    }
}

struct Section<'a> {
    study: &'a Study<'a>,
    game: &'a Game<'a>,
    published: Vec<PublishedCurve>,
}

/// A score in the table.
struct Cell {
    mean: f64,
    deviation: Option<f64>,
    runs: Option<usize>,
    /// The stretch of training that it comes from.
    frames: Option<(u64, u64)>,
}

impl Section<'_> {
    /// All on one scale of scores.
    fn charts(&self) -> Markup {
        let charts = CHARTS.map(|(title, measure, axis)| (title, axis, self.series(measure, axis)));
        let points = charts.iter().flat_map(|chart| &chart.2).flat_map(|series| series.curve.points());
        let scores = extent(points.map(|point| point.1));
        let levels = [("Human", reference::human_score(self.game.name)), (NATURE_LABEL, self.nature_score())];
        let levels: Vec<_> = levels.into_iter().filter_map(|(label, level)| Some((label, level?))).collect();
        html! {
            @for (title, axis, series) in &charts {
                @if !series.is_empty() { (line_chart(title, *axis, series, scores, &levels)) }
            }
        }
    }

    /// Empty if no run of ours has such scores.
    fn series(&self, measure: Measure, axis: Axis) -> Vec<Series<'_>> {
        let ours = self.study.agents.iter().enumerate().map(|(index, agent)| {
            let runs: Vec<_> = self.game.entries_of(index).map(|entry| entry.run).collect();
            Series { label: &agent.label, pen: Pen::Agent(index), curve: Curve::new(&runs, measure, axis) }
        });
        let ours: Vec<_> = ours.filter(|series| series.curve.points().next().is_some()).collect();
        if ours.is_empty() {
            return ours;
        }
        let published = self.published.iter().filter(|curve| axis == Axis::Frames && measure_of(curve) == measure);
        published.map(published_series).chain(ours).collect()
    }

    fn nature_score(&self) -> Option<f64> {
        reference::nature_score(&self.study.protocol, self.game.name)
    }

    fn table(&self) -> Markup {
        let has_played = |agent: usize| self.game.entries_of(agent).next().is_some();
        let agents = self.study.agents.iter().enumerate().filter(|(index, _)| has_played(*index));
        let single = |mean, frames| Cell { mean, deviation: None, runs: None, frames };
        html! {
            table {
                thead { tr {
                    th.name { "Agent" }
                    @for measure in Measure::ALL {
                        th.first { (measure.name()) " score" } th { "of human" } th { "frames" } th { "runs" }
                    }
                } }
                tbody {
                    @for (index, agent) in agents {
                        @let remark = if agent.keeps_exploring() { "training games explore" } else { "" };
                        (self.row(Pen::Agent(index), &agent.label, remark, |measure| self.our_cell(index, measure)))
                    }
                    @for curve in &self.published {
                        (self.row(Pen::Published(curve.index), curve.label, "published", |measure| {
                            self.published_cell(curve).filter(|_| measure == measure_of(curve))
                        }))
                    }
                    @if let Some(score) = self.nature_score() {
                        (self.row(Pen::Level, NATURE_LABEL, "published, best network", |measure| {
                            (measure == Measure::Evaluation).then(|| single(score, Some((NATURE_FRAMES, NATURE_FRAMES))))
                        }))
                    }
                    @if let Some(score) = reference::human_score(self.game.name) {
                        (self.row(Pen::Level, "Human", "published", |measure| {
                            (measure == Measure::Evaluation).then(|| single(score, None))
                        }))
                    }
                }
            }
        }
    }

    fn our_cell(&self, agent: usize, measure: Measure) -> Option<Cell> {
        let scores = self.game.scores(agent, measure);
        let since = self.game.entries_of(agent).filter_map(|entry| Some(entry.score(measure)?.since_frames)).min()?;
        let frames = self.game.frames(measure)?;
        Some(Cell {
            mean: mean(&scores),
            deviation: standard_deviation(&scores),
            runs: Some(scores.len()),
            frames: Some((if measure == Measure::Training { since } else { frames }, frames)),
        })
    }

    /// The published point nearest to where our scores are taken.
    fn published_cell(&self, curve: &PublishedCurve) -> Option<Cell> {
        let frames = self.game.frames(measure_of(curve)).or(self.game.frames(Measure::Training))?;
        let point = curve.points.iter().min_by_key(|point| point.frames.abs_diff(frames))?;
        let runs = point.seeds.map(|seeds| seeds as usize);
        Some(Cell {
            mean: point.mean_return,
            deviation: point.std,
            runs,
            frames: Some((point.frames - curve.window(), point.frames)),
        })
    }

    fn row(&self, pen: Pen, label: &str, remark: &str, cell: impl Fn(Measure) -> Option<Cell>) -> Markup {
        html! {
            tr.theirs[!matches!(pen, Pen::Agent(_))] {
                td.name { (pen.swatch()) (label) " " small { (remark) } }
                @for measure in Measure::ALL {
                    @if let Some(cell) = cell(measure) {
                        td.first {
                            (score(cell.mean))
                            @if let Some(deviation) = cell.deviation { small { " ± " (score(deviation)) } }
                        }
                        td { (human_normalised(self.game.name, cell.mean).map(percent).unwrap_or_default()) }
                        td { @if let Some((since, frames)) = cell.frames { (short_range(since, frames)) } }
                        td { @if let Some(runs) = cell.runs { (runs) } }
                    } @else {
                        td.first colspan="4" {}
                    }
                }
            }
        }
    }
}

fn measure_of(curve: &PublishedCurve) -> Measure {
    if curve.is_evaluation { Measure::Evaluation } else { Measure::Training }
}

fn published_series(curve: &PublishedCurve) -> Series<'_> {
    // Like our own training points, theirs stand in the middle of the frames that they average.
    let shift = curve.window() / 2;
    let dots: Vec<_> = curve.points.iter().map(|point| ((point.frames - shift) as f64, point.mean_return)).collect();
    let common = dots.iter().map(|&(x, mean)| Spread { x, mean, low: mean, high: mean }).collect();
    Series { label: curve.label, pen: Pen::Published(curve.index), curve: Curve { common, tails: Vec::new(), dots } }
}

//! Inline SVG. Colours and strokes come from the page's style sheet.

use maud::{Markup, html};

use super::aggregate::Estimate;
use super::curves::{Axis, Curve, Point, extent};
use super::numbers::{rounded, short_count, time_unit};

const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 38.0;
/// The style sheet has this many colours for agents, and this many dashes to combine them with.
const COLOURS: usize = 8;
const DASHES: usize = 3;

/// Whose line it is.
#[derive(Clone, Copy)]
pub enum Pen {
    Agent(usize),
    Published(usize),
    Level,
}

impl Pen {
    fn class(self) -> String {
        match self {
            Self::Agent(index) => format!("agent c{} d{}", index % COLOURS, index / COLOURS % DASHES),
            Self::Published(index) => format!("published p{index}"),
            Self::Level => "level".to_owned(),
        }
    }

    /// A sample of the line, for a table that serves as the legend.
    pub fn swatch(self) -> Markup {
        html! {
            svg.swatch viewBox="0 0 28 10" aria-hidden="true" { g class=(self.class()) { path.line d="M1 5H27" {} } }
        }
    }
}

pub struct Series<'a> {
    pub label: &'a str,
    pub pen: Pen,
    pub curve: Curve,
}

/// Maps values to pixels, between round numbers.
struct Scale {
    low: f64,
    high: f64,
    step: f64,
    pixels: (f64, f64),
}

impl Scale {
    fn new((low, high): (f64, f64), pixels: (f64, f64)) -> Self {
        let margin = (high.abs() / 100.0).max(1.0);
        let (low, high) = if high - low > margin * 1e-3 { (low, high) } else { (low - margin, high + margin) };
        let rough = (high - low) / 6.0;
        let power = 10f64.powf(rough.log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough).unwrap_or(10.0);
        // A value just past a tick does not earn a whole further step.
        let (first, last) = ((low / step + 0.1).floor() * step, (high / step - 0.1).ceil() * step);
        Self { low: first.min(low), high: last.max(high), step, pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let share = (value - self.low) / (self.high - self.low);
        rounded(self.pixels.0 + share * (self.pixels.1 - self.pixels.0), 1)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let (first, last) = ((self.low / self.step - 1e-6).ceil(), (self.high / self.step + 1e-6).floor());
        (first as i64..=last as i64).map(|index| index as f64 * self.step)
    }
}

/// Scores from `low` to `high` against `axis`, with horizontal `levels`. There must be at least one point.
pub fn line_chart(
    title: &str,
    axis: Axis,
    series: &[Series<'_>],
    (low, high): (f64, f64),
    levels: &[(&str, f64)],
) -> Markup {
    // A level far outside the curves would flatten them. The table has it anyway.
    let near = low - (high - low)..=high + (high - low);
    let mut levels: Vec<_> = levels.iter().filter(|level| near.contains(&level.1)).collect();
    levels.sort_by(|one, other| other.1.total_cmp(&one.1));
    let end = extent(series.iter().flat_map(|series| series.curve.points()).map(|point| point.0)).1.max(1.0);
    let (unit, unit_name) = if axis == Axis::Frames { (1.0, "frames") } else { time_unit(end) };
    let x = Scale::new((0.0, end / unit), (LEFT, RIGHT));
    let y = Scale::new(extent([low, high].into_iter().chain(levels.iter().map(|level| level.1))), (BOTTOM, TOP));
    let place = |(along, score): Point| (x.at(along / unit), y.at(score));
    html! {
        figure {
            figcaption { (title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                @for tick in y.ticks() {
                    path.grid d={ "M" (LEFT) " " (y.at(tick)) "H" (RIGHT) } {}
                    text.end x=(LEFT - 6.0) y=(y.at(tick) + 4.0) { (short_count(tick)) }
                }
                @for tick in x.ticks() {
                    path.axis d={ "M" (x.at(tick)) " " (BOTTOM) "v4" } {}
                    text.middle x=(x.at(tick)) y=(BOTTOM + 17.0) { (short_count(tick)) }
                }
                path.axis d={ "M" (LEFT) " " (BOTTOM) "H" (RIGHT) } {}
                text.middle x=(f64::midpoint(LEFT, RIGHT)) y=(HEIGHT - 5.0) { (unit_name) }
                @for series in series { (draw(series, place)) }
                @for (index, (label, level)) in levels.iter().enumerate() {
                    g class=(Pen::Level.class()) { path.line d={ "M" (LEFT) " " (y.at(*level)) "H" (RIGHT) } {} }
                    // The highest label goes above its line and the next below, since two levels can be close.
                    text.halo x=(LEFT + 4.0) y=(y.at(*level) + if index == 0 { -4.0 } else { 12.0 }) { (label) }
                }
            }
        }
    }
}

fn draw(series: &Series<'_>, place: impl Fn(Point) -> Point + Copy) -> Markup {
    let Curve { common, tails, dots } = &series.curve;
    let upper = common.iter().map(|spread| (spread.x, spread.high));
    let band = upper.chain(common.iter().rev().map(|spread| (spread.x, spread.low)));
    html! {
        g class=(series.pen.class()) {
            title { (series.label) }
            path.band d=(path(band.map(place))) {}
            @for tail in tails { path.line.tail d=(path(tail.iter().copied().map(place))) {} }
            path.line d=(path(common.iter().map(|spread| place((spread.x, spread.mean))))) {}
            @for (x, y) in dots.iter().copied().map(place) { circle cx=(x) cy=(y) r="2" {} }
        }
    }
}

/// The closing `h0` lets a single point show as a dot.
fn path(points: impl Iterator<Item = Point>) -> String {
    let points: Vec<String> = points.map(|(x, y)| format!("{x} {y}")).collect();
    if points.is_empty() { String::new() } else { format!("M{}h0", points.join("L")) }
}

/// An estimate as a mark on a bar, for a table's cell. Bars that share a `range` line up.
pub fn interval_bar(pen: Pen, estimate: Estimate, range: (f64, f64)) -> Markup {
    let x = Scale::new(range, (4.0, 136.0));
    html! {
        svg.interval viewBox="0 0 140 14" aria-hidden="true" {
            path.grid d="M4 7H136" {}
            g class=(pen.class()) {
                @if let Some((low, high)) = estimate.interval {
                    rect x=(x.at(low)) y="2" width=(rounded(x.at(high) - x.at(low), 1)) height="10" rx="2" {}
                }
                circle cx=(x.at(estimate.value)) cy="7" r="3" {}
            }
        }
    }
}

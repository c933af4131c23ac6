//! The HTML page. It loads nothing and runs nothing, and maud escapes all text.

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::aggregate::{Comparison, Estimate, Summary, comparisons};
use super::chart::{Pen, interval_bar};
use super::curves::extent;
use super::game_section;
use super::numbers::{counted, duration, percent, score, short_count, short_range};
use super::scores::{self, Measure};
use super::study::Study;
use crate::reference::{NATURE_FRAMES, NATURE_LABEL};

pub fn render(studies: &[Study<'_>], left_out: &[String]) -> String {
    let runs = studies.iter().flat_map(Study::entries).count();
    let games: BTreeSet<_> = studies.iter().flat_map(|study| &study.games).map(|game| game.name).collect();
    let headline = format!("{} on {}", counted(runs, "run"), counted(games.len(), "game"));
    let left_out: Vec<_> = left_out.iter().map(|cause| format!("Left out: {cause}")).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="generator" content={ "arcade-dqn " (env!("CARGO_PKG_VERSION")) };
                title { "DQN report: " (headline) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (headline) }
                @if studies.len() > 1 {
                    p.quiet {
                        "Scores under different protocols are not comparable, so each has its own part:"
                        @for (index, study) in studies.iter().enumerate() {
                            " " a.tag href={ "#part-" (index) } { (study.protocol) }
                        }
                    }
                }
                (warnings(&left_out))
                @for (index, study) in studies.iter().enumerate() { section id={ "part-" (index) } { (part(study)) } }
                (method())
            }
        }
    };
    page.into_string()
}

fn part(study: &Study<'_>) -> Markup {
    let meaning = match study.protocol.as_str() {
        _ if study.entries().all(|entry| entry.run.record.rom_sha256.is_none()) => "These games use no emulator.",
        "noop" => "Each game starts with 1 to 30 no-ops, and actions do not stick, as in the 2015 paper.",
        "sticky" => "The previous action repeats with probability 0.25, and there are no no-ops.",
        _ => "No published results use these settings.",
    };
    html! {
        h2 { "Protocol " (study.protocol) }
        p.quiet { (meaning) }
        (warnings(&study.notes))
        (agents(study))
        @for measure in Measure::ALL {
            @for comparison in comparisons(study, measure) { (summary(study, &comparison)) }
        }
        @for game in &study.games { (game_section::render(study, game)) }
        (runs(study))
    }
}

fn warnings(notes: &[String]) -> Markup {
    html! { @if !notes.is_empty() { ul.warnings { @for note in notes { li { (note) } } } } }
}

fn agents(study: &Study<'_>) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { th.name { "Agent" } th.name { "Recipe" } th { "evaluation epsilon" } th { "runs" } } }
            tbody { @for (index, agent) in study.agents.iter().enumerate() { tr {
                td.name { (Pen::Agent(index).swatch()) (agent.label) }
                td.name {
                    code { (agent.base) } @for setting in &agent.settings { " " code { (setting) } }
                    @if agent.keeps_exploring() {
                        br;
                        small {
                            "Its actors keep exploring, with epsilon up to " (agent.recipe.actor.epsilon_start)
                            ", so only its evaluations are summed up."
                        }
                    }
                }
                td { (agent.recipe.eval.epsilon) }
                td { (study.entries().filter(|entry| entry.agent == index).count()) }
            } } }
        } }
    }
}

fn summary(study: &Study<'_>, comparison: &Comparison<'_>) -> Markup {
    let Comparison { measure, games, agents, nature } = comparison;
    let nature_remark = format!("published, best evaluation in {} frames", short_count(NATURE_FRAMES as f64));
    let ours = agents.iter().map(|(index, summary)| (Pen::Agent(*index), &*study.agents[*index].label, "", summary));
    let rows: Vec<_> =
        ours.chain(nature.iter().map(|summary| (Pen::Level, NATURE_LABEL, &*nature_remark, summary))).collect();
    let ends = |estimate: Estimate| {
        [estimate.value].into_iter().chain(estimate.interval.into_iter().flat_map(<[f64; 2]>::from))
    };
    let (low, high) = extent(rows.iter().flat_map(|row| estimates(row.3)).flat_map(ends));
    let points = || games.iter().filter_map(|game| game.frames(*measure));
    let frames = short_range(points().min().unwrap_or(0), points().max().unwrap_or(0));
    let has_intervals = rows.iter().any(|row| row.3.median.interval.is_some());
    html! {
        section.summary {
            h3 { (measure.name()) " scores over " (counted(games.len(), "game")) ", human-normalised" }
            p.quiet {
                "At " (frames) " frames" @if has_intervals { ", with 95% intervals" } ": "
                (Vec::from_iter(games.iter().map(|game| game.name)).join(", "))
            }
            div.scroll { table {
                thead { tr {
                    th.name { "Agent" }
                    th colspan="2" { "Median" }
                    th colspan="2" { "Interquartile mean" }
                    @if rows.iter().any(|row| row.3.atari5.is_some()) { th colspan="2" { "Atari-5 estimate" } }
                    th { "runs" }
                } }
                tbody { @for &(pen, label, remark, summary) in &rows {
                    @let is_ours = matches!(pen, Pen::Agent(_));
                    tr.theirs[!is_ours] {
                        td.name { (pen.swatch()) (label) " " small { (remark) } }
                        @for estimate in estimates(summary) {
                            td.bar { (interval_bar(pen, estimate, (low.min(0.0), high))) }
                            td {
                                (percent(estimate.value))
                                @if let Some((low, high)) = estimate.interval {
                                    " " small { "(" (score(100.0 * low)) " to " (score(100.0 * high)) ")" }
                                }
                            }
                        }
                        td { @if is_ours { (summary.runs) } }
                    }
                } }
            } }
        }
    }
}

fn estimates(summary: &Summary) -> impl Iterator<Item = Estimate> {
    [summary.median, summary.interquartile_mean].into_iter().chain(summary.atari5)
}

fn runs(study: &Study<'_>) -> Markup {
    html! {
        details {
            summary { "Each run at its own end" }
            div.scroll { table {
                thead { tr {
                    th.name { "Directory" } th { "seed" } th { "frames" } th { "time" } th { "training score" }
                    th.name { "Machine" }
                } }
                tbody { @for entry in study.entries() {
                    @let run = entry.run;
                    @let length = scores::length(run);
                    tr {
                        td.name { (Pen::Agent(entry.agent).swatch()) (run.dir.display()) }
                        td { (run.stored.identity.seed) }
                        td { (short_count(length as f64)) }
                        td { (duration(run.last_seconds())) }
                        td { @if let Some(last) = scores::training_score(run, length, None) { (score(last.mean)) } }
                        td.name { (run.machine()) }
                    }
                } }
            } }
        }
    }
}

fn method() -> Markup {
    html! {
        footer {
            h2 { "How to read this" }
            ul {
                li {
                    "A line is the mean over seeds, and its band spans the lowest to the highest. Where only some \
                     runs go on, each is a thin line. Dots are single evaluations or published points."
                }
                li {
                    "A training score is the mean of the latest games that the actors played, exploration included. \
                     Dopamine's scores average a million frames, so compare with them using --window 1M. An \
                     evaluation score comes from separate games at the evaluation epsilon. ± is one standard \
                     deviation over seeds."
                }
                li {
                    "Human-normalised scores put random play at 0% and a human at 100%. Intervals come from a \
                     bootstrap over each game's runs, and need two runs of every game. With fewer than five they tend \
                     to be too narrow."
                }
                li {
                    "Published curves are from Dopamine and Beyond the Rainbow (Clark et al.), under the sticky \
                     protocol. DQN 2015 is from Mnih et al., under noop. Random and human scores are from dqn_zoo. \
                     The Atari-5 estimate (Aitchison et al.) predicts the median over 57 games."
                }
            }
        }
    }
}

//! Sweeps over games, seeds and settings; statistics of scores; and reports that set runs beside published results.

pub mod reference;
mod report;
pub mod stats;
mod sweep;

pub use report::{ReportArgs, report};
pub use sweep::{Interrupted, SweepArgs, stop_with_sweep, sweep};

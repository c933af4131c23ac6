//! What a run tells the world: logs, a progress bar, Prometheus metrics, TensorBoard events and the records in its
//! directory.

mod csv_log;
mod events;
mod files;
mod logging;
mod monitor;
mod progress;
mod record;
mod rows;

pub use csv_log::{CsvLog, read_rows};
pub use events::Events;
pub use files::replace_file;
pub use logging::{LogFormat, init_logging};
pub use monitor::{monitor_routes, set_ready};
pub use progress::Progress;
pub use record::{Hardware, RunRecord};
pub use rows::{Episode, Evaluation, Row};

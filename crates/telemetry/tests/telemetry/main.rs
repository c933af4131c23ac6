mod console;
mod csv_log;
mod events;
mod record;

use std::process::Command;

fn python() -> Command {
    Command::new(std::env::var_os("DQN_PYTHON").expect("DQN_PYTHON is not set; run the tests with scripts/test"))
}

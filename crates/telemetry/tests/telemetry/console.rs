//! Logging is global to a process, so these tests run this binary again as a child that logs.

use std::process::{Command, Output};

use dqn_telemetry::{LogFormat, Progress, init_logging};

const FORMAT_VARIABLE: &str = "DQN_TEST_CHILD_LOG_FORMAT";
const CHILD_TEST: &str = "console::only_our_crates_log_information_by_default";

fn log_as_child(format: LogFormat) -> ! {
    if let Err(error) = init_logging(format) {
        eprintln!("{error:#}");
        std::process::exit(2);
    }
    let progress = Progress::new(2_000_000, 1_000_000);
    progress.update(1_000_100, Some(-20.25));
    tracing::info!(target: "dqn_learner", bar = progress.is_visible(), "ours informs");
    tracing::debug!(target: "dqn_learner", "ours debugs");
    tracing::info!(target: "h2", "theirs informs");
    tracing::warn!(target: "h2", "theirs warns");
    drop(progress);
    std::process::exit(0)
}

fn configure(mut command: Command, format: &str) -> Command {
    command.args(["--exact", CHILD_TEST, "--nocapture"]).env(FORMAT_VARIABLE, format);
    command.env("TERM", "xterm").env_remove("RUST_LOG").env_remove("NO_COLOR");
    command
}

fn child(format: &str) -> Command {
    configure(Command::new(std::env::current_exe().unwrap()), format)
}

fn child_on_terminal(format: &str) -> Command {
    let mut python = crate::python();
    python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).arg(std::env::current_exe().unwrap());
    configure(python, format)
}

fn printed(command: &mut Command) -> String {
    let Output { stdout, stderr, .. } = command.output().unwrap();
    String::from_utf8([stdout, stderr].concat()).unwrap()
}

#[test]
fn only_our_crates_log_information_by_default() {
    if let Ok(format) = std::env::var(FORMAT_VARIABLE) {
        log_as_child(format.parse().unwrap());
    }
    let log = String::from_utf8(child("text").output().unwrap().stderr).unwrap();
    let messages: Vec<_> = log.lines().map(|line| line.split_once("Z ").unwrap().1).collect();
    assert_eq!(messages, [" INFO ours informs bar=false", " WARN theirs warns"]);
}

#[test]
fn rust_log_chooses_the_level_and_a_bad_one_is_named() {
    assert!(printed(child("text").env("RUST_LOG", "debug")).contains("ours debugs"));
    assert!(printed(child("text").env("RUST_LOG", "")).contains("ours informs"));
    assert!(printed(child("text").env("RUST_LOG", "dqn=loud")).contains("RUST_LOG=\"dqn=loud\" is not valid"));
}

#[test]
fn json_logs_are_one_object_a_line_with_no_bar_even_on_a_terminal() {
    let screen = printed(&mut child_on_terminal("json"));
    let line = screen.lines().find(|line| line.contains("ours informs")).unwrap();
    let event: serde_json::Value = serde_json::from_str(&line[line.find('{').unwrap()..]).unwrap();
    assert_eq!((event["level"].as_str(), event["bar"].as_bool()), (Some("INFO"), Some(false)));
    assert!(!screen.contains("frames"), "{screen}");
}

#[test]
fn on_a_terminal_the_bar_is_erased_before_each_log_line_and_at_the_end() {
    const ERASE_LINE: &str = "\x1b[2K";
    let screen = printed(child_on_terminal("text").env("NO_COLOR", "1"));
    assert!(screen.contains("1,000,100 frames  score -20.2") && screen.contains("bar=true"), "{screen:?}");
    let left_on_screen = screen.lines().map(|line| line.rsplit(ERASE_LINE).next().unwrap());
    assert!(left_on_screen.clone().all(|line| !line.contains("frames")), "{screen:?}");
    assert_eq!(left_on_screen.filter(|line| line.contains("Z  INFO") || line.contains("Z  WARN")).count(), 2);
}

#[test]
fn a_terminal_gets_colour_unless_it_is_declined() {
    const GREEN: &str = "\x1b[32m";
    assert!(printed(&mut child_on_terminal("text")).contains(&format!("{GREEN} INFO")));
    assert!(printed(child_on_terminal("text").env("NO_COLOR", "1")).contains("Z  INFO"));
}

#[test]
fn a_closed_pipe_does_not_stop_the_program() {
    for format in ["text", "json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(child(format).stderr(writer).output().unwrap().status.success());
    }
}

#[test]
fn an_unknown_format_lists_the_known_ones() {
    assert!("xml".parse::<LogFormat>().unwrap_err().to_string().contains("`text` or `json`"));
}

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let files = protox::compile(["arcade_dqn/v1/replay.proto", "arcade_dqn/v1/learner.proto"], ["../../proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    let status = "#[derive(serde::Serialize)]";
    tonic_prost_build::configure()
        .bytes(".")
        .type_attribute(".arcade_dqn.v1.RunStatus", status)
        .type_attribute(".arcade_dqn.v1.ActorStatus", status)
        .compile_fds(files)?;
    Ok(())
}

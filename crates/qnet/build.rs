//! Compiles the C++ layer over libtorch.
//!
//! A binary that depends directly on this crate needs these lines in its own build script:
//!
//! ```text
//! fn main() {
//!     println!("cargo::rustc-link-arg={}", std::env::var("DEP_DQN_QNET_LINK_ARG").expect("dqn-qnet exports it"));
//! }
//! ```
//!
//! The argument keeps libtorch's CUDA half linked, and records where libtorch is as a RUNPATH, which
//! `LD_LIBRARY_PATH` overrides.

use std::{
    env,
    path::{Path, PathBuf},
};

/// CUDA's headers: the wheels beside torch's, or a toolkit.
fn cuda_headers(torch: &Path) -> Option<PathBuf> {
    let roots = [
        Some(torch.join("../nvidia/cu13")),
        env::var_os("CUDA_HOME").map(PathBuf::from),
        Some("/usr/local/cuda".into()),
    ];
    roots
        .into_iter()
        .flatten()
        .map(|root| root.join("include"))
        .find(|include| ["crt/host_config.h", "nv/target"].iter().all(|header| include.join(header).exists()))
}

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let libraries = PathBuf::from(env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys exports it"));
    let torch = libraries.parent().expect("lib/ is inside libtorch");

    let mut build = cc::Build::new();
    // Calls that only pass their arguments on gain nothing from optimisation.
    build.cpp(true).std("c++20").opt_level(0).files(["shim/operations.cpp", "shim/device.cpp"]);
    // Some of libtorch's classes have extra fields without this, and its released builds have it.
    build.define("NDEBUG", None);
    let mut headers = vec![torch.join("include"), torch.join("include/torch/csrc/api/include")];
    let mut linked = vec!["torch_cpu", "c10"];
    if libraries.join("libtorch_cuda.so").exists() {
        match cuda_headers(torch) {
            Some(cuda) => {
                headers.push(cuda);
                linked.extend(["torch_cuda", "c10_cuda"]);
                build.define("DQN_CUDA_HEADERS", None);
            }
            None => println!("cargo::warning=no CUDA headers, so a GPU will train without graphs; set CUDA_HOME"),
        }
    }
    for directory in headers {
        build.flag("-isystem").flag(directory);
    }
    build.compile("dqn_torch_shim");
    for library in linked {
        println!("cargo::rustc-link-lib={library}");
    }

    let argument = format!("-Wl,--enable-new-dtags,-rpath={},--no-as-needed,-ltorch", libraries.display());
    println!("cargo::rustc-link-arg={argument}");
    println!("cargo::metadata=link_arg={argument}");
}

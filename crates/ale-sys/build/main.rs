//! Compiles ALE from `$ALE_SOURCE` with the shim, and generates the bindings.

mod library;

use std::path::{Path, PathBuf};
use std::{env, fs};

use bindgen::CodegenConfig;
use library::{Library, Unit, files_in};

/// ALE's files that run every frame. The rest are not worth the time that optimising them takes.
const HOT: &[&str] = &[
    "Cart",
    "Console",
    "Control",
    "Device",
    "Event",
    "Joystick",
    "M6502",
    "M6532",
    "Paddles",
    "Random",
    "RomUtils",
    "Switches",
    "System",
    "TIA",
    "ale_state",
    "stella_environment",
];
/// Files for SDL, and those whose place the shim takes.
const LEFT_OUT: &[&str] = &["DynamicLoad", "SDL2", "ScreenSDL", "SoundSDL", "Roms", "phosphor_blend"];

fn main() {
    println!("cargo::rerun-if-env-changed=ALE_SOURCE");
    println!("cargo::rerun-if-changed=shim");
    let source = env::var_os("ALE_SOURCE").and_then(|root| Path::new(&root).join("src").canonicalize().ok());
    let Some(source) = source.filter(|source| source.join("ale/emucore/TIA.cxx").is_file()) else {
        println!(
            "cargo::error=ALE_SOURCE must name the unpacked source of ALE 0.12.1. scripts/setup fetches it; \
             scripts/dqn and scripts/test set it for you."
        );
        return;
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    println!("cargo::rustc-env=ALE_ROMS={}", source.join("ale/python/roms").display());
    println!("cargo::rustc-link-search=native={}", out.display());

    let ale = |directories: &[&str]| -> Vec<PathBuf> {
        directories.iter().flat_map(|directory| files_in(&source.join("ale").join(directory))).collect()
    };
    let (core, games) = (ale(&["common", "emucore", "environment", "games"]), ale(&["games/supported"]));
    let shim = files_in(&Path::new("shim").canonicalize().expect("the crate has a shim directory"));
    let ale_inputs = [&core[..], &games[..]].concat();

    let (catalog, glue) = compiled(&shim).partition(|file| stem(file) == "catalog");
    let units = vec![Unit { optimisation: 0, files: catalog }, Unit { optimisation: 1, files: glue }];
    Library { name: "ale_shim", units, inputs: [&ale_inputs[..], &shim[..]].concat() }.link(&source, &out);

    // Its header's include guard ends too early, so it cannot share a unit.
    let (alone, core): (_, Vec<_>) = compiled(&core).partition(|file| stem(file) == "NullDev");
    let (hot, cold) = core.into_iter().partition(|file| HOT.iter().any(|prefix| stem(file).starts_with(prefix)));
    let units = vec![
        Unit { optimisation: 2, files: hot },
        Unit { optimisation: 0, files: cold },
        Unit { optimisation: 0, files: alone },
        Unit { optimisation: 0, files: compiled(&games).collect() },
    ];
    Library { name: "ale", units, inputs: ale_inputs }.link(&source, &out);
    println!("cargo::rustc-link-lib=stdc++");
    println!("cargo::rustc-link-lib=z");

    let bindings = bindgen::Builder::default()
        .header("shim/tuning.hpp")
        .clang_args(["-std=c++17", &format!("-I{}", source.display())])
        .allowlist_file(".*shim/(shim\\.h|tuning\\.hpp)")
        .opaque_type("std::.*|ale::stella::(Console|Settings|Sound|Random|Serializer|Deserializer)")
        .with_codegen_config(CodegenConfig::TYPES | CodegenConfig::FUNCTIONS | CodegenConfig::VARS)
        .disable_name_namespacing()
        .generate_comments(false)
        .generate()
        .expect("bindgen reads the shim's header");
    fs::write(out.join("bindings.rs"), bindings.to_string()).expect("OUT_DIR is writable");
}

fn stem(file: &Path) -> &str {
    file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn compiled(files: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let is_source = |file: &&PathBuf| file.extension().is_some_and(|ending| ending == "cpp" || ending == "cxx");
    files.iter().filter(is_source).filter(|file| !LEFT_OUT.contains(&stem(file))).cloned()
}

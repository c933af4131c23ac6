//! Static C++ libraries that are compiled once for all target directories and profiles.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io, process, thread};

const PRELUDE: &str = include_str!("../shim/prelude.hpp");

/// Source files compiled as one, so that the standard library's headers are parsed once.
pub struct Unit {
    pub optimisation: u32,
    pub files: Vec<PathBuf>,
}

pub struct Library {
    pub name: &'static str,
    pub units: Vec<Unit>,
    /// Every file that the units read, apart from the system's headers.
    pub inputs: Vec<PathBuf>,
}

impl Library {
    /// Puts the library in `out`, from `$DQN_CACHE` if it is there, and tells Cargo to link it.
    pub fn link(&self, include: &Path, out: &Path) {
        let archive = out.join(format!("lib{}.a", self.name));
        let cache = env::var_os("DQN_CACHE").map_or_else(|| out.to_owned(), PathBuf::from);
        let cached = cache.join("ale-builds").join(format!("{}-{:016x}.a", self.name, self.key()));
        if fs::copy(&cached, &archive).is_err() {
            self.compile(include, out);
            if let Err(error) = publish(&archive, &cached) {
                println!("cargo::warning=cannot keep {}: {error}", cached.display());
            }
        }
        println!("cargo::rustc-link-lib=static={}", self.name);
    }

    fn key(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let tool = compiler().get_compiler();
        let version = tool.to_command().arg("--version").output().expect("a C++ compiler is installed").stdout;
        (env::var("TARGET").ok(), version, tool.args(), PRELUDE).hash(&mut hasher);
        for unit in &self.units {
            (unit.optimisation, unit.files.iter().map(|file| file.file_name()).collect::<Vec<_>>()).hash(&mut hasher);
        }
        for input in &self.inputs {
            fs::read(input).unwrap_or_else(|error| panic!("{}: {error}", input.display())).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn compile(&self, include: &Path, out: &Path) {
        let compile_unit = |index: usize, unit: &Unit| {
            let includes: String = unit.files.iter().map(|file| format!("#include \"{}\"\n", file.display())).collect();
            let source = out.join(format!("{}-{index}.cpp", self.name));
            fs::write(&source, format!("{PRELUDE}{includes}")).expect("OUT_DIR is writable");
            compiler().opt_level(unit.optimisation).include(include).file(source).compile_intermediates()
        };
        let objects: Vec<PathBuf> = thread::scope(|scope| {
            let units = self.units.iter().enumerate();
            let jobs: Vec<_> = units.map(|(index, unit)| scope.spawn(move || compile_unit(index, unit))).collect();
            jobs.into_iter().flat_map(|job| job.join().expect("the C++ compiles")).collect()
        });
        compiler().objects(objects).compile(self.name);
    }
}

/// The same whatever Cargo's profile is.
fn compiler() -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(0).debug(false).warnings(false).cargo_metadata(false);
    // The shim reaches into ALE's objects, which spares us patching its source.
    build.inherit_rustflags(false).define("NDEBUG", None).flag("-fno-access-control").flag("-fno-strict-aliasing");
    build
}

/// Other builds may be reading the cache, so a file appears there whole.
fn publish(archive: &Path, cached: &Path) -> io::Result<()> {
    fs::create_dir_all(cached.with_file_name(""))?;
    let partial = cached.with_extension(process::id().to_string());
    fs::copy(archive, &partial)?;
    fs::rename(partial, cached)
}

pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap_or_else(|error| panic!("{}: {error}", directory.display()));
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

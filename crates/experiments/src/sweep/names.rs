//! Directory names made from users' text.

use std::path::Path;

use dqn_recipe::Difference;
use sha2::{Digest, Sha256};

const MAX_READABLE_CHARS: usize = 120;

/// The name for a game or a recipe with its changes: `pong`, `quick+learner.batch_size=64`.
///
/// Different arguments give different names. Unless `source` is a plain word and all of the text fits, the name ends in
/// `~` and a hash, which a plain name never has.
pub fn directory_name(source: &str, changes: &[Difference]) -> String {
    let changes: String =
        changes.iter().map(|change| format!("+{}={}", change.key, change.ours.trim_matches('"'))).collect();
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if !source.is_empty() && source.chars().all(is_word) && source.len() + changes.len() <= MAX_READABLE_CHARS {
        return format!("{source}{changes}");
    }
    let stem = Path::new(source).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = stem.chars().map(|c| if is_word(c) { c } else { '_' });
    let readable: String = stem.chain(changes.chars()).take(MAX_READABLE_CHARS).collect();
    let hash = Sha256::digest(format!("{source}\0{changes}"));
    hash[..8].iter().fold(readable + "~", |name, byte| format!("{name}{byte:02x}"))
}

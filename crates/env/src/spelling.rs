//! The names that people have for a game.

/// Splits Gymnasium's decorations from a name. Returns the rest, squashed, and whether there were any.
pub fn undecorate(text: &str) -> (String, bool) {
    let text = text.trim().to_ascii_lowercase();
    let name = text.trim_start_matches("ale_py:").trim_start_matches("ale/");
    let name = ["-v0", "-v1", "-v4", "-v5"].iter().find_map(|version| name.strip_suffix(version)).unwrap_or(name);
    let name = name.trim_end_matches("noframeskip").trim_end_matches("deterministic");
    (squash(name), name.len() != text.len())
}

/// Drops what differs between `ms_pacman`, `mspacman` and `ms. pac-man`.
pub fn squash(name: &str) -> String {
    name.replace(". ", "").replace(['_', '-', ' ', '*', '\''], "")
}

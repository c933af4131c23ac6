//! Numbers as a reader wants them.

/// Three significant digits, with a suffix: `750k`, `1.25M`.
pub fn short_count(value: f64) -> String {
    let units = [(1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|(unit, _)| value.abs() >= unit * 0.9995).unwrap_or((1.0, ""));
    let scaled = value / unit;
    let decimals = [100.0, 10.0].iter().filter(|&&limit| scaled.abs() < limit).count();
    format!("{}{suffix}", rounded(scaled, decimals))
}

/// `1M to 2M`, or just `2M` if both ends read the same.
pub fn short_range(low: u64, high: u64) -> String {
    let (low, high) = (short_count(low as f64), short_count(high as f64));
    if low == high { high } else { format!("{low} to {high}") }
}

/// At most `decimals` places, with no trailing zeros and no negative zero.
pub fn rounded(value: f64, decimals: usize) -> f64 {
    let factor = 10f64.powi(decimals as i32);
    (value * factor).round() / factor + 0.0
}

/// `-20.5`, `3,841`.
pub fn score(value: f64) -> String {
    if value.abs() < 999.95 {
        return format!("{:.1}", rounded(value, 1));
    }
    let mut text = format!("{value:.0}");
    for position in (1 + usize::from(value < 0.0)..=text.len() - 3).rev().step_by(3) {
        text.insert(position, ',');
    }
    text
}

pub fn percent(share: f64) -> String {
    format!("{}%", score(100.0 * share))
}

/// The unit that suits a span of `seconds`: its length in seconds and its name.
pub fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    units.into_iter().find(|(unit, _)| seconds >= 3.0 * unit).unwrap_or((1.0, "seconds"))
}

pub fn duration(seconds: f64) -> String {
    let (unit, name) = time_unit(seconds);
    format!("{:.1} {name}", seconds / unit)
}

/// `1 game`, `2 games`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

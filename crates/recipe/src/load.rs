//! From a name or a file, and `KEY=VALUE` overrides, to a checked recipe.

use std::{collections::HashSet, fs::File, io::Read, path::Path};

use toml::{Table, Value};

use crate::{Recipe, nearest};

/// Version of the recipe file format.
pub(crate) const FORMAT: i64 = 2;
/// What format 1 meant by the keys that it lacks. Its run directories must not take these from today's `quick`.
const FORMAT_1_VALUES: [&str; 2] = ["learner.shift_pixels=0", "optimizer.muon_scale=0"];
const MAX_FILE_BYTES: u64 = 1 << 20;
const DEFAULT_BASE: &str = "quick";
/// The one recipe that spells out every key.
const ROOT: &str = "nature";

/// Each built-in recipe's name and text.
pub const BUILTIN: [(&str, &str); 6] = [
    ("quick", include_str!("../builtin/quick.toml")),
    ("nature", include_str!("../builtin/nature.toml")),
    ("dqn2013", include_str!("../builtin/dqn2013.toml")),
    ("apex", include_str!("../builtin/apex.toml")),
    ("rainbow", include_str!("../builtin/rainbow.toml")),
    ("btr", include_str!("../builtin/btr.toml")),
];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RecipeError(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, RecipeError>;

impl RecipeError {
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {self}"))
    }
}

/// The one-line description that opens a built-in recipe's text.
pub fn builtin_summary(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_start_matches("# ")
}

/// Reads a count as people type it: `250000`, `250_000`, `250k`, `1.5M`, `1e6`.
pub fn parse_count(text: &str) -> Result<u64> {
    let plain = text.trim().replace('_', "").to_ascii_lowercase();
    let scaled = [('k', "e3"), ('m', "e6"), ('b', "e9"), ('g', "e9")]
        .iter()
        .find_map(|(suffix, power)| Some(format!("{}{power}", plain.strip_suffix(*suffix)?)));
    let count = scaled.unwrap_or(plain).parse::<f64>().ok().and_then(whole_number);
    count.ok_or_else(|| RecipeError(format!("`{text}` is not a count such as 250000, 250k or 1.5M")))
}

fn whole_number(number: f64) -> Option<u64> {
    ((0.0..=9e15).contains(&number) && number.fract() == 0.0).then_some(number as u64)
}

impl Recipe {
    /// Loads a built-in recipe or a file, and applies `KEY=VALUE` overrides in order.
    pub fn load(name_or_file: &str, overrides: &[impl AsRef<str>]) -> Result<Self> {
        let recipe = match builtin_text(name_or_file) {
            Some(_) => builtin(name_or_file)?,
            None if Path::new(name_or_file).exists() || name_or_file.contains(['/', '.']) => {
                let path = Path::new(name_or_file);
                read_table(path).and_then(Self::from_table).map_err(|error| error.within(path.display()))?
            }
            None => return Err(unknown_recipe(name_or_file)),
        };
        recipe.with_overrides(overrides)
    }

    /// Reads and checks the text of a recipe file.
    pub fn from_toml(text: &str) -> Result<Self> {
        let recipe = Self::from_table(parse_table(text)?)?;
        recipe.validate()?;
        Ok(recipe)
    }

    /// Applies `KEY=VALUE` overrides in order, and checks the result.
    pub fn with_overrides(mut self, overrides: &[impl AsRef<str>]) -> Result<Self> {
        for assignment in overrides.iter().map(AsRef::as_ref) {
            let Some((key, text)) = assignment.split_once('=') else {
                return Err(RecipeError(format!("`{assignment}` is not KEY=VALUE, as in learner.batch_size=64")));
            };
            let text = text.trim();
            self.set(key.trim(), text.parse().unwrap_or_else(|_| Value::from(text)))?;
        }
        self.validate()?;
        Ok(self)
    }

    /// This recipe with the keys that a file spells out, whatever its base. A built-in name changes nothing.
    pub fn with_keys_of(self, name_or_file: &str) -> Result<Self> {
        if builtin_text(name_or_file).is_some() {
            return Ok(self);
        }
        let path = Path::new(name_or_file);
        read_table(path).and_then(|file| self.with_keys(file)).map_err(|error| error.within(path.display()))
    }

    /// A file's keys laid over its `base`.
    pub(crate) fn from_table(file: Table) -> Result<Self> {
        let value_of = |wanted| file.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value);
        let mut base = match value_of("base") {
            None => builtin(DEFAULT_BASE)?,
            Some(Value::String(name)) => builtin(name)?,
            Some(other) => return Err(RecipeError(format!("base is {other}, not the name of a recipe"))),
        };
        if value_of("format") == Some(&Value::Integer(1)) {
            base = base.with_overrides(&FORMAT_1_VALUES)?;
        }
        base.with_keys(file)
    }

    fn with_keys(mut self, file: Table) -> Result<Self> {
        let mut seen = HashSet::new();
        for (key, value) in flatten(file) {
            let lower = key.to_ascii_lowercase();
            match lower.as_str() {
                "format" if !matches!(value, Value::Integer(1..=FORMAT)) => {
                    return Err(RecipeError(format!("format {value} is unknown: this release reads 1 to {FORMAT}")));
                }
                "format" | "base" => {}
                // A run's stored recipe also says which run it is. That does not carry over to a new one.
                identity if identity.starts_with("identity.") => {}
                _ => self.set(&key, value)?,
            }
            if !seen.insert(lower) {
                return Err(RecipeError(format!("`{key}` is there twice")));
            }
        }
        Ok(self)
    }

    pub(crate) fn to_table(&self) -> Table {
        Table::try_from(self).expect("a recipe is plain data")
    }

    fn set(&mut self, key: &str, value: Value) -> Result<()> {
        let mut table = self.to_table();
        let lower = key.to_ascii_lowercase();
        let slot = lower.split_once('.').and_then(|(section, name)| table.get_mut(section)?.get_mut(name));
        let Some(slot) = slot else { return Err(self.unknown_key(key)) };
        let shown = value.to_string();
        *slot = coerce(value, slot);
        *self =
            table.try_into().map_err(|error| RecipeError(format!("{key} cannot be {shown}: {}", error.message())))?;
        Ok(())
    }

    fn unknown_key(&self, key: &str) -> RecipeError {
        let keys: Vec<String> = flatten(self.to_table()).into_iter().map(|(key, _)| key).collect();
        let lower = key.to_ascii_lowercase();
        let name = |key: &str| key.rsplit('.').next().unwrap_or(key).to_owned();
        let names: Vec<String> = keys.iter().map(|key| name(key)).collect();
        let with_name = |wanted: &str| Some(keys[names.iter().position(|name| name == wanted)?].as_str());
        let suggestion = with_name(&name(&lower))
            .or_else(|| nearest(&lower, keys.iter().map(String::as_str)))
            .or_else(|| with_name(nearest(&name(&lower), names.iter().map(String::as_str))?));
        RecipeError(match suggestion {
            Some(near) => format!("unknown key `{key}`; did you mean `{near}`?"),
            None => format!("unknown key `{key}`; `dqn config` lists them all"),
        })
    }
}

/// Accepts the other ways in which people write a value of `current`'s type.
fn coerce(value: Value, current: &Value) -> Value {
    let converted = match (current, &value) {
        (Value::Integer(_), Value::Float(number)) => whole_number(*number).map(|count| Value::Integer(count as i64)),
        (Value::Integer(_), Value::String(text)) => parse_count(text).ok().map(|count| Value::Integer(count as i64)),
        (Value::Float(_), Value::String(text)) => text.parse().ok().map(Value::Float),
        (Value::Boolean(_), Value::String(text)) => text.to_ascii_lowercase().parse().ok().map(Value::Boolean),
        (Value::String(_), Value::String(text)) => Some(Value::String(text.to_ascii_lowercase())),
        _ => None,
    };
    converted.unwrap_or(value)
}

/// Each value under its dotted key.
pub(crate) fn flatten(table: Table) -> Vec<(String, Value)> {
    let mut values = Vec::new();
    for (section, content) in table {
        match content {
            Value::Table(keys) => {
                values.extend(keys.into_iter().map(|(key, value)| (format!("{section}.{key}"), value)))
            }
            value => values.push((section, value)),
        }
    }
    values
}

fn builtin_text(name: &str) -> Option<&'static str> {
    BUILTIN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}

fn builtin(name: &str) -> Result<Recipe> {
    let table = parse_table(builtin_text(name).ok_or_else(|| unknown_recipe(name))?)?;
    if name.eq_ignore_ascii_case(ROOT) {
        return Ok(table.try_into().expect("the root recipe has every key"));
    }
    Recipe::from_table(table)
}

fn unknown_recipe(name: &str) -> RecipeError {
    let names = BUILTIN.map(|(name, _)| name);
    RecipeError(match nearest(&name.to_ascii_lowercase(), names) {
        Some(near) => format!("unknown recipe `{name}`; did you mean `{near}`?"),
        None => format!("unknown recipe `{name}`; the built-in ones are {}", names.join(", ")),
    })
}

fn parse_table(text: &str) -> Result<Table> {
    text.parse().map_err(|error: toml::de::Error| RecipeError(error.to_string().trim_end().to_owned()))
}

pub(crate) fn read_table(path: &Path) -> Result<Table> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| RecipeError(error.to_string()))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(RecipeError("a recipe file may be 1 MiB at most".into()));
    }
    parse_table(&text)
}

use proptest::prelude::*;

use crate::*;

fn quick(overrides: &[&str]) -> Result<Recipe, RecipeError> {
    Recipe::load("quick", overrides)
}

fn refusal(overrides: &[&str]) -> String {
    quick(overrides).unwrap_err().to_string()
}

fn from_file(bytes: &[u8]) -> Result<Recipe, RecipeError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Recipe::load(file.path().to_str().unwrap(), &[""; 0])
}

#[test]
fn every_builtin_prints_as_a_file_that_loads_to_itself() {
    for (name, _) in BUILTIN {
        let recipe = Recipe::load(name, &[""; 0]).unwrap();
        assert_eq!(from_file(recipe.to_toml().as_bytes()).unwrap(), recipe, "{name}");
    }
}

#[test]
fn each_printed_key_stands_under_its_own_comment() {
    let text = quick(&[]).unwrap().to_toml();
    assert!(text.contains("# Transitions in one update.\nbatch_size = 32\n"));
    assert!(text.contains("# Checkpoints kept.\nkeep = 3\n"));
}

#[test]
fn a_file_changes_its_base_however_it_was_saved() {
    let expected = Recipe::load("nature", &["learner.batch_size=64"]).unwrap();
    for text in [
        "base = 'nature'\n[learner]\nbatch_size = 64\n",
        "\u{feff}base = 'Nature'\r\n\r\n[Learner]\r\nBatch_Size = 64.0",
        "base = 'nature'\nlearner.batch_size = '64'",
    ] {
        assert_eq!(from_file(text.as_bytes()).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_file_in_format_1_leaves_off_what_came_later_unless_it_asks() {
    let added = |text: &str| {
        from_file(text.as_bytes()).map(|recipe| (recipe.learner.shift_pixels, recipe.optimizer.muon_scale)).unwrap()
    };
    assert_eq!(added("format = 1"), (0, 0.0));
    assert_eq!(added("Format = 1\nlearner.shift_pixels = 1"), (1, 0.0));
    assert_eq!([added("format = 2"), added("")], [(2, 0.4); 2]);
}

#[test]
fn a_later_format_and_an_oversized_file_are_refused() {
    assert!(from_file(b"format = 3").unwrap_err().to_string().contains("format 3"));
    assert!(from_file(&vec![b' '; 2 << 20]).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn mistakes_are_named_with_the_nearest_right_thing() {
    assert!(refusal(&["learner.batchsize=3"]).contains("did you mean `learner.batch_size`"));
    assert!(refusal(&["capacity=3"]).contains("did you mean `replay.capacity`"));
    assert!(refusal(&["network.torso=resnet"]).contains("`impala`"));
    assert!(refusal(&["learner.batch_size=-1"]).contains("learner.batch_size cannot be -1"));
    assert!(refusal(&["learner.discount=nan"]).contains("at least 0 and at most 1"));
    assert!(refusal(&["replay.capacity=10"]).contains("never start"));
    assert!(refusal(&["learner.munchausen_alpha=0.9"]).contains("action gap"));
    assert!(Recipe::load("rainbo", &[""; 0]).unwrap_err().to_string().contains("`rainbow`"));
}

#[test]
fn counts_are_read_as_typed() {
    for (text, count) in
        [("10M", 10_000_000), ("1.2m", 1_200_000), ("250k", 250_000), ("1e6", 1_000_000), ("4_000", 4000)]
    {
        assert_eq!(parse_count(text).unwrap(), count);
    }
    for text in ["", "-1", "1.5", "1,5M", "inf", "M"] {
        assert!(parse_count(text).is_err(), "{text}");
    }
}

#[test]
fn the_sticky_protocol_has_no_life_signal_unless_its_name_says_so() {
    let protocol = |overrides: &[&str]| {
        quick(overrides).map(|recipe| (recipe.env.protocol(), recipe.env.life_loss_is_terminal())).unwrap()
    };
    let sticky = ["env.sticky_actions=0.25", "env.noop_max=0", "env.life_loss=terminal"];
    assert_eq!(protocol(&[]), ("noop".into(), true));
    assert_eq!(protocol(&sticky[..2]), ("sticky".into(), false));
    assert_eq!(protocol(&sticky), ("sticky life_loss=terminal".into(), true));
}

#[test]
fn schedules_follow_the_recipe() {
    let recipe = quick(&[]).unwrap();
    let updates_at = |steps: u64| steps / 4;
    assert_eq!(recipe.learning_rate(updates_at(80_000)), 2.5e-4);
    assert_eq!(recipe.learning_rate(updates_at(800_000)), 1.25e-4);
    assert_eq!(recipe.epsilon(0, 0, 16), 1.0);
    assert_eq!(recipe.epsilon(updates_at(10_000), 0, 16), 0.005);
    let rainbow = Recipe::load("rainbow", &[""; 0]).unwrap();
    assert!((rainbow.importance_exponent(updates_at(25_000_000)) - 0.7).abs() < 1e-12);
}

#[test]
fn a_stored_recipe_keeps_its_identity_and_serves_as_a_recipe_file() {
    let identity =
        RunIdentity { id: "1f".into(), game: "a \"b\"\n".into(), recipe: "btr".into(), seed: 0, deterministic: true };
    let stored = StoredRecipe { identity, recipe: Recipe::load("btr", &[""; 0]).unwrap() };
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(StoredRecipe::FILE), stored.to_toml()).unwrap();
    assert_eq!(StoredRecipe::read(dir.path()).unwrap(), stored);
    assert_eq!(from_file(stored.to_toml().as_bytes()).unwrap(), stored.recipe);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 32, ..Default::default() })]

    #[test]
    fn apex_exploration_spans_its_range_for_any_number_of_emulators(slots in 1u32..2000) {
        let apex = Recipe::load("apex", &[""; 0]).unwrap();
        for slot in 0..slots {
            let exponent = if slots == 1 { 1.0 } else { 1.0 + 7.0 * f64::from(slot) / f64::from(slots - 1) };
            prop_assert!((apex.epsilon(0, slot, slots) / 0.4f64.powf(exponent) - 1.0).abs() < 1e-9);
        }
    }
}

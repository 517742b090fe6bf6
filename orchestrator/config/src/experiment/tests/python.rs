//! The tables that name Python.

use super::{Experiment, TINY, assert_refused, assert_says, read};
use crate::experiment::compare;

const PYTHON: &str = r#"
base_dir = "/project"
model = { python = "net.py:Net", args = { rate = 1.0, count = 2 } }
losses.own = { python = "torch.nn:L1Loss", scale = 2.0 }
launch = { python = ".venv/bin/python", loaders = 0 }

[data]
python = "data/sets.py:Photos"
train = { args = { share = 1.0 }, collate = "data/sets.py:pad", limit = 8.0 }
valid = { fraction = 0.5 }
"#;

#[test]
fn files_start_at_the_experiment_and_arguments_keep_their_types() {
    let experiment = read(PYTHON, &[]).unwrap();
    let expected = toml::toml! {
        python = "/project/data/sets.py:Photos"
        args = { share = 1.0 }
        collate = "/project/data/sets.py:pad"
    };
    assert_eq!(experiment.plugins()["data.train"].parameters, expected);
    let expected = toml::toml! {
        python = "/project/net.py:Net"
        args = { rate = 1.0, count = 2 }
    };
    assert_eq!(experiment.model.plugin.parameters, expected);
    assert_eq!(experiment.launch.python, Some("/project/.venv/bin/python".into()));
    assert_eq!(Experiment::from_toml(&experiment.to_toml()).unwrap(), experiment);
}

#[test]
fn beside_a_plugin_or_a_type_the_keys_stay_the_plugins_own() {
    let own = toml::toml! {
        python = "net.py:Net"
        args = { rate = 1 }
    };
    for plugin in ["plugin = 'crate'", "type = 'mlp'"] {
        let keys = format!("{plugin}\npython = 'net.py:Net'\nargs.rate = 1.0");
        let experiment = read(&TINY.replace("type = \"mlp\"\nhidden = [3]", &keys), &[]).unwrap();
        assert!(!experiment.names_python());
        assert_eq!(experiment.model.plugin.parameters, own);
    }
}

#[test]
fn the_default_optimizer_gives_way_to_the_models_and_can_still_be_changed() {
    let saved = read(PYTHON, &[]).unwrap();
    assert!(saved.model_may_optimize && !saved.to_table().contains_key("optimizers"));
    let changes = compare(&saved, &read(PYTHON, &["optimizers.adam.lr=0.5"]).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(changes.iter().map(|change| &change.key)), ["optimizers.adam.lr"]);
}

#[test]
fn a_resumed_optimizer_may_move_and_not_change_its_class() {
    let with =
        |name| read(PYTHON, &["optimizers.own.lr=1", &format!("optimizers.own.python={name}")]);
    let saved = with("a.py:Lion").unwrap();
    compare(&saved, &with("b.py:Lion").unwrap()).unwrap();
    let refused = compare(&saved, &with("a.py:Tiger").unwrap()).unwrap_err();
    assert_says(&refused.to_string(), &["optimizers.own.python", "saved optimizer state"]);
}

#[test]
fn a_wrong_key_or_name_is_refused() {
    assert_refused(PYTHON, &["model.python=net.py"], &["model.python", "FILE.py:NAME"]);
    assert_refused(PYTHON, &["model.compil=true"], &["model.compil", "`compile`"]);
    assert_refused(PYTHON, &["data.train.path=a.csv"], &["data.train.path", "unknown key"]);
    assert_refused(PYTHON, &["optimizers.own.python=a:B"], &["optimizers.own.lr"]);
    assert_refused(PYTHON, &["launch.loaders=256"], &["from 0 to 255"]);
}

//! Files that build on each other.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::{TINY, assert_says};
use crate::experiment::{Experiment, Source};

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// The first file, merged, with `~` for the folder.
fn merged(files: &[(&str, &str)]) -> toml::Table {
    let folder = folder_of(files);
    let source = Source::open(&folder.path().join(files[0].0)).unwrap();
    source.table().to_string().replace(folder.path().to_str().unwrap(), "~").parse().unwrap()
}

fn refusal(files: &[(&str, &str)]) -> String {
    let folder = folder_of(files);
    let read = Source::open(&folder.path().join(files[0].0)).and_then(|it| it.experiment());
    read.unwrap_err().message.replace(&format!("{}/", folder.path().display()), "")
}

#[test]
fn tables_merge_by_key_and_other_values_are_replaced() {
    let tree = merged(&[
        ("c.toml", "extends = ['a.toml', 'b.toml']\noptimizers.sgd.scheduler.warmup = 5"),
        ("a.toml", "seed = 1\nmodel = { type = 'mlp', hidden = [3, 4] }"),
        ("b.toml", "seed = 2\nmodel.hidden = [5]\noptimizers.sgd.scheduler = 'linear'"),
    ]);
    let expected = toml::toml! {
        name = "c"
        base_dir = "~"
        seed = 2
        model = { type = "mlp", hidden = [5] }
        optimizers.sgd.scheduler = { type = "linear", warmup = 5 }
    };
    assert_eq!(tree, expected);
}

#[test]
fn a_shared_base_counts_once_and_where_it_is_listed() {
    let seed = |top| {
        let files = [
            ("top.toml", top),
            ("left.toml", "extends = 'base.toml'\nseed = 2"),
            ("right.toml", "extends = './base.toml'"),
            ("base.toml", "seed = 1"),
        ];
        merged(&files)["seed"].as_integer()
    };
    assert_eq!(seed("extends = ['left.toml', 'right.toml']"), Some(2));
    assert_eq!(seed("extends = ['left.toml', 'base.toml']"), Some(1));
}

#[test]
fn each_path_starts_at_the_file_that_has_it() {
    let base = "model = { python = 'net.py:Net', weights = 'w.safetensors' }
        data = { train.path = ['a-*.csv', 'b.csv'], valid.path = 'valid.csv' }
        handlers.own = { plugin = 'own', path = 'its-own' }
        losses.huber.python = 'loss.py:Huber'
        sweep.space.'data.valid.path'.choices = ['x.csv']
        sweep.space.data.target.choices = ['y']
        sweep.repeat.model.weights = ['1.safetensors']";
    let top = "extends = '../shared/base.toml'
        model.weights.skip = ['head.*']
        data = { valid.path = 'valid.csv', train.collate = 'pad.py:pad' }
        sweep.space.'data.test.path'.choices = ['z.csv']";
    let expected = "name = 'top'
        base_dir = '~/mine'
        model.python = '~/shared/net.py:Net'
        model.weights = { path = '~/shared/w.safetensors', skip = ['head.*'] }
        data.train = { path = ['~/shared/a-*.csv', '~/shared/b.csv'], collate = '~/mine/pad.py:pad' }
        data.valid.path = '~/mine/valid.csv'
        handlers.own = { plugin = '~/shared/own', path = 'its-own' }
        losses.huber.python = '~/shared/loss.py:Huber'
        sweep.space.'data.valid.path'.choices = ['~/shared/x.csv']
        sweep.space.'data.test.path'.choices = ['z.csv']
        sweep.space.data.target.choices = ['y']
        sweep.repeat.model.weights = ['~/shared/1.safetensors']";
    let tree = merged(&[("mine/top.toml", top), ("shared/base.toml", base)]);
    assert_eq!(tree, expected.parse().unwrap());
}

#[test]
fn a_base_dir_is_inherited_but_moves_no_other_files_paths() {
    let tree = merged(&[
        ("mine/top.toml", "extends = '../base.toml'\ndata.valid.path = 'v.csv'"),
        ("base.toml", "base_dir = 'data'\ndata.train.path = 't.csv'"),
    ]);
    let expected = toml::toml! {
        name = "top"
        base_dir = "~/data"
        data = { train = { path = "~/data/t.csv" }, valid = { path = "~/mine/v.csv" } }
    };
    assert_eq!(tree, expected);
}

#[test]
fn what_is_written_back_stands_alone() {
    let folder = folder_of(&[("a/top.toml", "extends = '../tiny.toml'"), ("tiny.toml", TINY)]);
    let read = Source::open(&folder.path().join("a/top.toml")).unwrap().experiment().unwrap();
    drop(folder);
    assert_eq!(Experiment::from_toml(&read.to_toml()).unwrap(), read);
}

#[test]
fn an_error_points_into_the_file_that_has_it() {
    let (top, bad_rate) = ("\nextends = 'base.toml'\n", TINY.replace("0.1", "'fast'"));
    let with = |more: &str, base: &str| {
        refusal(&[("top.toml", &format!("{top}{more}")), ("base.toml", base)])
    };
    assert_says(&with("optimizers.sgd.momentum = 0.9", &bad_rate), &["base.toml:20:", "sgd.lr"]);
    assert_says(&with("optimizers.sgd.lr = 'slow'", &bad_rate), &["top.toml:3:", "slow"]);
    assert_says(&with("training.epoch = 1", TINY), &["top.toml:3:", "did you mean `epochs`"]);
    assert_says(&with("", "seed = 1\nseed = ="), &["base.toml:2:"]);
    assert_says(&refusal(&[("top.toml", top)]), &["top.toml:2:", "can't read base.toml"]);
    for wrong in ["1", "''", "['a.toml', 2]", "{ path = 'a.toml' }"] {
        let files = [("top.toml", &*format!("extends = {wrong}")), ("a.toml", "")];
        assert_says(&refusal(&files), &["top.toml:1:", "expected a file's path"]);
    }
    assert_says(&refusal(&[("top.toml", "extend = 'a.toml'")]), &["did you mean `extends`"]);
    let mut source = Source::from_text(Path::new("tiny.toml"), TINY.into()).unwrap();
    assert_says(&source.set("extends=a.toml").unwrap_err().message, &["only be written in a file"]);
}

#[test]
fn a_circle_is_refused_with_its_files() {
    let files = [
        ("top.toml", "extends = 'a.toml'"),
        ("a.toml", "extends = 'sub/b.toml'"),
        ("sub/b.toml", "\nextends = '../a.toml'"),
    ];
    assert_says(&refusal(&files), &["sub/b.toml:2:", "circle: a.toml → sub/b.toml → a.toml"]);
    assert_says(&refusal(&[("a.toml", "extends = 'a.toml'")]), &["circle: a.toml → a.toml"]);
}

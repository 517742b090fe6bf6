use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use orchestrator_config::options::data::{Paths, SplitOptions};
use orchestrator_config::pattern;
use orchestrator_data::{Augment, Cache, Data, DataError, Fitted, Ignored, Request, Split};
use orchestrator_store::array::{Array, Column};
use orchestrator_vocabulary::{DType, DataDescription, Task};
use tempfile::TempDir;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn fixture_bytes(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

pub fn expected(name: &str) -> Vec<f32> {
    let mut all: BTreeMap<String, Vec<f32>> =
        serde_json::from_slice(&fixture_bytes("expected.json")).unwrap();
    all.remove(name).unwrap()
}

/// A folder of files, and how to open them. A path that isn't in the folder is a fixture's.
pub struct Case {
    folder: TempDir,
    pub task: Option<Task>,
    pub fitted: Option<Fitted>,
    pub resumed: Option<Fitted>,
    pub ignored: Ignored,
    pub wanted: Option<&'static str>,
    pub targets_optional: bool,
    pub dataset: Option<DataDescription>,
    pub cache: Cache,
}

impl Case {
    pub fn new() -> Self {
        let (folder, task) = (TempDir::new().unwrap(), Some(Task::Classification));
        Self {
            cache: Cache {
                folder: folder.path().join("cache"),
                most_bytes: 1 << 30,
                least_bytes: 16 << 20,
            },
            dataset: None,
            folder,
            task,
            fitted: None,
            resumed: None,
            ignored: Ignored::default(),
            wanted: None,
            targets_optional: false,
        }
    }

    pub fn without_task() -> Self {
        Self { task: None, ..Self::new() }
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `data` is a `[data]` table with ` & ` between its lines.
    pub fn try_open(&self, data: &str) -> Result<Data, DataError> {
        let table: toml::Table = data.replace(" & ", "\n").parse().unwrap();
        let (splits, defaults): (toml::Table, toml::Table) =
            table.into_iter().partition(|(key, value)| value.is_table() && key != "normalize");
        let split = |(name, own): (String, toml::Value)| {
            let mut merged = defaults.clone();
            merged.extend(own.as_table().unwrap().clone());
            let mut options: SplitOptions = merged.try_into().unwrap();
            let lists = [&mut options.path, &mut options.labels].into_iter().flatten();
            let paths = lists.flat_map(|paths| match paths {
                Paths::One(path) => std::slice::from_mut(path),
                Paths::Many(paths) => paths,
            });
            for path in paths.chain(&mut options.image_root) {
                let name = path.to_str().unwrap();
                let is_fixture =
                    !pattern::exists(&self.path(name)) && pattern::exists(&fixture(name));
                *path = if is_fixture { fixture(name) } else { self.path(name) };
            }
            (name, options)
        };
        let splits: BTreeMap<_, _> = splits.into_iter().map(split).collect();
        let wanted =
            self.wanted.map_or(splits.keys().cloned().collect(), |name| vec![name.to_owned()]);
        Data::open(&Request {
            splits: &splits,
            wanted: &wanted,
            implied_task: self.task,
            fitted: self.fitted.as_ref(),
            resumed: self.resumed.as_ref(),
            ignored: &self.ignored,
            targets_optional: self.targets_optional,
            dataset: self.dataset.as_ref(),
            cache: &self.cache,
            progress: &|| {},
        })
    }

    #[track_caller]
    pub fn open(&self, data: &str) -> Data {
        self.try_open(data).unwrap_or_else(|error| panic!("{data}: {error}"))
    }

    /// Asserts a refusal whose message has each of `parts`.
    #[track_caller]
    pub fn refuses(&self, data: &str, parts: &[&str]) -> DataError {
        let Err(error) = self.try_open(data) else { panic!("accepted, though {parts:?}: {data}") };
        for part in parts {
            assert!(error.message.contains(part), "no {part:?} in: {error}");
        }
        error
    }
}

pub fn field(split: &Split, name: &str, augment: Option<Augment>) -> Array {
    let all: Vec<_> = (0..split.len()).collect();
    match split.fetch(&all, augment).unwrap().fields.into_iter().find(|field| field.0 == name) {
        Some((_, Column::Array(array))) => array,
        other => panic!("no array `{name}`: {other:?}"),
    }
}

pub fn values(array: &Array) -> Vec<f32> {
    let values: Vec<_> = match array.dtype {
        DType::F32 => {
            array.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
        }
        DType::I64 => array
            .bytes
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| i64::from_le_bytes(bytes) as f32)
            .collect(),
        other => panic!("unexpected {other:?}"),
    };
    assert_eq!(values.len() as i64, array.shape.iter().product::<i64>());
    values
}

pub fn inputs(data: &Data, split: &str) -> Vec<f32> {
    values(&field(&data.splits[split], "input", None))
}

pub fn targets(data: &Data, split: &str) -> Vec<f32> {
    values(&field(&data.splits[split], "target", None))
}

pub fn texts(data: &Data, split: &str, name: &str) -> Vec<String> {
    let all = Vec::from_iter(0..data.splits[split].len());
    let fields = data.splits[split].fetch(&all, None).unwrap().fields;
    match fields.into_iter().find(|field| field.0 == name) {
        Some((_, Column::Text(texts))) => texts,
        other => panic!("no text `{name}`: {other:?}"),
    }
}

pub fn ids(data: &Data, split: &str) -> Vec<String> {
    let split = &data.splits[split];
    (0..split.len()).map(|index| split.id(index).to_string()).collect()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "value {index} is {found}, not {expected}");
    }
}

#[track_caller]
pub fn assert_noted(data: &Data, part: &str) {
    assert!(data.notes.iter().any(|note| note.contains(part)), "no {part:?} in {:?}", data.notes);
}

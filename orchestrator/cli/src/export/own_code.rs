//! The user's Python files that an exported model needs: those that are named, and what they import
//! from the folders that a worker has on `sys.path`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::SplitSource;
use orchestrator_config::options::python::split_file;
use orchestrator_store::files::naming;
use toml::Value;

#[derive(Default)]
pub struct OwnCode {
    /// By their paths within `code`.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// Where imports are looked for.
    roots: Vec<PathBuf>,
}

/// The function that makes train's batches.
pub fn collate(experiment: &Experiment) -> Option<&str> {
    let table = match experiment.data.get("train")? {
        SplitSource::Plugin { plugin, .. } => Some(plugin).filter(|it| it.is_python),
        _ => experiment.collates.get("train"),
    };
    table?.parameters.get("collate")?.as_str()
}

/// How `model.py` names it: `FILE.py:NAME` becomes a module in `code`.
pub fn exported_name(name: &str) -> String {
    split_file(name).map_or(name.into(), |(file, within)| format!("{}:{within}", module_of(file)))
}

fn module_of(file: &str) -> String {
    Path::new(file).file_stem().unwrap_or_default().to_string_lossy().replace('.', "_")
}

impl OwnCode {
    pub fn gather(experiment: &Experiment, warn: &mut dyn FnMut(String)) -> io::Result<Self> {
        let model = Some(&experiment.model.plugin).filter(|it| it.is_python);
        let of_model = |key| model?.parameters.get(key);
        let names = [of_model("python").and_then(Value::as_str), collate(experiment)];
        let (mut code, mut modules) = (Self::default(), Vec::new());
        for name in names.into_iter().flatten() {
            let Some((file, _)) = split_file(name) else {
                modules.extend(name.split(['.', ':']).next().map(String::from));
                continue;
            };
            code.roots.extend(Path::new(file).parent().map(Path::to_owned));
            let other = code.files.insert(format!("{}.py", module_of(file)).into(), file.into());
            if let Some(other) = other.filter(|other| other != Path::new(file)) {
                let message = format!("{file} and {} have one name; rename one", other.display());
                return Err(io::Error::other(message));
            }
        }
        code.roots.push(experiment.base_dir.clone());
        code.follow_imports(modules, warn)?;
        of_model("args").inspect(|args| code.add_named(args, &experiment.base_dir, warn));
        Ok(code)
    }

    fn follow_imports(
        &mut self,
        mut modules: Vec<String>,
        warn: &mut dyn FnMut(String),
    ) -> io::Result<()> {
        let mut unread = Vec::from_iter(self.files.values().cloned());
        loop {
            for (name, file) in modules.drain(..).flat_map(|module| files_of(&module, &self.roots))
            {
                self.files.entry(name).or_insert_with(|| {
                    unread.push(file.clone());
                    file
                });
            }
            let Some(file) = unread.pop() else { return Ok(()) };
            modules = imports(&String::from_utf8_lossy(&fs::read(&file).map_err(naming(&file))?));
            if modules.extract_if(.., |module| module == "orchestrator").count() > 0 {
                warn(format!("{} imports orchestrator, so model.py needs it too", file.display()));
            }
        }
    }

    /// A file that `args` name from the experiment's folder keeps that path within `code`.
    fn add_named(&mut self, value: &Value, base_dir: &Path, warn: &mut dyn FnMut(String)) {
        match value {
            Value::Table(table) => table.values().for_each(|it| self.add_named(it, base_dir, warn)),
            Value::Array(list) => list.iter().for_each(|it| self.add_named(it, base_dir, warn)),
            Value::String(text) if !text.is_empty() && base_dir.join(text).exists() => {
                let parts = Path::new(text).components().filter(|it| *it != Component::CurDir);
                let is_within = parts.clone().all(|it| matches!(it, Component::Normal(_)));
                if is_within && base_dir.join(text).is_file() {
                    self.files.entry(parts.collect()).or_insert(base_dir.join(text));
                } else {
                    warn(format!(
                        "`model.args` names {text}, which is not copied; if the model reads it, \
                         it must be there, and a relative path starts in the export's `code`"
                    ));
                }
            }
            _ => {}
        }
    }
}

/// A module's file, or all of a package's, each with its path from the root that has it.
fn files_of(module: &str, roots: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
    let within = |root: &PathBuf| {
        let file = PathBuf::from(format!("{module}.py"));
        let is_file = root.join(&file).is_file() && !root.join(module).join("__init__.py").exists();
        let names = if is_file { vec![file] } else { sources_in(root, Path::new(module)) };
        Vec::from_iter(names.into_iter().map(|name| (name.clone(), root.join(name))))
    };
    roots.iter().map(within).find(|files| !files.is_empty()).unwrap_or_default()
}

/// Links to folders are not followed, nor are folders that no import could name.
fn sources_in(root: &Path, folder: &Path) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
        let name = folder.join(entry.file_name());
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            if entry.file_name().to_str().is_some_and(is_identifier) {
                sources.extend(sources_in(root, &name));
            }
        } else if name.extension().is_some_and(|it| it == "py") && entry.path().is_file() {
            sources.push(name);
        }
    }
    sources
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_')
}

/// The top-level modules of a source's `import` statements, wherever those stand. One too many,
/// from a string, only costs a file.
fn imports(source: &str) -> Vec<String> {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace("\\\n", " ");
    let lines = source.lines().filter_map(|line| line.split('#').next());
    let modules =
        lines.flat_map(|line| line.split([';', ':'])).flat_map(|statement| {
            match statement.trim().split_once(char::is_whitespace) {
                Some(("import", names)) => names.split(',').collect(),
                Some(("from", rest)) if rest.contains("import") => vec![rest],
                _ => Vec::new(),
            }
        });
    let tops = modules.filter_map(|module| module.split_whitespace().next()?.split('.').next());
    tops.filter(|top| is_identifier(top)).map(String::from).collect()
}

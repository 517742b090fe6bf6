//! Files of the run's folder, sent through the tracking server.

use std::fs::{self, File};
use std::path::Path;

use orchestrator_plugin_base::{Context, Result, without_secrets};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::server::Server;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// The kinds of file that may repeat the experiment's text.
const TEXT: [&str; 8] = ["toml", "json", "jsonl", "log", "patch", "txt", "csv", "html"];

/// An entry's place on the server.
pub struct Artifacts<'a> {
    server: &'a Server,
    root: &'a str,
}

impl<'a> Artifacts<'a> {
    pub fn at(server: &'a Server, artifact_uri: &'a str) -> Result<Self> {
        let root = root(artifact_uri).context(
            "the experiment keeps them where the server doesn't take uploads; start it with \
             `--serve-artifacts` and name a new experiment, or set `artifacts = []`",
        )?;
        Ok(Self { server, root })
    }

    /// A file, or all the files of a folder.
    pub fn send(&self, run_dir: &Path, name: &Path) -> Result<()> {
        let (path, shown) = (run_dir.join(name), || name.display().to_string());
        if path.is_dir() {
            for entry in fs::read_dir(&path).with_context(shown)?.flatten() {
                let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
                if !is_hidden && entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                    self.send(run_dir, &name.join(entry.file_name()))?;
                }
            }
            return Ok(());
        }
        let encoded = percent_encode(name.as_os_str().as_encoded_bytes(), ESCAPED);
        let target = format!("{}/{encoded}", self.root);
        let text = || fs::read(&path).map(|it| without_secrets(&String::from_utf8_lossy(&it)));
        match name.extension().is_some_and(|own| TEXT.iter().any(|each| own == *each)) {
            true => self.server.upload(&target, text),
            false => self.server.upload(&target, || File::open(&path)),
        }
        .with_context(shown)
    }
}

/// Only the path counts: the login goes to the tracking server and to no other host.
fn root(uri: &str) -> Option<&str> {
    let path = match uri.strip_prefix("mlflow-artifacts:") {
        Some(rest) => rest.strip_prefix("//").map_or(Some(rest), |it| it.get(it.find('/')?..))?,
        None => uri.split_once("/api/2.0/mlflow-artifacts/artifacts/")?.1,
    };
    Some(path.trim_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::root;

    #[test]
    fn only_a_location_that_the_server_serves_has_a_root() {
        for served in [
            "mlflow-artifacts:/1/a/artifacts",
            "mlflow-artifacts://localhost:5000/1/a/artifacts",
            "http://localhost/api/2.0/mlflow-artifacts/artifacts/1/a/artifacts",
        ] {
            assert_eq!(root(served), Some("1/a/artifacts"));
        }
        assert_eq!([root("s3://bucket/1/a/artifacts"), root("/srv/1/a/artifacts")], [None, None]);
    }
}

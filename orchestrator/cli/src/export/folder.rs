//! The folder being exported. It is drafted under a hidden name, and replaces nothing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use orchestrator_store::files::naming;
use tempfile::TempDir;

pub struct Folder {
    output: PathBuf,
    /// Holds the draft, which unlike it has the usual permissions.
    scratch: TempDir,
    files: Vec<PathBuf>,
}

impl Folder {
    pub fn begin(output: &Path) -> io::Result<Self> {
        let output = path::absolute(output)?;
        let refuse = |why: String| {
            let shown = output.display();
            Err(io::Error::other(format!("--output {shown} {why}; name a new or empty folder")))
        };
        let place = match fs::read_dir(&output).map(|mut entries| entries.next()) {
            Ok(None) => &output,
            Ok(Some(entry)) => return refuse(format!("already holds {:?}", entry?.file_name())),
            Err(_) if output.symlink_metadata().is_ok() && !output.is_dir() => {
                return refuse("is there, and is not a folder".into());
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(naming(&output)(error));
            }
            Err(_) => output.parent().unwrap_or(&output),
        };
        let scratch = fs::create_dir_all(place)
            .and_then(|()| tempfile::Builder::new().prefix(".export-").tempdir_in(place))
            .map_err(naming(place))?;
        Ok(Self { output, scratch, files: Vec::new() })
    }

    fn draft(&self) -> PathBuf {
        self.scratch.path().join("draft")
    }

    pub fn add(
        &mut self,
        name: impl AsRef<Path>,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.draft().join(&name);
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = File::create_new(&path)?;
            fill(&mut file)?;
            file.sync_data()
        };
        write().map_err(naming(&self.output.join(&name)))?;
        self.files.push(name.as_ref().to_owned());
        Ok(())
    }

    pub fn add_text(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.add(name, |file| file.write_all(text.as_bytes()))
    }

    pub fn add_copy(&mut self, name: impl AsRef<Path>, original: &Path) -> io::Result<()> {
        let mut original = File::open(original).map_err(naming(original))?;
        self.add(name, |file| io::copy(&mut original, file).map(drop))
    }

    /// Gives the files' names. An empty folder stays where it is: it may be a mount or a link.
    pub fn finish(mut self) -> io::Result<Vec<PathBuf>> {
        if self.scratch.path().parent() == Some(&self.output) {
            for entry in fs::read_dir(self.draft())?.collect::<io::Result<Vec<_>>>()? {
                let path = self.output.join(entry.file_name());
                match path.symlink_metadata() {
                    Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
                    Err(_) => fs::rename(entry.path(), &path),
                }
                .map_err(naming(&path))?;
            }
        } else {
            fs::rename(self.draft(), &self.output).map_err(naming(&self.output))?;
        }
        self.files.sort();
        Ok(self.files)
    }
}

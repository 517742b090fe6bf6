//! Asking git for the commit of an experiment's repository, and for what differs from it.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use orchestrator_store::provenance::Git;
use orchestrator_vocabulary::secrets::without_secrets;

const MOST_PATCH_BYTES: usize = 1 << 20;
/// Small changes may come after some that are too large for the patch.
const MOST_BYTES_READ: usize = 16 * MOST_PATCH_BYTES;
const TIME_LIMIT: Duration = Duration::from_secs(3);
const HEADER: &str = "diff --git ";

/// With the text of the patch. `None` without a repository, a commit or git.
pub fn describe(folder: &Path) -> Option<(Git, String)> {
    let head = String::from_utf8(git(folder, &["rev-parse", "--show-toplevel", "HEAD"])?).ok()?;
    let (repository, commit) = head.trim_end().rsplit_once('\n')?;
    // Unlike `git diff`, it leaves the index alone and ignores the user's taste in diffs.
    let diff = git(repository.as_ref(), &["diff-index", "--patch", commit, "--"]);
    let diff = diff.as_deref().map(String::from_utf8_lossy);
    let patch = diff.as_ref().map(|diff| patch_of(diff)).unwrap_or_default();
    let git = Git {
        repository: repository.into(),
        commit: commit.into(),
        // Without an answer, nothing says that it is clean.
        dirty: diff.as_ref().is_none_or(|diff| !diff.is_empty()),
        patch: None,
        patch_is_partial: diff.is_none_or(|diff| diff != patch),
    };
    Some((git, patch))
}

/// What it prints, unless it fails, takes too long or prints too much.
fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let mut command = Command::new("git");
    // A larger file counts as binary, so that no time is spent on the lines of changed data.
    let threshold = format!("core.bigFileThreshold={MOST_PATCH_BYTES}");
    command.args(["-c", &threshold, "-c", "core.fsmonitor=false"]).args(arguments);
    // In a git hook, these name the hook's repository.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    command.env("GIT_NO_LAZY_FETCH", "1").current_dir(folder).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let (output, (sender, receiver)) = (child.stdout.take(), mpsc::channel());
    thread::spawn(move || {
        let mut bytes = Vec::new();
        output?.take(MOST_BYTES_READ as u64).read_to_end(&mut bytes).ok()?;
        sender.send(bytes).ok()
    });
    let bytes = receiver.recv_timeout(TIME_LIMIT).ok().filter(|it| it.len() < MOST_BYTES_READ);
    if bytes.is_none() {
        orchestrator_os::kill_group(child.id());
    }
    child.wait().ok().filter(|status| status.success()).and(bytes)
}

/// Takes each file's changes whole or not at all, so that the patch still applies.
fn patch_of(diff: &str) -> String {
    let later = diff.match_indices(&format!("\n{HEADER}")).map(|(at, _)| at + 1).collect();
    let bounds = [vec![0], later, vec![diff.len()]].concat();
    let mut patch = String::new();
    for file in bounds.windows(2).map(|ends| &diff[ends[0]..ends[1]]) {
        let is_text =
            !file.contains("\nBinary files ") && !file.contains(char::REPLACEMENT_CHARACTER);
        // Only an added line can change without the patch failing.
        let may_stay = |line: &str| line.starts_with('+') || without_secrets(line) == line;
        if is_text && !file.lines().next().is_some_and(sets_variables) && file.lines().all(may_stay)
        {
            let file = without_secrets(file);
            if patch.len() + file.len() <= MOST_PATCH_BYTES {
                patch += &file;
            }
        }
    }
    patch
}

/// Whether a header names a file of environment variables or of logins.
fn sets_variables(header: &str) -> bool {
    let name = header.trim_end_matches('"').rsplit('/').next().unwrap_or_default();
    name.starts_with(".env") || name.ends_with(".env") || name == ".netrc"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_has_the_whole_text_files_that_fit_and_no_variables() {
        let file = |name: &str, body: &str| format!("{HEADER}a/{name} b/{name}\n{body}\n");
        let half = format!("+{}", "x".repeat(MOST_PATCH_BYTES / 2));
        let files = [
            file(".env.local", "+A=1"),
            file("first.csv", &half),
            file("net.pt", "Binary files a/net.pt and b/net.pt differ"),
            file("second.csv", &half),
            file("db.py", " DB = 'postgres://ada:pw@host'\n+A = 1"),
            file("sub/prod.env", "+A=1"),
            file("train.py", "+diff --git a/.env b/.env"),
        ];
        assert!(patch_of(&files.concat()) == files[1].clone() + &files[6]);
    }
}

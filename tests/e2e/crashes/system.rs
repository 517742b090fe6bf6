//! A disk that is really full, which takes root to arrange.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::rig::*;

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let arguments = ["-t", "tmpfs", "-o", "size=1m", "tmpfs"];
        assert!(Command::new("mount").args(arguments).arg(&path).status().unwrap().success());
        Self(path)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "make test-system"]
fn a_full_disk_costs_neither_the_last_checkpoint_nor_a_line_of_the_log() {
    let rig = Rig::new(2);
    let _disk = SmallDisk::mount(rig.path("run"));
    let running = rig.begin_until_held(&[in_step("hold", 8, 0)], &["checkpoint.keep=1"]);
    fs::write(rig.path("run/filler"), vec![1; 2 << 20]).unwrap_err();
    rig.release();
    let finished = running.finish();
    assert_eq!(rig.failure(&finished, "error")["saved_step"], 6);
    assert_says(
        finished.message(),
        &[rig.path("run").to_str().unwrap(), "No space left on device"],
    );
    assert_says(&finished.stderr, &["the last save failed"]);
    fs::remove_file(rig.path("run/filler")).unwrap();
    rig.finish_as_if_unbroken();
}

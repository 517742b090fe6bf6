//! What a person sees on standard error, in a pipe and on a terminal.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use nix::pty::{Winsize, openpty};
use orchestrator_tests::{Lab, Running, Signal, send};

fn digits() -> String {
    Lab::example("digits/experiment.toml")
}

#[test]
fn a_pipe_gets_one_plain_line_an_epoch_and_a_summary() {
    let run =
        Lab::new().run(&["run", &digits(), "--processes=2", "--set=training.epochs=2"]).completed();
    assert!(!run.stderr.contains(['\x1b', '\r']), "{}", run.stderr);
    let epochs: Vec<_> = run.stderr.lines().filter(|line| line.contains("| train loss")).collect();
    assert_eq!(epochs.len(), 2, "{}", run.stderr);
    // 1,293 samples in batches of 64.
    assert!(
        epochs[1].starts_with("epoch 2   step 42 ") && epochs[1].contains("| valid loss"),
        "{}",
        epochs[1]
    );
    let tested = format!("accuracy {:.4}", run.metric("test", "accuracy"));
    assert!(
        run.stderr.lines().any(|line| line.starts_with("  test") && line.contains(&tested)),
        "{}",
        run.stderr
    );
}

#[test]
fn quiet_and_rust_log_set_how_much_is_said() {
    let lab = Lab::new();
    let said = |flag: &str, level: &str| {
        let mut command =
            lab.command(&["run", &digits(), "--quick", "--set=training.log_every=1", flag]);
        command.env("RUST_LOG", level);
        Running::start(command).finish().completed().stderr
    };
    assert_eq!(said("--quiet", "info"), "");
    assert_eq!(said("--processes=1", "warn"), "");
    assert!(said("--processes=1", "debug").contains("epoch 1   step 1 "));
}

/// All that the command draws until it ends. It is interrupted once `enough` holds of that.
fn on_a_terminal(arguments: &[&str], no_color: &str, enough: impl Fn(&str) -> bool) -> String {
    let lab = Lab::new();
    let terminal =
        openpty(&Winsize { ws_row: 24, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut command = lab.command(arguments);
    command
        .env("TERM", "xterm")
        .env("NO_COLOR", no_color)
        .stdout(Stdio::null())
        .stderr(terminal.slave);
    let mut child = command.spawn().unwrap();
    drop(command);
    let (mut screen, mut drawn, mut piece, mut is_stopping) =
        (File::from(terminal.master), Vec::new(), [0; 4096], false);
    // Reading fails once nothing holds the other end. Another test's child may have inherited it,
    // so the last line of a stop or a refusal ends the reading too.
    while let Ok(length @ 1..) = screen.read(&mut piece) {
        drawn.extend(&piece[..length]);
        let text = String::from_utf8_lossy(&drawn);
        if text.contains("resume:") || text.contains("╰") {
            break;
        }
        if !is_stopping && enough(&text) {
            is_stopping = true;
            send(child.id(), Signal::SIGTERM);
        }
    }
    child.wait().unwrap();
    String::from_utf8_lossy(&drawn).into_owned()
}

#[test]
fn a_terminal_gets_one_bar_for_the_whole_run() {
    let long = [
        "--processes=2",
        "--set=training.epochs=1000",
        "--set=handlers.early_stopping.patience=1000",
    ];
    let is_whole = |frame: &str| {
        ["░", "epoch ", "/21000", "samples/s", " left", "loss ", "valid loss"]
            .iter()
            .all(|part| frame.contains(part))
    };
    let drawn = on_a_terminal(&[&["run", &digits()], &long[..]].concat(), "", |text| {
        text.split(['\r', '\n']).any(is_whole)
    });
    assert!(drawn.split(['\r', '\n']).any(is_whole), "{drawn}");
    // A second bar would make the cursor go up a line to redraw the first.
    assert!(!drawn.contains("\x1b[1A"), "{drawn}");
    // Each phase counts its own samples, of all ranks together.
    for counter in drawn
        .split([' ', '\r'])
        .collect::<Vec<_>>()
        .windows(3)
        .filter(|words| words[1].contains('/') && words[1] != "samples/s" && words[2] == "·")
    {
        let total = counter[1].split_once('/').unwrap().1;
        assert!(
            matches!((counter[0], total), ("train", "1293") | ("valid", "144") | ("step", "21000")),
            "{counter:?}"
        );
    }
}

#[test]
fn no_color_is_honoured() {
    let lab = Lab::new();
    let file = lab.write("bad.toml", "sed = 1\n");
    let drawn = |no_color| on_a_terminal(&["check", file.to_str().unwrap()], no_color, |_| false);
    assert!(drawn("").contains('\x1b'));
    let plain = drawn("1");
    assert!(plain.contains("did you mean `seed`") && !plain.contains('\x1b'), "{plain}");
}

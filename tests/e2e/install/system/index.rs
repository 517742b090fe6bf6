//! A package index on loopback, with tiny wheels, that can stop in the middle of PyTorch's.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use orchestrator_tests::{Lab, repository, wait_for};

use crate::install::succeed;

pub const TORCH: &str = "torch-2.15.0-py3-none-any.whl";

#[derive(Default)]
pub struct State {
    pub stalls_next: bool,
    pub stalled: Vec<TcpStream>,
    /// How often all of PyTorch's wheel was sent.
    pub sent: u32,
}

pub struct Index {
    pub url: String,
    pub folder: PathBuf,
    pub state: Arc<Mutex<State>>,
}

impl Index {
    pub fn start(lab: &Lab) -> Self {
        let folder = lab.path("wheels");
        fs::create_dir(&folder).unwrap();
        let script = repository().join("tests/e2e/install/system/make_wheels.py");
        succeed(lab.program("python3").arg(script).arg(&folder));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let (served, shared) = (folder.clone(), state.clone());
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| drop(answer(stream, &served, &shared)))
        });
        Self { url, folder, state }
    }

    /// Returns once the download that `start` begins is half done, which it stays.
    pub fn stalling<T>(&self, start: impl FnOnce() -> T) -> T {
        self.state.lock().unwrap().stalls_next = true;
        let started = start();
        wait_for("a download", || (!self.state.lock().unwrap().stalls_next).then_some(()));
        started
    }

    pub fn sent(&self) -> u32 {
        self.state.lock().unwrap().sent
    }
}

fn answer(mut stream: TcpStream, folder: &Path, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request = String::from_iter(lines.take_while(|line| !line.is_empty()));
    let name = request.split(' ').nth(1).unwrap_or_default().trim_start_matches('/');
    let (kind, body) = if name.is_empty() {
        let names = fs::read_dir(folder)?.flatten().map(|entry| entry.file_name());
        let links = names.map(|name| format!("<a href=\"{0}\">{0}</a>", name.display()));
        ("text/html", format!("<!DOCTYPE html>{}", String::from_iter(links)).into_bytes())
    } else {
        ("application/zip", fs::read(folder.join(name))?)
    };
    let head =
        format!("Content-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n")?;
    let mut state = state.lock().unwrap();
    if name == TORCH && std::mem::take(&mut state.stalls_next) {
        stream.write_all(&body[..body.len() / 2])?;
        state.stalled.push(stream);
        return Ok(());
    }
    state.sent += u32::from(name == TORCH);
    stream.write_all(&body)
}

//! `Event` messages in TFRecord frames. Each start of the run has a file of its own, which tells
//! TensorBoard to forget the steps that are about to be redone.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use crate::protobuf::{Message, split_varint};

/// The fields of `Event`.
const WALL_TIME: u64 = 1;
const STEP: u64 = 2;
const FILE_VERSION: u64 = 3;
const SUMMARY: u64 = 5;
const SESSION_LOG: u64 = 7;

pub struct EventFile {
    file: File,
    first_step: u64,
    /// What earlier files hold for that step. It isn't forgotten, though some may be redone: a
    /// validation, or the test.
    known: HashSet<Vec<u8>>,
}

impl EventFile {
    /// For a run that has completed `step` steps.
    pub fn continuing(folder: &Path, step: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // Readers take files in the order of their names, which a clock might upset.
        let path = |number: u32| folder.join(format!("events.out.tfevents.{number:06}"));
        let (mut number, mut known) = (0, HashSet::new());
        while path(number).exists() {
            recall(&path(number), step, &mut known)?;
            number += 1;
        }
        let mut file = File::create_new(path(number))?;
        let version = Message::default().bytes(FILE_VERSION, "brain.Event:2");
        file.write_all(&[frame(0, &version), frame(step + 1, &session_start())].concat())?;
        Ok(Self { file, first_step: step, known })
    }

    /// `values` are `Summary.Value` messages.
    pub fn write(&mut self, step: u64, values: &[Message]) -> io::Result<()> {
        let summary = |value| Message::default().bytes(SUMMARY, Message::default().bytes(1, value));
        let is_new =
            |content: &Message| step != self.first_step || !self.known.contains(&content.0);
        let frames = values.iter().map(summary).filter(is_new).map(|content| frame(step, &content));
        self.file.write_all(&Vec::from_iter(frames).concat())
    }
}

/// It discards whatever came before it with its step or a later one.
fn session_start() -> Message {
    const START: u64 = 1;
    Message::default().bytes(SESSION_LOG, Message::default().integer(1, START))
}

fn frame(step: u64, content: &Message) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let event = Message::default().double(WALL_TIME, now).integer(STEP, step).raw(&content.0).0;
    let length = (event.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &event, &checksum(&event)].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Brings `known` up to what a reader holds for `step` once it has read this file.
fn recall(path: &Path, step: u64, known: &mut HashSet<Vec<u8>>) -> io::Result<()> {
    /// The time with its key, and the step's key.
    const BEFORE_STEP: usize = 10;
    let (mut file, start) = (BufReader::new(File::open(path)?), session_start());
    while let Some(event) = next_event(&mut file) {
        match event.get(BEFORE_STEP..).and_then(split_varint) {
            Some((from, content)) if from <= step && content == start.0 => known.clear(),
            Some((own, content)) if own == step => drop(known.insert(content.to_vec())),
            _ => {}
        }
    }
    Ok(())
}

/// `None` at the end, and at a frame that a crash has torn.
fn next_event(file: &mut impl Read) -> Option<Vec<u8>> {
    let mut checked = |length: u64| {
        let (mut bytes, mut sum) = (Vec::new(), [0; 4]);
        file.by_ref().take(length).read_to_end(&mut bytes).ok()?;
        file.read_exact(&mut sum).ok()?;
        (checksum(&bytes) == sum).then_some(bytes)
    };
    let length = u64::from_le_bytes(checked(8)?.try_into().ok()?);
    checked(length)
}

//! `Event` messages in TFRecord frames. Each start of the run has a file of its own, which tells
//! TensorBoard to forget the steps that are about to be redone.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use prost::Message;

use crate::protobuf::{Event, SessionLog, Summary, SummaryValue};

/// It discards whatever came before it with its step or a later one.
const SESSION_START: SessionLog = SessionLog { status: 1 };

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
        let version = Event { file_version: Some("brain.Event:2".into()), ..Event::default() };
        let start = Event { session_log: Some(SESSION_START), ..Event::default() };
        file.write_all(&[frame(0, version), frame(step + 1, start)].concat())?;
        Ok(Self { file, first_step: step, known })
    }

    pub fn write(&mut self, step: u64, values: Vec<SummaryValue>) -> io::Result<()> {
        let is_new = |summary: &Summary| {
            step != self.first_step || !self.known.contains(&summary.encode_to_vec())
        };
        let summaries = values.into_iter().map(|value| Summary { value: vec![value] });
        let event = |summary| Event { summary: Some(summary), ..Event::default() };
        let frames = summaries.filter(is_new).map(|summary| frame(step, event(summary)));
        self.file.write_all(&Vec::from_iter(frames).concat())
    }
}

fn frame(step: u64, event: Event) -> Vec<u8> {
    let wall_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let event = Event { wall_time, step, ..event }.encode_to_vec();
    let length = (event.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &event, &checksum(&event)].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Brings `known` up to what a reader holds for `step` once it has read this file.
fn recall(path: &Path, step: u64, known: &mut HashSet<Vec<u8>>) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    while let Some(event) = next_event(&mut file) {
        if event.session_log.is_some() && event.step <= step {
            known.clear();
        } else if event.step == step {
            known.extend(event.summary.map(|summary| summary.encode_to_vec()));
        }
    }
    Ok(())
}

/// `None` at the end, and at a frame that a crash has torn.
fn next_event(file: &mut impl Read) -> Option<Event> {
    let mut checked = |length: u64| {
        let (mut bytes, mut sum) = (Vec::new(), [0; 4]);
        file.by_ref().take(length).read_to_end(&mut bytes).ok()?;
        file.read_exact(&mut sum).ok()?;
        (checksum(&bytes) == sum).then_some(bytes)
    };
    let length = u64::from_le_bytes(checked(8)?.try_into().ok()?);
    Event::decode(&*checked(length)?).ok()
}

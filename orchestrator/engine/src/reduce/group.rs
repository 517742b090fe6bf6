//! The ranks as a group, with one way to agree on anything: each gives a note, and all get all.
//!
//! Notes ride at the end of a sum, each rank's in a place of its own where the others put zeros,
//! and three bytes to a float, which holds them exactly. So they cost no collective beside the
//! gradients'.

use std::cell::Cell;
use std::time::Duration;

use orchestrator_core::board::Activity;
use orchestrator_core::message::Cause;
use orchestrator_torch_ext::{ProcessGroup, Rendezvous};
use orchestrator_vocabulary::FailureKind;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Device, Kind, Tensor};

use crate::process::Worker;
use crate::stop::{Result, Stop};

/// Fixed, since a sum's rounding depends on the length of what is summed. A longer note is
/// broadcast.
const NOTE_FLOATS: usize = 512;
/// The note's length, in two, and whether its rank was asked to stop.
const HEAD_FLOATS: usize = 3;
const NOTE_BYTES: usize = (NOTE_FLOATS - HEAD_FLOATS) * 3;
/// Stalls are the supervisor's to notice, since only it can tell whom to blame.
const NEVER: Duration = Duration::from_secs(20 * 24 * 3600);

pub struct Group {
    worker: &'static Worker,
    /// `None` for a single rank.
    backend: Option<ProcessGroup>,
    interrupt_is_agreed: Cell<bool>,
}

impl Group {
    pub fn join(worker: &'static Worker) -> Result<Self> {
        let listener =
            worker.assignment.inherited.listener.map(orchestrator_os::adopt_fd).transpose()?;
        let mut group = Self { worker, backend: None, interrupt_is_agreed: Cell::new(false) };
        if worker.world_size > 1 {
            let host = std::env::var("MASTER_ADDR").unwrap_or_default();
            let port = std::env::var("MASTER_PORT")
                .ok()
                .and_then(|port| port.parse().ok())
                .unwrap_or_default();
            let (rank, world_size) = (worker.rank, worker.world_size);
            let rendezvous = Rendezvous {
                host: &host,
                port,
                listener,
                rank,
                world_size,
                address: &host,
                timeout: NEVER,
            };
            group.backend = Some(group.wait(|| ProcessGroup::gloo(rendezvous))?);
        }
        Ok(group)
    }

    pub fn rank(&self) -> u32 {
        self.worker.rank
    }

    pub fn is_alone(&self) -> bool {
        self.backend.is_none()
    }

    /// Whether a signal reached any rank, as all ranks know it: they all stop at the same place.
    pub fn is_interrupted(&self) -> bool {
        if self.is_alone() { self.worker.is_interrupted() } else { self.interrupt_is_agreed.get() }
    }

    /// The room that notes take at the end of a sum.
    pub fn note_floats(&self) -> i64 {
        NOTE_FLOATS as i64 * i64::from(self.worker.world_size)
    }

    /// Gives every rank's note, in rank order.
    pub fn exchange<T: Serialize + DeserializeOwned>(&self, note: T) -> Result<Vec<T>> {
        match self.is_alone() {
            true => Ok(vec![note]),
            false => self.sum_and_exchange(
                &Tensor::f_empty([self.note_floats()], (Kind::Float, Device::Cpu))?,
                &note,
            ),
        }
    }

    /// Sums `flat` over the ranks, all but its last [`note_floats`](Self::note_floats).
    pub fn sum_and_exchange<T: Serialize + DeserializeOwned>(
        &self,
        flat: &Tensor,
        note: &T,
    ) -> Result<Vec<T>> {
        let bytes = postcard::to_stdvec(note)?;
        let mut floats = vec![0f32; self.note_floats() as usize];
        let (head, body) = floats[self.worker.rank as usize * NOTE_FLOATS..][..NOTE_FLOATS]
            .split_at_mut(HEAD_FLOATS);
        head.copy_from_slice(
            &[bytes.len() & 0xFF_FFFF, bytes.len() >> 24, self.worker.is_interrupted().into()]
                .map(|word| word as f32),
        );
        if bytes.len() <= NOTE_BYTES {
            for (float, three) in body.iter_mut().zip(bytes.chunks(3)) {
                *float = three.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte)) as f32;
            }
        }
        let mut notes = flat.f_narrow(0, -self.note_floats(), self.note_floats())?;
        notes.f_copy_(&Tensor::f_from_slice(&floats)?)?;
        self.collective(|backend| backend.all_reduce_sum(flat))?;
        notes.f_to_kind(Kind::Float)?.f_copy_data(&mut floats, self.note_floats() as usize)?;

        let read = |(rank, floats): (u32, &[f32])| {
            let length = floats[0] as usize | (floats[1] as usize) << 24;
            self.interrupt_is_agreed.set(self.interrupt_is_agreed.get() || floats[2] != 0.0);
            let bytes = match length <= NOTE_BYTES {
                true => floats[HEAD_FLOATS..]
                    .iter()
                    .flat_map(|float| (*float as u32).to_le_bytes().into_iter().take(3))
                    .take(length)
                    .collect(),
                false => self.long_note(rank, length, &bytes)?,
            };
            Ok(postcard::from_bytes(&bytes)?)
        };
        (0..).zip(floats.chunks(NOTE_FLOATS)).map(read).collect()
    }

    fn long_note(&self, rank: u32, length: usize, own: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = if rank == self.worker.rank { own.to_vec() } else { vec![0; length] };
        let tensor = Tensor::f_from_slice(&bytes)?;
        self.collective(|backend| backend.broadcast(&tensor, rank))?;
        tensor.f_copy_data(&mut bytes, length)?;
        Ok(bytes)
    }

    /// Gives every rank the values that rank 0 has.
    pub fn spread<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        for tensor in tensors.into_iter().filter(|tensor| !self.is_alone() && tensor.numel() > 0) {
            let dense = tensor.detach().f_contiguous()?;
            let bytes = dense.f_view([-1])?.f_view_dtype(Kind::Uint8)?;
            self.collective(|backend| backend.broadcast(&bytes, 0))?;
            tensor.detach().f_copy_(&dense)?;
        }
        Ok(())
    }

    fn collective(
        &self,
        call: impl FnOnce(&ProcessGroup) -> orchestrator_torch_ext::Result<()>,
    ) -> Result<()> {
        self.backend.as_ref().map_or(Ok(()), |backend| self.wait(|| call(backend)))
    }

    fn wait<R>(&self, call: impl FnOnce() -> orchestrator_torch_ext::Result<R>) -> Result<R> {
        self.worker.vault.park_if_frozen();
        self.worker.slot().during(Activity::Waiting, call).map_err(|error| {
            Stop::from(Cause {
                is_echo: true,
                ..Cause::new(FailureKind::Error, format!("lost touch with another rank: {error}"))
            })
        })
    }
}

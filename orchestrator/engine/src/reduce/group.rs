//! The ranks as a group, with one way to agree on anything: each gives a note, and all get all.
//!
//! Notes ride at the end of a sum, each rank's in a place of its own where the others put zeros,
//! and three bytes to a float, which holds them exactly. So they cost no collective beside the
//! gradients'.

use std::cell::Cell;

use orchestrator_protocol::message::Cause;
use orchestrator_protocol::status::Activity;
use orchestrator_torch_ext::{Collectives, Error, ProcessGroup, SharedGroup, with_bytes_mut};
use orchestrator_vocabulary::FailureKind;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Device, Kind, Tensor};

use super::meeting;
use crate::gpus;
use crate::process::Worker;
use crate::stop::{Result, Stop};

/// Fixed, since a sum's rounding depends on the length of what is summed. A longer note is
/// broadcast.
const NOTE_FLOATS: usize = 512;
/// The note's length, in two, and whether its rank was asked to stop.
const HEAD_FLOATS: usize = 3;
const NOTE_BYTES: usize = (NOTE_FLOATS - HEAD_FLOATS) * 3;

pub struct Group {
    worker: &'static Worker,
    /// For CPU tensors, where all ranks have the same supervisor.
    memory: Option<SharedGroup>,
    /// For CPU tensors otherwise.
    gloo: Option<ProcessGroup>,
    /// For tensors on the first GPU.
    gpu: Option<ProcessGroup>,
    interrupt_is_agreed: Cell<bool>,
}

impl Group {
    pub fn join(worker: &'static Worker) -> Result<Self> {
        let (assignment, has_peers) = (&worker.assignment, worker.world_size > 1);
        let mut group = Self {
            worker,
            memory: None,
            gloo: None,
            gpu: None,
            interrupt_is_agreed: Cell::new(false),
        };
        if let Some(file) = &worker.exchange {
            group.memory =
                Some(group.meet(|| SharedGroup::join(file, worker.rank, worker.world_size))?);
        }
        let needs_gloo = has_peers && group.memory.is_none();
        let gpu = gpus::first(worker).filter(|_| has_peers || assignment.placement.nccl);
        if needs_gloo || gpu.is_some() {
            let open =
                || meeting::open_store(worker).map_err(|error| Error::new(error.to_string()));
            let mut store = group.meet(open)?;
            if needs_gloo {
                group.gloo = Some(group.meet(|| ProcessGroup::gloo(&mut store))?);
            }
            if let Some(gpu) = gpu {
                let joined = group.meet(|| match assignment.placement.nccl {
                    true => ProcessGroup::nccl(&mut store, gpu),
                    false => ProcessGroup::gloo(&mut store),
                })?;
                let _ = gpus::COLLECTIVES.set(joined.aborter());
                group.gpu = Some(joined);
            }
        }
        Ok(group)
    }

    pub fn device(&self) -> Device {
        gpus::device(self.worker)
    }

    /// The backend that can sum gradients while backward goes on, and the size of its buckets.
    /// Through shared memory, the ranks' own cores do the summing, so nothing is gained by it.
    pub fn overlapping(&self) -> Option<(&ProcessGroup, usize)> {
        let bytes = self.worker.experiment.launch.bucket_mb * f64::from(1 << 20);
        Some((self.gpu.as_ref().or(self.gloo.as_ref())?, bytes as usize))
    }

    pub fn rank(&self) -> u32 {
        self.worker.rank
    }

    pub fn is_alone(&self) -> bool {
        self.worker.world_size == 1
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
        if self.is_alone() { Ok(vec![note]) } else { self.exchange_borrowed(&note) }
    }

    pub fn exchange_borrowed<T: Serialize + DeserializeOwned>(&self, note: &T) -> Result<Vec<T>> {
        self.sum_and_exchange(
            &Tensor::f_empty([self.note_floats()], (Kind::Float, Device::Cpu))?,
            note,
        )
    }

    /// Sums `flat`, which is on the CPU, over the ranks: all but its last
    /// [`note_floats`](Self::note_floats).
    pub fn sum_and_exchange<T: Serialize + DeserializeOwned>(
        &self,
        flat: &Tensor,
        note: &T,
    ) -> Result<Vec<T>> {
        let bytes = postcard::to_stdvec(note)?;
        if self.is_alone() {
            return Ok(vec![postcard::from_bytes(&bytes)?]);
        }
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
        swap_tail(flat, &mut floats)?;
        self.wait(|| self.on_host().all_reduce_sum(flat))?;
        swap_tail(flat, &mut floats)?;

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
        self.wait(|| self.on_host().broadcast(&tensor, rank))?;
        tensor.f_copy_data(&mut bytes, length)?;
        Ok(bytes)
    }

    /// Gives every rank the values that rank 0 has.
    pub fn spread<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        for tensor in tensors.into_iter().filter(|tensor| !self.is_alone() && tensor.numel() > 0) {
            let (backend, device): (&dyn Collectives, _) = match &self.gpu {
                Some(gpu) if tensor.device().is_cuda() => (gpu, self.device()),
                _ => (self.on_host(), Device::Cpu),
            };
            let dense = tensor.detach().f_to_device(device)?.f_contiguous()?;
            let bytes = dense.f_view([-1])?.f_view_dtype(Kind::Uint8)?;
            self.wait(|| backend.broadcast(&bytes, 0))?;
            tensor.detach().f_copy_(&dense)?;
        }
        Ok(())
    }

    fn on_host(&self) -> &dyn Collectives {
        match (&self.memory, &self.gloo) {
            (Some(memory), _) => memory,
            (None, Some(gloo)) => gloo,
            (None, None) => unreachable!("a rank that is alone has nobody to ask"),
        }
    }

    /// Runs a collective, and says on the board that this rank is waiting for others.
    pub fn wait<R>(&self, call: impl FnOnce() -> orchestrator_torch_ext::Result<R>) -> Result<R> {
        self.blocked(call, "lost touch with another rank")
    }

    fn meet<R>(&self, call: impl FnOnce() -> orchestrator_torch_ext::Result<R>) -> Result<R> {
        self.blocked(call, "can't join the other ranks")
    }

    fn blocked<R>(
        &self,
        call: impl FnOnce() -> orchestrator_torch_ext::Result<R>,
        meaning: &str,
    ) -> Result<R> {
        self.worker.vault.park_if_frozen();
        self.worker.slot().during(Activity::Waiting, call).map_err(|error| {
            let cause = Cause::new(FailureKind::Error, format!("{meaning}: {error}"));
            Stop::from(Cause { is_echo: true, ..cause })
        })
    }
}

/// Swaps `floats` with the last values of a Float or Double tensor.
fn swap_tail(flat: &Tensor, floats: &mut [f32]) -> Result<()> {
    let is_double = flat.kind() == Kind::Double;
    let swap = |bytes: &mut [u8]| {
        if is_double {
            let tail = bytemuck::cast_slice_mut::<u8, f64>(bytes).iter_mut().rev();
            for (value, float) in tail.zip(floats.iter_mut().rev()) {
                (*value, *float) = (f64::from(*float), *value as f32);
            }
        } else {
            let values = bytemuck::cast_slice_mut::<u8, f32>(bytes);
            let start = values.len() - floats.len();
            values[start..].swap_with_slice(floats);
        }
    };
    // SAFETY: swapping uses no tensor, and no collective is at work on this one.
    #[allow(unsafe_code)]
    Ok(unsafe { with_bytes_mut(flat, swap) }?)
}

//! The one flat tensor that a step sums over the ranks: gradients, rank 0's buffers, and metadata.

use orchestrator_collectives::{Buckets, Collectives};
use orchestrator_torch_ext::foreach;
use tch::{Device, Kind, Tensor};

use super::group::Group;
use crate::parts::{Result, Trainable};

/// Places start at multiples of this many values, which keeps every view aligned.
const ALIGNMENT: usize = 16;

pub struct Packet {
    pub weightings: Vec<String>,
    /// By weighting, then by parameter, each with its parameter's strides.
    pub gradients: Vec<Vec<Tensor>>,
    /// `None` where one sum takes all.
    pub buckets: Option<Buckets>,
    /// What no bucket holds. It ends with the metadata, unless it is on a GPU.
    rest: Tensor,
    buffers: Option<BufferLane>,
}

/// Buffers of any type travel as 16-bit integers, which a float holds and adds zeros to exactly.
struct BufferLane {
    place: Tensor,
    bits: Tensor,
    /// Views of `bits`, shaped and typed as the buffers.
    typed: Vec<Tensor>,
}

fn padded(count: usize) -> i64 {
    count.next_multiple_of(ALIGNMENT) as i64
}

impl Packet {
    pub fn new(
        group: &Group,
        weightings: Vec<String>,
        Trainable { parameters, order, .. }: &Trainable,
        buffers: &[&Tensor],
        bucket_bytes: usize,
    ) -> Result<Self> {
        let device = group.device;
        let is_double = parameters.iter().any(|parameter| parameter.kind() == Kind::Double);
        let kind = if is_double { Kind::Double } else { Kind::Float };
        let bucket_floats = group
            .overlapping()
            .map_or(i64::MAX, |_| (bucket_bytes / kind.elt_size_in_bytes()) as i64);

        // Where each gradient starts and in which bucket, and where each bucket starts.
        let mut places = vec![(0, 0); weightings.len() * parameters.len()];
        let (mut end, mut bounds) = (0, Vec::<i64>::new());
        for weighting in 0..weightings.len() {
            for index in order {
                if bounds.last().is_none_or(|start| end - start >= bucket_floats.max(1)) {
                    bounds.push(end);
                }
                places[weighting * parameters.len() + index] = (end, bounds.len() - 1);
                end += padded(parameters[*index].numel());
            }
        }
        bounds.push(end);

        let buffer_floats = BufferLane::floats(buffers);
        let metadata_floats = if device == Device::Cpu { group.metadata_floats() } else { 0 };
        let flat = Tensor::f_zeros([end + buffer_floats + metadata_floats], (kind, device))?;
        let view = |(parameter, (start, _)): (&Tensor, &(i64, usize))| {
            flat.f_as_strided(parameter.size(), parameter.f_empty_like()?.stride(), *start)
        };
        let gradients = places
            .chunks(parameters.len().max(1))
            .map(|places| parameters.iter().zip(places).map(view).collect());
        let gradients: Vec<Vec<Tensor>> = gradients.collect::<Result<_, _>>()?;

        let overlapping = group.overlapping().filter(|_| device != Device::Cpu || bounds.len() > 2);
        let buckets = overlapping.map(|backend| {
            let spans = bounds.windows(2).map(|span| flat.f_slice(0, span[0], span[1], 1));
            let places: Vec<_> =
                gradients.iter().flatten().zip(places.iter().map(|place| place.1)).collect();
            let heard = if weightings.len() == 1 { &parameters[..] } else { &[] };
            Buckets::new(backend, &spans.collect::<Result<Vec<_>, _>>()?, &places, heard)
        });
        let lane = flat.f_narrow(0, end, buffer_floats)?;
        Ok(Self {
            weightings,
            gradients,
            rest: flat.f_slice(0, if buckets.is_some() { end } else { 0 }, None, 1)?,
            buckets: buckets.transpose()?,
            buffers: (buffer_floats > 0).then(|| BufferLane::new(lane, buffers)).transpose()?,
        })
    }

    /// Sums the gradients, which come in the order of their places, and rank 0's buffers. Gives
    /// every rank's metadata.
    pub fn sum<'a>(
        &mut self,
        group: &Group,
        gradients: impl Iterator<Item = Option<&'a Tensor>>,
        buffers: &[&Tensor],
        metadata: &[u8],
    ) -> Result<Vec<Vec<u8>>> {
        match &self.buckets {
            Some(buckets) => buckets.start_rest(gradients)?,
            None => self.pack(gradients)?,
        }
        match &mut self.buffers {
            Some(lane) if group.rank == 0 => {
                foreach::copy(&lane.typed, buffers)?;
                lane.place.f_copy_(&lane.bits)?;
            }
            Some(lane) => drop(lane.place.f_zero_()?),
            None => {}
        }
        self.buckets.iter().try_for_each(|buckets| group.wait(|| buckets.wait()))?;
        let Some(backend) = group.overlapping().filter(|_| group.device != Device::Cpu) else {
            return group.sum_and_gather(&self.rest, metadata);
        };
        if self.buffers.is_some() {
            group.wait(|| backend.all_reduce_sum(&self.rest))?;
        }
        // This must come last. A rank that aborted NCCL may have let the others finish with
        // garbage; it never gets here, so they never get past.
        group.all_gather(metadata)
    }

    fn pack<'a>(&self, gradients: impl Iterator<Item = Option<&'a Tensor>>) -> Result<()> {
        let (mut to, mut from, mut unused) = (Vec::new(), Vec::new(), Vec::new());
        for (place, gradient) in self.gradients.iter().flatten().zip(gradients) {
            match gradient {
                Some(gradient) => {
                    to.push(place);
                    from.push(gradient);
                }
                None => unused.push(place),
            }
        }
        foreach::copy(&to, &from)?;
        Ok(foreach::fill(&unused, 0.0)?)
    }

    pub fn unpack_buffers(&mut self, buffers: &[&Tensor]) -> Result<()> {
        if let Some(lane) = &mut self.buffers {
            lane.bits.f_copy_(&lane.place)?;
            foreach::copy(buffers, &lane.typed)?;
        }
        Ok(())
    }
}

impl BufferLane {
    fn bytes(buffer: &Tensor) -> usize {
        buffer.numel() * buffer.kind().elt_size_in_bytes()
    }

    fn floats(buffers: &[&Tensor]) -> i64 {
        buffers.iter().map(|buffer| padded(Self::bytes(buffer))).sum::<i64>() / 2
    }

    fn new(place: Tensor, buffers: &[&Tensor]) -> Result<Self> {
        let bits = Tensor::f_zeros(place.size(), (Kind::Int16, place.device()))?;
        let mut end = 0;
        let view = |buffer: &&Tensor| {
            let start = end;
            end += padded(Self::bytes(buffer));
            bits.f_view_dtype(Kind::Uint8)?
                .f_narrow(0, start, Self::bytes(buffer) as i64)?
                .f_view_dtype(buffer.kind())?
                .f_view(buffer.size().as_slice())
        };
        let typed = buffers.iter().map(view).collect::<Result<_, _>>()?;
        Ok(Self { place, bits, typed })
    }
}

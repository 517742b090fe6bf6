//! The one matrix that a step sums over the ranks. Its first row has gradients, rank 0's buffers
//! and metadata. A rank with several subtrees of shards has a row of gradients for each.

use orchestrator_collectives::Buckets;
use orchestrator_torch_ext::foreach;
use tch::{Device, Kind, Tensor};

use super::group::Group;
use crate::parts::{Gradients, Result, Trainable, kind_of_sums};

/// Places start at multiples of this many values, which keeps every view aligned.
const ALIGNMENT: usize = 16;

pub struct Packet {
    pub weightings: Vec<String>,
    /// How many it was laid out for.
    pub parameters: usize,
    /// By row; then by weighting and parameter, each with its parameter's strides.
    pub gradients: Vec<Vec<Tensor>>,
    /// `None` where one sum takes all.
    pub buckets: Option<Buckets>,
    /// A download of the sums' norms, by parameter.
    pub norms: Option<Tensor>,
    /// What no bucket holds, and then the metadata. On a GPU the buffers are the last bucket, and
    /// the metadata goes between the hosts.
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
        let (device, kind) = (group.device, kind_of_sums(parameters));
        let bucket_floats = group
            .overlapping()
            .map_or(i64::MAX, |_| (bucket_bytes / kind.elt_size_in_bytes()) as i64);
        // A sum in a given order deals each bucket out to the ranks in equal parts.
        let (rows, parts) = group.order.as_ref().map_or((1, 1), |it| (it.rows(), group.world_size));
        let closed = |end: i64| {
            let mut ends = (padded(end as usize)..).step_by(ALIGNMENT);
            ends.find(|end| end % i64::from(parts) == 0).unwrap_or(end)
        };

        // Where each gradient starts and in which bucket, and where each bucket starts.
        let mut places = vec![(0, 0); weightings.len() * parameters.len()];
        let (mut end, mut bounds) = (0, Vec::<i64>::new());
        for weighting in 0..weightings.len() {
            for index in order {
                if bounds.last().is_none_or(|start| end - start >= bucket_floats.max(1)) {
                    end = closed(end);
                    bounds.push(end);
                }
                places[weighting * parameters.len() + index] = (end, bounds.len() - 1);
                end += padded(parameters[*index].numel());
            }
        }
        end = closed(end);
        bounds.push(end);

        let buffer_floats = BufferLane::floats(buffers);
        let room = if parts > 1 { closed(buffer_floats) } else { buffer_floats };
        let length = end + room + if device == Device::Cpu { group.metadata_floats() } else { 0 };
        let all = Tensor::f_zeros([rows as i64, length], (kind, device))?;
        let strides = parameters.iter().map(|parameter| Ok(parameter.f_empty_like()?.stride()));
        let strides = strides.collect::<Result<Vec<_>>>()?;
        let views = |row: i64| {
            let pairs = places.iter().zip(parameters.iter().zip(&strides).cycle());
            let view = |((start, _), (parameter, strides)): (&(i64, _), (&Tensor, &Vec<i64>))| {
                all.f_as_strided(parameter.size(), strides, row * length + start)
            };
            pairs.map(view).collect::<Result<Vec<_>, _>>()
        };
        let gradients = (0..rows as i64).map(views).collect::<Result<Vec<_>, _>>()?;

        let lane = all.f_get(0)?.f_narrow(0, end, buffer_floats)?;
        let mut places = Vec::from_iter(gradients[0].iter().zip(places.iter().map(|it| it.1)));
        if device != Device::Cpu && buffer_floats > 0 {
            places.push((&lane, bounds.len() - 1));
            bounds.push(length);
        }
        let overlapping = group.overlapping().filter(|_| device != Device::Cpu || bounds.len() > 2);
        let buckets = overlapping.map(|backend| {
            let spans = bounds.windows(2).map(|span| all.f_slice(1, span[0], span[1], 1));
            let heard = if weightings.len() == 1 { &parameters[..] } else { &[] };
            let spans = spans.collect::<Result<Vec<_>, _>>()?;
            Buckets::new(backend, &spans, &places, heard, group.order.as_ref())
        });
        let rest = match buckets {
            Some(_) => all.f_narrow(0, 0, 1)?.f_slice(1, end, None, 1)?,
            None => all,
        };
        Ok(Self {
            buckets: buckets.transpose()?,
            buffers: (buffer_floats > 0).then(|| BufferLane::new(lane, buffers)).transpose()?,
            norms: None,
            parameters: parameters.len(),
            weightings,
            gradients,
            rest,
        })
    }

    /// Starts summing the gradients and rank 0's buffers.
    pub fn send(&mut self, group: &Group, own: &[Gradients], buffers: &[&Tensor]) -> Result<()> {
        let parameters = self.parameters;
        let terms = |row: usize| {
            let of = move |weighting| (0..parameters).map(move |at| own[row].get(weighting, at));
            self.weightings.iter().map(String::as_str).flat_map(of)
        };
        for row in 1..own.len() {
            pack(self.gradients[row].iter().zip(terms(row)))?;
        }
        let mut first = Vec::from_iter(terms(0));
        if let Some(BufferLane { place, bits, typed }) = &self.buffers {
            let bits = (group.rank == 0).then_some(bits);
            bits.iter().try_for_each(|_| foreach::copy(typed, buffers))?;
            match group.device {
                Device::Cpu => pack([(place, bits)].into_iter())?,
                _ => first.push(bits),
            }
        }
        match &self.buckets {
            Some(buckets) => Ok(buckets.start_rest(first)?),
            None => pack(self.gradients[0].iter().zip(first)),
        }
    }

    pub fn start_norms(&mut self, group: &Group, p: f64) -> Result<()> {
        let start = |buckets: &Buckets| group.wait(|| buckets.start_norms(p));
        self.norms = self.buckets.as_ref().map(start).transpose()?.flatten();
        Ok(())
    }

    /// Ends the sum, and gives every rank's metadata.
    pub fn receive(&self, group: &Group, metadata: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.buckets.iter().try_for_each(|buckets| group.wait(|| buckets.wait()))?;
        // What the buckets leave adds up exactly, in any order.
        let order = group.order.as_ref().filter(|_| self.buckets.is_none());
        match group.device {
            Device::Cpu => group.sum_and_gather((&self.rest, order), metadata, true),
            // This must come last. A rank that aborted NCCL may have let the others finish with
            // garbage; it never gets here, so they never get past.
            _ => group.gather(metadata, true),
        }
    }

    pub fn unpack_buffers(&mut self, buffers: &[&Tensor]) -> Result<()> {
        if let Some(lane) = &mut self.buffers {
            lane.bits.f_copy_(&lane.place)?;
            foreach::copy(buffers, &lane.typed)?;
        }
        Ok(())
    }
}

/// Fills each place with its term, or else with -0: adding +0 would turn a sum of -0 into +0.
fn pack<'a>(terms: impl Iterator<Item = (&'a Tensor, Option<&'a Tensor>)>) -> Result<()> {
    let (mut to, mut from, mut unused) = (Vec::new(), Vec::new(), Vec::new());
    for (place, term) in terms {
        match term {
            Some(term) => {
                to.push(place);
                from.push(term);
            }
            None => unused.push(place),
        }
    }
    foreach::copy(&to, &from)?;
    Ok(foreach::fill(&unused, -0.0)?)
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

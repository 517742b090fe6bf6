//! The one flat tensor that a step sums over the ranks: gradients, rank 0's buffers, and notes.

use orchestrator_torch_ext::foreach;
use tch::{Device, Kind, Tensor};

use crate::stop::Result;

/// Places start at multiples of this many values, which keeps every view aligned.
const ALIGNMENT: usize = 16;

pub struct Packet {
    pub weightings: Vec<String>,
    pub flat: Tensor,
    /// By weighting, then by parameter, each with its parameter's strides.
    pub gradients: Vec<Vec<Tensor>>,
    buffers: Option<BufferLane>,
}

/// Buffers of any type travel as 16-bit integers, which a float holds and adds zeros to exactly.
struct BufferLane {
    place: Tensor,
    bits: Tensor,
    /// Views of `bits`, shaped and typed as the buffers.
    typed: Vec<Tensor>,
}

impl Packet {
    pub fn new(
        weightings: Vec<String>,
        parameters: &[Tensor],
        buffers: &[&Tensor],
        note_floats: i64,
    ) -> Result<Self> {
        let padded = |count: usize| count.next_multiple_of(ALIGNMENT) as i64;
        let bytes = |buffer: &Tensor| buffer.numel() * buffer.kind().elt_size_in_bytes();
        let gradient_floats =
            parameters.iter().map(|parameter| padded(parameter.numel())).sum::<i64>()
                * weightings.len() as i64;
        let buffer_floats = buffers.iter().map(|buffer| padded(bytes(buffer))).sum::<i64>() / 2;
        let kind = if parameters.iter().any(|parameter| parameter.kind() == Kind::Double) {
            Kind::Double
        } else {
            Kind::Float
        };
        let flat =
            Tensor::f_zeros([gradient_floats + buffer_floats + note_floats], (kind, Device::Cpu))?;

        let mut end = 0;
        let mut place = |parameter: &Tensor| {
            let start = end;
            end += padded(parameter.numel());
            flat.f_as_strided(parameter.size(), parameter.f_empty_like()?.stride(), start)
        };
        let gradients = weightings
            .iter()
            .map(|_| parameters.iter().map(&mut place).collect())
            .collect::<Result<_, _>>()?;

        let bits = Tensor::f_zeros([buffer_floats], (Kind::Int16, Device::Cpu))?;
        let mut end = 0;
        let view = |buffer: &&Tensor| {
            let start = end;
            end += padded(bytes(buffer));
            bits.f_view_dtype(Kind::Uint8)?
                .f_narrow(0, start, bytes(buffer) as i64)?
                .f_view_dtype(buffer.kind())?
                .f_view(buffer.size().as_slice())
        };
        let buffers = match buffer_floats {
            0 => None,
            _ => {
                let typed = buffers.iter().map(view).collect::<Result<_, _>>()?;
                Some(BufferLane {
                    place: flat.f_narrow(0, gradient_floats, buffer_floats)?,
                    bits,
                    typed,
                })
            }
        };
        Ok(Self { weightings, flat, gradients, buffers })
    }

    pub fn pack_buffers(&mut self, buffers: &[&Tensor], is_source: bool) -> Result<()> {
        match &mut self.buffers {
            Some(lane) if is_source => {
                foreach::copy(&lane.typed, buffers)?;
                lane.place.f_copy_(&lane.bits)?;
            }
            Some(lane) => drop(lane.place.f_zero_()?),
            None => {}
        }
        Ok(())
    }

    pub fn unpack_buffers(&mut self, buffers: &[&Tensor]) -> Result<()> {
        if let Some(lane) = &mut self.buffers {
            lane.bits.f_copy_(&lane.place)?;
            foreach::copy(buffers, &lane.typed)?;
        }
        Ok(())
    }
}

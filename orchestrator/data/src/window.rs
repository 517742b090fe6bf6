//! Cropping and flipping.

use orchestrator_config::seed::derive;

/// Asks for random crops and flips, which depend on these two numbers and the sample alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Augment {
    pub seed: u64,
    pub epoch: u64,
}

/// How a split cuts its images. Sizes are `[height, width]`.
#[derive(Clone, Copy)]
pub(crate) struct Framing {
    pub from: [usize; 2],
    pub to: [usize; 2],
    pub padding: usize,
    pub flip: bool,
}

impl Framing {
    /// Cuts each of a sample's `planes` into `out`, with zeros outside the image.
    pub fn cut<T: Copy + Default>(
        self,
        row: usize,
        augment: Option<Augment>,
        planes: &[T],
        out: &mut Vec<T>,
    ) {
        let draw = |purpose| augment.map(|a| derive(a.seed, purpose, &[a.epoch, row as u64]));
        // The corner is negative inside the padding.
        let [top, left] = [(0, "crop top"), (1, "crop left")].map(|(axis, purpose)| {
            let slack = (self.from[axis] + 2 * self.padding - self.to[axis]) as u64;
            draw(purpose).map_or(slack / 2, |bits| bits % (slack + 1)) as isize
                - self.padding as isize
        });
        let flipped = self.flip && draw("flip").is_some_and(|bits| bits & 1 == 1);
        let Self { from: [height, width], to: [out_height, out_width], .. } = self;
        let first = left.clamp(0, width as isize);
        let end = (left + out_width as isize).clamp(0, width as isize);
        out.clear();
        for plane in planes.chunks_exact(height * width) {
            for y in top..top + out_height as isize {
                let start = out.len();
                out.resize(start + out_width, T::default());
                let line = &mut out[start..];
                if (0..height as isize).contains(&y) && first < end {
                    let inside = &plane[y as usize * width..][first as usize..end as usize];
                    line[(first - left) as usize..][..inside.len()].copy_from_slice(inside);
                }
                if flipped {
                    line.reverse();
                }
            }
        }
    }
}

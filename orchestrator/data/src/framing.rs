//! Which part of an image a sample shows: resizing, cropping and flipping. Sizes are `[height, width]`.

use std::iter::successors;

use orchestrator_config::options::images::RandomCrop;
use orchestrator_config::seed::derive;

/// How often torchvision draws a random part before it takes the centre.
const ATTEMPTS: u64 = 10;

/// Asks for random crops and flips, which depend on these two numbers and the sample alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Augment {
    pub seed: u64,
    pub epoch: u64,
}

/// How a split cuts its images.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Framing {
    pub crop: Option<[usize; 2]>,
    pub padding: usize,
    pub flip: bool,
    pub random_crop: Option<RandomCrop>,
    /// Whether a centre between two pixels is rounded as torchvision does it, and not down.
    pub rounds_to_even: bool,
}

/// One sample's: a part of the image is scaled, and a window is cut from that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct View {
    pub axes: [Axis; 2],
    pub flipped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    /// Of the image.
    pub whole: usize,
    /// Where the part starts, its length, and the length that it is scaled to.
    pub start: usize,
    pub part: usize,
    pub scaled: usize,
    /// Where the window starts in the scaled part, which is negative inside the padding.
    pub corner: isize,
    pub window: usize,
}

impl Framing {
    /// `scaled` is what `resize` makes of the image's `size`.
    pub fn view(
        &self,
        (size, scaled): ([usize; 2], [usize; 2]),
        row: usize,
        augment: Option<Augment>,
    ) -> View {
        let draw = |purpose| augment.map(|a| derive(a.seed, purpose, &[a.epoch, row as u64]));
        let window = self.crop.unwrap_or(scaled);
        let random = self.random_crop.zip(draw("random crop"));
        let random = random.map(|(crop, seed)| random_part(crop, size, seed));
        let axes = [(0, "crop top"), (1, "crop left")].map(|(axis, purpose)| {
            let (whole, scaled, window) = (size[axis], scaled[axis], window[axis]);
            if let Some((start, part)) = random.map(|parts| parts[axis]) {
                return Axis { whole, start, part, scaled: window, corner: 0, window };
            }
            let slack = (scaled + 2 * self.padding - window) as u64;
            let centre = slack / 2 + u64::from(self.rounds_to_even && slack % 4 == 3);
            let corner = draw(purpose).map_or(centre, |bits| bits % (slack + 1));
            let corner = corner as isize - self.padding as isize;
            Axis { whole, start: 0, part: whole, scaled, corner, window }
        });
        View { axes, flipped: self.flip && draw("flip").is_some_and(|bits| bits & 1 == 1) }
    }
}

/// Its start and length along each axis, distributed as torchvision's.
fn random_part(crop: RandomCrop, size: [usize; 2], seed: u64) -> [(usize, usize); 2] {
    let [height, width] = size.map(|side| side as f64);
    for attempt in 0..ATTEMPTS {
        let draw = |purpose| derive(seed, purpose, &[attempt]);
        let between = |[least, most]: [f64; 2], purpose| {
            least + (most - least) * (draw(purpose) >> 11) as f64 / (1_u64 << 53) as f64
        };
        // The C library's own would round differently from one machine to the next.
        let ratio = libm::exp(between(crop.ratio.map(libm::log), "ratio"));
        let area = height * width * between(crop.scale, "scale");
        let part = [area / ratio, area * ratio].map(|square| square.sqrt().round() as usize);
        if (0..2).all(|axis| (1..=size[axis]).contains(&part[axis])) {
            return [(0, "top"), (1, "left")].map(|(axis, purpose)| {
                ((draw(purpose) % (size[axis] - part[axis] + 1) as u64) as usize, part[axis])
            });
        }
    }
    let ratio = (width / height).clamp(crop.ratio[0], crop.ratio[1]);
    let part = [width / ratio, height * ratio].map(|side| side.round() as usize);
    [0, 1].map(|axis| {
        let part = part[axis].clamp(1, size[axis]);
        ((size[axis] - part) / 2, part)
    })
}

impl Axis {
    /// The part of the window that is no padding, as places in the scaled part.
    pub fn visible(self) -> std::ops::Range<usize> {
        let inside = |place: isize| place.clamp(0, self.scaled as isize) as usize;
        inside(self.corner)..inside(self.corner + self.window as isize)
    }

    /// The image's nearest pixel for each of the window's. Pillow too adds up the steps, so ties
    /// fall alike.
    fn nearest(self) -> Vec<Option<usize>> {
        let step = self.part as f64 / self.scaled as f64;
        let centres = successors(Some(step / 2.0), |centre| Some(centre + step));
        let pixels = centres.map(|centre| Some(self.start + (centre as usize).min(self.part - 1)));
        let (visible, before) = (self.visible(), self.corner.min(0).unsigned_abs());
        let mut nearest = vec![None; before];
        nearest.extend(pixels.skip(visible.start).take(visible.len()));
        nearest.resize(self.window, None);
        nearest
    }
}

impl View {
    /// Cuts each of a sample's `planes` into `out`, with zeros outside the image. Values are never
    /// blended, so it suits masks.
    pub fn cut<T: Copy + Default>(self, planes: &[T], out: &mut Vec<T>) {
        let ([rows, mut columns], [height, width]) =
            (self.axes.map(Axis::nearest), self.axes.map(|axis| axis.whole));
        if self.flipped {
            columns.reverse();
        }
        out.clear();
        for plane in planes.chunks_exact(height * width) {
            for row in &rows {
                let at = |column: &Option<usize>| Some(plane[(*row)? * width + (*column)?]);
                out.extend(columns.iter().map(|column| at(column).unwrap_or_default()));
            }
        }
    }
}

//! Choices that follow from a seed. The generator is SplitMix64, written out so that a seed means
//! the same in every version of every dependency.

use std::ops::Range;

pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = self.0;
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn value(&mut self) -> u32 {
        self.next() as u32
    }

    pub fn values(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.value()).collect()
    }

    /// A length of a buffer: sometimes none or a few elements, and mostly several groups.
    pub fn len(&mut self) -> usize {
        if self.one_in(10) { self.below(4) } else { 200 + self.below(825) }
    }

    /// A range of a buffer of `total` elements, which is often all of it.
    pub fn range(&mut self, total: usize) -> Range<usize> {
        let len = if self.one_in(3) { total } else { self.below(total + 1) };
        self.place(len, total)
    }

    /// A range of `len` elements among `total`. OpenCL has sub-buffers only at aligned offsets,
    /// so those are as likely as the others.
    pub fn place(&mut self, len: usize, total: usize) -> Range<usize> {
        /// The elements in 512 bytes, which is the largest alignment that a driver asks for.
        const ALIGNMENT: usize = 128;
        let mut start = self.below(total - len + 1);
        if self.one_in(2) {
            start -= start % ALIGNMENT;
        }
        start..start + len
    }
}

//! A value for each timeline's number, which is found without a lock and never moves.

use once_cell::race::OnceBox;

/// Row `n` holds 2^n values.
pub(crate) struct Table<T>([OnceBox<Vec<OnceBox<T>>>; usize::BITS as usize]);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| OnceBox::new()))
    }
}

impl<T> Table<T> {
    #[inline]
    pub(crate) fn get_or_init(&self, number: usize, make: impl FnOnce() -> T) -> &T {
        let row = (number + 1).ilog2();
        let new_row = || Box::new((0..1usize << row).map(|_| OnceBox::new()).collect());
        let values = self.0[row as usize].get_or_init(new_row);
        values[number + 1 - (1 << row)].get_or_init(|| Box::new(make()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(OnceBox::get).flatten().filter_map(OnceBox::get)
    }
}

//! Stores each distinct text in the ledger once.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::ledger::Ledger;
use crate::probe::lock::lock;

pub struct Texts {
    ledger: &'static Ledger,
    rows: Mutex<HashMap<Vec<u8>, u32>>,
}

impl Texts {
    pub fn new(ledger: &'static Ledger) -> Self {
        Self { ledger, rows: Mutex::default() }
    }

    /// The text's row, or zero if it is empty or finds no room.
    pub fn row(&self, bytes: impl IntoIterator<Item = u8>) -> u32 {
        let text = Vec::from_iter(bytes);
        if text.is_empty() {
            return 0;
        }
        let add = |text: &Vec<u8>| self.ledger.add_text(text.iter().copied());
        *lock(&self.rows).entry(text).or_insert_with_key(add)
    }
}

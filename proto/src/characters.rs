//! Cutting a stream of bytes only between UTF-8 characters.

use std::mem;

/// Holds back the first bytes of a character until the rest arrives.
#[derive(Debug, Default)]
pub struct WholeCharacters {
    partial: Vec<u8>,
}

impl WholeCharacters {
    /// How many bytes are held back.
    pub fn pending(&self) -> u64 {
        self.partial.len() as u64
    }

    /// What was held back and `bytes`, less an unfinished last character. Bytes that can never be
    /// UTF-8 pass through.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut all = mem::take(&mut self.partial);
        all.extend_from_slice(bytes);
        let is_unfinished = |&start: &usize| {
            str::from_utf8(&all[start..])
                .is_err_and(|bad| bad.valid_up_to() == 0 && bad.error_len().is_none())
        };
        if let Some(start) = (all.len().saturating_sub(3)..all.len()).find(is_unfinished) {
            self.partial = all.split_off(start);
        }
        all
    }

    /// Gives up waiting, and returns what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        mem::take(&mut self.partial)
    }
}

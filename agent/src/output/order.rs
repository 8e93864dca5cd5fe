//! How stdout and stderr took turns, so that a reader gets them in the order they arrived.

use super::{Channel, Offsets, STDERR, STDOUT};

/// Past this, older turns are merged in pairs: the order gets coarser, and no byte is affected.
const MOST_TURNS: usize = 4096;

#[derive(Default)]
pub struct Order {
    /// Where both streams stood each time the other one took over.
    pub turns: Vec<Offsets>,
    current: Option<Channel>,
}

impl Order {
    /// Notes that `channel` is about to grow from `ends`.
    pub fn note(&mut self, channel: Channel, ends: Offsets) {
        if self.current.replace(channel).is_none_or(|before| before == channel) {
            return;
        }
        if self.turns.len() == MOST_TURNS {
            let mut index = 0;
            self.turns.retain(|_| {
                index += 1;
                index % 2 == 0 || index > MOST_TURNS / 2
            });
        }
        self.turns.push(ends);
    }

    /// The stream that a reader at `cursors` reads next, and up to where, stopping at `ends`.
    pub fn next(&self, cursors: Offsets, ends: Offsets) -> Option<(Channel, u64)> {
        let unread = |turn: &Offsets| {
            [STDOUT, STDERR]
                .into_iter()
                .map(|channel| (channel, turn[channel].min(ends[channel])))
                .find(|&(channel, end)| cursors[channel] < end)
        };
        let done = self.turns.partition_point(|turn| unread(turn).is_none());
        unread(self.turns.get(done).unwrap_or(&ends))
    }
}

//! How the memory is shared between the keys, the other fields and the files in transit.

use segmeta_model::SegmentInfo;

use crate::layout::{Layout, Unit, entries, memory_size};
use crate::{Error, Options, Result};

/// For each row: its pair in the sort, its place in the order, its size and its bloom filter bits.
const ROW_BYTES: usize = 28;
/// For each delete: its text, its decoded form and its entry in a table.
const DELETE_BYTES: usize = 160;
/// For each thread: a page being built, and a page being packed or unpacked.
const THREAD_BYTES: usize = 3 << 20;
const DEFAULT_EXTRA: usize = 128 << 20;

pub(crate) struct Budget {
    total: usize,
    /// What is left beside the units that decide the order, which stay in memory throughout.
    pub(crate) free: usize,
    batch_bytes: usize,
}

impl Budget {
    pub(crate) fn new(layout: &Layout, inputs: &[SegmentInfo], options: &Options) -> Result<Self> {
        let deltas = inputs.iter().flat_map(|input| entries(&input.deltalogs)).map(|(_, log)| {
            (log.entries_num.max(0) as usize)
                .saturating_mul(DELETE_BYTES)
                .saturating_add(memory_size(log))
        });
        let keys = layout.units.iter().filter(|unit| unit.decides_order).map(|unit| unit.bytes);
        let working = [layout.rows * ROW_BYTES, options.threads.get().saturating_mul(THREAD_BYTES)];
        let resident = sum(keys.chain(deltas).chain(working).chain([layout.footer_bytes]));

        let mut budget = Self { total: 0, free: 0, batch_bytes: options.batch_bytes };
        let least = layout.units.iter().map(|unit| match unit.decides_order {
            true => budget.largest_file(unit),
            false => budget.whole(unit).min(budget.in_parts(unit)),
        });
        let needed = resident.saturating_add(least.max().unwrap_or(0));
        let size = sum(layout.units.iter().map(|unit| unit.bytes));
        budget.total = options.memory.unwrap_or(sum([size, size / 5, DEFAULT_EXTRA]).max(needed));
        if budget.total < needed {
            return Err(Error::OverBudget { needed, budget: budget.total });
        }
        budget.free = budget.total - resident;
        Ok(budget)
    }

    /// What is left for files in transit if every unit is loaded at once, provided that is enough.
    pub(crate) fn transit_beside_all(&self, layout: &Layout) -> Option<usize> {
        let values = layout.units.iter().filter(|unit| !unit.decides_order).map(|unit| unit.bytes);
        let left = self.free.checked_sub(sum(values))?;
        layout.units.iter().all(|unit| self.largest_file(unit) <= left).then_some(left)
    }

    /// How many bytes of `unit` one pass may hold.
    pub(crate) fn share(&self, unit: &Unit) -> Share {
        if self.whole(unit) <= self.free {
            Share::Whole
        } else {
            Share::Part(self.free.saturating_sub(self.transit_in_parts(unit)))
        }
    }

    fn whole(&self, unit: &Unit) -> usize {
        unit.bytes.saturating_add(self.largest_file(unit))
    }

    fn in_parts(&self, unit: &Unit) -> usize {
        self.largest_output(unit).saturating_add(self.transit_in_parts(unit))
    }

    /// A file and its decoded form are both held until the wanted rows are copied out.
    fn transit_in_parts(&self, unit: &Unit) -> usize {
        largest_input(unit).saturating_mul(2).max(self.largest_output(unit))
    }

    fn largest_file(&self, unit: &Unit) -> usize {
        largest_input(unit).max(self.largest_output(unit))
    }

    fn largest_output(&self, unit: &Unit) -> usize {
        unit.bytes.min(self.batch_bytes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Share {
    Whole,
    Part(usize),
}

fn largest_input(unit: &Unit) -> usize {
    unit.sources.iter().map(|source| source.bytes).max().unwrap_or(0)
}

fn sum(bytes: impl IntoIterator<Item = usize>) -> usize {
    bytes.into_iter().fold(0, usize::saturating_add)
}

//! Cuts a large column group's file into spans of whole row groups, which load like separate files.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use segmeta_binlog::{ColumnGroup, GroupFooter, Limits, Span};

use crate::cut::runs;
use crate::layout::{Layout, Source};
use crate::load::limits;
use crate::schema::Schema;
use crate::workers::{Transit, Workers};
use crate::{Error, Options, Result};

const SPANS_PER_BATCH: usize = 4;

/// What the spans of one file share.
pub(crate) struct SplitFile {
    footer: GroupFooter,
    /// The most that they may unpack to together.
    limit: usize,
    /// What each has unpacked to, by its first row.
    unpacked: Mutex<BTreeMap<usize, usize>>,
}

impl SplitFile {
    pub(crate) fn read(&self, span: &Span, stored: Bytes) -> Result<ColumnGroup> {
        let others: usize = {
            let mut unpacked = self.unpacked.lock();
            unpacked.remove(&span.rows.start);
            unpacked.values().sum()
        };
        let limits = Limits { rows: span.rows.len(), bytes: self.limit.saturating_sub(others) };
        let group = self.footer.read_span(span, stored, limits)?;
        let bytes = group.columns.iter().map(|(_, column)| column.heap_size()).sum();
        self.unpacked.lock().insert(span.rows.start, bytes);
        Ok(group)
    }
}

/// Replaces each large column group among the sources by its spans.
pub(crate) async fn split_large_files(
    workers: &Workers<'_>,
    layout: &mut Layout,
    options: &Options,
) -> Result<()> {
    let splitter = Splitter {
        workers,
        schema: &layout.schema,
        transit: Transit::new(0),
        span_bytes: options.batch_bytes / SPANS_PER_BATCH,
    };
    for unit in &mut layout.units {
        let splits = Vec::from_iter(unit.sources.drain(..).map(|source| splitter.split(source)));
        for spans in try_join_all(splits).await? {
            let file = spans.first().and_then(|source| source.span.as_ref());
            layout.footer_bytes += file.map_or(0, |(file, _)| file.footer.heap_size());
            unit.sources.extend(spans);
        }
    }
    Ok(())
}

struct Splitter<'a> {
    workers: &'a Workers<'a>,
    schema: &'a Schema,
    transit: Transit,
    span_bytes: usize,
}

impl Splitter<'_> {
    async fn split(&self, source: Source) -> Result<Vec<Source>> {
        if !source.is_column_group || source.bytes <= self.span_bytes {
            return Ok(vec![source]);
        }
        let _room = self.transit.admit(0).await?;
        let footer = self.workers.footer(&source.path).await?;
        if footer.rows() != source.rows.len() {
            let reason = format!("it has {} rows, not {}", footer.rows(), source.rows.len());
            return Err(Error::Mismatch { file: source.path, reason });
        }
        let sizes = self.sizes(&source, footer.row_groups());
        let runs = runs(0, sizes.iter().copied(), self.span_bytes);
        if runs.len() < 2 {
            return Ok(vec![source]);
        }
        let limit = limits(source.bytes).bytes;
        let file = Arc::new(SplitFile { footer, limit, unpacked: Mutex::default() });
        let (groups, first) = (file.footer.row_groups(), source.rows.start);
        let spans = runs.into_iter().map(|run| {
            let span =
                groups[run.clone()].iter().cloned().reduce(Span::join).expect("no run is empty");
            Source {
                rows: first + span.rows.start..first + span.rows.end,
                bytes: sizes[run].iter().sum(),
                span: Some((file.clone(), span)),
                ..source.clone()
            }
        });
        Ok(spans.collect())
    }

    /// Shares the record's size out among the row groups: a footer's claims only set proportions.
    fn sizes(&self, source: &Source, groups: &[Span]) -> Vec<usize> {
        let rows = source.rows.len();
        let fixed = self.schema.fixed_bytes(source.slots.iter().copied());
        let fixed = fixed.min(source.bytes / rows.max(1));
        let rest = (source.bytes - fixed * rows) as u128;
        let weight = |group: &Span| u128::from(group.claimed_bytes.max(1));
        let total: u128 = groups.iter().map(weight).sum();
        let size =
            |group: &Span| fixed * group.rows.len() + (rest * weight(group) / total) as usize;
        groups.iter().map(size).collect()
    }
}

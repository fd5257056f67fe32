//! `segmeta sort`.

use std::num::NonZero;

use anyhow::{Result, ensure};
use segmeta_coordinator::{Meta, MetaSnapshot};
use segmeta_model::SegmentId;
use segmeta_sort::{Candidate, Error, Monitor, Plan, Sorter};

use super::{note_preview, with_meta};
use crate::args::Options;
use crate::output::{Cell, Output, note, set_length, spinner};
use crate::source::Source;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(crate) struct Sort {
    /// Every flushed segment that is not sorted
    #[arg(long, group = "which")]
    all: bool,
    /// These segments
    #[arg(long, group = "which", value_name = "ID", value_delimiter = ',')]
    segment: Vec<SegmentId>,
    /// Write the sorted segments and drop their inputs
    #[arg(long)]
    run: bool,
    /// The memory for one segment [default: from its size]
    #[arg(long, value_name = "MIB")]
    memory: Option<NonZero<usize>>,
    /// The threads for one segment [default: one for each core]
    #[arg(long)]
    threads: Option<NonZero<usize>>,
}

impl Sort {
    pub(crate) async fn run(self, options: &Options, out: &mut Output) -> Result<()> {
        let mut settings = segmeta_sort::Options::default();
        settings.memory = self.memory.map(|mebibytes| mebibytes.get().saturating_mul(1 << 20));
        settings.threads = self.threads.unwrap_or(settings.threads);
        let objects = self.run.then(|| options.require_objects("sort --run")).transpose()?;
        let sorter = objects.map(|objects| Sorter::new(objects, settings));
        let source = Source::writable_if(self.run, options).await?;
        with_meta(&source, self.run, async |meta| {
            if let Some(sorter) = &sorter {
                sorter.recover(meta).await?;
            }
            let plan = self.plan(&meta.snapshot())?;
            print_plan(&plan, out)?;
            match &sorter {
                Some(sorter) => sort_each(sorter, meta, &plan.sortable).await,
                None => {
                    note_preview();
                    Ok(())
                }
            }
        })
        .await
    }

    fn plan(&self, meta: &MetaSnapshot) -> Result<Plan> {
        if self.all {
            return Ok(Plan::of(meta));
        }
        let mut plan = Plan::default();
        for segment in std::collections::BTreeSet::from_iter(self.segment.iter().copied()) {
            let candidate = Candidate::of(meta, meta.segments.require(segment)?);
            plan.sortable.push(candidate.map_err(|reason| Error::Refused { segment, reason })?);
        }
        Ok(plan)
    }
}

fn print_plan(plan: &Plan, out: &mut Output) -> Result<()> {
    let sortable = plan.sortable.iter().map(|candidate| {
        let indexes = candidate.indexes_to_rebuild.iter().map(|index| index.index_name.clone());
        let fields =
            candidate.field_stats_to_rebuild.iter().map(|id| format!("stats of field {id}"));
        [
            Cell::text("sort"),
            Cell::id(candidate.segment),
            Cell::count(candidate.rows),
            Cell::bytes(candidate.bytes),
            Cell::text(indexes.chain(fields).collect::<Vec<_>>().join(", ")),
            Cell::Empty,
        ]
    });
    let refused = plan.refused.iter().map(|(id, reason)| {
        [
            Cell::text("skip"),
            Cell::id(id),
            Cell::Empty,
            Cell::Empty,
            Cell::Empty,
            Cell::text(reason),
        ]
    });
    out.list(
        ["action", "id", "num_rows", "size_bytes", "to_rebuild", "reason"],
        sortable.chain(refused),
    )
}

/// One damaged segment does not keep the others from being sorted.
async fn sort_each(sorter: &Sorter, meta: &Meta, candidates: &[Candidate]) -> Result<()> {
    // Parquet's decoders panic on some damaged files, which the sort reports as errors that name the
    // file. `main` reports any other panic.
    std::panic::set_hook(Box::new(|_| ()));
    let (progress, mut failures) = (spinner("Sorting"), 0);
    set_length(&progress, candidates.len() as u64);
    for Candidate { segment, .. } in candidates {
        progress.set_message(format!("segment {segment}"));
        let message = match sorter.sort(meta, *segment, &Monitor::new()).await {
            Ok(sorted) => {
                let outputs = Cell::ids(sorted.outputs.iter().map(|output| output.id)).for_people();
                let (kept, read) = (sorted.report.rows_out, sorted.report.rows_in);
                format!("Sorted segment {segment} into {outputs}: {kept} of {read} rows are left.")
            }
            Err(error) if meta.store().role() == segmeta_store::Role::Stopped => {
                return Err(error.into());
            }
            Err(error) => {
                failures += 1;
                format!("error: segment {segment}: {error}")
            }
        };
        progress.suspend(|| note(message));
        progress.inc(1);
    }
    ensure!(failures == 0, "{failures} of {} segments could not be sorted", candidates.len());
    Ok(())
}

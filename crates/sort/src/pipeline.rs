//! The steps of one job, and what overlaps with what.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tokio::try_join;

use crate::budget::{Budget, Share};
use crate::cut::{Cuts, Cutter, runs};
use crate::layout::{Layout, Unit};
use crate::load::{Columns, Loader, name_children};
use crate::order::{Expiry, Order, order};
use crate::schema::{Schema, check_format};
use crate::spans::split_large_files;
use crate::workers::{Transit, Workers};
use crate::write::Writer;
use crate::{Error, Job, Options, Outcome, Phase, Report, Result};

/// Runs `job`, and leaves the workers in phase `next`.
pub(crate) async fn run(
    workers: &Workers<'_>,
    mut job: Job,
    options: &Options,
    next: Phase,
) -> Result<Outcome> {
    let layout = &Arc::new(survey(workers, &mut job, options).await?);
    let budget = Budget::new(layout, &job.inputs, options)?;
    let (keys, values): (Vec<&Unit>, Vec<&Unit>) =
        layout.units.iter().partition(|unit| unit.decides_order);
    let (early, late, room) = match budget.transit_beside_all(layout) {
        Some(room) => (values, Vec::new(), room),
        None => (Vec::new(), values, budget.free),
    };

    workers.enter(Phase::LoadKeys);
    let loader = Loader { workers, layout, transit: Transit::new(room) };
    // The keys ask first, so they are served first.
    let expiry = Expiry { ttl: job.ttl, now: job.now };
    let ((mut columns, Order { rows, deleted, expired }), pieces, bloom) = try_join!(biased; sort(&loader, &keys, expiry), loader.pieces(&early, &None), loader.bloom_kind())?;
    columns.extend(loader.join(&early, pieces, layout.rows).await?);

    let cutter = Cutter {
        ids: job.ids,
        batch_bytes: options.batch_bytes,
        segment_bytes: job.max_output_bytes.unwrap_or(usize::MAX),
    };
    let (rows_out, sizes) = (rows.len() as u64, loader.row_sizes(&columns).await?);
    let (shared, times) = (layout.clone(), columns[&layout.schema.time].clone());
    let cuts = workers.compute(move || cutter.cut(&shared, rows, &sizes, &times)).await?;

    workers.enter(Phase::Write);
    let writer = Writer::new(workers, layout, cuts, options.codec);
    try_join!(
        writer.key_stats(&columns[&layout.schema.key], bloom),
        writer.insert_logs(&columns, &None, 0..writer.cuts.batches.len(), &loader.transit),
    )?;
    drop((columns, loader));
    let mut passes = 1;
    for unit in late {
        let parts = rewrite_alone(workers, layout, &writer, &budget, unit).await?;
        passes = passes.max(parts + usize::from(unit.is_variable));
    }
    let outputs = writer.finish().await?;

    workers.enter(next);
    let (rows_in, rows_deleted, rows_expired) = (layout.rows as u64, deleted, expired);
    Ok(Outcome {
        outputs,
        report: Report {
            rows_in,
            rows_out,
            rows_deleted,
            rows_expired,
            passes,
            ..workers.report()
        },
    })
}

async fn survey(workers: &Workers<'_>, job: &mut Job, options: &Options) -> Result<Layout> {
    let first = job.inputs.first().ok_or(Error::InvalidJob("it has no inputs"))?;
    let schema = Schema::new(&job.schema).map_err(|reason| reason.of(first.id))?;
    let mut seen = BTreeSet::new();
    for input in &job.inputs {
        check_format(input).map_err(|reason| reason.of(input.id))?;
        if (input.collection_id, input.partition_id) != (first.collection_id, first.partition_id) {
            return Err(Error::InvalidJob("its inputs are in different partitions"));
        }
        if !seen.insert(input.id) || job.ids.contains(&input.id.0) {
            return Err(Error::InvalidJob("an input's id is repeated, or among the reserved ones"));
        }
    }
    for input in &mut job.inputs {
        name_children(workers, input).await?;
    }
    let mut layout = Layout::new(schema, &job.inputs)?;
    split_large_files(workers, &mut layout, options).await?;
    Ok(layout)
}

async fn sort(loader: &Loader<'_>, keys: &[&Unit], expiry: Expiry) -> Result<(Columns, Order)> {
    let (pieces, deletes) = try_join!(loader.pieces(keys, &None), loader.deletes())?;
    let columns = loader.join(keys, pieces, loader.layout.rows).await?;
    loader.workers.enter(Phase::Sort);
    let layout = loader.layout.clone();
    let sort = move || {
        let order = order(&layout, &columns, &deletes, expiry);
        Ok((columns, order))
    };
    let sorted = loader.workers.compute(sort).await?;
    loader.workers.enter(Phase::LoadValues);
    Ok(sorted)
}

/// Loads and writes one unit, some batches at a time if it must. Returns the number of passes.
async fn rewrite_alone(
    workers: &Workers<'_>,
    layout: &Arc<Layout>,
    writer: &Writer<'_>,
    budget: &Budget,
    unit: &Unit,
) -> Result<usize> {
    let (cuts, share) = (&writer.cuts, budget.share(unit));
    let held = match share {
        Share::Whole => unit.bytes,
        Share::Part(bytes) => bytes,
    };
    let room = budget.free.saturating_sub(held);
    let loader = Loader { workers, layout, transit: Transit::new(room) };
    let parts = parts(layout, cuts, unit, if share == Share::Whole { usize::MAX } else { held });
    for batches in &parts {
        workers.enter(Phase::LoadValues);
        let places =
            cuts.batches[batches.start].places.start..cuts.batches[batches.end - 1].places.end;
        let (selection, rows) = if share == Share::Whole {
            (None, layout.rows)
        } else {
            let mut kept = cuts.order[places.clone()].to_vec();
            let select = move || {
                kept.sort_unstable();
                Ok(Arc::new(kept))
            };
            (Some(workers.compute(select).await?), places.len())
        };
        let pieces = loader.pieces(&[unit], &selection).await?;
        let columns = loader.join(&[unit], pieces, rows).await?;
        workers.enter(Phase::Write);
        writer.insert_logs(&columns, &selection, batches.clone(), &loader.transit).await?;
    }
    Ok(parts.len())
}

/// Runs of batches in each of which `unit` takes at most `limit` bytes.
fn parts(layout: &Layout, cuts: &Cuts, unit: &Unit, limit: usize) -> Vec<Range<usize>> {
    let fixed = layout.schema.fixed_bytes(unit.slots.iter().copied());
    let sizes = cuts.batches.iter().map(|batch| {
        fixed * batch.places.len() + if unit.is_variable { batch.variable_bytes } else { 0 }
    });
    runs(0, sizes, limit)
}

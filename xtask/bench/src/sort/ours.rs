//! One sort through the public API, checked and cleared away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_binlog::{InsertLog, KeyType, Limits};
use segmeta_coordinator::Output;
use segmeta_segment::{LogKind, SegmentKey};
use segmeta_sort::{Monitor, Options, Sorter};

use super::input::{Input, KEY, Recipe};

pub(super) struct Sorted {
    pub(super) elapsed: Duration,
    /// The size of each file that it wrote, largest first.
    pub(super) sizes: Vec<usize>,
}

/// With `SORT_PHASES` set, it also prints where the time went.
pub(super) async fn sort(input: &Input, objects: &Arc<dyn ObjectStore>) -> Result<Sorted> {
    let (sorter, job) = (Sorter::new(objects.clone(), Options::default()), input.job.clone());
    let start = Instant::now();
    let outcome = sorter.run(job, &Monitor::new()).await?;
    let elapsed = start.elapsed();
    if std::env::var_os("SORT_PHASES").is_some() {
        eprintln!("{elapsed:.2?}: {:.2?}", outcome.report.phases);
    }

    let [output] = &outcome.outputs[..] else { bail!("there is not exactly one output") };
    let key = SegmentKey { segment: output.id, ..SegmentKey::of(&input.job.inputs[0]) };
    ensure!(output.logs.insert.len() == input.job.schema.fields.len(), "a field is missing");
    check(input.recipe, &**objects, key, output).await?;
    let mut sizes = Vec::new();
    for (_, path, log) in output.logs.paths(key) {
        objects.delete(&path.into()).await?;
        sizes.push(log.log_size as usize);
    }
    sizes.sort_by(|a, b| b.cmp(a));
    Ok(Sorted { elapsed, sizes })
}

/// Every field lists the rows that were not deleted, and the stored keys rise.
async fn check(
    recipe: Recipe,
    objects: &dyn ObjectStore,
    segment: SegmentKey,
    output: &Output,
) -> Result<()> {
    let expected = recipe.rows - recipe.deleted;
    let (mut rows, mut last) = (0, (None, Vec::new()));
    for list in &output.logs.insert {
        let listed: i64 = list.binlogs.iter().map(|log| log.entries_num).sum();
        ensure!(listed == expected as i64, "field {} has {listed} rows", list.field_id);
        for log in list.binlogs.iter().filter(|_| list.field_id == KEY) {
            let path = LogKind::Insert.path(segment, KEY, log.log_id);
            let file = objects.get(&path.as_str().into()).await?.bytes().await?;
            let keys = InsertLog::read(&path, file, Limits::default())?.column;
            for row in 0..keys.len() {
                let key = match recipe.key {
                    KeyType::Int64 => (keys.int64(row), Vec::new()),
                    KeyType::VarChar => (None, keys.get(row).unwrap_or_default().to_vec()),
                };
                ensure!(last < key, "row {row} of {path} is out of order");
                last = key;
            }
            rows += keys.len();
        }
    }
    ensure!(rows == expected, "{rows} keys are stored, not {expected}");
    Ok(())
}

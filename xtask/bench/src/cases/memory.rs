//! The live heap, with all indexes.

use anyhow::Result;
use segmeta_segment::SegmentMeta;
use segmeta_store::MetaStore;

use crate::baseline::Baseline;
use crate::data::{Data, rng};
use crate::heap;
use crate::pair::{Update, agree, commit};
use crate::report::{Measurement, Unit};
use crate::stage::Stage;

/// The live heap of Milvus's Go code for each of 1,000,000 segments of the standard shape.
const MILVUS_BYTES: f64 = 3_490.0;

/// One row against Milvus itself, and one against the baseline.
pub(crate) fn after_churn(stage: &mut Stage) -> Result<Vec<Measurement>> {
    stage.close_pair();
    let Stage { data, runtime, backend, .. } = &*stage;
    let collections = || (0..data.collections()).map(|number| data.collection(number));

    let (ours, our_bytes) = heap::growth(|| {
        runtime.block_on(async {
            let ours = SegmentMeta::open(backend.clone()).await?;
            for updates in churn(*data) {
                commit(&ours, updates).await?;
            }
            anyhow::Ok(ours)
        })
    });
    let (baseline, baseline_bytes) = heap::growth(|| {
        let baseline = Baseline::load(backend.clone(), runtime)?;
        churn(*data).try_for_each(|updates| baseline.commit(updates))?;
        anyhow::Ok(baseline)
    });
    let (ours, baseline) = (ours?, baseline?);
    for collection in collections() {
        let rows = ours.snapshot().collection_usage(collection).rows;
        agree(rows, baseline.collection_rows(collection))?;
    }
    runtime.block_on(ours.store().clone().close());

    let each = |bytes| bytes / data.segments as f64;
    let against = |suffix, bytes| Measurement {
        suffix,
        unit: Unit::Bytes,
        samples: vec![[each(our_bytes), bytes]],
    };
    Ok(vec![against(None, MILVUS_BYTES), against(Some("_vs_rust"), each(baseline_bytes))])
}

/// Commits that replace a random fifth of the segments by new ones.
fn churn(data: Data) -> impl Iterator<Item = Vec<Update>> {
    const PER_COMMIT: usize = 100;
    let mut numbers: Vec<_> = (0..data.segments).collect();
    rng(0).shuffle(&mut numbers);
    (0..data.segments / 5).step_by(PER_COMMIT).map(move |first| {
        let replace = |&old: &usize| {
            [Update::Remove(data.id(old)), Update::Add(data.flushed(data.segments + old).into())]
        };
        numbers[first..first + PER_COMMIT].iter().flat_map(replace).collect()
    })
}

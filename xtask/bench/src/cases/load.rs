//! From opening a store to its first answer.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use segmeta_kv::{KeyRange, Kv};
use segmeta_segment::SegmentMeta;
use segmeta_store::MetaStore;

use crate::baseline::{Decoded, decode_all, families};
use crate::data::Data;
use crate::pair::agree;
use crate::report::{Measurement, Unit, repeat};
use crate::stage::Stage;

const REPEATS: usize = 3;

/// The other side keeps nothing and builds no index. The backend is open already for both.
pub(crate) fn against_read_and_decode(stage: &mut Stage) -> Result<Vec<Measurement>> {
    stage.close_pair();
    let Stage { data, runtime, backend, .. } = &*stage;
    let millis = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    repeat(Unit::Millis, REPEATS, || {
        runtime.block_on(async {
            let start = Instant::now();
            let bare_rows = read_and_decode(backend.clone(), *data).await?;
            let bare = millis(start);

            let start = Instant::now();
            let segments = SegmentMeta::open(backend.clone()).await?;
            let rows = segments.snapshot().usage().rows;
            let ours = millis(start);

            segments.store().clone().close().await;
            agree(rows, bare_rows)?;
            Ok([ours, bare])
        })
    })
}

/// Gives each core an equal share of the collections, and returns the rows of all segments.
async fn read_and_decode(kv: Arc<dyn Kv>, data: Data) -> Result<i64> {
    let cores = std::thread::available_parallelism()?.get();
    let shares = (0..cores).map(|core| {
        let [first, end] =
            [core, core + 1].map(|n| data.collection(n * data.collections() / cores));
        let ranges = families().map(|family| KeyRange {
            start: format!("{family}{first}").into(),
            end: Some(format!("{family}{end}").into()),
        });
        let (kv, ranges) = (kv.clone(), ranges.collect());
        tokio::spawn(async move {
            let mut rows = 0;
            let count = |_: &str, value| {
                if let Decoded::Record(info) = black_box(&value) {
                    rows += info.num_of_rows;
                }
                Ok(())
            };
            decode_all(&*kv, ranges, count).await?;
            Ok(rows)
        })
    });
    futures::future::try_join_all(shares).await?.into_iter().sum()
}

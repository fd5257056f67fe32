//! From opening a store to its first answer.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::GetOptions;
use futures::{StreamExt, TryStreamExt, stream};
use segmeta_kv::{KeyRange, Kv};
use segmeta_segment::SegmentMeta;
use segmeta_store::{MetaStore, Store};

use crate::baseline::{Decoded, decode_all, families};
use crate::data::{Data, KEYS_PER_SEGMENT};
use crate::pair::agree;
use crate::report::{Measurement, Unit, repeat};
use crate::stage::Stage;

const REPEATS: usize = 5;

/// The other side keeps nothing and builds no index. The backend is open already for both.
pub(crate) fn against_read_and_decode(stage: &mut Stage) -> Result<Vec<Measurement>> {
    let (backend, data) = (stage.backend.clone(), stage.data);
    race(stage, |segments| segments.usage().rows, || read_and_decode(backend.clone(), data))
}

/// The other side decodes nothing, and knows in advance where to cut the key space.
pub(crate) fn against_bare_read(stage: &mut Stage) -> Result<Vec<Measurement>> {
    const KEYS_PER_REQUEST: usize = 25_000;
    const REQUESTS_AT_ONCE: usize = 4;
    let endpoints = stage.backend.etcd.as_ref().context("this case needs etcd")?.endpoints();
    let client = stage.runtime.block_on(etcd_client::Client::connect(endpoints, None))?;
    let data = stage.data;
    let read = |range: KeyRange| {
        let mut kv = client.kv_client().max_decoding_message_size(usize::MAX);
        let options = GetOptions::new().with_range(range.end.unwrap_or_default());
        let request = tokio::spawn(async move { kv.get(range.start, Some(options)).await });
        async { anyhow::Ok(request.await??.kvs().len() as i64) }
    };
    let count = (data.segments * KEYS_PER_SEGMENT).div_ceil(KEYS_PER_REQUEST);
    race(
        stage,
        |segments| (segments.len() * KEYS_PER_SEGMENT) as i64,
        || {
            let pages = stream::iter(shares(data, count).flatten())
                .map(read)
                .buffer_unordered(REQUESTS_AT_ONCE);
            pages.try_fold(0, async |keys, more| Ok(keys + more))
        },
    )
}

/// From the moment that the owner begins to close until a waiting standby has committed, against a
/// cold open of the same store.
pub(crate) fn takeover(stage: &mut Stage) -> Result<Vec<Measurement>> {
    stage.close_pair();
    let Stage { data, runtime, backend, .. } = &*stage;
    let extra = data.growing(data.segments);
    repeat(Unit::Millis, REPEATS, || {
        runtime.block_on(async {
            let start = Instant::now();
            let owner = SegmentMeta::open(backend.clone()).await?;
            let cold = millis(start);

            let standby = Store::builder().with::<SegmentMeta>().follow(backend.clone()).await?;
            let (standby, extra) = (standby.handle::<SegmentMeta>()?, extra.clone());
            let id = extra.id;
            let promotion = tokio::spawn(async move {
                standby.store().promote().await?;
                standby.commit(|tx| tx.add(extra)).await?;
                anyhow::Ok(standby)
            });
            // Lets the standby settle into waiting, as one has long done when its turn comes.
            tokio::time::sleep(Duration::from_millis(500)).await;
            let start = Instant::now();
            owner.store().clone().close().await;
            let standby = promotion.await??;
            let hot = millis(start);

            agree(standby.snapshot().len(), owner.snapshot().len() + 1)?;
            standby.commit(|tx| tx.remove(id)).await?;
            standby.store().clone().close().await;
            Ok([hot, cold])
        })
    })
}

/// Our open and `query`, against `bare`, which must give the same answer.
fn race<F: Future<Output = Result<i64>>>(
    stage: &mut Stage,
    query: impl Fn(&SegmentMeta) -> i64,
    bare: impl Fn() -> F,
) -> Result<Vec<Measurement>> {
    stage.close_pair();
    repeat(Unit::Millis, REPEATS, || {
        stage.runtime.block_on(async {
            let start = Instant::now();
            let expected = bare().await?;
            let bare = millis(start);

            let start = Instant::now();
            let segments = SegmentMeta::open(stage.backend.clone()).await?;
            let answer = query(&segments.snapshot());
            let ours = millis(start);

            segments.store().clone().close().await;
            agree(answer, expected)?;
            Ok([ours, bare])
        })
    })
}

fn millis(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// The key ranges of each of `count` equal shares of the collections.
fn shares(data: Data, count: usize) -> impl Iterator<Item = Vec<KeyRange>> {
    (0..count).map(move |share| {
        let [first, end] =
            [share, share + 1].map(|n| data.collection(n * data.collections() / count));
        let range = |family| KeyRange {
            start: format!("{family}{first}").into(),
            end: Some(format!("{family}{end}").into()),
        };
        families().map(range).collect()
    })
}

/// Gives each core an equal share of the collections, and returns the rows of all segments.
async fn read_and_decode(kv: Arc<dyn Kv>, data: Data) -> Result<i64> {
    let cores = std::thread::available_parallelism()?.get();
    let shares = shares(data, cores).map(|ranges| {
        let kv = kv.clone();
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

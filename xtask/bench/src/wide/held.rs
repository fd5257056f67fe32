//! A snapshot that is held through a minute of writes.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use segmeta_coordinator::Meta;
use serde::Serialize;
use tokio::runtime::Runtime;

use super::place::Place;
use super::shape::Shape;
use crate::heap::growth;

const SHAPE: Shape = Shape::standard("held", 100_000);
const PAUSE: Duration = Duration::from_millis(20);
const COMMITS: usize = 3_000;
const SEGMENTS_PER_COMMIT: usize = 20;

#[derive(Serialize)]
pub(super) struct Held {
    segments: usize,
    changes: usize,
    pinned_bytes: f64,
    /// On the thread that drops it; no lock is held meanwhile.
    drop_millis: f64,
}

pub(super) fn run(folder: &Path, runtime: &Runtime) -> Result<Held> {
    let place = runtime.block_on(Place::seeded(SHAPE, folder))?;
    let meta = runtime.block_on(Meta::open(runtime.block_on(place.connect())?))?;
    let snapshot = meta.snapshot();
    runtime.block_on(write(&meta))?;
    let start = Instant::now();
    let ((), bytes) = growth(|| drop(snapshot));
    let drop_millis = start.elapsed().as_secs_f64() * 1e3;
    runtime.block_on(meta.close());
    let changes = COMMITS * SEGMENTS_PER_COMMIT;
    Ok(Held { segments: SHAPE.segments, changes, pinned_bytes: -bytes, drop_millis })
}

async fn write(meta: &Meta) -> Result<()> {
    let (mut pace, mut rng) = (tokio::time::interval(PAUSE), fastrand::Rng::with_seed(1));
    for _ in 0..COMMITS {
        pace.tick().await;
        let ids = [(); SEGMENTS_PER_COMMIT].map(|()| SHAPE.data().id(rng.usize(..SHAPE.segments)));
        let changed = meta.segments().commit(|tx| {
            ids.into_iter().try_for_each(|id| tx.update(id, |info| info.max_row_num += 1))
        });
        changed.await?;
    }
    Ok(())
}

impl fmt::Display for Held {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { segments, changes, pinned_bytes, drop_millis } = self;
        let mebibytes = pinned_bytes / f64::from(1 << 20);
        write!(
            formatter,
            "after {changes} changes to {segments} segments it pins {mebibytes:.1} MiB, and takes \
             {drop_millis:.1} ms to drop"
        )
    }
}

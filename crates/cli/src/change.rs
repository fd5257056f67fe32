//! The commands that print a plan, and carry it out only with `--run`.

mod gc;
mod repair;
mod sort;

use anyhow::Result;
use segmeta_coordinator::Meta;

pub(crate) use gc::Gc;
pub(crate) use repair::Repair;
pub(crate) use sort::Sort;

use crate::output::note;
use crate::source::Source;

/// Does `work` on the store: read-only, or for a `run` as its owner until the work ends.
async fn with_meta(
    source: &Source,
    run: bool,
    work: impl AsyncFnOnce(&Meta) -> Result<()>,
) -> Result<()> {
    let meta = if run { source.own().await? } else { source.load().await? };
    let outcome = work(&meta).await;
    meta.close().await;
    outcome
}

fn note_preview() {
    note("Nothing was changed. Add --run to do this.");
}

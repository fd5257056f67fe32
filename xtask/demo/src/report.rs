//! What the demo prints.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use segmeta_coordinator::MetaSnapshot;

/// What was measured while the writers ran.
pub(crate) struct Figures {
    pub(crate) commits: u64,
    pub(crate) elapsed: Duration,
    /// Shortest first.
    pub(crate) reads: Vec<Duration>,
}

/// Lists each collection with its segments, dropped ones too.
pub(crate) fn collections(out: &mut impl Write, meta: &MetaSnapshot) -> Result<()> {
    let mut collections: Vec<_> = meta.collections.iter().collect();
    collections.sort_by_key(|collection| collection.id());
    for collection in collections {
        let id = collection.id();
        writeln!(out, "\nCollection {} ({id})", collection.name())?;
        writeln!(
            out,
            "  {:<18}  {:<8} {:>6} {:>7}  channel",
            "segment", "state", "rows", "deletes"
        )?;
        let dropped = meta.segments.dropped().by_collection(id);
        let mut segments: Vec<_> = meta.segments.by_collection(id).chain(dropped).collect();
        segments.sort_by_key(|segment| segment.id());
        for segment in segments {
            let (id, state) = (segment.id(), segment.state().to_string());
            let (rows, deletes, channel) = (segment.rows(), segment.deletes(), segment.channel());
            writeln!(out, "  {id:<18}  {state:<8} {rows:>6} {deletes:>7}  {channel}")?;
        }
    }
    Ok(())
}

/// Says what the writers added, and how fast they and the reader were.
pub(crate) fn work(
    out: &mut impl Write,
    before: &MetaSnapshot,
    after: &MetaSnapshot,
    Figures { commits, elapsed, reads }: &Figures,
) -> Result<()> {
    let added = |count: fn(&MetaSnapshot) -> usize| count(after) - count(before);
    writeln!(
        out,
        "Added    {} segments, {} index builds, {} analyze tasks, {} compactions",
        added(|meta| meta.segments.healthy().iter().chain(meta.segments.dropped().iter()).count()),
        added(|meta| meta.indexes.builds().count()),
        added(|meta| meta.analyze_tasks.iter().count()),
        added(|meta| meta.compactions.iter().count()),
    )?;
    let rate = *commits as f64 / elapsed.as_secs_f64();
    writeln!(out, "Commits  {commits} synced in {elapsed:.2?}: {rate:.0} per second")?;
    let [median, tail] =
        [50, 99].map(|percent| reads.get(reads.len() * percent / 100).copied().unwrap_or_default());
    let count = reads.len();
    writeln!(
        out,
        "Reads    {count} recovery views: median {median:.1?}, 99th percentile {tail:.1?}"
    )?;
    Ok(())
}

//! What must hold during the work and after it.

use anyhow::{Result, ensure};
use segmeta_coordinator::{MetaSnapshot, RecoveryView};
use segmeta_model::{Channel, SegmentLevel};
use segmeta_segment::Segment;

/// Checks that a view holds as many rows as were flushed into its channel, and returns that count.
/// The demo deletes no rows and collects no garbage, so the flushed segments are all still known.
pub(crate) fn served_once(meta: &MetaSnapshot, view: &RecoveryView) -> Result<i64> {
    let channel = &view.channel;
    let all = meta.segments.by_channel(channel).chain(meta.segments.dropped().by_channel(channel));
    let flushed: i64 = all.filter(|segment| segment.parents().is_empty()).map(Segment::rows).sum();
    let served: i64 = view.flushed.iter().chain(&view.growing).map(Segment::rows).sum();
    ensure!(served == flushed, "{channel} serves {served} rows of {flushed}");
    Ok(served)
}

/// Checks that each channel serves `expected` rows, all from clustered segments. Returns the total.
pub(crate) fn served_rows(meta: &MetaSnapshot, channels: &[Channel], expected: i64) -> Result<i64> {
    let served = |channel| {
        let view = meta.recovery_view(channel)?;
        let rows = served_once(meta, &view)?;
        ensure!(rows == expected, "{channel} serves {rows} rows, and {expected} were written");
        ensure!(
            view.flushed.iter().all(|segment| segment.level() == SegmentLevel::L2),
            "{channel} serves a segment that is not clustered"
        );
        Ok(rows)
    };
    channels.iter().map(served).sum()
}

pub(crate) fn same_state(before: &MetaSnapshot, after: &MetaSnapshot) -> Result<()> {
    ensure!(before == after, "the metadata differs after reopening");
    Ok(())
}

/// Checks that the channels of `before` have not changed.
pub(crate) fn same_views(before: &MetaSnapshot, after: &MetaSnapshot) -> Result<()> {
    for channel in before.collections.iter().flat_map(|collection| collection.channels()) {
        let is_same = before.recovery_view(channel)? == after.recovery_view(channel)?;
        ensure!(is_same, "{channel} has changed, though nobody wrote to it");
    }
    Ok(())
}

pub(crate) fn no_errors(meta: &MetaSnapshot) -> Result<()> {
    let report = meta.check();
    let errors: Vec<_> = report.errors().collect();
    ensure!(errors.is_empty(), "the checker found errors: {errors:#?}");
    Ok(())
}

//! A worker's report that it has written part of a segment.

use segmeta_model::{FieldBinlog, MsgPosition, SegmentId, SegmentLevel, SegmentState};
use segmeta_store::Result;

use super::{SegmentEditor, checked, rules};
use crate::packed::PackedLogs;
use crate::{Logs, Segment, record};

/// The files that a worker has written for a segment since its last report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlushReport {
    /// The segment.
    pub segment: SegmentId,
    /// The new files. Listing known ones again does no harm.
    pub logs: Logs,
    /// The rows in all of the segment's files, old and new.
    pub rows: i64,
    /// Where the segment begins in the queue. Only the first one counts.
    pub start_position: Option<MsgPosition>,
    /// How far all its files cover the queue.
    pub position: MsgPosition,
    /// Whether more will follow.
    pub stage: FlushStage,
}

/// Whether a [`FlushReport`] is a segment's last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushStage {
    /// More will follow.
    #[default]
    Partial,
    /// The segment is flushed or, if it has no rows, dropped.
    Final,
    /// As [`Final`](Self::Final), but the segment stays invisible until a sort replaces it.
    FinalUnsorted,
    /// The segment is dropped with its channel.
    Dropped,
}

impl SegmentEditor<'_> {
    /// Takes in a report. Reports may come twice, late or out of order.
    ///
    /// Each file is listed once, and neither position nor state ever goes back. A report that has
    /// overtaken an earlier one is refused with [`NotReady`](segmeta_store::Error::NotReady) until
    /// that has arrived, since its position would vouch for rows that are not listed. Of a report
    /// whose position and rows the segment has both reached already, only deletes count.
    pub fn report_flush(&mut self, report: FlushReport) -> Result<()> {
        let FlushReport { segment: id, logs, rows, start_position, position, stage } = report;
        rules::check_position(id, &position)?;
        if rows < 0 {
            return Err(record(id).invalid("a row count cannot be negative"));
        }
        let segment = self.require(id)?;
        let known = segment.logs();
        let mut fresh = checked(id, logs)?.not_in(&known);
        // `advance` can put the position ahead of the files, whose report is then still needed.
        let listed = listed_rows(segment, &known);
        let is_stale = listed.is_none_or(|listed| rows <= listed)
            && (Some(position.timestamp), rows)
                < (segment.dml_time(), listed.unwrap_or(segment.rows()));
        if is_stale {
            fresh = Logs { delta: fresh.delta, ..Logs::default() };
        }
        if !segment.state().is_healthy() {
            let lives_on = segment.is_compacted() || self.children(id).next().is_some();
            if lives_on && !fresh.is_empty() {
                return Err(
                    record(id).conflict("it has been compacted, so these logs would be lost")
                );
            }
            return Ok(());
        }
        check_inserts(segment, &fresh)?;
        let is_news = !fresh.is_empty();
        let logs = known.joined(fresh);
        if !is_stale {
            check_rows(segment, &logs, rows)?;
        }

        self.rewrite(id, is_news.then_some(logs), |info| {
            if info.start_position.is_none() {
                info.start_position = start_position.filter(MsgPosition::is_seekable);
            }
            if !is_stale {
                info.num_of_rows = rows;
                info.dml_position.take_if(|stored| stored.timestamp < position.timestamp);
                info.dml_position.get_or_insert(position);
            }
            match stage {
                FlushStage::Dropped => info.state = SegmentState::Dropped,
                FlushStage::Partial => {}
                _ if is_stale || info.state == SegmentState::Flushed => {}
                _ if rows == 0 && info.level != SegmentLevel::L0 => {
                    info.state = SegmentState::Dropped
                }
                _ => {
                    (info.state, info.is_invisible) =
                        (SegmentState::Flushed, stage == FlushStage::FinalUnsorted)
                }
            }
        })
    }
}

fn check_inserts(segment: &Segment, fresh: &Logs) -> Result<()> {
    let rows = |list: &FieldBinlog| {
        list.binlogs.iter().map(|log| i128::from(log.entries_num)).sum::<i128>()
    };
    let Some(first) = fresh.insert.first() else { return Ok(()) };
    if fresh.insert.iter().any(|list| rows(list) != rows(first)) {
        return Err(record(segment.id()).invalid("the report's fields differ in their row counts"));
    }
    if segment.state().is_flush_state() {
        return Err(record(segment.id()).conflict("it is flushed and takes no more rows"));
    }
    Ok(())
}

/// The rows in `logs`. A manifest's files cannot be counted from here, nor can those of the oldest
/// versions.
fn listed_rows(segment: &Segment, logs: &Logs) -> Option<i64> {
    match logs.insert.is_empty() {
        _ if !segment.lists_logs() => None,
        true => Some(0),
        false => PackedLogs::from_logs(segment.id(), logs).rows(segment.id()),
    }
}

/// Checks that the files, with those in the report, hold as many rows as the worker counts.
fn check_rows(segment: &Segment, logs: &Logs, reported: i64) -> Result<()> {
    let Some(listed) = listed_rows(segment, logs) else { return Ok(()) };
    let counts = || format!("the report counts {reported} rows and the files hold {listed}");
    match listed.cmp(&reported) {
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Less => {
            Err(record(segment.id())
                .not_ready(format!("{}: an earlier report is missing", counts())))
        }
        std::cmp::Ordering::Greater => {
            Err(record(segment.id())
                .conflict(format!("{}: some rows would be listed twice", counts())))
        }
    }
}

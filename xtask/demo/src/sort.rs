//! Sorts a temporary copy of the files that a real Milvus wrote.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use segmeta_coordinator::{Meta, MetaSnapshot};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_segment::Segment;
use segmeta_sort::{Monitor, Options, Phase, Plan, Report, Sorter, open_folder};
use segmeta_testkit::Fixture;
use tempfile::TempDir;

use crate::{open, verify};

/// The metadata of a real Milvus, and a temporary folder with its storage root in `files`.
pub async fn copy_of_milvus() -> Result<(Meta, TempDir)> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("meta");
    copy(&Fixture::MILVUS_2_3.path("files"), &folder.path().join("files"))?;
    Fixture::MILVUS_2_3.restore(&RocksKv::open(&database)?).await;
    Ok((open(&database).await?, folder))
}

/// Sorts every flushed segment, checks the result, and says where the time went.
pub(crate) async fn run(out: &mut impl Write) -> Result<()> {
    let (meta, folder) = copy_of_milvus().await?;
    let sorter = Sorter::new(open_folder(folder.path().join("files"))?, Options::default());

    let before = meta.snapshot();
    let mut reports = Vec::new();
    for candidate in Plan::of(&before).sortable {
        reports.push(sorter.sort(&meta, candidate.segment, &Monitor::new()).await?.report);
    }
    let after = meta.snapshot();
    meta.close().await;

    let total = |count: fn(&Report) -> u64| reports.iter().map(count).sum::<u64>();
    let (read, written) = (total(|report| report.rows_in), total(|report| report.rows_out));
    let gone = total(|report| report.rows_deleted + report.rows_expired);
    let time: Duration = reports.iter().map(Report::elapsed).sum();
    writeln!(
        out,
        "\nSorted {} segments in a copy of Milvus's files, in {time:.1?}:",
        reports.len()
    )?;
    writeln!(out, "{read} rows read, {gone} deleted or expired, {written} written and synced.")?;
    for (phase, time) in phase_times(&reports) {
        writeln!(out, "  {phase:<12} {time:>8.1?}")?;
    }
    ensure!(live_rows(&before) == live_rows(&after) + gone as i64, "rows were lost or doubled");
    ensure!(Plan::of(&after).sortable.is_empty(), "a segment is still unsorted");
    verify::no_errors(&after)?;
    writeln!(out, "  ok: the rows add up, and the checker finds no error")?;
    Ok(())
}

fn live_rows(meta: &MetaSnapshot) -> i64 {
    meta.segments.healthy().iter().map(Segment::rows).sum()
}

fn phase_times(reports: &[Report]) -> Vec<(Phase, Duration)> {
    let mut totals = Vec::new();
    for &(phase, time) in reports.iter().flat_map(|report| &report.phases) {
        match totals.iter_mut().find(|(known, _)| *known == phase) {
            Some((_, total)) => *total += time,
            None => totals.push((phase, time)),
        }
    }
    totals
}

fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    if !from.is_dir() {
        return std::fs::copy(from, to).map(drop);
    }
    std::fs::create_dir(to)?;
    from.read_dir()?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}

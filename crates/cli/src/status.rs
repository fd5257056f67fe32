//! `segmeta status`.

use std::io::Write;

use anyhow::Result;
use segmeta_coordinator::{IndexProgress, MetaSnapshot, Status, StuckTask};
use segmeta_model::{IndexId, IndexState};
use serde_json::{Value, json};

use crate::args::Options;
use crate::output::{Cell, Format, Object, Output};
use crate::source::Source;

/// How much of each list fits on the screen.
const SHOWN: usize = 4;

pub(crate) async fn run(options: &Options, out: &mut Output) -> Result<()> {
    let source = Source::for_viewing(options).await?;
    let meta = source.load().await?;
    let (snapshot, owner) = (meta.snapshot(), source.owner().await?);
    let status = snapshot.status(&meta.config().garbage);
    if out.format == Format::Table {
        return screen(&snapshot, &status, owner.as_deref().unwrap_or("none"), out);
    }
    let (columns, totals): (Vec<_>, Vec<_>) = [
        ("owner", owner.map(Cell::text).into()),
        ("collections", Cell::count(status.collections)),
        ("segments", Cell::count(snapshot.segments.len())),
        ("num_rows", Cell::count(status.usage.rows)),
        ("size_bytes", Cell::bytes(status.usage.size)),
        ("index_bytes", Cell::bytes(status.index_bytes)),
        ("unfinished_indexes", Cell::count(unfinished(&status).count())),
        ("max_lag_seconds", status.lags.first().map(|(_, lag)| Cell::Span(*lag)).into()),
        ("stuck_task_count", Cell::count(status.stuck.len())),
        ("garbage_records", Cell::count(status.garbage_records)),
        ("garbage_bytes", Cell::bytes(status.garbage_bytes)),
    ]
    .into_iter()
    .unzip();
    if out.format == Format::Csv {
        out.csv_row(&columns)?;
        return out.event(&columns, &totals);
    }
    let mut object = json!(Object(&columns, &totals));
    object["segments_by_state"] = status
        .segments
        .iter()
        .map(|(state, count)| json!({ "state": state, "count": count }))
        .collect();
    object["indexes"] = (status.indexes.iter())
        .map(|(id, progress)| {
            json!({
                "id": id,
                "state": progress.state,
                "indexed_rows": progress.indexed_rows,
                "total_rows": progress.total_rows,
            })
        })
        .collect();
    object["lagging_channels"] = (status.lags.iter().take(SHOWN))
        .map(|(channel, lag)| json!({ "channel": channel, "lag_seconds": lag.as_secs() }))
        .collect();
    object["stuck_tasks"] = status.stuck.iter().map(stuck_json).collect();
    Ok(writeln!(out.raw(), "{:#}", json!([object]))?)
}

fn stuck_json(stuck: &StuckTask) -> Value {
    json!({ "task": stuck.task, "state": stuck.state, "age_seconds": stuck.age.map(Cell::Span) })
}

fn unfinished(status: &Status) -> impl Iterator<Item = &(IndexId, IndexProgress)> {
    status.indexes.iter().filter(|(_, progress)| progress.state != IndexState::Finished)
}

fn screen(meta: &MetaSnapshot, status: &Status, owner: &str, out: &mut Output) -> Result<()> {
    let count = |count: usize| Cell::count(count).for_people();
    let rows = |rows: i64| Cell::count(rows).for_people();
    let bytes = |bytes: u64| Cell::bytes(bytes).for_people();
    let mut section = |title: &str, lines: Vec<String>| {
        let more = (lines.len() > SHOWN).then(|| format!("and {} more", lines.len() - SHOWN));
        let none = lines.is_empty().then(|| "none".to_owned());
        let titles = std::iter::once(title).chain(std::iter::repeat(""));
        titles
            .zip(lines.into_iter().take(SHOWN).chain(more).chain(none))
            .try_for_each(|(title, line)| out.line(format_args!("{title:<18}{line}")))
    };
    section("Owner", vec![owner.into()])?;
    section("Collections", vec![count(status.collections)])?;
    let states: Vec<_> =
        status.segments.iter().map(|(state, n)| format!("{} {state}", count(*n))).collect();
    section("Segments", (!states.is_empty()).then(|| states.join(", ")).into_iter().collect())?;
    section("Rows", vec![rows(status.usage.rows)])?;
    let size = Cell::bytes(status.usage.size).for_people();
    section("Size", vec![format!("{size} of logs, {} of indexes", bytes(status.index_bytes))])?;
    let finished = status.indexes.len() - unfinished(status).count();
    let building = unfinished(status).map(|(id, progress)| {
        let name = meta.indexes.definition(*id).map_or("", |index| &index.index_info.index_name);
        let (done, all) = (rows(progress.indexed_rows), rows(progress.total_rows));
        format!("{name} ({id}): {}, {done} of {all} rows", progress.state)
    });
    let summary = format!("{} of {} finished", count(finished), count(status.indexes.len()));
    section("Indexes", std::iter::once(summary).chain(building).collect())?;
    let lags = (status.lags.iter())
        .map(|(channel, lag)| format!("{channel}: {}", Cell::Span(*lag).for_people()));
    section("Checkpoint lag", lags.collect())?;
    let stuck = status.stuck.iter().map(|stuck| {
        let age = stuck.age.map(|age| format!(", begun {} ago", Cell::Span(age).for_people()));
        format!("{}: {}{}", stuck.task, stuck.state, age.unwrap_or_default())
    });
    section("Stuck tasks", stuck.collect())?;
    let garbage =
        format!("{} records, {}", count(status.garbage_records), bytes(status.garbage_bytes));
    section("Reclaimable", vec![garbage])
}

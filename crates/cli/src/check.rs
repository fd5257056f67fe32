//! `segmeta check`.

use anyhow::Result;
use futures::StreamExt;
use object_store::ObjectStore;
use segmeta_coordinator::{Finding, FindingKind, Severity};
use serde::Serialize;

use crate::args::Options;
use crate::output::{Cell, Format, Output, note, spinner};
use crate::source::Source;

/// Returns how many errors it found.
pub(crate) async fn run(options: &Options, out: &mut Output) -> Result<usize> {
    let objects = options.objects()?;
    let meta = Source::read_only(options).await?.tolerant().load().await?.snapshot();
    let mut report = meta.check();
    if let Some(objects) = &objects {
        let _progress = spinner("Checking files");
        report.merge(meta.check_files(objects).await?);
    }
    let misses_files = report.findings.iter().any(|found| found.kind == FindingKind::MissingFile);
    if out.format == Format::Table {
        for finding in &report.findings {
            out.line(finding)?;
            out.line(format_args!("    remedy: {}", finding.remedy()))?;
        }
        out.flush()?;
    } else {
        let columns = [
            "severity",
            "kind",
            "summary",
            "collection_id",
            "count",
            "subjects",
            "detail",
            "remedy",
        ];
        out.list(columns, report.findings.iter().map(row))?;
    }
    let [errors, warnings] = [Severity::Error, Severity::Warning]
        .map(|severity| report.findings.iter().filter(|found| found.severity == severity).count());
    let files = if objects.is_some() { "" } else { " Give --objects to check the files too." };
    note(format_args!("Errors: {errors}. Warnings: {warnings}.{files}"));
    if let Some(objects) = objects.filter(|_| misses_files)
        && lacks_insert_logs(&objects).await
    {
        note("--objects holds no insert_log, so it is probably the wrong folder. Remove nothing.");
    }
    Ok(errors)
}

async fn lacks_insert_logs(objects: &dyn ObjectStore) -> bool {
    objects.list(Some(&"insert_log".into())).next().await.is_none()
}

fn row(finding: &Finding) -> [Cell; 8] {
    let subjects: Vec<_> = finding.subjects.iter().map(ToString::to_string).collect();
    [
        name(finding.severity),
        name(finding.kind),
        Cell::text(finding.kind),
        finding.collection.map(Cell::id).into(),
        Cell::count(finding.count),
        Cell::text(subjects.join(", ")),
        finding.detail.as_ref().map(Cell::text).into(),
        Cell::text(finding.remedy()),
    ]
}

/// The name that a variant has in JSON, which scripts can rely on.
fn name(variant: impl Serialize) -> Cell {
    serde_json::json!(variant).as_str().map(Cell::text).into()
}

//! `segmeta check`.

use anyhow::Result;
use segmeta_coordinator::{Finding, Severity};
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
    Ok(errors)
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

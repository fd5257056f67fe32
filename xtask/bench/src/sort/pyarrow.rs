//! The same sort in Python.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use segmeta_segment::{LogKind, SegmentKey};
use serde_json::json;
use xshell::{Shell, cmd};

use super::input::{Input, KEY, VECTOR};

const SCRIPT: &str = include_str!("with_pyarrow.py");

/// A Python that has pyarrow.
pub(super) fn python() -> Result<PathBuf> {
    let python = std::env::var_os("SEGMETA_PYTHON").map(PathBuf::from);
    python.context("SEGMETA_PYTHON must name a Python with pyarrow; `cargo xtask bench` sets it")
}

/// The time that the script took, without starting Python and without checking its output.
pub(super) fn sort(python: &Path, input: &Input, root: &Path) -> Result<Duration> {
    let (folder, segment) = (tempfile::tempdir_in(root)?, &input.job.inputs[0]);
    let fields = segment.binlogs.iter().map(|list| {
        let path = |id| root.join(LogKind::Insert.path(SegmentKey::of(segment), list.field_id, id));
        let paths = Vec::from_iter(list.binlogs.iter().map(|log| path(log.log_id)));
        (list.field_id.to_string(), json!(paths))
    });
    let job = json!({
        "fields": serde_json::Map::from_iter(fields),
        "key": KEY.to_string(),
        "vector": VECTOR.to_string(),
        "rows": input.recipe.rows,
        "batch_rows": input.recipe.batch_rows(),
        "output": folder.path(),
    });
    let shell = Shell::new()?;
    let seconds = cmd!(shell, "{python} -c {SCRIPT}").stdin(job.to_string()).read()?;
    Ok(Duration::try_from_secs_f64(seconds.parse()?)?)
}

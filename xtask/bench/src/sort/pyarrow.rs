//! The same sort in Python.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use segmeta_segment::{LogKind, SegmentKey};
use serde_json::json;
use xshell::{Shell, cmd};

use super::input::{Input, KEY, VECTOR};

const VERSION: &str = "27.0.0";
const SCRIPT: &str = include_str!("with_pyarrow.py");

/// Returns the Python of a virtual environment in `folder` that has pyarrow.
pub(super) fn provide(folder: &Path) -> Result<PathBuf> {
    let (shell, environment) = (Shell::new()?, folder.join(format!("pyarrow-{VERSION}")));
    let (python, complete) = (environment.join("bin/python"), environment.join("complete"));
    if !complete.exists() {
        eprintln!("installing pyarrow into {}", environment.display());
        cmd!(shell, "python3 -m venv {environment}").quiet().run()?;
        cmd!(shell, "{python} -m pip install --quiet pyarrow=={VERSION}").quiet().run()?;
        shell.write_file(complete, "")?;
    }
    Ok(python)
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

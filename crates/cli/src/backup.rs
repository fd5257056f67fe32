//! `segmeta backup` and `segmeta restore`.

use std::path::Path;

use anyhow::{Result, ensure};
use segmeta_backup::{Progress, RestorePlan};

use crate::args::Options;
use crate::output::{Cell, Output, set_length, spinner};
use crate::source::{Access, Source};

pub(crate) async fn save(file: &Path, options: &Options, out: &mut Output) -> Result<()> {
    ensure!(file != Path::new("-"), "a backup goes to a file, not to standard output; name one");
    let source = Source::read_only(options).await?;
    source.require_root().await?;
    let saved = segmeta_backup::backup(&*source.kv, &source.root, file, progress("Saving")).await?;
    let row = [
        Cell::text(file.display()),
        Cell::text(&source.root),
        Cell::id(saved.revision.0),
        Cell::count(saved.keys),
        Cell::bytes(saved.file_bytes),
    ];
    out.list(["file", "root_path", "revision", "keys", "size_bytes"], [row])
}

pub(crate) async fn restore(file: &Path, options: &Options, out: &mut Output) -> Result<()> {
    ensure!(file.is_file(), "{} is not a file", file.display());
    // Opening creates a directory, so the file is checked first.
    let checking = spinner("Checking");
    let plan = RestorePlan::new(&options.root_path, file).await?;
    drop(checking);
    let target = Source::open(options, Access::Create).await?;
    let restored = plan.apply(&*target.kv, progress("Restoring")).await?;
    let row = [
        Cell::text(restored.from_root),
        Cell::text(&target.root),
        Cell::count(restored.keys),
        Cell::count(restored.leased),
        Cell::Flag(restored.resumed),
    ];
    out.list(["from_root_path", "root_path", "keys", "leased_keys_skipped", "resumed"], [row])
}

fn progress(work: &'static str) -> impl FnMut(Progress) {
    let bar = spinner(work);
    move |progress| {
        if let Some(total) = progress.total.filter(|_| bar.length().is_none()) {
            set_length(&bar, total);
        }
        bar.set_position(progress.keys);
        bar.set_message(format!("{} keys", Cell::count(progress.keys).for_people()));
    }
}

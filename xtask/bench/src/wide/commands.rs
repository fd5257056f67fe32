//! The commands of the real `segmeta` program, from its start to its exit.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use object_store::local::LocalFileSystem;
use segmeta_coordinator::Meta;

use super::place::{Place, write_logs};
use super::shape::{Probe, build};
use super::sheet::Job::{self, Constant, Items, Store};
use super::sheet::Sheet;

const RECORDS: [&str; 10] = [
    "segments",
    "collections",
    "indexes",
    "segment-indexes",
    "compactions",
    "analyze-tasks",
    "stats-tasks",
    "partition-stats",
    "recovery-view",
    "checkpoints",
];

/// Each of these loads the whole store.
const ON_EVERY_SHAPE: [&str; 5] = ["status", "show segments", "check", "gc", "backup saved"];
/// What these add to a load is timed on every shape through the libraries.
const ON_EVERY_SIZE: [&str; 4] = ["lineage CHILD", "watch", "repair", "sort --all"];
const ON_A_COPY: [&str; 4] = [
    "restore saved",
    "repair --remove-build BUILD --run --undo-file undo",
    "repair --undo undo --run",
    "gc --objects objects --adopt-objects --run",
];

pub(super) async fn run(place: &Place, sheet: &Sheet) -> Result<()> {
    let shape = place.shape;
    let time = async |store: &Place, job: Job, line: &str| {
        let name = format!("segmeta {line}");
        sheet.tolerate(
            "command",
            sheet.call(&name, job, async { execute(place, store, line) }).await,
        );
    };
    time(place, Constant, "completions bash").await;
    let share = Items(place.keys / shape.collections);
    for records in RECORDS {
        time(place, share, &format!("show {records} --collection COLLECTION")).await;
    }
    time(place, share, "show segments --collection COLLECTION --detail --format json").await;
    for line in ON_EVERY_SHAPE {
        time(place, Store, line).await;
    }
    if !shape.is_standard() {
        return Ok(());
    }
    for line in ON_EVERY_SIZE {
        time(place, Store, line).await;
    }
    // Adopting looks for some of the files.
    std::fs::create_dir(place.path("objects"))?;
    let store = Meta::builder().open_read_only(place.connect().await?).await?;
    let meta = Meta::new(store, Default::default())?;
    let objects = LocalFileSystem::new_with_prefix(place.path("objects"))?;
    write_logs(&objects, meta.snapshot().segments.iter().take(8)).await?;
    meta.close().await;
    let copy = Place::empty(shape, &place.path(""))?;
    for line in ON_A_COPY {
        time(&copy, Store, line).await;
    }
    Ok(())
}

/// Runs a line on `store`, in the folder of `place`. `watch` is stopped once it is watching.
fn execute(place: &Place, store: &Place, line: &str) -> Result<()> {
    let (child, program) = (place.shape.probe(Probe::Child), std::env::current_exe()?);
    let line = (line.replace("COLLECTION", &child.collection_id.to_string()))
        .replace("CHILD", &child.id.to_string())
        .replace("BUILD", &build(&child, 0).build_id.to_string());
    let mut command = Command::new(program.with_file_name("segmeta"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("SEGMETA_") {
            command.env_remove(name);
        }
    }
    command.args(["--store", &store.address()]).args(line.split(' ')).current_dir(place.path(""));
    let started = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut process = started.context("`cargo xtask build` makes the program")?;
    let mut notes = String::new();
    for note in BufReader::new(process.stderr.take().context("no pipe")?).lines() {
        notes = note?;
        if notes.starts_with("Watching") {
            return Ok(process.kill().and_then(|()| process.wait().map(drop))?);
        }
    }
    let status = process.wait()?;
    ensure!(status.success(), "{status}: {notes}");
    Ok(())
}

//! `segmeta gc`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use object_store::ObjectStore;
use segmeta_coordinator::{Garbage, GarbageError, Keep, Meta, SweepPlan, Trash};

use super::{note_preview, with_meta};
use crate::args::Options;
use crate::output::{Cell, Output, note, spinner};
use crate::source::Source;

#[derive(clap::Args)]
pub(crate) struct Gc {
    /// Remove the records and delete the files
    #[arg(long)]
    run: bool,
    /// Declare that --objects belongs to this store alone; needed once before any file is deleted
    #[arg(long, requires = "run")]
    adopt_objects: bool,
    /// Also list --objects for files that are a day old and that no record names
    #[arg(long)]
    sweep: bool,
    /// How long dropped data stays for its readers, such as 30m or 2d [default: 3h]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,
}

impl Gc {
    pub(crate) async fn run(self, options: &Options, out: &mut Output) -> Result<()> {
        let objects = match self.run || self.sweep {
            true => Some(options.require_objects("gc with --run or --sweep")?),
            false => None,
        };
        let mut source = Source::writable_if(self.run, options).await?;
        source.config.garbage.grace = self.grace.unwrap_or(source.config.garbage.grace);
        with_meta(&source, self.run, async |meta| {
            let sweep = match objects.as_ref().filter(|_| self.sweep) {
                Some(objects) => {
                    let _progress = spinner("Listing files");
                    meta.plan_sweep(objects).await?
                }
                None => Default::default(),
            };
            print_plan(meta, &sweep, out)?;
            match objects.as_ref().filter(|_| self.run) {
                Some(objects) => self.collect(meta, objects, &sweep).await.map_err(with_advice),
                None => {
                    note_preview();
                    Ok(())
                }
            }
        })
        .await
    }

    async fn collect(
        &self,
        meta: &Meta,
        objects: &dyn ObjectStore,
        sweep: &SweepPlan,
    ) -> Result<(), GarbageError> {
        let progress = spinner("Collecting");
        if self.adopt_objects {
            meta.adopt_objects(objects).await?;
        }
        let mut collected = meta.collect_garbage(objects).await?;
        if self.sweep {
            collected.files += meta.sweep(objects, sweep).await?;
        }
        drop(progress);
        note(format_args!(
            "Records removed: {}. Files deleted: {}.",
            collected.records, collected.files
        ));
        Ok(())
    }
}

fn with_advice(error: GarbageError) -> anyhow::Error {
    match error {
        GarbageError::NotAdopted { .. } => {
            anyhow!("{error}. If no other store or Milvus uses these files, add --adopt-objects")
        }
        other => other.into(),
    }
}

fn print_plan(meta: &Meta, sweep: &SweepPlan, out: &mut Output) -> Result<()> {
    let snapshot = meta.snapshot();
    let plan = snapshot.plan_garbage(&meta.config().garbage);
    let mut records: Vec<(Option<Keep>, _, _)> = (plan.due.iter().map(|garbage| (garbage, None)))
        .chain(plan.kept.iter().map(|(garbage, why)| (garbage, Some(*why))))
        .map(|(garbage, why)| (why, identify(garbage), snapshot.garbage_size(garbage)))
        .collect();
    // Shorter ids are smaller.
    records.sort_by(|a, b| {
        let [a, b] = [a, b].map(|(why, (kind, id), _)| (why.is_some(), kind, id.len(), id));
        a.cmp(&b)
    });
    let row = |action: &str, kind: &str, id: Cell, size: Option<u64>, why: Option<Keep>| {
        [
            Cell::text(action),
            Cell::text(kind),
            id,
            size.map(Cell::bytes).into(),
            why.map(Cell::text).into(),
        ]
    };
    let records = records.into_iter().map(|(why, (kind, id), size)| {
        row(if why.is_some() { "keep" } else { "remove" }, kind, Cell::text(id), size, why)
    });
    let mut notes: Vec<_> = snapshot.garbage.notes().collect();
    notes.sort_by_key(|(name, _)| *name);
    let noted = notes.into_iter().flat_map(|(_, note)| {
        let why = (note.not_before > snapshot.taken_at.seconds().0).then_some(Keep::TooRecent);
        let (kind, paths) = match &note.trash {
            Trash::Files(files) => ("file", files.as_slice()),
            Trash::Folder(folder) => ("folder", std::slice::from_ref(folder)),
            Trash::Leftovers { owner, .. } => ("leftovers", std::slice::from_ref(owner)),
            _ => ("trash", &[][..]),
        };
        let action = if why.is_some() { "keep" } else { "delete" };
        paths.iter().map(move |path| row(action, kind, Cell::text(path), None, why))
    });
    let swept = sweep.files.iter().map(|path| row("delete", "file", Cell::text(path), None, None));
    out.list(["action", "kind", "id", "size_bytes", "reason"], records.chain(noted).chain(swept))?;
    if !sweep.files.is_empty() {
        let size = Cell::bytes(sweep.bytes).for_people();
        note(format_args!("Files to sweep: {}, with {size}.", sweep.files.len()));
    }
    for (why, files) in &sweep.kept {
        note(format_args!("Files that the sweep keeps: {files}, each as {why}."));
    }
    Ok(())
}

fn identify(garbage: &Garbage) -> (&'static str, String) {
    match garbage {
        Garbage::Segment(id) => ("segment", id.to_string()),
        Garbage::OrphanLogs(key) => ("orphan_logs", key.segment.to_string()),
        Garbage::Build(id) => ("segment_index", id.to_string()),
        Garbage::Index(id) => ("index", id.to_string()),
        Garbage::Rollback(id) => ("compaction_outputs", id.to_string()),
        Garbage::Compaction(id) => ("compaction", id.to_string()),
        Garbage::AnalyzeTask(id) => ("analyze_task", id.to_string()),
        Garbage::StatsTask(id) => ("stats_task", id.to_string()),
        Garbage::PartitionStats(_, version) => ("partition_stats", version.to_string()),
        Garbage::StatsPointer(group) => ("current_partition_stats", group.to_string()),
        Garbage::Channel(name) => ("channel", name.to_string()),
        Garbage::Partition(_, id) => ("partition", id.to_string()),
        Garbage::Collection(id) => ("collection", id.to_string()),
        other => ("other", format!("{other:?}")),
    }
}

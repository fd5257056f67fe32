//! `segmeta repair`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use segmeta_model::{BuildId, Clock, SegmentId, SystemClock};
use segmeta_repair::Plan;

use super::note_preview;
use crate::args::Options;
use crate::output::{Cell, Output, note};
use crate::source::Source;

#[derive(clap::Args)]
pub(crate) struct Repair {
    /// Save an undo file, then make the changes
    #[arg(long)]
    run: bool,
    /// Remove these segments with all their keys; their rows are lost
    #[arg(long, alias = "segment", group = "job", value_name = "ID", value_delimiter = ',')]
    remove_segment: Vec<SegmentId>,
    /// Remove these index builds, so that they are made again
    #[arg(long, group = "job", value_name = "ID", value_delimiter = ',')]
    remove_build: Vec<BuildId>,
    /// Remove an undecodable key, written as `check` prints it
    #[arg(long, group = "job", value_name = "KEY")]
    remove_key: Vec<String>,
    /// Give up a half-applied commit that Milvus has since written over
    #[arg(long, group = "job")]
    discard_journal: bool,
    /// Take back the repair that saved this undo file
    #[arg(long, group = "job", value_name = "FILE")]
    undo: Option<PathBuf>,
    /// Where to save the undo file [default: segmeta-TIME.undo]
    #[arg(long, value_name = "FILE", conflicts_with = "undo")]
    undo_file: Option<PathBuf>,
}

impl Repair {
    pub(crate) async fn run(self, options: &Options, out: &mut Output) -> Result<()> {
        let source = Source::writable_if(self.run, options).await?.tolerant();
        if let Some(file) = &self.undo {
            return self.undo(&source, file, out).await;
        }
        let plan = self.plan(&source).await?;
        let steps = (plan.steps().iter()).map(|step| {
            [Cell::text(step.action), Cell::text(&step.subject), Cell::text(step.reason)]
        });
        let left = (plan.unmended().iter())
            .map(|left| [Cell::text("leave"), Cell::text(&left.finding), Cell::text(left.reason)]);
        out.list(["action", "subject", "reason"], steps.chain(left))?;
        if plan.is_empty() {
            note("There is nothing that this can repair.");
        } else if self.run {
            let fresh_name =
                || format!("segmeta-{}.undo", SystemClock.now().timestamp().millis()).into();
            let file: PathBuf = self.undo_file.unwrap_or_else(fresh_name);
            plan.apply(source.kv, &file).await?;
            let (keys, file) = (plan.writes().len(), file.display());
            if self.discard_journal {
                note(format_args!("No record changed. The writes given up are listed in {file}"));
            } else {
                note(format_args!("Keys changed: {keys}. The undo file is {file}"));
            }
        } else {
            note_preview();
        }
        Ok(())
    }

    async fn plan(&self, source: &Source) -> Result<Plan> {
        let meta = source.load().await?;
        Ok(if !self.remove_segment.is_empty() {
            Plan::remove_segments(&meta, &self.remove_segment)?
        } else if !self.remove_build.is_empty() {
            Plan::remove_builds(&meta, &self.remove_build)?
        } else if !self.remove_key.is_empty() {
            Plan::remove_undecodable(&meta, &self.remove_key)?
        } else if self.discard_journal {
            Plan::discard_journal(&meta)
        } else {
            Plan::mend(&meta)?
        })
    }

    async fn undo(&self, source: &Source, file: &Path, out: &mut Output) -> Result<()> {
        let steps = if self.run {
            segmeta_repair::undo(source.kv.clone(), &source.root, file).await?
        } else {
            segmeta_repair::preview_undo(&*source.kv, &source.root, file).await?
        };
        let rows = steps.iter().map(|step| [Cell::text(step.action), Cell::text(&step.key)]);
        out.list(["action", "key"], rows)?;
        if self.run {
            note(format_args!("Keys put back: {}.", steps.len()));
        } else {
            note_preview();
        }
        Ok(())
    }
}

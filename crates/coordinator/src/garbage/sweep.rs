//! Finds files that no record lists, such as those of a flush that was never reported.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::path::Path;
use segmeta_model::UnixNanos;
use segmeta_segment::LogKind;

use super::adoption::check_root;
use super::references::{References, Standing};
use super::remove::{FILES_PER_NOTE, put_note};
use super::{GarbageError, Keep, Trash};
use crate::{Meta, MetaSnapshot, paths};

/// The files that no record lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweepPlan {
    /// Those that can go, relative to the storage root.
    pub files: Vec<String>,
    /// Their summed size.
    pub bytes: u64,
    /// How many others stay, for each reason.
    pub kept: BTreeMap<Keep, usize>,
}

impl Meta {
    /// Lists the log, index, analyze and partition stats folders, and says which files in them are
    /// old and unused. It changes nothing. If any listing fails, there is no plan.
    pub async fn plan_sweep(&self, objects: &dyn ObjectStore) -> Result<SweepPlan, GarbageError> {
        let meta = self.snapshot();
        if !meta.is_complete() {
            return Err(GarbageError::Incomplete);
        }
        check_root(&meta, objects).await?;
        let others = [
            paths::INDEX_FILES,
            paths::INDEX_FILES_BY_COLLECTION,
            paths::ANALYZE_FILES,
            paths::PARTITION_STATS_FILES,
            paths::TEXT_INDEX_FILES,
            paths::JSON_INDEX_FILES,
            paths::OLD_JSON_INDEX_FILES,
        ];
        let (mut plan, mut references) = (SweepPlan::default(), References::new(&meta));
        for folder in LogKind::ALL.map(LogKind::folder).into_iter().chain(others) {
            let mut listing = objects.list(Some(&Path::from(folder)));
            while let Some(file) =
                listing.try_next().await.map_err(GarbageError::objects("list", folder))?
            {
                let written = UnixNanos(
                    file.last_modified
                        .timestamp_nanos_opt()
                        .map_or(u64::MAX, |nanos| nanos.max(0) as u64),
                );
                match references.standing(file.location.as_ref()) {
                    Standing::InUse => {}
                    Standing::Doubtful(reason) => *plan.kept.entry(reason).or_default() += 1,
                    Standing::Unused
                        if meta.taken_at.since(written) < self.config.garbage.sweep_age =>
                    {
                        *plan.kept.entry(Keep::TooRecent).or_default() += 1
                    }
                    Standing::Unused => {
                        plan.bytes = plan.bytes.saturating_add(file.size);
                        plan.files.push(file.location.into());
                    }
                }
            }
        }
        Ok(plan)
    }

    /// Deletes the files of `plan` that are still unused, and returns how many that was. They go
    /// through the trash, so a replaced owner deletes none.
    pub async fn sweep(
        &self,
        objects: &dyn ObjectStore,
        plan: &SweepPlan,
    ) -> Result<usize, GarbageError> {
        self.require_right_to_delete(objects).await?;
        let mut deleted = 0;
        for batch in plan.files.chunks(self.config.garbage.batch.max(1)) {
            let id: i64 = self.allocate_id().await?;
            let noting = self.store().commit(|tx| {
                let meta = MetaSnapshot::within(tx)?;
                let mut references = References::new(&meta);
                let unused: Vec<String> = batch
                    .iter()
                    .filter(|path| references.standing(path) == Standing::Unused)
                    .cloned()
                    .collect();
                let notes = unused.chunks(FILES_PER_NOTE).enumerate().map(|(number, files)| {
                    let name = format!("sweep-{id}-{number}");
                    put_note(tx, &name, Trash::Files(files.to_vec()), std::time::Duration::ZERO)
                        .map(|()| name)
                });
                notes.collect()
            });
            deleted += self.delete_noted(objects, noting.await?).await?;
        }
        Ok(deleted)
    }
}

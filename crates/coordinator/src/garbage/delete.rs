//! Deletes the files that the trash notes.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::path::Path;
use segmeta_model::SegmentId;
use segmeta_segment::LogKind;

use super::references::{References, Standing};
use super::trash::TRASH;
use super::{GarbageError, GarbageMeta, Keep, Trash};
use crate::{Meta, MetaSnapshot};

/// What S3 deletes in one request.
const FILES_AT_ONCE: usize = 1000;
const LISTINGS_AT_ONCE: usize = 16;

impl Meta {
    /// Deletes the files that earlier removals have noted, and then the notes. Returns how many
    /// files that was. A file that a record lists again is left alone. A note stays while a task or a
    /// snapshot of Milvus's may need one of its files.
    pub async fn empty_trash(&self, objects: &dyn ObjectStore) -> Result<usize, GarbageError> {
        self.require_right_to_delete(objects).await?;
        let names: Vec<String> =
            self.snapshot().garbage.notes().map(|(name, _)| name.to_owned()).collect();
        let mut deleted = 0;
        for batch in names.chunks(self.config.garbage.batch.max(1)) {
            deleted += self.delete_noted(objects, batch.to_vec()).await?;
        }
        Ok(deleted)
    }

    pub(super) async fn delete_noted(
        &self,
        objects: &dyn ObjectStore,
        names: Vec<String>,
    ) -> Result<usize, GarbageError> {
        let before = self.snapshot();
        let notes = names.iter().filter_map(|name| Some((name, before.garbage.note(name)?)));
        let due: Vec<_> =
            notes.filter(|(_, note)| note.not_before <= before.taken_at.seconds().0).collect();
        if due.is_empty() {
            return Ok(0);
        }
        let trash = due.iter().map(|(_, note)| &note.trash).collect();
        let files = find_files(objects, &before, trash).await?;

        let (mut deleted, mut postponed) = (0, BTreeSet::new());
        for batch in files.chunks(FILES_AT_ONCE) {
            self.require_right_to_delete(objects).await?;
            self.confirm_ownership().await?;
            let meta = self.snapshot();
            let (mut references, mut unused) = (References::new(&meta), BTreeSet::new());
            for (note, path) in batch {
                match references.standing(path.as_ref()) {
                    // A note outlives the collection that its files were in.
                    Standing::Unused | Standing::Doubtful(Keep::UnknownCollection) => {
                        unused.insert(path.clone());
                    }
                    Standing::Doubtful(Keep::InUse | Keep::Pinned) => {
                        postponed.insert(*note);
                    }
                    Standing::InUse | Standing::Doubtful(_) => {}
                }
            }
            deleted += delete(objects, unused).await?;
        }
        self.store()
            .commit(|tx| {
                let mut trash = tx.edit::<GarbageMeta>()?;
                for (number, (name, note)) in due.iter().enumerate() {
                    if !postponed.contains(&number) && trash.note(name) == Some(note) {
                        trash.delete(format!("{TRASH}{name}"))?;
                    }
                }
                Ok(())
            })
            .await?;
        Ok(deleted)
    }
}

/// Takes a set, as Milvus can list a log twice and MinIO garbles its answer to a repeated key.
async fn delete(objects: &dyn ObjectStore, files: BTreeSet<Path>) -> Result<usize, GarbageError> {
    let (count, Some(first)) = (files.len(), files.first().cloned()) else { return Ok(0) };
    let mut results = objects.delete_stream(stream::iter(files).map(Ok).boxed());
    while let Some(result) = results.next().await {
        match result {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => {
                return Err(GarbageError::objects("delete the batch that starts with", first)(
                    error,
                ));
            }
        }
    }
    Ok(count)
}

/// Each file comes with the position of its entry in `trash`.
async fn find_files(
    objects: &dyn ObjectStore,
    meta: &MetaSnapshot,
    trash: Vec<&Trash>,
) -> Result<Vec<(usize, Path)>, GarbageError> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    // Many attempts share one listing.
    let mut attempts: BTreeMap<_, BTreeMap<i64, (i64, usize)>> = BTreeMap::new();
    for (note, trash) in trash.iter().enumerate() {
        match trash {
            Trash::Files(paths) => {
                files.extend(paths.iter().filter_map(|path| Some((note, Path::parse(path).ok()?))))
            }
            Trash::Folder(path) => {
                folders.extend(Path::parse(path).map(|folder| (note, folder, None)))
            }
            Trash::Leftovers { owner, ids, are_deltas } => {
                attempts
                    .entry((owner, *are_deltas))
                    .or_default()
                    .insert(ids.start, (ids.end, note));
            }
        }
    }
    for ((owner, are_deltas), ranges) in attempts {
        let attempt_of = |id: i64| {
            let (&start, &(end, note)) = ranges.range(..=id).next_back()?;
            (id < end).then_some((note, start..end))
        };
        let folder_of = |kind: LogKind| Path::from(format!("{}/{owner}", kind.folder()));
        if are_deltas {
            let listed = list(objects, folder_of(LogKind::Delta)).await?.into_iter();
            files.extend(listed.filter_map(|path| Some((attempt_of(last_id(&path)?)?.0, path))));
            continue;
        }
        for folder in LogKind::ALL.map(folder_of) {
            let listing = objects
                .list_with_delimiter(Some(&folder))
                .await
                .map_err(GarbageError::objects("list", &folder))?;
            folders.extend(listing.common_prefixes.into_iter().filter_map(|folder| {
                let segment = last_id(&folder)?;
                let (note, ids) = attempt_of(segment)?;
                // Others write to a stored output too, and may not have reported their files yet.
                Some((note, folder, meta.segments.get(SegmentId(segment)).map(|_| ids)))
            }));
        }
    }
    let mut listings = stream::iter(folders)
        .map(|(note, folder, only)| {
            list(objects, folder).map_ok(move |listed| (note, listed, only))
        })
        .buffered(LISTINGS_AT_ONCE)
        .boxed();
    while let Some((note, mut listed, only)) = listings.try_next().await? {
        if let Some(ids) = only {
            listed.retain(|path| last_id(path).is_some_and(|id| ids.contains(&id)));
        }
        files.extend(listed.into_iter().map(|path| (note, path)));
    }
    Ok(files)
}

fn last_id(path: &Path) -> Option<i64> {
    path.filename()?.parse().ok()
}

async fn list(objects: &dyn ObjectStore, folder: Path) -> Result<Vec<Path>, GarbageError> {
    let listing = objects.list(Some(&folder)).map_ok(|file| file.location);
    listing.try_collect().await.map_err(GarbageError::objects("list", &folder))
}

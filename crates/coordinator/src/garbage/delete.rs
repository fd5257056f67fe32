//! Deletes the files that the trash notes.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::path::Path;
use segmeta_segment::LogKind;

use super::references::{References, Standing};
use super::trash::TRASH;
use super::{GarbageError, GarbageMeta, Keep, Trash};
use crate::Meta;

/// What S3 deletes in one request.
const FILES_AT_ONCE: usize = 1000;
const LISTINGS_AT_ONCE: usize = 16;

impl Meta {
    /// Deletes the files that earlier removals have noted, and then the notes. Returns how many
    /// files that was. A file that a record lists again is left alone.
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
        let files = find_files(objects, due.iter().map(|(_, note)| &note.trash).collect()).await?;

        self.require_right_to_delete(objects).await?;
        let mut deleted = 0;
        for batch in files.chunks(FILES_AT_ONCE) {
            let meta = self.snapshot();
            let mut references = References::new(&meta);
            // A note outlives the collection that its files were in.
            let is_unused = |path: &&Path| {
                matches!(
                    references.standing(path.as_ref()),
                    Standing::Unused | Standing::Doubtful(Keep::UnknownCollection)
                )
            };
            deleted += delete(objects, batch.iter().filter(is_unused).cloned().collect()).await?;
        }
        self.store()
            .commit(|tx| {
                let mut trash = tx.edit::<GarbageMeta>()?;
                for (name, note) in &due {
                    if trash.note(name) == Some(note) {
                        trash.delete(format!("{TRASH}{name}"))?;
                    }
                }
                Ok(())
            })
            .await?;
        Ok(deleted)
    }
}

async fn delete(objects: &dyn ObjectStore, files: Vec<Path>) -> Result<usize, GarbageError> {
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

async fn find_files(
    objects: &dyn ObjectStore,
    trash: Vec<&Trash>,
) -> Result<Vec<Path>, GarbageError> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    // Many attempts share one listing.
    let mut attempts: BTreeMap<_, Vec<&Range<i64>>> = BTreeMap::new();
    for trash in trash {
        match trash {
            Trash::Files(paths) => {
                files.extend(paths.iter().filter_map(|path| Path::parse(path).ok()))
            }
            Trash::Folder(path) => folders.extend(Path::parse(path)),
            Trash::Leftovers { owner, ids, are_deltas } => {
                attempts.entry((owner, *are_deltas)).or_default().push(ids)
            }
        }
    }
    for ((owner, are_deltas), ranges) in attempts {
        let is_reserved = |path: &Path| {
            path.filename()
                .and_then(|name| name.parse().ok())
                .is_some_and(|id| ranges.iter().any(|ids| ids.contains(&id)))
        };
        let folder_of = |kind: LogKind| Path::from(format!("{}/{owner}", kind.folder()));
        if are_deltas {
            files.extend(
                list(objects, folder_of(LogKind::Delta)).await?.into_iter().filter(is_reserved),
            );
            continue;
        }
        for folder in LogKind::ALL.map(folder_of) {
            let listing = objects
                .list_with_delimiter(Some(&folder))
                .await
                .map_err(GarbageError::objects("list", &folder))?;
            folders.extend(listing.common_prefixes.into_iter().filter(is_reserved));
        }
    }
    let mut listings = stream::iter(folders)
        .map(|folder| list(objects, folder))
        .buffered(LISTINGS_AT_ONCE)
        .boxed();
    while let Some(listed) = listings.try_next().await? {
        files.extend(listed);
    }
    Ok(files)
}

async fn list(objects: &dyn ObjectStore, folder: Path) -> Result<Vec<Path>, GarbageError> {
    let listing = objects.list(Some(&folder)).map_ok(|file| file.location);
    listing.try_collect().await.map_err(GarbageError::objects("list", &folder))
}

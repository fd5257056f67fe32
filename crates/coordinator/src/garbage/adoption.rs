//! Makes sure that an object store is this metadata's, and only this one's, before files go.

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_store::Order;

use super::trash::ADOPTION;
use super::{GarbageError, GarbageMeta};
use crate::{Meta, MetaSnapshot};

/// The file, directly under the storage root, that holds the adopter's token.
const MARKER: &str = "segmeta-adoption";
const SAMPLED_SEGMENTS: usize = 8;

impl Meta {
    /// Declares that the files under `objects` belong to this metadata alone, so that it may delete
    /// them. Call it once, and **never from a copy while the original cluster uses the same files**.
    ///
    /// The same random token is stored on both sides. So whichever store adopted them before stops
    /// deleting, and so does this one if it is pointed at another root.
    pub async fn adopt_objects(&self, objects: &dyn ObjectStore) -> Result<(), GarbageError> {
        check_root(&self.snapshot(), objects).await?;
        let token = format!("{:032x}", fastrand::u128(..));
        self.store().commit(|tx| tx.edit::<GarbageMeta>()?.put(ADOPTION, token.clone())).await?;
        objects
            .put(&Path::from(MARKER), token.into())
            .await
            .map_err(GarbageError::objects("write", MARKER))?;
        Ok(())
    }

    /// Refuses if another owner has taken over, which only a write can tell.
    pub(super) async fn confirm_ownership(&self) -> segmeta_store::Result<()> {
        self.store()
            .commit(|tx| {
                let mut garbage = tx.edit::<GarbageMeta>()?;
                let token = garbage.adoption.as_deref().map(<[u8]>::to_vec);
                garbage.write(Order::Dependency, ADOPTION.into(), token)
            })
            .await
    }

    /// Refuses unless this store is an owner of its root, loaded all of it, and has adopted `objects`.
    pub(super) async fn require_right_to_delete(
        &self,
        objects: &dyn ObjectStore,
    ) -> Result<(), GarbageError> {
        self.store().commit(|_| Ok(())).await?;
        let meta = self.snapshot();
        if !meta.is_complete() {
            return Err(GarbageError::Incomplete);
        }
        let marker = match async { objects.get(&Path::from(MARKER)).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => None,
            marker => Some(marker.map_err(GarbageError::objects("read", MARKER))?),
        };
        if marker.is_none() || marker.as_deref() != meta.garbage.adoption.as_deref() {
            return Err(GarbageError::NotAdopted { objects: objects.to_string() });
        }
        Ok(())
    }
}

/// Refuses a root in which not one sampled file of the live segments is found.
pub(super) async fn check_root(
    meta: &MetaSnapshot,
    objects: &dyn ObjectStore,
) -> Result<(), GarbageError> {
    let first_files = meta
        .segments
        .healthy()
        .iter()
        .filter_map(|segment| Some(segment.logs().paths(segment.key()).next()?.1));
    let sample: Vec<String> = first_files.take(SAMPLED_SEGMENTS).collect();
    for path in &sample {
        match objects.head(&Path::from(path.as_str())).await {
            Err(object_store::Error::NotFound { .. }) => {}
            found => return found.map(drop).map_err(GarbageError::objects("read", path)),
        }
    }
    sample.into_iter().next().map_or(Ok(()), |missing| {
        Err(GarbageError::WrongRoot { objects: objects.to_string(), missing })
    })
}

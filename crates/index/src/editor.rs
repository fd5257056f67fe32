//! The updates.

use std::ops::Deref;

use segmeta_model::{
    BuildId, CollectionId, FieldIndex, IndexId, IndexInfo, IndexState, SegmentIndex,
};
use segmeta_store::{Edit, JobEdit, Result, Schema};

use crate::schema::{Builds, Definitions};
use crate::{IndexMeta, rules};

/// Updates definitions and builds inside a commit. It dereferences to the state as changed so far.
pub struct IndexEditor<'a>(pub(crate) Edit<'a, IndexMeta>);

/// Definitions.
impl IndexEditor<'_> {
    /// [Checks](IndexMeta::check_request) a definition and stores it, in one step, and returns the
    /// id to use: its own, or that of the live definition that it asks for again.
    ///
    /// A `create_time` of zero becomes the present time.
    pub fn add_definition(&mut self, mut definition: FieldIndex) -> Result<IndexId> {
        rules::check_new_definition(&definition)?;
        if let Some(existing) = self.check_request(&definition.index_info)? {
            return Ok(existing);
        }
        if definition.create_time.0 == 0 {
            definition.create_time = self.0.now().timestamp();
        }
        self.0.insert_row::<Definitions>(&definition, |_| false)?;
        Ok(definition.index_info.index_id)
    }

    /// Changes the parameters of a live definition. Its ids, name and `json_path` must stay.
    pub fn update_definition(
        &mut self,
        id: IndexId,
        change: impl FnOnce(&mut IndexInfo),
    ) -> Result<()> {
        let identity = |info: &IndexInfo| {
            let ids = (info.collection_id, info.field_id, info.index_id);
            (ids, info.index_name.clone(), info.json_path().map(str::to_owned))
        };
        self.0.update_row::<Definitions, _>(&id, |definition| {
            if definition.deleted {
                return Err(Definitions::record(&id).conflict("it was dropped"));
            }
            let before = identity(&definition.index_info);
            change(&mut definition.index_info);
            if identity(&definition.index_info) != before {
                return Err(
                    Definitions::record(&id).invalid("its ids, name and path cannot change")
                );
            }
            Ok(())
        })
    }

    /// Marks a definition as dropped, which frees its name and field. Its builds stay.
    pub fn drop_definition(&mut self, id: IndexId) -> Result<()> {
        mark_dropped(&mut self.0, id)
    }

    /// [Drops](Self::drop_definition) every live definition of a collection.
    pub fn drop_definitions(&mut self, collection: CollectionId) -> Result<()> {
        let live: Vec<IndexId> = self.live_definitions(collection).map(Definitions::id).collect();
        self.0.all_or_nothing(|edit| live.into_iter().try_for_each(|id| mark_dropped(edit, id)))
    }

    /// Deletes a definition, if it exists. Its builds stay.
    pub fn remove_definition(&mut self, id: IndexId) -> Result<()> {
        self.0.remove_row::<Definitions>(&id)
    }
}

/// Builds.
impl<'a> IndexEditor<'a> {
    /// Stores a new build in state `Unissued`. Adding it again changes nothing, however far it has
    /// got. A `create_time` of zero becomes the present time.
    ///
    /// Its definition must be live, and any earlier build of that index on the segment must have
    /// failed or been cancelled.
    pub fn add_build(&mut self, mut build: SegmentIndex) -> Result<()> {
        rules::check_new_build(&build)?;
        if self.build(build.build_id).is_none() {
            self.check_room_for(&build)?;
        }
        build.state = IndexState::Unissued;
        if build.create_time == 0 {
            build.create_time = self.0.now().seconds().0.unsigned_abs();
        }
        let subject = |build: &SegmentIndex| {
            (build.collection_id, build.partition_id, build.segment_id, build.index_id)
        };
        self.0.insert_row::<Builds>(&build, |stored| subject(stored) == subject(&build))
    }

    /// Hands out, finishes or fails a build. The life cycle's `Init` is `Unissued` here.
    pub fn job(&mut self, id: BuildId) -> JobEdit<'_, 'a, IndexMeta, Builds> {
        self.0.job(id)
    }

    /// Cancels a build: it is not handed out again, and indexes nothing. A worker
    /// that has it may still report its end, so that its files are known.
    pub fn cancel_build(&mut self, id: BuildId) -> Result<()> {
        self.0.update_row::<Builds, _>(&id, |build| {
            build.deleted = true;
            Ok(())
        })
    }

    /// Deletes a build in any state, if it exists.
    pub fn remove_build(&mut self, id: BuildId) -> Result<()> {
        self.0.remove_row::<Builds>(&id)
    }

    fn check_room_for(&self, build: &SegmentIndex) -> Result<()> {
        let SegmentIndex {
            collection_id: collection, segment_id: segment, index_id: index, ..
        } = *build;
        let owner = |build: &SegmentIndex| (build.collection_id, build.partition_id);
        let definition = self.require_definition(index)?;
        let reason = if definition.deleted {
            format!("index {index} was dropped")
        } else if definition.index_info.collection_id != collection {
            format!("index {index} is not in collection {collection}")
        } else if self.builds_by_segment(segment).any(|other| owner(other) != owner(build)) {
            format!("segment {segment} has builds in another collection or partition")
        } else if let Some(other) = self.current_build(segment, index)
            && other.state != IndexState::Failed
        {
            format!("segment {segment} already has build {} of index {index}", other.build_id)
        } else {
            return Ok(());
        };
        Err(Builds::record(&build.build_id).conflict(reason))
    }
}

fn mark_dropped(edit: &mut Edit<'_, IndexMeta>, id: IndexId) -> Result<()> {
    edit.update_row::<Definitions, _>(&id, |definition| {
        definition.deleted = true;
        Ok(())
    })
}

impl Deref for IndexEditor<'_> {
    type Target = IndexMeta;

    fn deref(&self) -> &IndexMeta {
        &self.0
    }
}

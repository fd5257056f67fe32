//! Sizes and counts that change with each build, and the gauges that show them.

use segmeta_model::{CollectionId, IndexState, JobState, SegmentIndex};
use segmeta_store::{CowMap, Gauges};

use crate::IndexMeta;

/// Sizes are wider than a build's, so that no stored value can overflow them. Zeros are not kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    size: u128,
    sizes: CowMap<CollectionId, u128>,
    counts: CowMap<(CollectionId, IndexState), usize>,
}

impl Totals {
    pub(crate) fn add(&mut self, build: &SegmentIndex) {
        self.adjust(build, 1);
    }

    pub(crate) fn subtract(&mut self, build: &SegmentIndex) {
        self.adjust(build, -1);
    }

    fn adjust(&mut self, build: &SegmentIndex, sign: i8) {
        let bytes = i128::from(build.serialize_size) * i128::from(sign);
        if bytes != 0 {
            self.size = self.size.saturating_add_signed(bytes);
            self.sizes.modify(build.collection_id, |size| {
                *size = size.saturating_add_signed(bytes);
                *size > 0
            });
        }
        if !build.deleted {
            self.counts.modify((build.collection_id, build.state), |count| {
                *count = count.saturating_add_signed(sign.into());
                *count > 0
            });
        }
    }

    pub(crate) fn report(&self, gauges: &mut Gauges<'_>) {
        for (collection, size) in self.sizes.iter() {
            let (database, name) = gauges.collection_names(*collection);
            gauges.add(
                "milvus_datacoord_stored_index_files_size",
                &[
                    ("db_name", &database),
                    ("collection_name", &name),
                    ("collection_id", collection),
                ],
                *size as f64,
            );
        }
        for (&(collection, state), &count) in self.counts.iter() {
            gauges.add_jobs(collection, "JobTypeIndexJob", JobState(state.0), count);
            let status = match state {
                IndexState::Unissued => "unissued",
                IndexState::InProgress => "in-progress",
                IndexState::Finished => "finished",
                IndexState::Failed => "failed",
                _ => continue,
            };
            gauges.add(
                "milvus_datacoord_index_task_count",
                &[("collection_id", &collection), ("index_task_status", &status)],
                count as f64,
            );
        }
    }
}

/// Totals. They are kept up to date by each commit, so reading one visits no build.
impl IndexMeta {
    /// The stored bytes of a collection's builds, with those that only wait to be collected.
    pub fn collection_file_size(&self, collection: CollectionId) -> u64 {
        self.totals.sizes.get(&collection).map_or(0, saturate)
    }

    /// The [`collection_file_size`](Self::collection_file_size) of each collection for which it
    /// is not zero.
    pub fn file_size_by_collection(&self) -> impl Iterator<Item = (CollectionId, u64)> {
        self.totals.sizes.iter().map(|(collection, size)| (*collection, saturate(size)))
    }

    /// The stored bytes of all builds.
    pub fn file_size(&self) -> u64 {
        saturate(&self.totals.size)
    }

    /// How many uncancelled builds of a collection are in a state.
    pub fn count_builds_by_state(&self, collection: CollectionId, state: IndexState) -> usize {
        self.totals.counts.get(&(collection, state)).copied().unwrap_or_default()
    }
}

fn saturate(size: &u128) -> u64 {
    u64::try_from(*size).unwrap_or(u64::MAX)
}

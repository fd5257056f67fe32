//! Whether the metadata has any use for a file. Every file is asked about before it is deleted.

use foldhash::HashSet;
use segmeta_model::{BuildId, CollectionId, JobState, PartitionId, PlanId, SegmentIndex, TaskId};
use segmeta_partition_stats::StatsGroup;
use segmeta_segment::{LogKind, SegmentKey};

use super::Keep;
use super::reservations::Reservations;
use crate::{MetaSnapshot, paths};

/// What the metadata says of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// A record lists it, or work that is going on may yet.
    InUse,
    Unused,
    /// No record lists it, but that may not be the whole story.
    Doubtful(Keep),
}

pub(super) struct References<'a> {
    meta: &'a MetaSnapshot,
    reservations: Reservations<'a>,
    /// The files of the segment that was asked about last. Listings come grouped by segment.
    listed: Option<(SegmentKey, HashSet<String>)>,
}

impl<'a> References<'a> {
    pub(super) fn new(meta: &'a MetaSnapshot) -> Self {
        Self { meta, reservations: Reservations::new(meta), listed: None }
    }

    /// `path` is relative to the storage root.
    pub(super) fn standing(&mut self, path: &str) -> Standing {
        let parts: Vec<&str> = path.split('/').collect();
        self.by_layout(path, &parts).unwrap_or(Standing::Doubtful(Keep::UnknownFiles))
    }

    fn by_layout(&mut self, path: &str, parts: &[&str]) -> Option<Standing> {
        let id = |position: usize| parts.get(position)?.parse::<i64>().ok();
        let key = |at: usize| {
            Some(SegmentKey {
                collection: id(at)?.into(),
                partition: id(at + 1)?.into(),
                segment: id(at + 2)?.into(),
            })
        };
        let meta = self.meta;
        Some(match *parts.first()? {
            paths::INDEX_FILES
                if meta.garbage.has_pins() && meta.indexes.build(BuildId(id(1)?)).is_none() =>
            {
                Standing::Doubtful(Keep::Pinned)
            }
            paths::INDEX_FILES => self.build_file(BuildId(id(1)?), path),
            paths::INDEX_FILES_BY_COLLECTION => {
                self.within(id(1)?.into(), self.build_file(BuildId(id(4)?), path))
            }
            paths::ANALYZE_FILES => match meta.analyze_tasks.get(TaskId(id(1)?)) {
                Some(task) if task.state != JobState::Finished || id(2)? >= task.version.0 => {
                    Standing::InUse
                }
                _ => Standing::Unused,
            },
            paths::PARTITION_STATS_FILES => {
                let (group, version) = (
                    StatsGroup::new(id(1)?.into(), PartitionId(id(2)?), *parts.get(3)?),
                    PlanId(id(4)?),
                );
                let is_coming =
                    meta.compactions.get(version).is_some_and(|task| !task.state.has_ended());
                self.within(
                    group.collection,
                    in_use_if(is_coming || meta.partition_stats.get(&group, version).is_some()),
                )
            }
            paths::TEXT_INDEX_FILES | paths::OLD_JSON_INDEX_FILES => self.field_index_file(key(3)?),
            paths::JSON_INDEX_FILES => self.field_index_file(key(4)?),
            folder => {
                let kind = LogKind::ALL.into_iter().find(|kind| kind.folder() == folder)?;
                let (key, last) = (key(1)?, if kind == LogKind::Delta { 4 } else { 5 });
                if meta.segments.get(key.segment).is_some_and(|segment| segment.has_manifest()) {
                    return Some(Standing::InUse);
                }
                let log = id(last).filter(|_| parts.len() == last + 1)?;
                let standing = self.log_file(key, log, path);
                self.within(key.collection, standing)
            }
        })
    }

    fn log_file(&mut self, key: SegmentKey, log: i64, path: &str) -> Standing {
        let meta = self.meta;
        let segment = meta.segments.get(key.segment);
        // A worker writes a growing segment's files before it reports them.
        let is_open = segment.is_some_and(|segment| {
            segment.state().is_healthy() && !segment.state().is_flush_state()
        });
        if is_open {
            return Standing::InUse;
        }
        self.listed.take_if(|(listed, _)| *listed != key);
        let (_, files) = self.listed.get_or_insert_with(|| {
            let lists = segment
                .map(|segment| segment.logs())
                .into_iter()
                .chain([meta.segments.orphan_logs_by_key(key)]);
            (
                key,
                lists
                    .flat_map(|logs| logs.paths(key).map(|(_, path, _)| path).collect::<Vec<_>>())
                    .collect(),
            )
        });
        if files.contains(path) {
            return Standing::InUse;
        }
        self.unless_reserved(key.collection, &[key.segment.0, log])
    }

    fn unless_reserved(&mut self, collection: CollectionId, ids: &[i64]) -> Standing {
        if ids.iter().any(|id| self.reservations.contains(collection, *id)) {
            return Standing::Doubtful(Keep::InUse);
        }
        Standing::Unused
    }

    fn build_file(&self, id: BuildId, path: &str) -> Standing {
        let is_needed = |build: &SegmentIndex| {
            build.index_store_path_version.name().is_none()
                || !self.meta.indexes.files_are_settled(id)
                || paths::build_files(build).any(|listed| listed == path)
        };
        in_use_if(self.meta.indexes.build(id).is_some_and(is_needed))
    }

    fn field_index_file(&mut self, key: SegmentKey) -> Standing {
        if self.meta.segments.get(key.segment).is_some() {
            return Standing::InUse;
        }
        let standing = self.unless_reserved(key.collection, &[key.segment.0]);
        self.within(key.collection, standing)
    }

    /// Adds the doubts that concern a whole collection.
    fn within(&self, collection: CollectionId, standing: Standing) -> Standing {
        match standing {
            Standing::Unused if self.meta.garbage.is_pinned(collection) => {
                Standing::Doubtful(Keep::Pinned)
            }
            Standing::Unused if self.meta.collections.get(collection).is_none() => {
                Standing::Doubtful(Keep::UnknownCollection)
            }
            standing => standing,
        }
    }
}

fn in_use_if(is_needed: bool) -> Standing {
    if is_needed { Standing::InUse } else { Standing::Unused }
}

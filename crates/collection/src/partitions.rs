//! The partitions of one collection.

use std::sync::Arc;

use segmeta_model::{CollectionInfo, PartitionId, PartitionInfo, PartitionState};
use segmeta_store::{CowMap, CowMultiMap};

/// The partition that takes rows for which none is named. It cannot be dropped.
pub const DEFAULT_PARTITION: &str = "_default";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Partitions {
    by_id: CowMap<PartitionId, Arc<PartitionInfo>>,
    live_by_name: CowMultiMap<String, PartitionId>,
}

impl Partitions {
    /// Those that a record of Milvus 2.1 lists.
    pub(crate) fn inline(record: &CollectionInfo) -> Self {
        let mut partitions = Self::default();
        for (position, &id) in record.partition_ids.iter().enumerate() {
            let created = record.partition_created_timestamps.get(position);
            let partition = PartitionInfo {
                partition_id: id,
                partition_name: record.partition_names.get(position).cloned().unwrap_or_default(),
                partition_created_timestamp: created.copied().unwrap_or_default(),
                collection_id: record.id,
                ..PartitionInfo::default()
            };
            partitions.set(id, Some(partition));
        }
        partitions
    }

    pub(crate) fn get(&self, id: PartitionId) -> Option<&PartitionInfo> {
        self.by_id.get(&id).map(|partition| &**partition)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PartitionInfo> {
        self.by_id.values().map(|partition| &**partition)
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<&PartitionInfo> {
        self.get(*self.live_by_name.get(&name.to_owned()).max()?)
    }

    pub(crate) fn set(&mut self, id: PartitionId, partition: Option<PartitionInfo>) {
        let live_name = |partition: Option<&PartitionInfo>| {
            partition.filter(|info| is_live(info)).map(|info| info.partition_name.clone())
        };
        let (old, new) = (live_name(self.get(id)), live_name(partition.as_ref()));
        self.live_by_name.relink(&id, old.as_slice(), new.as_slice());
        self.by_id.set(id, partition.map(Arc::new));
    }
}

pub(crate) fn is_live(partition: &PartitionInfo) -> bool {
    partition.state == PartitionState::Created
}

//! Which records `show` prints.

use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use segmeta_coordinator::MetaSnapshot;
use segmeta_model::{Channel, CollectionId, PartitionId, SegmentLevel};

use crate::source::same_letters;

/// What Milvus puts before the names of some states, and nobody should have to type.
const STATE_PREFIXES: [&str; 5] = ["", "JobState", "IndexState", "SegmentState", "Collection"];

#[derive(clap::Args)]
pub(super) struct Filter {
    /// Only this collection, and load no other: NAME, DATABASE.NAME or ID
    #[arg(long, value_name = "NAME_OR_ID")]
    pub(super) collection: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "NAME_OR_ID", allow_negative_numbers = true)]
    pub(super) partition: Option<String>,
    /// Only this virtual channel
    #[arg(long)]
    pub(super) channel: Option<String>,
    /// Only these states
    #[arg(long, value_delimiter = ',')]
    pub(super) state: Vec<String>,
    /// Only these levels: Legacy, L0, L1, L2
    #[arg(long, value_delimiter = ',')]
    pub(super) level: Vec<String>,
    /// Only the records with these ids, as in the first column
    #[arg(long, value_delimiter = ',')]
    pub(super) id: Vec<i64>,
}

/// A [`Filter`] with its names looked up.
pub(super) struct Selection<'a> {
    filter: &'a Filter,
    collection: Option<CollectionId>,
    pub(super) partitions: Option<Vec<PartitionId>>,
}

impl Filter {
    /// A filter that would be ignored would make the answer a lie.
    pub(super) fn allow_only(&self, allowed: &[&str]) -> Result<()> {
        for (name, is_given) in [
            ("partition", self.partition.is_some()),
            ("channel", self.channel.is_some()),
            ("state", !self.state.is_empty()),
            ("level", !self.level.is_empty()),
            ("id", !self.id.is_empty()),
        ] {
            ensure!(
                !is_given || allowed.contains(&name),
                "--{name} does not apply to these records; they take --collection, --{}",
                allowed.join(", --")
            );
        }
        Ok(())
    }

    pub(super) fn select(
        &self,
        meta: &MetaSnapshot,
        collection: Option<CollectionId>,
    ) -> Result<Selection<'_>> {
        let partitions = self.partition.as_deref().map(|wanted| {
            if let Ok(id) = wanted.parse() {
                return Ok(vec![id]);
            }
            let ids: Vec<_> = (meta.collections.iter())
                .filter(|candidate| collection.is_none_or(|id| id == candidate.id()))
                .flat_map(|collection| collection.partitions())
                .filter(|partition| same_letters(&partition.partition_name, wanted))
                .map(|partition| partition.partition_id)
                .collect();
            ensure!(!ids.is_empty(), "there is no partition {wanted:?}");
            Ok(ids)
        });
        Ok(Selection { filter: self, collection, partitions: partitions.transpose()? })
    }
}

impl Selection<'_> {
    pub(super) fn id(&self, id: i64) -> bool {
        self.filter.id.is_empty() || self.filter.id.contains(&id)
    }

    pub(super) fn collection(&self, id: impl Into<Option<CollectionId>>) -> bool {
        self.collection.is_none() || self.collection == id.into()
    }

    pub(super) fn place(&self, collection: CollectionId, partition: PartitionId) -> bool {
        self.collection(collection)
            && self.partitions.as_ref().is_none_or(|ids| ids.contains(&partition))
    }

    pub(super) fn channel<'c>(&self, channels: impl IntoIterator<Item = &'c Channel>) -> bool {
        let wanted = self.filter.channel.as_deref();
        wanted.is_none_or(|wanted| channels.into_iter().any(|name| same_letters(name, wanted)))
    }

    pub(super) fn states<T: Copy + Display + PartialEq>(
        &self,
        all: &[T],
    ) -> Result<impl Fn(T) -> bool + use<T>> {
        one_of("state", &self.filter.state, all)
    }

    pub(super) fn levels(&self) -> Result<impl Fn(SegmentLevel) -> bool + use<>> {
        one_of("level", &self.filter.level, SegmentLevel::ALL)
    }
}

fn one_of<T: Copy + Display + PartialEq>(
    option: &str,
    words: &[String],
    all: &[T],
) -> Result<impl Fn(T) -> bool + use<T>> {
    let names: Vec<String> = all.iter().map(T::to_string).collect();
    let bare = |text: &str| text.replace(['_', '-', ' '], "");
    let mut wanted = Vec::new();
    for word in words {
        let is_meant = |name: &String| {
            let mut forms = STATE_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
            forms.any(|form| bare(form).eq_ignore_ascii_case(&bare(word)))
        };
        match names.iter().position(is_meant) {
            Some(position) => wanted.push(all[position]),
            None => bail!("--{option} {word:?} is none of {}", names.join(", ")),
        }
    }
    Ok(move |value| wanted.is_empty() || wanted.contains(&value))
}

//! Collections, segments and indexes.

use std::convert::identity;

use anyhow::Result;
use segmeta_collection::Collection;
use segmeta_model::{CollectionState, IndexState, SegmentState};
use serde_json::{Value, json};

use super::Listing;
use crate::output::{Cell, Output};

pub(super) fn collections(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let state = wanted.states(CollectionState::ALL)?;
    let found = meta.collections.iter().filter(|collection| {
        let id = collection.id();
        let has_partition = wanted.partitions.is_none()
            || collection.partitions().any(|partition| wanted.place(id, partition.partition_id));
        wanted.collection(id)
            && wanted.id(id.0)
            && has_partition
            && wanted.channel(collection.channels())
            && state(collection.state())
    });
    let columns = [
        "id",
        "name",
        "database",
        "state",
        "shards",
        "partitions",
        "segments",
        "num_rows",
        "size_bytes",
        "created",
    ];
    listing.print(
        out,
        found,
        columns,
        |collection| collection.id(),
        whole_collection,
        |collection| {
            let usage = meta.segments.collection_usage(collection.id());
            [
                Cell::id(collection.id()),
                Cell::text(collection.name()),
                meta.collections.database_name(collection.database_id()).map(Cell::text).into(),
                Cell::text(collection.state()),
                Cell::count(collection.channels().len()),
                Cell::count(collection.live_partitions().count()),
                Cell::count(usage.segments),
                Cell::count(usage.rows),
                Cell::bytes(usage.size),
                Cell::timestamp(collection.record().create_time),
            ]
        },
    )
}

/// A collection with the records that are stored apart from it.
pub(crate) fn whole_collection(collection: &Collection) -> Value {
    let mut partitions: Vec<_> = collection.partitions().collect();
    partitions.sort_by_key(|partition| partition.partition_id);
    let mut whole = json!(collection.record());
    whole["schema"] = json!(collection.schema());
    whole["partitions"] = json!(partitions);
    whole
}

pub(super) fn segments(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let (state, level) = (wanted.states(SegmentState::ALL)?, wanted.levels()?);
    let found = meta.segments.iter().filter(|segment| {
        wanted.id(segment.id().0)
            && state(segment.state())
            && level(segment.level())
            && wanted.place(segment.collection(), segment.partition())
            && wanted.channel([segment.channel()])
    });
    let columns = [
        "id",
        "collection_id",
        "partition_id",
        "state",
        "level",
        "num_rows",
        "deletes",
        "size_bytes",
        "sorted",
        "written_to",
        "channel",
    ];
    listing.print(
        out,
        found,
        columns,
        |segment| segment.id(),
        identity,
        |segment| {
            [
                Cell::id(segment.id()),
                Cell::id(segment.collection()),
                Cell::id(segment.partition()),
                Cell::text(segment.state()),
                Cell::text(segment.level()),
                Cell::count(segment.rows()),
                Cell::count(segment.deletes()),
                Cell::bytes(segment.size()),
                Cell::Flag(segment.is_sorted()),
                segment.dml_time().map(Cell::timestamp).into(),
                Cell::text(segment.channel()),
            ]
        },
    )
}

pub(super) fn indexes(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let state = wanted.states(IndexState::ALL)?;
    let all = meta.all_index_progress();
    let progress = |id| all.get(&id);
    let found = meta.indexes.definitions().filter(|index| {
        let info = &index.index_info;
        wanted.collection(info.collection_id)
            && wanted.id(info.index_id.0)
            && state(progress(info.index_id).map_or(IndexState::None, |progress| progress.state))
    });
    let columns = [
        "id",
        "collection_id",
        "name",
        "field_id",
        "field",
        "index_type",
        "state",
        "indexed_rows",
        "total_rows",
        "deleted",
    ];
    listing.print(
        out,
        found,
        columns,
        |index| index.index_info.index_id,
        identity,
        |index| {
            let (info, progress) = (&index.index_info, progress(index.index_info.index_id));
            let schema =
                meta.collections.get(info.collection_id).map(|collection| collection.schema());
            let field = schema.and_then(|schema| {
                schema.all_fields().find(|field| field.field_id == info.field_id)
            });
            [
                Cell::id(info.index_id),
                Cell::id(info.collection_id),
                Cell::text(&info.index_name),
                Cell::id(info.field_id),
                field.map(|field| Cell::text(&field.name)).into(),
                info.index_type().map(Cell::text).into(),
                progress.map(|progress| Cell::text(progress.state)).into(),
                progress.map(|progress| Cell::count(progress.indexed_rows)).into(),
                progress.map(|progress| Cell::count(progress.total_rows)).into(),
                Cell::Flag(index.deleted),
            ]
        },
    )
}

pub(super) fn segment_indexes(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let state = wanted.states(IndexState::ALL)?;
    let found = meta.indexes.builds().filter(|build| {
        wanted.id(build.build_id.0)
            && state(build.state)
            && wanted.place(build.collection_id, build.partition_id)
            && wanted.channel(meta.segments.get(build.segment_id).map(|segment| segment.channel()))
    });
    let columns = [
        "build_id",
        "collection_id",
        "segment_id",
        "index_id",
        "state",
        "num_rows",
        "size_bytes",
        "attempt",
        "deleted",
        "fail_reason",
    ];
    listing.print(
        out,
        found,
        columns,
        |build| build.build_id,
        identity,
        |build| {
            [
                Cell::id(build.build_id),
                Cell::id(build.collection_id),
                Cell::id(build.segment_id),
                Cell::id(build.index_id),
                Cell::text(build.state),
                Cell::count(build.num_rows),
                Cell::bytes(build.serialize_size),
                Cell::count(build.index_version.0),
                Cell::Flag(build.deleted),
                Cell::text(&build.fail_reason),
            ]
        },
    )
}

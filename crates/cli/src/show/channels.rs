//! Checkpoints and recovery views.

use anyhow::Result;
use segmeta_coordinator::{MetaSnapshot, RecoveryView};
use segmeta_model::{Channel, CollectionId};
use segmeta_segment::Segment;
use serde_json::{Value, json};

use super::Listing;
use crate::output::{Cell, Format, Output};

fn collection_of(meta: &MetaSnapshot, channel: &Channel) -> Option<CollectionId> {
    let known = meta.collections.by_channel(channel).map(|collection| collection.id());
    known.or_else(|| channel.parts().map(|(_, collection)| collection))
}

pub(super) fn checkpoints(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let found = meta.channels.iter().filter(|channel| {
        wanted.collection(collection_of(meta, channel.name())) && wanted.channel([channel.name()])
    });
    let columns = ["channel", "collection_id", "timestamp", "time", "lag_seconds", "dropped"];
    listing.print(
        out,
        found,
        columns,
        |channel| channel.name().to_string(),
        |channel| channel.checkpoint().cloned(),
        |channel| {
            let time = channel.checkpoint().map(|position| position.timestamp);
            [
                Cell::text(channel.name()),
                collection_of(meta, channel.name()).map(Cell::id).into(),
                time.map(Cell::id).into(),
                time.map(Cell::timestamp).into(),
                time.map(|time| Cell::Span(meta.lag(time))).into(),
                Cell::Flag(channel.is_dropped()),
            ]
        },
    )
}

pub(super) fn recovery_views(listing: &Listing<'_>, out: &mut Output) -> Result<()> {
    let Listing { meta, wanted, .. } = *listing;
    let mut views = (meta.collections.live().flat_map(|collection| collection.channels()))
        .filter(|channel| {
            wanted.collection(collection_of(meta, channel)) && wanted.channel([*channel])
        })
        .map(|channel| match &wanted.partitions {
            Some(partitions) => meta.recovery_view_of(channel, partitions),
            None => meta.recovery_view(channel),
        })
        .collect::<Result<Vec<_>, _>>()?;
    if out.format == Format::Table && !listing.detail {
        views.sort_by_cached_key(|view| view.channel.to_string());
        let columns = ["channel", "served_as", "id", "state", "num_rows", "resume_at"];
        return out.list(columns, views.iter().flat_map(served_rows));
    }
    let found = views.iter();
    let ids = |segments: &[Segment]| Cell::ids(segments.iter().map(Segment::id));
    let columns = ["channel", "collection_id", "flushed", "growing", "level_zero", "resume_at"];
    listing.print(
        out,
        found,
        columns,
        |view| view.channel.to_string(),
        whole_view,
        |view| {
            [
                Cell::text(&view.channel),
                collection_of(meta, &view.channel).map(Cell::id).into(),
                ids(&view.flushed),
                ids(&view.growing),
                ids(&view.level_zero),
                resume_at(view),
            ]
        },
    )
}

fn resume_at(view: &RecoveryView) -> Cell {
    view.resume_at.as_ref().map(|position| Cell::timestamp(position.timestamp)).into()
}

/// A row for each segment, as whole lists fit in no table, or one to say that there is none.
fn served_rows(view: &RecoveryView) -> impl Iterator<Item = [Cell; 6]> {
    let lists =
        [("flushed", &view.flushed), ("growing", &view.growing), ("level_zero", &view.level_zero)];
    let nothing = lists.iter().all(|(_, list)| list.is_empty()).then_some(("nothing", None));
    let served =
        lists.into_iter().flat_map(|(role, list)| list.iter().map(move |it| (role, Some(it))));
    served.chain(nothing).map(|(role, segment)| {
        [
            Cell::text(&view.channel),
            Cell::text(role),
            segment.map(|segment| Cell::id(segment.id())).into(),
            segment.map(|segment| Cell::text(segment.state())).into(),
            segment.map(|segment| Cell::count(segment.rows())).into(),
            resume_at(view),
        ]
    })
}

fn whole_view(view: &RecoveryView) -> Value {
    json!({
        "flushed": view.flushed,
        "growing": view.growing,
        "level_zero": view.level_zero,
        "resume_at": view.resume_at,
        "delete_checkpoint": view.delete_checkpoint,
        "stats_versions": view.stats_versions,
    })
}

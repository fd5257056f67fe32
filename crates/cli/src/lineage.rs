//! `segmeta lineage`.

use std::collections::BTreeSet;

use anyhow::Result;
use segmeta_coordinator::{Lineage, MetaSnapshot, Relative};
use segmeta_model::SegmentId;

use crate::args::Options;
use crate::output::{Cell, Format, Output};
use crate::source::Source;

/// Below this, a tree gives depths as numbers, or a long chain would print mostly spaces.
const DEEPEST_INDENT: usize = 20;

pub(crate) async fn run(
    id: SegmentId,
    mermaid: bool,
    options: &Options,
    out: &mut Output,
) -> Result<()> {
    let meta = Source::for_viewing(options).await?.load().await?.snapshot();
    let lineage = meta.lineage(id)?;
    if mermaid {
        flowchart(&meta, id, &lineage, out)
    } else if out.format == Format::Table {
        out.line(label(&meta, id))?;
        tree(&meta, "made from", &lineage.ancestors, out)?;
        tree(&meta, "made into", &lineage.descendants, out)
    } else {
        rows(&meta, id, &lineage, out)
    }
}

fn label(meta: &MetaSnapshot, id: SegmentId) -> String {
    meta.segments.get(id).map_or(format!("{id} collected"), |segment| {
        let rows = Cell::count(segment.rows()).for_people();
        format!("{id} {} {}, {rows} rows", segment.state(), segment.level())
    })
}

fn tree(meta: &MetaSnapshot, title: &str, relatives: &[Relative], out: &mut Output) -> Result<()> {
    out.line(format_args!("{title}:{}", if relatives.is_empty() { " nothing" } else { "" }))?;
    // Backwards, the first child to be seen of each segment is its last.
    let mut seen = BTreeSet::new();
    let is_last: Vec<bool> = relatives.iter().rev().map(|step| seen.insert(step.via)).collect();
    let mut stems = Vec::new();
    for (step, is_last) in relatives.iter().zip(is_last.into_iter().rev()) {
        stems.truncate(step.depth - 1);
        let indent: String = stems.iter().take(DEEPEST_INDENT).copied().collect();
        let (branch, stem) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let depth =
            if stems.len() > DEEPEST_INDENT { format!("[{}] ", step.depth) } else { String::new() };
        let repeat = if step.is_repeat { " (see above)" } else { "" };
        out.line(format_args!("{indent}{branch}{depth}{}{repeat}", label(meta, step.id)))?;
        stems.push(stem);
    }
    Ok(())
}

fn flowchart(
    meta: &MetaSnapshot,
    id: SegmentId,
    lineage: &Lineage,
    out: &mut Output,
) -> Result<()> {
    let edges: BTreeSet<_> = (lineage.ancestors.iter().map(|step| (step.id, step.via)))
        .chain(lineage.descendants.iter().map(|step| (step.via, step.id)))
        .collect();
    let nodes: BTreeSet<_> = edges.iter().flat_map(|&(from, to)| [from, to]).chain([id]).collect();
    out.line("flowchart TD")?;
    for node in nodes {
        out.line(format_args!("    s{node}[\"{}\"]", label(meta, node)))?;
    }
    for (parent, child) in edges {
        out.line(format_args!("    s{parent} --> s{child}"))?;
    }
    out.line(format_args!("    style s{id} stroke-width:4px"))
}

fn rows(meta: &MetaSnapshot, id: SegmentId, lineage: &Lineage, out: &mut Output) -> Result<()> {
    let row = |relation: &str, id, via: Option<SegmentId>, depth: usize| {
        let segment = meta.segments.get(id);
        [
            Cell::id(id),
            Cell::text(relation),
            via.map(Cell::id).into(),
            Cell::count(depth),
            segment.map(|segment| Cell::text(segment.state())).into(),
            segment.map(|segment| Cell::text(segment.level())).into(),
            segment.map(|segment| Cell::count(segment.rows())).into(),
        ]
    };
    let relatives = [("ancestor", &lineage.ancestors), ("descendant", &lineage.descendants)]
        .into_iter()
        .flat_map(|(relation, steps)| steps.iter().map(move |step| (relation, step)))
        .map(|(relation, step)| row(relation, step.id, Some(step.via), step.depth));
    out.list(
        ["id", "relation", "via", "depth", "state", "level", "num_rows"],
        std::iter::once(row("self", id, None, 0)).chain(relatives),
    )
}

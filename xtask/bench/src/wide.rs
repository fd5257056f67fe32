//! Times every operation and command on stores of many sizes and shapes, and flags those that grow
//! faster than their job.

mod commands;
mod edits;
mod held;
mod library;
pub(crate) mod place;
mod queries;
pub(crate) mod shape;
pub(crate) mod shard;
pub(crate) mod sheet;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::runtime::Runtime;

use self::place::Place;
use self::shape::{SHAPES, Shape};
use self::sheet::{Row, Sheet};

const PARTS: [&str; 2] = ["commands", "library"];
const HELD: &str = "held_snapshot";

/// Runs each `shape/part` that contains one of the filter's comma-separated words, and what it is
/// compared with.
pub(crate) fn run(filter: &str, folder: &Path, runtime: &Runtime) -> Result<()> {
    let (plan, holds) = select(filter)?;
    let (mut rows, mut failures) = (Vec::<Row>::new(), Vec::new());
    for (shape, parts) in plan {
        let (start, first) = (Instant::now(), rows.len());
        let place = runtime.block_on(Place::seeded(shape, folder))?;
        let sheet = Sheet::default();
        // The commands go first, since they change only a copy of the store.
        for part in parts {
            let ran = match part {
                "commands" => runtime.block_on(commands::run(&place, &sheet)),
                _ => runtime.block_on(library::run(&place, &sheet)),
            };
            sheet.tolerate(part, ran);
        }
        let (timings, failed) = sheet.finish();
        for timing in timings {
            rows.push(Row::new(&place, timing, &rows[..first]));
        }
        let (count, keys, seconds) = (rows.len() - first, place.keys, start.elapsed().as_secs());
        println!("{}: {count} operations on {keys} keys, in {seconds} s", shape.name);
        rows[first..].iter().filter(|row| row.is_flagged).for_each(|row| println!("  {row}"));
        failed.iter().for_each(|failure| println!("  failed: {failure}"));
        failures.extend(failed.into_iter().map(|failure| format!("{}: {failure}", shape.name)));
    }
    let held = holds.then(|| held::run(folder, runtime)).transpose().context(HELD)?;
    held.iter().for_each(|held| println!("{HELD}: {held}"));

    let path = folder.join("wide.json");
    let report = json!({ "operations": rows, HELD: held, "failures": failures });
    std::fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")?;
    let flagged = rows.iter().filter(|row| row.is_flagged).count();
    println!("\n{flagged} of {} timings are flagged; wrote {}", rows.len(), path.display());
    ensure!(failures.is_empty(), "{} operations failed", failures.len());
    Ok(())
}

type Plan = Vec<(Shape, Vec<&'static str>)>;

/// The parts to run on each shape, and whether to hold a snapshot.
fn select(filter: &str) -> Result<(Plan, bool)> {
    let matches = |name: &str| filter.split(',').any(|word| name.contains(word));
    let is_named = |shape: &Shape, part: &str| {
        (part != "commands" || shape.has_commands()) && matches(&format!("{}/{part}", shape.name))
    };
    let parts = |shape: &Shape| {
        let compared =
            || SHAPES.iter().filter(|it| it.name == shape.name || it.base() == shape.name);
        Vec::from_iter(PARTS.into_iter().filter(|part| compared().any(|it| is_named(it, part))))
    };
    let mut plan = Plan::from_iter(SHAPES.iter().map(|shape| (*shape, parts(shape))));
    plan.retain(|(_, parts)| !parts.is_empty());
    let names = Vec::from_iter(SHAPES.iter().map(|shape| shape.name)).join(", ");
    ensure!(
        !plan.is_empty() || matches(HELD),
        "nothing matches {filter:?}; there is {HELD}, and /commands and /library after {names}"
    );
    Ok((plan, matches(HELD)))
}

#[cfg(test)]
mod tests {
    use super::place::Place;
    use super::shape::Shape;
    use super::sheet::Sheet;
    use super::{library, select};

    #[test]
    fn a_filter_brings_the_shape_to_compare_with() {
        let (plan, holds) = select("etcd_100k/lib").unwrap();
        let names = Vec::from_iter(plan.into_iter().map(|(shape, parts)| (shape.name, parts)));
        assert_eq!(names, [("etcd_1k", vec!["library"]), ("etcd_100k", vec!["library"])]);
        assert!(!holds && select("nothing").is_err());
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn every_operation_of_the_libraries_succeeds() {
        let (folder, sheet) = (tempfile::tempdir().unwrap(), Sheet::default());
        let shape = Shape { writers: 2, ..Shape::standard("small", 200) };
        library::run(&Place::seeded(shape, folder.path()).await.unwrap(), &sheet).await.unwrap();
        let (timings, failures) = sheet.finish();
        assert!(failures.is_empty() && timings.len() > 200, "{failures:?}");
    }
}

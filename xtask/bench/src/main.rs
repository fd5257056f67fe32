//! Measures segmeta beside Milvus's one-lock design, on the same data and backend.
//!
//! `cargo xtask bench [CASE]` runs the cases whose names contain `CASE`, prints a table and writes
//! `target/bench.json`. A ratio above 1 is in our favour.

mod backend;
mod baseline;
mod cases;
mod coordinator;
mod data;
mod heap;
mod pair;
mod publish;
mod report;
mod soak;
mod sort;
mod stage;
mod wide;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tokio::runtime::Runtime;

use crate::backend::Source::{self, Etcd, Generated, RocksDb};
use crate::cases::{load, memory, operate, reads, writes};
use crate::data::Data;
use crate::report::{Measurement, Row};
use crate::stage::Stage;

type Run = fn(&mut Stage) -> Result<Vec<Measurement>>;

/// Name, backend, work, and the ratio to reach at full size. Neighbours share their data.
const CASES: &[(&str, Source, Run, Option<f64>)] = &[
    ("get", Generated, reads::get, Some(0.4)),
    ("select_collection", Generated, reads::select_collection, Some(2.0)),
    ("group_channel_partition", Generated, reads::group_channel_partition, Some(4.0)),
    ("quota", Generated, reads::quota, Some(100.0)),
    ("set_allocations", Generated, reads::set_allocations, Some(2.0)),
    ("memory", Generated, memory::after_churn, Some(4.0)),
    ("plan_garbage", Generated, coordinator::row::<{ coordinator::PLAN_GARBAGE }>, Some(1.0)),
    ("check", Generated, coordinator::row::<{ coordinator::CHECK }>, Some(1.0)),
    (
        "plan_garbage_memory",
        Generated,
        coordinator::row::<{ coordinator::PLAN_GARBAGE_MEMORY }>,
        Some(1.0),
    ),
    ("check_memory", Generated, coordinator::row::<{ coordinator::CHECK_MEMORY }>, Some(1.0)),
    ("recovery_view", Generated, coordinator::row::<{ coordinator::RECOVERY_VIEW }>, Some(0.5)),
    ("load_rocksdb", RocksDb, load::against_read_and_decode, Some(0.6)),
    ("writes_1_rocksdb", RocksDb, writes::state_changes::<1>, Some(0.9)),
    ("writes_64_rocksdb", RocksDb, writes::state_changes::<64>, Some(15.0)),
    ("flush_64_rocksdb", RocksDb, writes::flush_reports::<64>, None),
    ("read_p99_under_writes_rocksdb", RocksDb, writes::read_p99::<64>, None),
    ("load_etcd", Etcd, load::against_bare_read, Some(0.8)),
    ("takeover", Etcd, load::takeover, Some(30.0)),
    ("writes_1_etcd", Etcd, writes::state_changes::<1>, Some(0.9)),
    ("writes_64_etcd", Etcd, writes::state_changes::<64>, Some(15.0)),
    ("writes_vs_floor_etcd", Etcd, writes::against_bare_transactions::<64>, Some(0.7)),
    ("flush_64_etcd", Etcd, writes::flush_reports::<64>, Some(6.0)),
    ("read_p99_under_writes", Etcd, writes::read_p99::<64>, Some(100.0)),
];

const SMALL: usize = 10_000;

struct Case {
    name: String,
    source: Source,
    segments: usize,
    run: Run,
    target: Option<f64>,
}

/// The cases whose names contain `pattern`, the small ones first, then the sorts and the commands.
fn select(pattern: &str) -> Result<(Vec<Case>, Vec<&'static sort::Case>, Vec<operate::Case>)> {
    let small = CASES.iter().map(|&(name, source, run, _)| Case {
        name: format!("{name}_10k"),
        source,
        segments: SMALL,
        run,
        target: None,
    });
    let full = CASES.iter().map(|&(name, source, run, target)| Case {
        name: name.into(),
        source,
        segments: source.full_size(),
        run,
        target,
    });
    let (chosen, others): (Vec<_>, Vec<_>) =
        small.chain(full).partition(|case| case.name.contains(pattern));
    let sorts = Vec::from_iter(sort::CASES.iter().filter(|case| case.name.contains(pattern)));
    let commands = Vec::from_iter(operate::CASES.iter().copied().filter(|c| c.0.contains(pattern)));
    let names = others.iter().map(|case| case.name.as_str());
    let names = names.chain(operate::CASES.iter().map(|case| case.0));
    let names = Vec::from_iter(names.chain(sort::CASES.iter().map(|case| case.name)));
    ensure!(
        !chosen.is_empty() || !sorts.is_empty() || !commands.is_empty(),
        "no case matches {pattern:?}; there are:\n  {}",
        names.join("\n  ")
    );
    Ok((chosen, sorts, commands))
}

fn main() -> Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    let folder = workspace.context("no workspace above this package")?.join("target");
    std::fs::create_dir_all(&folder)?;
    let runtime = Runtime::new()?;
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (cases, sorts, commands) = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["wide"] => return wide::run("", &folder, &runtime),
        ["wide", filter] => return wide::run(filter, &folder, &runtime),
        ["soak"] => return soak::run("10", &folder, &runtime),
        ["soak", minutes] => return soak::run(minutes, &folder, &runtime),
        ["publish"] => return publish::run(&folder),
        [] => select("")?,
        [pattern] => select(pattern)?,
        _ => bail!("usage: cargo xtask bench [CASE | wide [FILTER] | soak [MINUTES] | publish]"),
    };

    println!("{:.0} value bytes per segment\n", Data::new(SMALL).value_bytes_per_segment());
    println!("{}", Row::heading());
    let mut rows = Vec::new();
    let mut record = |name: &str, target, measured: Vec<Measurement>| {
        for measurement in measured {
            let row = Row::new(name, target, &measurement);
            println!("{row}");
            rows.push(row);
        }
    };
    for group in cases.chunk_by(|a, b| (a.source, a.segments) == (b.source, b.segments)) {
        let data = Data::new(group[0].segments);
        let mut stage = Stage::new(group[0].source, data, &folder, runtime.handle())?;
        for case in group {
            let measured = (case.run)(&mut stage).with_context(|| format!("in {}", case.name))?;
            record(&case.name, case.target, measured);
        }
        stage.close_pair();
    }
    sort::run(&sorts, &folder, runtime.handle(), |case, measured| {
        record(case.name, case.target, measured);
    })?;
    let stores = operate::Stores::new(&folder, runtime.handle())?;
    for (name, run, target) in commands {
        record(name, target, run(&stores).with_context(|| format!("in {name}"))?);
    }
    let path = folder.join("bench.json");
    std::fs::write(&path, serde_json::to_string_pretty(&rows)? + "\n")?;
    println!("\nwrote {}", path.display());
    if arguments.is_empty() { publish::draw(&folder) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::select;

    #[test]
    fn a_pattern_selects_by_substring_or_lists_the_cases() {
        let names: Vec<_> = select("uot").unwrap().0.into_iter().map(|case| case.name).collect();
        assert_eq!(names, ["quota_10k", "quota"]);
        assert!(select("nothing").err().unwrap().to_string().contains("load_rocksdb_10k"));
    }
}

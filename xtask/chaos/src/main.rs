//! The chaos run: an owner with 64 writers and a standby, on a three-member etcd cluster.
//!
//! Both are child processes, which reach etcd through proxies in this one. While they work, it
//! kills and pauses them and etcd's leader, cuts their connections and compacts history. It then
//! holds what they reported against etcd's own history, which it watches without the engine.
//!
//! ```text
//! cargo xtask chaos --faults 50 --seed 7
//! ```
//!
//! The seed fixes the faults and their order. Where exactly each one lands is up to the scheduler.

mod cluster;
mod fault;
mod fleet;
mod history;
mod node;
mod proxy;
mod report;
mod run;
mod verify;
mod wait;
mod workload;

use anyhow::{Context, Result, bail};

const USAGE: &str = "usage: cargo xtask chaos [--faults N] [--seed S]";
/// The whole history is kept in memory.
const MAX_FAULTS: usize = 10_000;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [role, incarnation, seed, endpoints @ ..] = &arguments[..]
        && role == node::ROLE
    {
        return node::run(incarnation.parse()?, seed.parse()?, endpoints);
    }
    let (mut faults, mut seed) = (200, u64::from(fastrand::u32(..)));
    for option in arguments.chunks(2) {
        match option {
            [name, value] if name == "--faults" => faults = value.parse().context(USAGE)?,
            [name, value] if name == "--seed" => seed = value.parse().context(USAGE)?,
            _ => bail!(USAGE),
        }
    }
    let fewest = fault::Fault::ALL.len();
    if !(fewest..=MAX_FAULTS).contains(&faults) {
        bail!("--faults must be between {fewest}, one of each kind, and {MAX_FAULTS}");
    }
    run::run(faults, seed)
}

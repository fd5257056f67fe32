//! Runs many seeds of the simulation, or replays one.

use std::io::Write;
use std::process::ExitCode;

use segmeta_simulate::{run, run_all};

const DEFAULT_SEEDS: u64 = 10_000;
const USAGE: &str = "usage: cargo xtask simulate [--seeds N | --seed S]

  --seeds N  run the first N seeds on all cores (10000 by default)
  --seed S   replay one seed and print its trace";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let number = arguments.get(1).and_then(|text| text.to_str()?.parse::<u64>().ok());
    // A closed pipe, as with `head`, is no failure of the simulation.
    let print = |text: &str| drop(writeln!(std::io::stdout(), "{text}"));
    let result = match (arguments.as_slice(), number) {
        ([], _) => run_all(0..DEFAULT_SEEDS),
        ([flag, _], Some(count @ 1..)) if flag == "--seeds" => run_all(0..count),
        ([flag, _], Some(seed)) if flag == "--seed" => {
            let outcome = run(seed);
            print(&outcome.trace.join("\n"));
            outcome.failure.map_or(Ok(outcome.counts), Err)
        }
        ([flag], _) if flag == "--help" || flag == "-h" => {
            print(USAGE);
            return ExitCode::SUCCESS;
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(counts) => {
            print(&format!("{counts}Every invariant held."));
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}

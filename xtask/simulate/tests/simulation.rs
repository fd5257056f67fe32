//! A short run of the simulation, and its command line.

use std::process::{Command, Output};

use segmeta_simulate::{Event, run, run_all};

fn simulate(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_segmeta-simulate")).args(arguments).output().unwrap()
}

#[test]
fn every_invariant_holds_and_everything_happens() {
    let counts = run_all(0..36).unwrap_or_else(|failure| panic!("{failure}"));
    let missing: Vec<_> = Event::ALL.iter().filter(|event| counts.get(**event) == 0).collect();
    assert!(missing.is_empty(), "{missing:?} never happened:\n{counts}");
}

#[test]
fn a_seed_replays_exactly_in_another_process() {
    let mut previous = Vec::new();
    for seed in 100..103 {
        let trace = run(seed).trace;
        let replay = String::from_utf8(simulate(&["--seed", &seed.to_string()]).stdout).unwrap();
        let mut lines = replay.lines();
        for line in &trace {
            assert_eq!(lines.next(), Some(line.as_str()), "seed {seed} diverged");
        }
        assert_ne!(trace, previous, "the seed makes no difference");
        previous = trace;
    }
}

#[test]
fn bad_arguments_get_the_usage() {
    for arguments in [&["--seeds"][..], &["--seeds", "0"], &["--seed", "x"], &["--fast", "1"]] {
        let output = simulate(arguments);
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
        assert!(output.stderr.starts_with(b"usage:"), "{arguments:?}");
    }
}

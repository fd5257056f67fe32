//! The program as a user runs it.

use std::process::{Command, Output};

fn chaos(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_segmeta-chaos")).args(arguments).output().unwrap()
}

#[test]
fn every_kind_of_fault_is_survived() {
    let Output { status, stdout, stderr } = chaos(&["--faults", "8", "--seed", "1"]);
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{stdout}\n{stderr}");
    let faults = stdout.lines().skip_while(|line| *line != "faults").skip(1);
    let counts = faults.map_while(|line| line.split_whitespace().next()?.parse().ok());
    assert_eq!(counts.collect::<Vec<u32>>(), [1; 8], "{stdout}");
}

#[test]
fn bad_arguments_are_refused() {
    for arguments in [&["--faults", "0"][..], &["--faults"], &["--seed", "x"], &["--fast", "1"]] {
        let output = chaos(arguments);
        assert!(!output.status.success(), "{arguments:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("--faults"), "{arguments:?}");
    }
}

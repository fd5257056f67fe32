//! Runs the example, whose own assertions do the checking.

use std::process::Command;

#[test]
fn segments_survive_a_restart_and_a_failure() {
    let output = Command::new(env!("CARGO_BIN_EXE_segment-alone")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(output.stdout.ends_with(b"its repeat is stored\n"), "{output:?}");
}

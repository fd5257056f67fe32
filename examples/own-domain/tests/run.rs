//! Runs the example, whose own assertions do the checking.

use std::process::Command;

#[test]
fn quotas_and_segments_change_together() {
    let output = Command::new(env!("CARGO_BIN_EXE_own-domain")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(output.stdout.ends_with(b"2 segments, 0 left\n"), "{output:?}");
}

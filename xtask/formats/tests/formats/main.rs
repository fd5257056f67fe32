//! What a released version wrote stays readable. Each folder of samples has a module here.

mod format_1;

use std::fs;
use std::process::Command;

#[test]
fn the_writer_fills_a_new_folder_and_never_an_existing_one() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("format-next");
    let write = || Command::new(env!("CARGO_BIN_EXE_segmeta-formats")).arg(&folder).output();
    let first = write().unwrap();
    assert!(first.status.success(), "{}", String::from_utf8_lossy(&first.stderr));
    let backup = fs::read(folder.join("store.backup")).unwrap();

    let second = write().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("never written over"));
    assert_eq!(fs::read(folder.join("store.backup")).unwrap(), backup);
}

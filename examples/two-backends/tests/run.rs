//! Runs the example on each backend. Its own assertions do the checking.

use std::process::Command;

use segmeta_testkit::Etcd;

fn run(arguments: &[String]) {
    let output = Command::new(env!("CARGO_BIN_EXE_two-backends")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(output.stdout.ends_with(b"serves 2000 indexed rows\n"), "{output:?}");
}

#[test]
fn on_rocksdb() {
    run(&[]);
}

#[test]
fn on_etcd() {
    let etcd = Etcd::start();
    run(&etcd.endpoints());
    // The second run finds the first one's data.
    run(&etcd.endpoints());
}

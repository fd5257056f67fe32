//! `EtcdKv` against the suite that every backend must pass.

use segmeta_testkit::Etcd;

segmeta_kv::conformance_tests!({
    let etcd = Etcd::start();
    (etcd.kv().await, etcd)
});

//! Runs the built command on RocksDB directories, on etcd servers and on dumps.

mod arguments;
mod changing;
mod manuals;
mod reading;
mod s3;
mod support;
mod tls;

/// Makes a test on each backend out of each `async fn(Site)` that it names.
macro_rules! on_both_backends {
    (@on $backend:ident: $($test:ident),*) => {
        mod $backend {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $test() {
                super::$test($crate::support::Site::$backend()).await;
            }
        )*}
    };
    ($($test:ident),* $(,)?) => {
        $crate::on_both_backends!(@on rocksdb: $($test),*);
        $crate::on_both_backends!(@on etcd: $($test),*);
    };
}
use on_both_backends;

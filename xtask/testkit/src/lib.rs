//! What the workspace's tests, demo and benchmark share. Everything here panics on failure.

mod copies;
mod etcd;
mod fixture;
mod metrics;
mod rig;
#[cfg(feature = "s3")]
mod s3;
mod site;
mod spy;

pub use copies::assert_first_copy_counts;
pub use etcd::{Etcd, free_address};
pub use fixture::Fixture;
pub use metrics::Meter;
pub use rig::{Rig, START};
#[cfg(feature = "s3")]
pub use s3::S3Server;
pub use site::Site;

/// Makes a test on each backend out of each `async fn(Site)` that it names.
#[macro_export]
macro_rules! on_each_backend {
    (@on $backend:ident: $($test:ident),*) => {
        mod $backend {$(
            #[tokio::test]
            async fn $test() {
                super::$test($crate::Site::$backend()).await;
            }
        )*}
    };
    ($($test:ident),* $(,)?) => {
        $crate::on_each_backend!(@on memory: $($test),*);
        $crate::on_each_backend!(@on rocksdb: $($test),*);
        $crate::on_each_backend!(@on etcd: $($test),*);
    };
}

/// Asserts that a result is the given variant of [`segmeta_store::Error`].
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $variant:ident) => {
        match $result {
            Err(segmeta_store::Error::$variant { .. }) => {}
            other => panic!("expected {}, got {:?}", stringify!($variant), other.map(drop)),
        }
    };
}

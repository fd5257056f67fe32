//! Opens what `--objects` names.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use crate::args::Options;

impl Options {
    pub(crate) fn objects(&self) -> Result<Option<Arc<dyn ObjectStore>>> {
        let Some(path) = &self.objects else { return Ok(None) };
        if let Some((scheme, address)) = path.to_str().and_then(|text| text.split_once("://")) {
            ensure!(
                scheme.eq_ignore_ascii_case("s3"),
                "--objects takes a directory or s3://BUCKET/PREFIX, not {scheme}://"
            );
            return self.s3(address).map(Some);
        }
        ensure!(path.is_dir(), "--objects {} is not a directory", path.display());
        Ok(Some(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true))))
    }

    pub(crate) fn require_objects(&self, purpose: &str) -> Result<Arc<dyn ObjectStore>> {
        self.objects()?
            .with_context(|| format!("{purpose} needs --objects, the folder that holds insert_log"))
    }

    fn s3(&self, address: &str) -> Result<Arc<dyn ObjectStore>> {
        let has_user = |address: &str| address.contains('@');
        ensure!(
            !has_user(address) && !self.s3_endpoint.as_deref().is_some_and(has_user),
            "S3's credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in an address"
        );
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        ensure!(!bucket.is_empty(), "--objects names no bucket");
        // This fails only if a provider is there already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, here as for etcd")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let retry = RetryConfig { retry_timeout: Duration::from_secs(20), ..Default::default() };
        let mut s3 = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        // The default of 30 s covers the body too, and a sort has many large files in flight.
        s3 = s3.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "10m");
        if let Some(endpoint) = &self.s3_endpoint {
            let is_plain = endpoint.starts_with("http://");
            ensure!(
                is_plain || endpoint.starts_with("https://"),
                "--s3-endpoint must begin with http:// or https://"
            );
            s3 = s3.with_endpoint(endpoint).with_allow_http(is_plain);
        }
        if let Some(region) = &self.s3_region {
            s3 = s3.with_region(region);
        }
        Ok(Arc::new(PrefixStore::new(s3.build()?, object_store::path::Path::parse(prefix)?)))
    }
}

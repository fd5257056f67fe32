//! A real S3 server on loopback.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, RetryConfig};
use tempfile::TempDir;

use crate::free_address;

const START_TIME: Duration = Duration::from_secs(60);

/// A MinIO server that lives until it is dropped.
pub struct Minio {
    address: SocketAddr,
    process: Child,
    directory: TempDir,
}

impl Minio {
    /// The id of the only key that the server knows.
    pub const ACCESS_KEY: &str = "segmeta";
    /// That key's secret.
    pub const SECRET_KEY: &str = "only-for-tests";

    /// Starts a server without buckets, and waits until it serves.
    pub fn start() -> Self {
        Self::start_in(&std::env::temp_dir())
    }

    /// The same, with its files in a new folder under `parent`.
    pub fn start_in(parent: &Path) -> Self {
        let directory = TempDir::with_prefix_in("minio-", parent).expect("a temporary folder");
        let address = free_address();
        let log = File::create(directory.path().join("log")).expect("a log file");
        let process = Command::new(program())
            .args(["server", "--quiet", "--address", &address.to_string()])
            .arg(directory.path().join("data"))
            // The user's own MinIO settings could point it at other hosts.
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", directory.path())
            .envs([
                ("MINIO_ROOT_USER", Self::ACCESS_KEY),
                ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY),
                ("MINIO_BROWSER", "off"),
                ("MINIO_UPDATE", "off"),
                ("MINIO_CALLHOME_ENABLE", "off"),
                // Keeps it from reserving gigabytes of buffers.
                ("MINIO_CI_CD", "on"),
            ])
            .stdout(log.try_clone().expect("a log file"))
            .stderr(log)
            .spawn()
            .expect("minio, which `cargo xtask setup` installs");
        let mut minio = Self { address, process, directory };
        minio.wait();
        minio
    }

    /// The server's URL.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A client for a new, empty bucket: another one on each call.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(self.client(&self.new_bucket()).build().expect("an S3 client"))
    }

    /// Makes an empty bucket, and returns its name.
    pub fn new_bucket(&self) -> String {
        // The client cannot make buckets, but to a server with one drive each folder is one.
        let data = self.directory.path().join("data");
        let mut names = (0..u16::MAX).map(|number| format!("bucket-{number}"));
        names.find(|name| std::fs::create_dir(data.join(name)).is_ok()).expect("a new bucket")
    }

    /// Settings for `bucket`. They name the endpoint and keys, so no credentials are looked for.
    pub fn client(&self, bucket: &str) -> AmazonS3Builder {
        // This fails only if a provider is there already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, and this is HTTP")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        AmazonS3Builder::new()
            .with_endpoint(self.endpoint())
            .with_allow_http(true)
            .with_region("us-east-1")
            .with_access_key_id(Self::ACCESS_KEY)
            .with_secret_access_key(Self::SECRET_KEY)
            .with_bucket_name(bucket)
            .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
    }

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }

    fn wait(&mut self) {
        let deadline = Instant::now() + START_TIME;
        while !is_ready(self.address) {
            if !matches!(self.process.try_wait(), Ok(None)) || Instant::now() > deadline {
                let log = std::fs::read_to_string(self.directory.path().join("log"));
                panic!("minio did not start:\n{}", log.unwrap_or_default());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Cargo sets the variable; its value at build time serves a program that is run without Cargo.
fn program() -> OsString {
    let built_with = option_env!("SEGMETA_MINIO").unwrap_or("minio");
    std::env::var_os("SEGMETA_MINIO").unwrap_or_else(|| built_with.into())
}

/// The port is open, and the other health checks pass, before it takes writes.
fn is_ready(address: SocketAddr) -> bool {
    let ask = || {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        write!(stream, "GET /minio/health/cluster HTTP/1.0\r\nHost: {address}\r\n\r\n")?;
        let mut status = *b"HTTP/1.0 ???";
        stream.read_exact(&mut status).map(|()| status)
    };
    ask().is_ok_and(|status| status.ends_with(b"200"))
}

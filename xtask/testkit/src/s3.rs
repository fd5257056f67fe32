//! A real S3 server on loopback.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, RetryConfig};
use tempfile::TempDir;

use crate::free_address;

const START_TIME: Duration = Duration::from_secs(60);

/// A server that lives until it is dropped: the `minio` or `s3s-fs` that `SEGMETA_S3_SERVER` names.
pub struct S3Server {
    address: SocketAddr,
    process: Child,
    directory: TempDir,
}

impl S3Server {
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
        let directory = TempDir::with_prefix_in("s3-", parent).expect("a temporary folder");
        let (address, data) = (free_address(), directory.path().join("data"));
        std::fs::create_dir(&data).expect("a data folder");
        let log = File::create(directory.path().join("log")).expect("a log file");
        let mut command = Command::new(program());
        // The user's own settings could point it at other hosts, or switch on its logging.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Kind::chosen().configure(&mut command, address);
        let process = command
            .arg(data)
            .env("HOME", directory.path())
            .stdout(log.try_clone().expect("a log file"))
            .stderr(log)
            .spawn()
            .expect("an S3 server, which `cargo xtask setup` installs");
        let mut server = Self { address, process, directory };
        server.wait();
        server
    }

    /// Which server [`start`](Self::start) runs: `MinIO` or `s3s-fs`.
    pub fn name() -> &'static str {
        match Kind::chosen() {
            Kind::Minio => "MinIO",
            Kind::S3sFs => "s3s-fs",
        }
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
        // The client cannot make buckets, but to both servers each folder is one.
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
        while !Kind::chosen().is_ready(self.address).unwrap_or(false) {
            if !matches!(self.process.try_wait(), Ok(None)) || Instant::now() > deadline {
                let log = std::fs::read_to_string(self.directory.path().join("log"));
                panic!("{} did not start:\n{}", Self::name(), log.unwrap_or_default());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Cargo sets the variable; its value at build time serves a program that is run without Cargo.
fn program() -> PathBuf {
    let built_with = option_env!("SEGMETA_S3_SERVER").unwrap_or("minio");
    std::env::var_os("SEGMETA_S3_SERVER").map_or_else(|| built_with.into(), PathBuf::from)
}

#[derive(Clone, Copy)]
enum Kind {
    Minio,
    S3sFs,
}

impl Kind {
    fn chosen() -> Self {
        if program().ends_with("s3s-fs") { Self::S3sFs } else { Self::Minio }
    }

    fn configure(self, command: &mut Command, address: SocketAddr) {
        match self {
            Self::Minio => {
                command.args(["server", "--quiet", "--address", &address.to_string()]).envs([
                    ("MINIO_ROOT_USER", S3Server::ACCESS_KEY),
                    ("MINIO_ROOT_PASSWORD", S3Server::SECRET_KEY),
                    ("MINIO_BROWSER", "off"),
                    ("MINIO_UPDATE", "off"),
                    ("MINIO_CALLHOME_ENABLE", "off"),
                    // Keeps it from reserving gigabytes of buffers.
                    ("MINIO_CI_CD", "on"),
                ])
            }
            Self::S3sFs => command
                .args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()])
                .args(["--access-key", S3Server::ACCESS_KEY, "--secret-key", S3Server::SECRET_KEY])
                .env("RUST_LOG", "off"),
        };
    }

    fn is_ready(self, address: SocketAddr) -> io::Result<bool> {
        let mut stream = TcpStream::connect(address)?;
        if let Self::S3sFs = self {
            return Ok(true);
        }
        // MinIO's port is open, and its other health checks pass, before it takes writes.
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        write!(stream, "GET /minio/health/cluster HTTP/1.0\r\nHost: {address}\r\n\r\n")?;
        let mut status = *b"HTTP/1.0 ???";
        stream.read_exact(&mut status)?;
        Ok(status.ends_with(b"200"))
    }
}

//! Real etcd servers on loopback, with etcd's default limits.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use segmeta_kv_etcd::{EtcdConfig, EtcdKv};
use tempfile::TempDir;

const START_TIME: Duration = Duration::from_secs(60);

/// A cluster that lives until it is dropped.
pub struct Etcd {
    members: Vec<Member>,
    directory: TempDir,
}

struct Member {
    client: SocketAddr,
    arguments: Vec<String>,
    process: Option<Child>,
}

impl Etcd {
    /// One member, which elects itself at once.
    pub fn start() -> Self {
        Self::start_with(1, &[])
    }

    /// A cluster whose members also get these arguments. With `--cert-file`, it serves TLS.
    pub fn start_with(members: usize, arguments: &[&str]) -> Self {
        Self::start_in(&std::env::temp_dir(), members, arguments)
    }

    /// The same, with its files in a new folder under `parent`.
    pub fn start_in(parent: &Path, members: usize, extra: &[&str]) -> Self {
        let directory = TempDir::with_prefix_in("etcd-", parent).expect("a temporary folder");
        let addresses: Vec<[SocketAddr; 2]> =
            (0..members).map(|_| [free_address(), free_address()]).collect();
        let peers: Vec<String> = addresses
            .iter()
            .enumerate()
            .map(|(number, [_, peer])| format!("m{number}=http://{peer}"))
            .collect();
        let scheme = if extra.iter().any(|argument| argument.starts_with("--cert-file")) {
            "https"
        } else {
            "http"
        };
        let (heartbeat, election) = if members == 1 { (10, 50) } else { (50, 500) };
        let member = |(number, [client, peer]): (usize, [SocketAddr; 2])| {
            let own = [
                format!("--name=m{number}"),
                format!("--data-dir={}/m{number}", directory.path().display()),
                format!("--listen-client-urls={scheme}://{client}"),
                format!("--advertise-client-urls={scheme}://{client}"),
                format!("--listen-peer-urls=http://{peer}"),
                format!("--initial-advertise-peer-urls=http://{peer}"),
                format!("--initial-cluster={}", peers.join(",")),
                format!("--heartbeat-interval={heartbeat}"),
                format!("--election-timeout={election}"),
            ];
            Member {
                client,
                arguments: own.into_iter().chain(extra.iter().map(ToString::to_string)).collect(),
                process: None,
            }
        };
        let mut etcd =
            Self { members: addresses.into_iter().enumerate().map(member).collect(), directory };
        (0..members).for_each(|member| etcd.restart(member));
        (0..members).for_each(|member| etcd.wait_for(member));
        etcd
    }

    /// The members' client addresses.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| member.client.to_string()).collect()
    }

    /// The default settings for all members.
    pub fn config(&self) -> EtcdConfig {
        EtcdConfig::new(self.endpoints())
    }

    /// A new connection with those settings.
    pub async fn kv(&self) -> EtcdKv {
        EtcdKv::connect(self.config()).await.expect("connecting to etcd")
    }

    /// The process id of a member, unless it has been killed.
    pub fn pid(&self, member: usize) -> Option<u32> {
        self.members[member].process.as_ref().map(Child::id)
    }

    /// Kills a member with SIGKILL.
    pub fn kill(&mut self, member: usize) {
        if let Some(mut process) = self.members[member].process.take() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }

    /// Starts a member on its old data and address, without waiting for it.
    pub fn restart(&mut self, member: usize) {
        self.kill(member);
        let log =
            File::options().create(true).append(true).open(self.log(member)).expect("a log file");
        let process =
            Command::new("etcd").args(&self.members[member].arguments).stderr(log).spawn();
        self.members[member].process =
            Some(process.expect("etcd, which `cargo xtask setup` installs"));
    }

    /// Waits until a member serves clients, which it does once it has joined a cluster with a leader.
    pub fn wait_for(&mut self, member: usize) {
        let deadline = Instant::now() + START_TIME;
        while !answers(self.members[member].client) {
            let has_exited = self.members[member]
                .process
                .as_mut()
                .is_none_or(|process| !matches!(process.try_wait(), Ok(None)));
            if has_exited || Instant::now() > deadline {
                panic!(
                    "etcd did not start:\n{}",
                    std::fs::read_to_string(self.log(member)).unwrap_or_default()
                );
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn log(&self, member: usize) -> std::path::PathBuf {
        self.directory.path().join(format!("m{member}.log"))
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }
}

/// The port is open long before it is served. Any reply will do, even a TLS server's hanging up.
fn answers(address: SocketAddr) -> bool {
    let ask = || {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(b"GET /version HTTP/1.0\r\n\r\n")?;
        stream.read(&mut [0])
    };
    ask().is_ok()
}

/// A free port on loopback, below those that the system hands to outgoing connections, so that
/// nothing takes it before its server starts or while that is down.
pub fn free_address() -> SocketAddr {
    const FIRST: u32 = 10_000;
    const COUNT: u32 = 22_000;
    static NEXT: AtomicU32 = AtomicU32::new(0);
    // Each test process starts somewhere else.
    let port = || {
        FIRST
            + std::process::id()
                .wrapping_mul(997)
                .wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed))
                % COUNT
    };
    let mut addresses = (0..COUNT).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, port() as u16)));
    addresses.find(|address| TcpListener::bind(address).is_ok()).expect("a free port")
}

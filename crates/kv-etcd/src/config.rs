//! How to reach a cluster.

use std::fmt;
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use segmeta_kv::KvError;

/// etcd drops a client that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(6);
/// However patient requests are, a watch on a member that has frozen must end.
const LONGEST_PING: Duration = Duration::from_secs(30);

/// The settings of an [`EtcdKv`](crate::EtcdKv). Printing them shows no password or key.
#[derive(Clone, Debug)]
#[must_use]
pub struct EtcdConfig {
    pub(crate) endpoints: Vec<String>,
    user: Option<(String, Secret<String>)>,
    tls: Option<Tls>,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) retry_for: Duration,
    pub(crate) lease_ttl: Duration,
    pub(crate) max_txn_ops: usize,
    pub(crate) max_request_bytes: usize,
}

/// Whom to trust, and who to be. The default trusts the system's roots and shows no certificate.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Secret<Vec<u8>>)>,
    server_name: Option<String>,
}

#[derive(Clone)]
struct Secret<T>(T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

impl Tls {
    /// Trusts only this certificate authority, given as PEM.
    pub fn authority(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.authority = Some(pem.into());
        self
    }

    /// Shows this client certificate, for mutual TLS. Both are PEM.
    pub fn identity(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.identity = Some((certificate.into(), Secret(key.into())));
        self
    }

    /// Expects this name in the servers' certificates, instead of each endpoint's host.
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    fn options(self) -> TlsOptions {
        let mut options = match self.authority {
            Some(pem) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some((certificate, Secret(key))) = self.identity {
            options = options.identity(Identity::from_pem(certificate, key));
        }
        self.server_name.into_iter().fold(options, TlsOptions::domain_name)
    }
}

impl EtcdConfig {
    /// For members at `host:port`, `http://host:port` or `https://host:port`.
    pub fn new(endpoints: impl IntoIterator<Item: AsRef<str>>) -> Self {
        // An address with a password in it is refused on connecting, and must not be shown till then.
        let clean = |endpoint: &str| {
            endpoint
                .rsplit_once('@')
                .map_or_else(|| endpoint.trim().to_owned(), |(_, host)| format!("<hidden>@{host}"))
        };
        Self {
            endpoints: endpoints.into_iter().map(|endpoint| clean(endpoint.as_ref())).collect(),
            user: None,
            tls: None,
            connect_timeout: Duration::from_secs(2),
            request_timeout: Duration::from_secs(10),
            retry_for: Duration::from_secs(3),
            lease_ttl: Duration::from_secs(10),
            max_txn_ops: 128,
            max_request_bytes: 1536 << 10,
        }
    }

    /// Logs in, and again whenever the token has expired.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.user = Some((name.into(), Secret(password.into())));
        self
    }

    /// Uses TLS for every endpoint. An `https://` endpoint uses [`Tls::default`] without this.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// How long a member may take to accept a connection and answer on it. The default is 2 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long one request may take. The default is 10 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// How long to go on retrying once every member has been tried. The default, 3 s, outlasts an
    /// election.
    pub fn retry_for(mut self, time: Duration) -> Self {
        self.retry_for = time;
        self
    }

    /// How long a dead owner keeps its lock, in whole seconds. The default is 10 s.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.lease_ttl = ttl;
        self
    }

    /// The servers' `--max-txn-ops` and `--max-request-bytes`, if they are not etcd's defaults of
    /// 128 and 1.5 MiB.
    pub fn server_limits(mut self, max_txn_ops: usize, max_request_bytes: usize) -> Self {
        (self.max_txn_ops, self.max_request_bytes) = (max_txn_ops, max_request_bytes);
        self
    }

    pub(crate) fn check(&self) -> Result<(), KvError> {
        let fault = match self
            .endpoints
            .iter()
            .find(|endpoint| endpoint.is_empty() || endpoint.contains('@'))
        {
            Some(endpoint) => format!(
                "the etcd endpoint {endpoint:?} is not host:port; a user goes in its own setting"
            ),
            None if self.endpoints.is_empty() => "no etcd endpoint is given".into(),
            None if self.max_txn_ops < 8 => {
                "etcd must allow at least 8 operations in a transaction".into()
            }
            None => return Ok(()),
        };
        Err(KvError::Failed(fault))
    }

    pub(crate) fn options(&self, endpoint: &str) -> ConnectOptions {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(self.connect_timeout)
            .with_keep_alive(PING_INTERVAL, self.request_timeout.min(LONGEST_PING))
            .with_keep_alive_while_idle(false)
            // A member that is cut off then refuses requests and ends watches, instead of hanging.
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((name, Secret(password))) = &self.user {
            options = options.with_user(name, password);
        }
        match self.tls_for(endpoint) {
            Some(tls) => options.with_tls(tls.options()),
            None => options,
        }
    }

    pub(crate) fn tls_for(&self, endpoint: &str) -> Option<Tls> {
        self.tls.clone().or_else(|| endpoint.starts_with("https://").then(Tls::default))
    }
}

//! Sends requests to one member at a time, with timeouts, failover and bounded retries.
//!
//! The client's own balancer would keep sending a share of all requests to a member that is down.

use std::fmt;
use std::time::Duration;

use etcd_client::{Client, Error, GetOptions, GetResponse, ResponseHeader, Txn};
use segmeta_kv::{KvError, Revision};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::EtcdConfig;
use crate::failure::Failure;

/// Read only for the sake of an answer.
const PROBE_KEY: &[u8] = b"health";
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

pub(crate) struct Cluster {
    pub(crate) config: EtcdConfig,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    /// Counts the moves to another member, and so names both the member and the connection.
    turn: usize,
    client: Option<Client>,
}

impl Cluster {
    pub(crate) fn new(config: EtcdConfig) -> Result<Self, KvError> {
        config.check()?;
        Ok(Self { config, current: Mutex::default() })
    }

    /// Sends a request that can safely be sent twice.
    pub(crate) async fn read<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, KvError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.send(self.config.request_timeout, true, request).await
    }

    pub(crate) async fn get(
        &self,
        key: &[u8],
        options: GetOptions,
    ) -> Result<GetResponse, KvError> {
        let options = &options;
        self.read(|client| async move {
            client
                .kv_client()
                .max_decoding_message_size(usize::MAX)
                .get(key, Some(options.clone()))
                .await
        })
        .await
    }

    /// The cluster's revision now. `key` must be one that the user may read.
    pub(crate) async fn revision(&self, key: &[u8]) -> Result<Revision, KvError> {
        Ok(revision_of(self.get(key, GetOptions::new().with_count_only()).await?.header()))
    }

    /// The same when no such key is known.
    pub(crate) async fn revision_without_key(&self) -> Result<Revision, KvError> {
        match self.revision(PROBE_KEY).await {
            // Any user may send an empty transaction, but a full etcd refuses it.
            Err(KvError::Denied(_)) => {
                let asking = self.read(|mut client| async move { client.txn(Txn::new()).await });
                Ok(revision_of(asking.await?.header()))
            }
            revision => revision,
        }
    }

    /// Unless it `is_repeatable`, a request that gets no answer is not sent again.
    pub(crate) async fn send<T, F>(
        &self,
        patience: Duration,
        is_repeatable: bool,
        request: impl Fn(Client) -> F,
    ) -> Result<T, KvError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (started, mut pause, mut attempts) = (Instant::now(), FIRST_PAUSE, 0);
        let mut denial = None;
        loop {
            let (turn, client) = self.client().await;
            let failure = match client {
                Ok(client) => match within(patience, self.endpoint(turn), request(client)).await {
                    Ok(answer) => return Ok(answer),
                    Err(failure) => failure,
                },
                // The fault may be this member's alone, such as a certificate that has expired.
                Err(Failure::Refused(KvError::Denied(detail))) => {
                    Failure::NotSent(denial.insert(detail).clone())
                }
                Err(failure) => failure,
            };
            if !matches!(failure, Failure::Refused(_)) {
                self.leave(turn).await;
            }
            let detail = match failure {
                Failure::Refused(error) => return Err(error),
                Failure::NoAnswer(detail) if !is_repeatable => {
                    return Err(KvError::OutcomeUnknown(detail));
                }
                Failure::NoAnswer(detail) | Failure::NotSent(detail) => detail,
            };
            tracing::debug!(detail, "an etcd request failed");
            attempts += 1;
            // One more than there are members, as the first may only have met a stale connection.
            if attempts > self.config.endpoints.len() {
                if let Some(detail) = denial {
                    return Err(KvError::Denied(detail));
                }
                if started.elapsed() >= self.config.retry_for {
                    return Err(KvError::Unreachable(detail));
                }
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    fn endpoint(&self, turn: usize) -> &str {
        &self.config.endpoints[turn % self.config.endpoints.len()]
    }

    async fn client(&self) -> (usize, Result<Client, Failure>) {
        let mut current = self.current.lock().await;
        let turn = current.turn;
        let client = match &current.client {
            Some(client) => Ok(client.clone()),
            None => self.connect(self.endpoint(turn)).await,
        };
        match &client {
            Ok(client) => drop(current.client.get_or_insert_with(|| client.clone())),
            // At once, so that those who wait behind us do not try the same member.
            Err(_) => current.turn += 1,
        }
        (turn, client)
    }

    /// A new connection is tried with a read, so that a write on it is not left in doubt by a
    /// member that was never there.
    async fn connect(&self, endpoint: &str) -> Result<Client, Failure> {
        let connecting = async {
            let mut client =
                Client::connect([endpoint], Some(self.config.options(endpoint))).await?;
            match client.get(PROBE_KEY, Some(GetOptions::new().with_count_only())).await {
                Err(Error::GRpcStatus(status))
                    if status.code() == tonic::Code::PermissionDenied =>
                {
                    Ok(client)
                }
                answer => answer.map(|_| client),
            }
        };
        within(self.config.connect_timeout, endpoint, connecting).await.map_err(|failure| {
            failure.while_connecting(endpoint, self.config.tls_for(endpoint).is_some())
        })
    }

    /// Moves on to the next member, unless another request has done so since `turn`.
    async fn leave(&self, turn: usize) {
        let mut current = self.current.lock().await;
        if current.turn == turn {
            *current = Current { turn: turn + 1, client: None };
        }
    }
}

async fn within<T>(
    patience: Duration,
    endpoint: &str,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Failure> {
    match timeout(patience, request).await {
        Ok(answer) => answer.map_err(|error| Failure::of(endpoint, &error)),
        Err(_) => Err(Failure::NoAnswer(format!("{endpoint}: no answer within {patience:?}"))),
    }
}

pub(crate) fn revision_of(header: Option<&ResponseHeader>) -> Revision {
    Revision(header.map_or(0, ResponseHeader::revision) as u64)
}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.endpoints.fmt(formatter)
    }
}

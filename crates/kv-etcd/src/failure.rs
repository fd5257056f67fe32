//! What an error of etcd's means for the request that met it.

use std::error::Error as _;

use etcd_client::Error;
use segmeta_kv::KvError;
use tonic::Code;

pub(crate) enum Failure {
    /// It was not applied, and another member or a later moment may do better.
    NotSent(String),
    /// It may have been applied.
    NoAnswer(String),
    /// etcd answered, and would answer the same again.
    Refused(KvError),
}

/// The message of the [`KvError::Failed`] for a lease that has expired.
pub(crate) const LEASE_GONE: &str = "the lease has expired";

impl Failure {
    pub(crate) fn of(endpoint: &str, error: &Error) -> Self {
        let status = match error {
            Error::GRpcStatus(status) => status,
            Error::LeaseKeepAliveError(text) if text.contains("lease not found") => {
                return Self::Refused(KvError::Failed(LEASE_GONE.into()));
            }
            Error::InvalidArgs(_) | Error::InvalidUri(_) => {
                return Self::Refused(KvError::Failed(format!("{endpoint}: {error}")));
            }
            // Only setting up TLS fails in this way.
            Error::TransportError(cause) => {
                return Self::Refused(KvError::Failed(describe(
                    endpoint,
                    "bad TLS settings",
                    cause.source(),
                )));
            }
            _ => return Self::NoAnswer(format!("{endpoint}: {error}")),
        };
        let detail = describe(endpoint, status.message(), status.source());
        let says = |text: &str| status.message().contains(text);
        let never_connected =
            causes(status.source()).any(<dyn std::error::Error>::is::<tonic::ConnectError>);
        Self::Refused(match status.code() {
            _ if never_connected => return Self::NotSent(detail),
            // These are decided before the request is proposed, or in place of applying it.
            _ if says("etcdserver: no leader")
                || says("too many requests")
                || says("revision of auth store is old")
                || says("revision in header is old")
                || says("invalid auth token") =>
            {
                return Self::NotSent(detail);
            }
            _ if says("database space exceeded") => KvError::OutOfSpace(detail),
            _ if says("required revision has been compacted") => KvError::Compacted,
            _ if says("requested lease not found") => KvError::Failed(LEASE_GONE.into()),
            _ if says("request is too large")
                || says("too many operations")
                || says("larger than max") =>
            {
                KvError::TooLarge(detail)
            }
            _ if says("authentication failed")
                || says("user name is empty")
                || says("authentication is not enabled") =>
            {
                KvError::Denied(detail)
            }
            // The client made this status up from a broken connection, so its code proves nothing.
            _ if status.source().is_some() => return Self::NoAnswer(detail),
            Code::Unauthenticated | Code::PermissionDenied => KvError::Denied(detail),
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => {
                KvError::Failed(detail)
            }
            _ => return Self::NoAnswer(detail),
        })
    }

    /// The same failure, met while connecting and so before the request was sent.
    pub(crate) fn while_connecting(self, endpoint: &str, has_tls: bool) -> Self {
        match self {
            Self::NotSent(detail) | Self::NoAnswer(detail)
                if detail.trim_start_matches(endpoint).to_lowercase().contains("certificate") =>
            {
                Self::Refused(KvError::Denied(detail))
            }
            // TLS 1.3 refuses a client after the handshake, and the reset can overtake the alert.
            Self::NoAnswer(detail) if has_tls => {
                Self::NotSent(format!("{detail}; if etcd is up, check this client's certificate"))
            }
            Self::NoAnswer(detail) => Self::NotSent(detail),
            other => other,
        }
    }
}

type Cause<'a> = &'a (dyn std::error::Error + 'static);

fn causes(first: Option<Cause<'_>>) -> impl Iterator<Item = Cause<'_>> {
    std::iter::successors(first, |cause| (*cause).source())
}

/// The message and the root cause. A status's metadata is left out, as it could hold a token.
fn describe(endpoint: &str, message: &str, cause: Option<Cause<'_>>) -> String {
    match causes(cause).last().map(ToString::to_string).filter(|root| !message.contains(root)) {
        Some(root) => format!("{endpoint}: {message}: {root}"),
        None => format!("{endpoint}: {message}"),
    }
}

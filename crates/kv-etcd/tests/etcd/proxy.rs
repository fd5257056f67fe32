//! A loopback proxy in front of one member, which can cut its connections.

use std::net::{Ipv4Addr, SocketAddr};

use segmeta_testkit::Etcd;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// In [`Mode::CutsAtMarker`], a request is cut where it holds this.
pub(crate) const MARKER: &str = "cut here";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Open,
    CutsAtMarker,
    DropsReplies,
    Closed,
}

pub(crate) struct Proxy {
    address: SocketAddr,
    mode: watch::Sender<Mode>,
}

impl Proxy {
    pub(crate) async fn to(etcd: &Etcd) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, member) = (listener.local_addr().unwrap(), etcd.endpoints().remove(0));
        let (mode, modes) = watch::channel(Mode::Open);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, member.clone(), modes.clone()));
            }
        });
        Self { address, mode }
    }

    pub(crate) fn endpoints(&self) -> [String; 1] {
        [self.address.to_string()]
    }

    pub(crate) fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn relay(mut client: TcpStream, member: String, modes: watch::Receiver<Mode>) -> Option<()> {
    let mut server = TcpStream::connect(member).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
    let mut closing = modes.clone();
    tokio::select! {
        biased;
        _ = async { closing.wait_for(|mode| *mode == Mode::Closed).await.is_ok() } => None,
        ended = pump(requests, to_server, &modes, true) => ended,
        ended = pump(replies, to_client, &modes, false) => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    modes: &watch::Receiver<Mode>,
    carries_requests: bool,
) -> Option<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
        let (bytes, mode) = (&buffer[..length], *modes.borrow());
        if (mode, carries_requests) == (Mode::CutsAtMarker, true)
            && let Some(at) = bytes.windows(MARKER.len()).position(|part| part == MARKER.as_bytes())
        {
            return to.write_all(&bytes[..at]).await.ok();
        }
        if (mode, carries_requests) != (Mode::DropsReplies, false) {
            to.write_all(bytes).await.ok()?;
        }
    }
}

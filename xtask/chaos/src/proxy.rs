//! Loopback proxies between a node and etcd's members, which can cut a write in mid-request.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// A field of the head. A write holds it twice: in its first guard, and in its last put.
const MARK: &[u8] = b"\"nonce\"";
/// How long etcd gets to apply a request whose reply is being dropped.
const APPLY_TIME: Duration = Duration::from_millis(100);

/// What to do to the next write, whichever node sends it. It is empty again once that is done.
pub(crate) type Trap = Arc<Mutex<Option<Cut>>>;

#[derive(Clone, Copy)]
pub(crate) struct Cut {
    /// Whether etcd gets the whole request, so that only the reply is lost.
    pub(crate) delivers: bool,
    /// Whether the node then stays cut off until it is [reconnected](Link::reconnect).
    pub(crate) isolates: bool,
}

/// One node's way to all members.
pub(crate) struct Link {
    pub(crate) endpoints: Vec<SocketAddr>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    trap: Trap,
    is_isolated: AtomicBool,
    is_closed: AtomicBool,
    connections: Mutex<Vec<Weak<Connection>>>,
}

struct Connection {
    node: TcpStream,
    member: TcpStream,
    drops_replies: AtomicBool,
}

impl Link {
    pub(crate) fn open(members: &[SocketAddr], trap: Trap) -> io::Result<Self> {
        let shared = Arc::new(Shared { trap, ..Shared::default() });
        let mut link = Self { endpoints: Vec::new(), shared };
        for &member in members {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            link.endpoints.push(listener.local_addr()?);
            let shared = link.shared.clone();
            thread::spawn(move || {
                for node in listener.incoming().take_while(|_| !shared.is_closed.load(SeqCst)) {
                    // If the member is down, the node sees its connection close.
                    let _ = node.and_then(|node| shared.serve(node, member));
                }
            });
        }
        Ok(link)
    }

    pub(crate) fn isolate(&self) {
        self.shared.is_isolated.store(true, SeqCst);
        self.shared.close_all();
    }

    pub(crate) fn reconnect(&self) {
        self.shared.is_isolated.store(false, SeqCst);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        // Wakes each listener, so that it ends.
        self.endpoints.iter().for_each(|endpoint| drop(TcpStream::connect(endpoint)));
    }
}

impl Shared {
    fn close_all(&self) {
        self.connections.lock().iter().filter_map(Weak::upgrade).for_each(|open| open.close());
    }

    fn serve(self: &Arc<Self>, node: TcpStream, member: SocketAddr) -> io::Result<()> {
        let mut connections = self.connections.lock();
        if self.is_isolated.load(SeqCst) {
            return Ok(());
        }
        let member = TcpStream::connect(member)?;
        node.set_nodelay(true)?;
        member.set_nodelay(true)?;
        let up = Arc::new(Connection { node, member, drops_replies: false.into() });
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&up));
        let (down, shared) = (up.clone(), self.clone());
        thread::spawn(move || up.pump(&up.node, |bytes| shared.forward(&up, bytes)));
        thread::spawn(move || down.pump(&down.member, |bytes| down.reply(bytes)));
        Ok(())
    }

    fn forward(self: &Arc<Self>, connection: &Arc<Connection>, bytes: &[u8]) -> io::Result<()> {
        let mut trap = self.trap.lock();
        let Some((cut, last_put)) = trap.and_then(|cut| Some((cut, last_put(bytes)?))) else {
            drop(trap);
            return (&connection.member).write_all(bytes);
        };
        // New connections are refused at once, so that no isolation begins after its `reconnect`.
        self.is_isolated.fetch_or(cut.isolates, SeqCst);
        *trap = None;
        drop(trap);
        connection.drops_replies.store(true, SeqCst);
        let (shared, doomed) = (self.clone(), connection.clone());
        let sever = move || if cut.isolates { shared.close_all() } else { doomed.close() };
        if cut.delivers {
            thread::spawn(move || {
                thread::sleep(APPLY_TIME);
                sever();
            });
            return (&connection.member).write_all(bytes);
        }
        let _ = (&connection.member).write_all(&bytes[..last_put]);
        sever();
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

/// A place inside the last put, if `bytes` hold a write from its first guard to there.
fn last_put(bytes: &[u8]) -> Option<usize> {
    let marks = bytes.windows(MARK.len()).enumerate().filter(|(_, window)| *window == MARK);
    marks.map(|(place, _)| place).nth(1)
}

impl Connection {
    fn pump(&self, mut source: &TcpStream, pass_on: impl Fn(&[u8]) -> io::Result<()>) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = source.read(&mut buffer)
            && pass_on(&buffer[..length]).is_ok()
        {}
        self.close();
    }

    fn reply(&self, bytes: &[u8]) -> io::Result<()> {
        if self.drops_replies.load(SeqCst) { Ok(()) } else { (&self.node).write_all(bytes) }
    }

    fn close(&self) {
        let _ = (self.node.shutdown(Shutdown::Both), self.member.shutdown(Shutdown::Both));
    }
}

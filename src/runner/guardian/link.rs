//! The guardian's end of its socket, and its one way of waiting.

use super::frame;
use super::protocol::{Notice, Order};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub struct Link {
    /// `None` once the node has gone.
    socket: Option<UnixStream>,
    signals: UnixStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

impl Link {
    /// Signals only end a wait. One that a supervisor sends to every process must not end the guardian.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let (signals, sender) = UnixStream::pair()?;
        for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        socket.set_nonblocking(true)?;
        signals.set_nonblocking(true)?;
        Ok(Self { socket: Some(socket), signals, inbox: Vec::new(), outbox: Vec::new() })
    }

    pub fn is_closed(&self) -> bool {
        self.socket.is_none()
    }

    pub fn close(&mut self) {
        self.socket = None;
    }

    pub fn has_sent_all(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn say_ready(&mut self) {
        self.outbox.push(0);
        self.write();
    }

    pub fn send(&mut self, notice: &Notice, bytes: &[u8]) -> io::Result<()> {
        self.outbox.extend(frame::encode(notice, bytes)?);
        self.write();
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while !self.has_sent_all() && !self.is_closed() {
            self.wait([], None)?;
        }
        Ok(())
    }

    /// An order that has arrived, with the bytes that follow it.
    pub fn take_order(&mut self) -> io::Result<Option<(Order, Vec<u8>)>> {
        frame::decode(&mut self.inbox)
    }

    /// Waits for an order; `None` once the node has gone.
    pub fn next_order(&mut self) -> io::Result<Option<Order>> {
        while !self.is_closed() {
            if let Some((order, _)) = self.take_order()? {
                return Ok(Some(order));
            }
            self.wait([], None)?;
        }
        Ok(None)
    }

    /// Sleeps until the node, a signal, one of `others` or the limit gives cause to look again.
    pub fn wait<'a>(
        &mut self,
        others: impl IntoIterator<Item = PollFd<'a>>,
        limit: Option<Duration>,
    ) -> io::Result<()> {
        let wanted =
            if self.has_sent_all() { PollFlags::POLLIN } else { PollFlags::POLLIN | PollFlags::POLLOUT };
        let mut fds = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        fds.extend(self.socket.as_ref().map(|socket| PollFd::new(socket.as_fd(), wanted)));
        for other in others {
            fds.push(other);
        }
        let timeout =
            limit.map_or(PollTimeout::NONE, |limit| (limit.as_millis().min(60_000) as u16 + 1).into());
        let (signalled, heard) = match poll(&mut fds, timeout) {
            Ok(_) => (fds[0].any() == Some(true), fds.get(1).and_then(|fd| fd.any()) == Some(true)),
            Err(Errno::EINTR) => (true, false),
            Err(error) => return Err(error.into()),
        };
        if signalled {
            let _ = self.signals.read(&mut [0; 256]);
        }
        if heard {
            self.read();
            self.write();
        }
        Ok(())
    }

    fn read(&mut self) {
        let mut buffer = [0; 16 * 1024];
        match self.socket.as_mut().map(|socket| socket.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => self.inbox.extend(&buffer[..count]),
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.close(),
        }
    }

    fn write(&mut self) {
        let Some(socket) = self.socket.as_mut().filter(|_| !self.outbox.is_empty()) else { return };
        match socket.write(&self.outbox) {
            Ok(count) => drop(self.outbox.drain(..count)),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(_) => self.close(),
        }
    }
}

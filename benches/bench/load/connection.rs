//! A socket that never blocks, under any of the protocols.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use super::http1::Http1;
use super::http2::Unary;
use super::stream::Stream;
use super::{Door, Load};

#[derive(Clone, Copy)]
pub struct Call {
    pub since: Instant,
    pub is_sequel: bool,
}

pub enum Answer<'a> {
    Yes(&'a [u8]),
    No,
    Error,
}

pub type OnAnswer<'a> = &'a mut dyn FnMut(Call, Answer);

pub trait Protocol {
    fn open_calls(&self) -> usize;
    fn may_send(&self) -> bool;
    fn send(&mut self, call: Call, message: &[u8], output: &mut Vec<u8>);
    /// Adds whatever `send` has kept back.
    fn flush(&mut self, _output: &mut Vec<u8>) {}
    /// Returns how much of `input` it has used.
    fn receive(&mut self, input: &[u8], output: &mut Vec<u8>, on_answer: OnAnswer) -> usize;
}

pub struct Connection {
    socket: TcpStream,
    protocol: Box<dyn Protocol>,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl<'a> Answer<'a> {
    /// Every limiter here says yes with a 1 in field 1.
    pub fn of(message: &'a [u8]) -> Self {
        let is_yes = message.starts_with(&[0x08, 1]) || message.starts_with(br#"{"allowed":true"#);
        if is_yes { Self::Yes(message) } else { Self::No }
    }
}

impl Connection {
    pub fn open(port: u16, load: &Load) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).expect("a server on that port");
        socket.set_nodelay(true).and(socket.set_nonblocking(true)).expect("an open socket");
        let mut output = Vec::new();
        let protocol: Box<dyn Protocol> = match load.door {
            Door::Grpc | Door::JsonOverHttp2 => Box::new(Unary::open(load, &mut output)),
            Door::Stream => Box::new(Stream::open(load, &mut output)),
            Door::JsonOverHttp1 => Box::new(Http1::new(load)),
        };
        Self { socket, protocol, input: Vec::new(), output }
    }

    pub fn is_idle(&self) -> bool {
        self.protocol.open_calls() == 0
    }

    pub fn has_room(&self, in_flight: usize) -> bool {
        self.protocol.open_calls() < in_flight && self.protocol.may_send()
    }

    pub fn send(&mut self, call: Call, message: &[u8]) {
        self.protocol.send(call, message, &mut self.output);
    }

    pub fn receive(&mut self, scratch: &mut [u8], on_answer: OnAnswer) {
        match self.socket.read(scratch) {
            Ok(size @ 1..) => self.input.extend(&scratch[..size]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            end => panic!("the server closed a connection: {end:?}"),
        }
        let used = self.protocol.receive(&self.input, &mut self.output, on_answer);
        self.input.drain(..used);
    }

    fn flush(&mut self) -> libc::pollfd {
        self.protocol.flush(&mut self.output);
        if !self.output.is_empty() {
            let written = self.socket.write(&self.output).unwrap_or(0);
            self.output.drain(..written);
        }
        let events =
            if self.output.is_empty() { libc::POLLIN } else { libc::POLLIN | libc::POLLOUT };
        libc::pollfd { fd: self.socket.as_raw_fd(), events, revents: 0 }
    }
}

/// The connections that have something to read within `pause`.
pub fn flush_and_wait(
    connections: &mut [Connection],
    pause: Duration,
) -> impl Iterator<Item = &mut Connection> {
    let mut sockets: Vec<_> = connections.iter_mut().map(Connection::flush).collect();
    let pause =
        libc::timespec { tv_sec: pause.as_secs() as _, tv_nsec: pause.subsec_nanos().into() };
    // SAFETY: both pointers outlive the call, and the length is that of `sockets`.
    unsafe { libc::ppoll(sockets.as_mut_ptr(), sockets.len() as _, &pause, std::ptr::null()) };
    connections
        .iter_mut()
        .zip(sockets)
        .filter(|(_, socket)| socket.revents != 0)
        .map(|ready| ready.0)
}

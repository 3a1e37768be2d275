//! `AcquireStream`: every call of a connection on its first stream.

use foldhash::HashMap;
use prost::encoding::{decode_varint, encode_varint};

use super::Load;
use super::connection::{Answer, Call, OnAnswer, Protocol};
use super::http2::{DATA, SPARE_WINDOW, Session, be32, frame, grpc_prefix};

const ID_TAG: u8 = 0x08;
const MESSAGE_TAG: u8 = 0x12;

pub struct Stream {
    session: Session,
    open: HashMap<u64, Call>,
    next_id: u64,
    /// Calls not yet framed, and answers not yet whole.
    unframed: Vec<u8>,
    partial: Vec<u8>,
}

impl Stream {
    pub fn open(load: &Load, output: &mut Vec<u8>) -> Self {
        let mut session = Session::open(load, output);
        session.begin(1, None, output);
        Self {
            session,
            open: HashMap::default(),
            next_id: 1,
            unframed: Vec::new(),
            partial: Vec::new(),
        }
    }
}

impl Protocol for Stream {
    fn open_calls(&self) -> usize {
        self.open.len()
    }

    fn may_send(&self) -> bool {
        self.session.window.min(self.session.stream_window)
            > self.unframed.len() as i64 + SPARE_WINDOW
    }

    fn send(&mut self, call: Call, message: &[u8], _: &mut Vec<u8>) {
        let start = self.unframed.len();
        self.unframed.extend([0, 0, 0, 0, 0, ID_TAG]);
        encode_varint(self.next_id, &mut self.unframed);
        self.unframed.push(MESSAGE_TAG);
        encode_varint(message.len() as u64, &mut self.unframed);
        self.unframed.extend(message);
        let prefix = grpc_prefix(self.unframed.len() - start - 5);
        self.unframed[start..start + 5].copy_from_slice(&prefix);
        self.open.insert(self.next_id, call);
        self.next_id += 1;
    }

    fn flush(&mut self, output: &mut Vec<u8>) {
        self.unframed.chunks(16_384).for_each(|chunk| frame(output, DATA, 0, 1, &[chunk]));
        self.session.window -= self.unframed.len() as i64;
        self.session.stream_window -= self.unframed.len() as i64;
        self.unframed.clear();
    }

    fn receive(&mut self, input: &[u8], output: &mut Vec<u8>, on_answer: OnAnswer) -> usize {
        let used = self
            .session
            .receive(input, output, |_, data| self.partial.extend(data.expect("an open stream")));
        let mut rest = &self.partial[..];
        while let Some((whole, after)) =
            rest.get(..5).and_then(|prefix| rest.split_at_checked(5 + be32(&prefix[1..]) as usize))
        {
            let mut fields = &whole[6..];
            let call = decode_varint(&mut fields).ok().and_then(|id| self.open.remove(&id));
            let message = fields
                .strip_prefix(&[MESSAGE_TAG])
                .and_then(|mut message| decode_varint(&mut message).ok().map(|_| message));
            on_answer(
                call.expect("a call for each answer"),
                message.map_or(Answer::Error, Answer::of),
            );
            rest = after;
        }
        self.partial.drain(..self.partial.len() - rest.len());
        used
    }
}

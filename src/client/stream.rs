//! One `AcquireStream` shared among concurrent calls, and opened again whenever it ends.

use std::collections::HashMap;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::remote::{Stub, explained};
use crate::proto::acquire_stream_response::Result as Outcome;
use crate::proto::*;

const QUEUED_CALLS: usize = 1024;

pub enum Failure {
    NeverRan(Status),
    MayHaveRun(Status),
}

pub struct SharedStream(mpsc::Sender<(AcquireRequest, Reply)>);

type Reply = oneshot::Sender<Result<Answer, Failure>>;

/// Frees its grant if the caller has gone before taking it.
struct Answer {
    response: AcquireResponse,
    refund: Option<(Stub, Vec<String>)>,
}

/// The calls that one stream has yet to answer.
struct Unanswered {
    stub: Stub,
    answers: Streaming<AcquireStreamResponse>,
    /// With the units to refund, or `None` if a retry may still come for the grant.
    calls: HashMap<u64, (Reply, Option<Vec<String>>)>,
}

impl SharedStream {
    pub fn start(stub: Stub, timeout: Duration) -> Self {
        let (sender, calls) = mpsc::channel(QUEUED_CALLS);
        tokio::spawn(carry(stub, calls, timeout));
        Self(sender)
    }

    pub async fn acquire(&self, request: AcquireRequest) -> Result<AcquireResponse, Failure> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send((request, reply)).await;
        let stopped =
            |_| Failure::MayHaveRun(Status::cancelled("the client's runtime has stopped"));
        Ok(std::mem::take(&mut answer.await.map_err(stopped)??.response))
    }
}

async fn carry(
    mut stub: Stub,
    mut calls: mpsc::Receiver<(AcquireRequest, Reply)>,
    timeout: Duration,
) {
    while let Some(first) = calls.recv().await {
        // Nothing is sent until the node has accepted the stream, so a failure here charges nothing.
        let (requests, outbound) = mpsc::channel(QUEUED_CALLS);
        let opened =
            tokio::time::timeout(timeout, stub.acquire_stream(ReceiverStream::new(outbound))).await;
        let answers = match opened
            .unwrap_or_else(|_| Err(Status::unavailable("Weir did not accept a stream")))
        {
            Ok(answers) => answers.into_inner(),
            Err(status) => {
                let status = explained(status);
                for (_, reply) in
                    [first].into_iter().chain(std::iter::from_fn(|| calls.try_recv().ok()))
                {
                    _ = reply.send(Err(Failure::NeverRan(status.clone())));
                }
                continue;
            }
        };
        let mut unanswered = Unanswered { stub: stub.clone(), answers, calls: HashMap::new() };
        let mut first = Some(first);
        for id in 0.. {
            let next = async {
                let room = requests.reserve().await.ok()?;
                Some((room, if first.is_some() { first.take()? } else { calls.recv().await? }))
            };
            tokio::select! {
                biased;
                takes_more = unanswered.read() => if !takes_more { break },
                next = next => match next {
                    Some((_, (_, reply))) if reply.is_closed() => {}
                    Some((room, (request, reply))) => {
                        let units = request.reserved_units();
                        unanswered.calls.insert(id, (reply, request.request_id.is_empty().then_some(units)));
                        room.send(AcquireStreamRequest { id, request: Some(request) });
                    }
                    None => break,
                },
            }
        }
        if let Some((_, reply)) = first {
            _ = reply
                .send(Err(Failure::NeverRan(Status::unavailable("Weir ended the stream at once"))));
        }
        // An ending stream may still hold calls for their turn.
        tokio::spawn(async move {
            while !unanswered.calls.is_empty() {
                unanswered.read().await;
            }
        });
    }
}

impl Unanswered {
    /// Hands over one answer, and says whether the stream takes more calls. Safe to cancel.
    async fn read(&mut self) -> bool {
        let AcquireStreamResponse { id, result } = match self.answers.message().await {
            Ok(Some(answer)) => answer,
            end => {
                let status =
                    end.err().unwrap_or_else(|| Status::unavailable("Weir ended the stream"));
                let failure = match status.metadata().contains_key(UNREAD_TRAILER) {
                    true => Failure::NeverRan,
                    false => Failure::MayHaveRun,
                };
                let status = Status::unavailable(explained(status).message());
                self.calls
                    .drain()
                    .for_each(|(_, (reply, _))| _ = reply.send(Err(failure(status.clone()))));
                return false;
            }
        };
        let Some(((reply, units), result)) = self.calls.remove(&id).zip(result) else {
            return true;
        };
        let answer = match result {
            Outcome::Response(response) => {
                let refund = units
                    .filter(|_| !response.grant.is_empty())
                    .map(|units| (self.stub.clone(), units));
                Ok(Answer { response, refund })
            }
            Outcome::Error(Error { code, message, unread }) => {
                let failure = if unread { Failure::NeverRan } else { Failure::MayHaveRun };
                Err(failure(Status::new(code.into(), message)))
            }
        };
        let takes_more = !matches!(answer, Err(Failure::NeverRan(_)));
        _ = reply.send(answer);
        takes_more
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some((mut stub, units)) =
            self.refund.take().filter(|_| !self.response.grant.is_empty())
            && let Ok(runtime) = Handle::try_current()
        {
            let units = units.into_iter().map(|unit| (unit, 0)).collect();
            let request = SettleRequest { grant: std::mem::take(&mut self.response.grant), units };
            runtime.spawn(async move { stub.settle(request).await.ok() });
        }
    }
}

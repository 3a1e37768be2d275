//! Deadlines and retries.

use std::error::Error;
use std::time::Duration;

use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::{Code, Response, Status};

use super::stream::{Failure, SharedStream};
use super::{ClientOptions, Connection};
use crate::proto::limiter_client::LimiterClient;
use crate::proto::*;

const PAUSES: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(200),
];
/// What the stream wraps around a request.
const ENVELOPE_BYTES: usize = 16;

pub type Stub = LimiterClient<Connection>;

pub struct Remote {
    stub: Stub,
    stream: SharedStream,
    timeout: Duration,
}

impl Remote {
    pub fn new(options: &ClientOptions) -> Result<Self, Status> {
        let stub = Stub::new(options.connection()?);
        Ok(Self {
            stream: SharedStream::start(stub.clone(), options.timeout),
            stub,
            timeout: options.timeout,
        })
    }

    pub async fn acquire(&self, mut request: AcquireRequest) -> Result<AcquireResponse, Status> {
        let max_wait = request.max_wait.and_then(|wait| Duration::try_from(wait).ok());
        // A stream has no deadline for each call, so the node learns of it this way.
        request.max_wait.get_or_insert((self.timeout / 5 * 4).into());
        // The node would end the stream, and with it everybody's calls.
        if request.encoded_len() + ENVELOPE_BYTES > MAX_MESSAGE_BYTES {
            return Err(Status::invalid_argument("the request is larger than 64 KiB"));
        }
        let is_repeatable = !request.request_id.is_empty();
        let limit = self.timeout.saturating_add(max_wait.unwrap_or_default());
        retrying(limit, is_repeatable, || self.stream.acquire(request.clone())).await
    }

    pub async fn settle(&self, request: SettleRequest) -> Result<SettleResponse, Status> {
        retrying(self.timeout, true, || {
            unary(self.stub.clone(), async |stub| stub.settle(request.clone()).await)
        })
        .await
    }

    pub async fn renew(&self, request: RenewRequest) -> Result<RenewResponse, Status> {
        retrying(self.timeout, true, || {
            unary(self.stub.clone(), async |stub| stub.renew(request.clone()).await)
        })
        .await
    }

    pub async fn inspect(&self, request: InspectRequest) -> Result<InspectResponse, Status> {
        retrying(self.timeout, true, || {
            unary(self.stub.clone(), async |stub| stub.inspect(request.clone()).await)
        })
        .await
    }
}

async fn unary<T>(
    mut stub: Stub,
    call: impl AsyncFnOnce(&mut Stub) -> Result<Response<T>, Status>,
) -> Result<T, Failure> {
    call(&mut stub)
        .await
        .map(Response::into_inner)
        .map_err(|status| Failure::MayHaveRun(explained(status)))
}

async fn retrying<T, F>(
    limit: Duration,
    is_repeatable: bool,
    attempt: impl Fn() -> F,
) -> Result<T, Status>
where
    F: Future<Output = Result<T, Failure>>,
{
    let attempts = async {
        let mut pauses = PAUSES.into_iter();
        loop {
            let status = match attempt().await {
                Ok(response) => return Ok(response),
                Err(Failure::MayHaveRun(status)) if !is_repeatable => return Err(status),
                Err(Failure::MayHaveRun(status) | Failure::NeverRan(status)) => status,
            };
            match pauses.next() {
                Some(pause) if status.code() == Code::Unavailable => sleep(pause).await,
                _ => return Err(status),
            }
        }
    };
    let late = |_| Status::deadline_exceeded(format!("Weir did not answer within {limit:?}"));
    timeout(limit, attempts).await.map_err(late)?
}

/// A broken connection as `UNAVAILABLE` with its root cause; tonic gives it any of four codes.
pub fn explained(status: Status) -> Status {
    match std::iter::successors(status.source(), |error| (*error).source()).last() {
        Some(cause) => Status::unavailable(format!("cannot reach Weir: {cause}")),
        None => status,
    }
}

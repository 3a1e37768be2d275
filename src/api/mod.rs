//! The doors. Each is a thin adapter over the one limiter, behind the same credentials.

mod auth;
mod envoy;
mod grpc;
mod headers;
mod health;
mod http;
mod stream;
mod trace;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ::http::HeaderMap;
use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use auth::Credentials;
pub use trace::Tracer;

use crate::Limiter;
use auth::Role;

/// The most calls open at once, held ones included. Each takes a few kilobytes.
const MAX_OPEN_CALLS: usize = 32_768;

pub type Request = ::http::Request<hyper::body::Incoming>;
pub type Response = ::http::Response<tonic::body::Body>;

pub struct Api {
    pub limiter: Limiter,
    pub credentials: ArcSwap<Credentials>,
    pub tracer: Option<Tracer>,
    draining: AtomicBool,
    open_calls: Headcount,
    open_streams: Headcount,
    stream_calls: Headcount,
    /// In seconds since the epoch.
    refusal_logged_at: AtomicU64,
}

/// What a call knows of its connection.
pub struct Peer {
    pub has_certificate: bool,
    /// Cancelled when the connection should wind down: it is old, or the node is stopping.
    pub closing: CancellationToken,
}

/// Counts its clones that are alive.
#[derive(Clone, Default)]
struct Headcount(Arc<()>);

impl Headcount {
    fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Api {
    pub fn new(limiter: Limiter, credentials: Credentials, tracer: Option<Tracer>) -> Self {
        Self {
            limiter,
            credentials: ArcSwap::from_pointee(credentials),
            tracer,
            draining: AtomicBool::new(false),
            open_calls: Headcount::default(),
            open_streams: Headcount::default(),
            stream_calls: Headcount::default(),
            refusal_logged_at: AtomicU64::new(0),
        }
    }

    /// Tells balancers to send nothing more. Calls are still answered.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    fn is_ready(&self) -> bool {
        !self.draining.load(Ordering::Relaxed) && self.limiter.is_ready()
    }

    /// Lets a call in, before its body is read. It counts as open while the result lives.
    fn let_in(&self, role: Role, headers: &HeaderMap, peer: &Peer) -> Result<Headcount, Status> {
        let is_shared = self.limiter.store.is_shared();
        let entry = self.credentials.load().check(role, headers, peer, is_shared).and_then(|()| {
            match self.open_calls.count() < MAX_OPEN_CALLS {
                true => Ok(self.open_calls.clone()),
                false => Err(Status::resource_exhausted(
                    "this node has too many open calls; retry or add nodes",
                )),
            }
        });
        entry.inspect_err(|status| self.limiter.metrics.count_error(status.code()))
    }
}

//! The gRPC port: finds each call's service, and serves Weir's own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataMap;
use tonic::{Status, Streaming};
use tonic_health::pb::health_server::HealthServer;
use tower_service::Service;

use super::auth::Role;
use super::health::Probe;
use super::{Answering, Api, Peer, Request, envoy, stream, trace};
use crate::proto::admin_server::{Admin, AdminServer};
use crate::proto::envoy::rate_limit_service_server::RateLimitServiceServer;
use crate::proto::limiter_server::{Limiter, LimiterServer};
use crate::proto::*;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// Each open stream can hold about 100 KB of buffers.
const MAX_STREAMS: usize = 1536;

pub(super) type Reply<T> = Result<tonic::Response<T>, Status>;

/// Generated servers are always ready, and share no trait for their bounds.
macro_rules! call {
    ($server:expr, $request:expr) => {
        $server.max_decoding_message_size(MAX_MESSAGE_BYTES).call($request)
    };
}

impl Api {
    /// Not `async`: a future that held the request would be copied about for every call.
    pub(super) fn serve_grpc(self: Arc<Self>, mut request: Request, peer: &Peer) -> Answering {
        let path = request.uri().path();
        let (service, method) =
            path.get(1..).and_then(|path| path.split_once('/')).unwrap_or_default();
        let name = Name::of(service);
        if matches!(method, "AcquireStream" | "Watch") {
            request.extensions_mut().insert(peer.closing.clone());
        }
        let entry = match name {
            // Probes carry no credentials.
            Some(Name::Health) => Ok(()),
            Some(Name::Admin) => self.let_in(Role::Admin, request.headers(), peer),
            _ => self.let_in(Role::Caller, request.headers(), peer),
        };
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        const VALID: &str = "the descriptors were compiled with this program";
        match (name, entry) {
            (Some(Name::Envoy), Err(status)) => envoy::refuse(self, status),
            (_, Err(status)) => failing(status),
            (Some(Name::Limiter), _) => call!(LimiterServer::from_arc(self), request),
            (Some(Name::Envoy), _) => {
                envoy::guarded(self.clone(), call!(RateLimitServiceServer::from_arc(self), request))
            }
            (Some(Name::Admin), _) => call!(AdminServer::from_arc(self), request),
            (Some(Name::Health), _) => call!(HealthServer::new(Probe(self)), request),
            (Some(Name::Reflection), _) => call!(reflection().build_v1().expect(VALID), request),
            (Some(Name::OldReflection), _) => {
                call!(reflection().build_v1alpha().expect(VALID), request)
            }
            (None, _) => {
                failing(Status::unimplemented("no such service; this is Weir's gRPC port"))
            }
        }
    }
}

pub(super) fn failing(status: Status) -> Answering {
    Box::pin(std::future::ready(Ok(status.into_http())))
}

/// The services on the port.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Name {
    Limiter,
    Envoy,
    Admin,
    Health,
    Reflection,
    OldReflection,
}

impl Name {
    pub fn of(service: &str) -> Option<Self> {
        Some(match service {
            "weir.v1.Limiter" => Self::Limiter,
            "envoy.service.ratelimit.v3.RateLimitService" => Self::Envoy,
            "weir.v1.Admin" => Self::Admin,
            "grpc.health.v1.Health" => Self::Health,
            "grpc.reflection.v1.ServerReflection" => Self::Reflection,
            "grpc.reflection.v1alpha.ServerReflection" => Self::OldReflection,
            _ => return None,
        })
    }
}

/// When the caller stops waiting, from its `grpc-timeout`.
pub(super) fn deadline(metadata: &MetadataMap) -> Option<Instant> {
    let timeout = metadata.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = timeout.split_at(timeout.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Instant::now().checked_add(unit * count.parse::<u32>().ok()?)
}

pub(super) fn closing<T>(request: &tonic::Request<T>) -> CancellationToken {
    request.extensions().get().cloned().unwrap_or_default()
}

#[tonic::async_trait]
impl Limiter for Api {
    type AcquireStreamStream = BoxStream<'static, Result<AcquireStreamResponse, Status>>;

    async fn acquire(&self, request: tonic::Request<AcquireRequest>) -> Reply<AcquireResponse> {
        let answer = self.limiter.acquire_by(request.get_ref(), deadline(request.metadata())).await;
        trace::note(&request.get_ref().policy, &answer);
        Ok(answer?.into())
    }

    async fn acquire_stream(
        &self,
        request: tonic::Request<Streaming<AcquireStreamRequest>>,
    ) -> Reply<Self::AcquireStreamStream> {
        if self.open_streams.count() >= MAX_STREAMS {
            return Err(Status::resource_exhausted(
                "this node has too many streams; share one among calls",
            ));
        }
        Ok(tonic::Response::new(Box::pin(stream::answers(self, request))))
    }

    async fn settle(&self, request: tonic::Request<SettleRequest>) -> Reply<SettleResponse> {
        Ok(self.limiter.settle(request.get_ref()).await?.into())
    }

    async fn renew(&self, request: tonic::Request<RenewRequest>) -> Reply<RenewResponse> {
        Ok(self.limiter.renew(request.get_ref()).await?.into())
    }

    async fn inspect(&self, request: tonic::Request<InspectRequest>) -> Reply<InspectResponse> {
        Ok(self.limiter.inspect(request.get_ref()).await?.into())
    }
}

#[tonic::async_trait]
impl Admin for Api {
    async fn reset(&self, request: tonic::Request<ResetRequest>) -> Reply<ResetResponse> {
        Ok(self.limiter.reset(request.get_ref()).await?.into())
    }
}

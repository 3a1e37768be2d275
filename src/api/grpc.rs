//! The gRPC port: finds each call's service, and serves Weir's own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, Map};
use futures_util::stream::BoxStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::codegen::BoxFuture;
use tonic::metadata::MetadataMap;
use tonic::{Status, Streaming};
use tonic_health::pb::health_server::HealthServer;
use tower_service::Service;

use super::auth::Role;
use super::health::Probe;
use super::{Api, Peer, Request, Response, envoy, stream, trace};
use crate::proto::admin_server::{Admin, AdminServer};
use crate::proto::limiter_server::{Limiter, LimiterServer};
use crate::proto::*;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// Each open stream can hold about 100 KB of buffers.
const MAX_STREAMS: usize = 1536;

pub(super) type Reply<T> = Result<tonic::Response<T>, Status>;

type Calling = Map<BoxFuture<Response, Infallible>, fn(Result<Response, Infallible>) -> Response>;

macro_rules! bounded {
    ($server:ident, $api:expr) => {
        $server::from_arc($api).max_decoding_message_size(MAX_MESSAGE_BYTES)
    };
}

impl Api {
    pub async fn serve_grpc(self: Arc<Self>, mut request: Request, peer: &Peer) -> Response {
        let path = request.uri().path();
        let service = path.get(1..).and_then(|path| path.split_once('/')).unwrap_or_default();
        let (name, is_stream) =
            (Name::of(service.0), matches!(service.1, "AcquireStream" | "Watch"));
        if is_stream {
            request.extensions_mut().insert(peer.closing.clone());
        }
        let role = match name {
            // Probes carry no credentials.
            Some(Name::Health) => {
                return call(bounded!(HealthServer, Probe(self).into()), request).await;
            }
            Some(Name::Admin) => Role::Admin,
            _ => Role::Caller,
        };
        let _open = match self.let_in(role, request.headers(), peer) {
            Ok(open) => open,
            Err(status) if name == Some(Name::Envoy) => return envoy::refuse(self, status).await,
            Err(status) => return status.into_http(),
        };
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        const VALID: &str = "the descriptors were compiled with this program";
        match name {
            Some(Name::Limiter) => call(bounded!(LimiterServer, self), request).await,
            Some(Name::Envoy) => envoy::serve(self, request).await,
            Some(Name::Admin) => call(bounded!(AdminServer, self), request).await,
            Some(Name::Reflection) => {
                let server = reflection().build_v1().expect(VALID);
                call(server.max_decoding_message_size(MAX_MESSAGE_BYTES), request).await
            }
            Some(Name::OldReflection) => {
                let server = reflection().build_v1alpha().expect(VALID);
                call(server.max_decoding_message_size(MAX_MESSAGE_BYTES), request).await
            }
            _ => Status::unimplemented("no such service; this is Weir's gRPC port").into_http(),
        }
    }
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

/// Calls a generated server, which is always ready and never fails.
pub(super) fn call<B>(
    mut server: impl Service<http::Request<B>, Future = BoxFuture<Response, Infallible>>,
    request: http::Request<B>,
) -> Calling {
    server.call(request).map(|Ok(response)| response)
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

//! What Weir is measured against: a tonic server on one thread that does as little as it can.

use std::sync::LazyLock;

use deadpool_redis::{Config, Pool, PoolConfig};
use redis::Script;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};
use weir::proto::limiter_server::{Limiter, LimiterServer};
use weir::proto::*;

static TEXTBOOK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("textbook.lua")));

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Baseline {
    /// Answers at once.
    Ceiling,
    /// A pool checkout and a script for each call.
    Pooled,
    /// A script for each call, on one shared connection.
    Multiplexed,
}

enum Handler {
    Ceiling,
    Pooled(Pool),
    Multiplexed(MultiplexedConnection),
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve(baseline: Baseline, port: u16, redis: &str) -> anyhow::Result<()> {
    let handler = match baseline {
        Baseline::Ceiling => Handler::Ceiling,
        Baseline::Pooled => Handler::Pooled(
            Config { pool: Some(PoolConfig::new(16)), ..Config::from_url(redis) }
                .create_pool(None)?,
        ),
        Baseline::Multiplexed => Handler::Multiplexed(
            redis::Client::open(redis)?.get_multiplexed_async_connection().await?,
        ),
    };
    let server = Server::builder()
        .add_service(LimiterServer::new(handler))
        .serve(([127, 0, 0, 1], port).into());
    Ok(tokio::spawn(server).await??)
}

async fn run_script(connection: &mut impl ConnectionLike, key: &str) -> anyhow::Result<bool> {
    Ok(TEXTBOOK.key(key).arg(rand::random::<u64>()).invoke_async(connection).await?)
}

#[tonic::async_trait]
impl Limiter for Handler {
    type AcquireStreamStream = futures_util::stream::Empty<Result<AcquireStreamResponse, Status>>;

    async fn acquire(
        &self,
        request: Request<AcquireRequest>,
    ) -> Result<Response<AcquireResponse>, Status> {
        let key = &request.get_ref().key;
        let allowed = match self {
            Self::Ceiling => Ok(true),
            Self::Pooled(pool) => async { run_script(&mut pool.get().await?, key).await }.await,
            Self::Multiplexed(connection) => run_script(&mut connection.clone(), key).await,
        };
        let allowed = allowed.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(AcquireResponse { allowed, ..Default::default() }.into())
    }

    async fn acquire_stream(
        &self,
        _: Request<Streaming<AcquireStreamRequest>>,
    ) -> Result<Response<Self::AcquireStreamStream>, Status> {
        only_acquire()
    }

    async fn settle(&self, _: Request<SettleRequest>) -> Result<Response<SettleResponse>, Status> {
        only_acquire()
    }

    async fn renew(&self, _: Request<RenewRequest>) -> Result<Response<RenewResponse>, Status> {
        only_acquire()
    }

    async fn inspect(
        &self,
        _: Request<InspectRequest>,
    ) -> Result<Response<InspectResponse>, Status> {
        only_acquire()
    }
}

fn only_acquire<T>() -> Result<T, Status> {
    Err(Status::unimplemented("a baseline serves only Acquire"))
}

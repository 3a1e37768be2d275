//! Puts a [`Limiter`] on the network, and takes it off again without failing a call.

mod access;
mod connection;
mod options;
pub(crate) mod reload;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use access::read_secrets;
pub use options::{AccessOptions, ServerOptions};

use crate::api::{Api, Port, Tracer};
use crate::headcount::Headcount;
use crate::{Error, Limiter};

/// A node that is listening.
pub struct Server {
    node: Arc<Node>,
    grpc: TcpListener,
    http: Option<TcpListener>,
}

/// What all connections share.
struct Node {
    api: Arc<Api>,
    tls: ArcSwapOption<ServerConfig>,
    options: ServerOptions,
    stopping: CancellationToken,
    connections: TaskTracker,
    busy_connections: Headcount,
}

impl Server {
    /// Opens the ports. Calls wait there until [`run`](Self::run).
    pub fn bind(limiter: Limiter, options: ServerOptions) -> Result<Self, Error> {
        options.check_exposure()?;
        let (credentials, tls) = options.access.load()?;
        let tracer = options.otlp_endpoint.as_deref().map(Tracer::new).transpose()?;
        Ok(Self {
            grpc: listen(options.listen, "--listen")?,
            http: options
                .http_listen
                .map(|address| listen(address, "--http-listen"))
                .transpose()?,
            node: Arc::new(Node {
                api: Arc::new(Api::new(limiter, credentials, tracer)),
                tls: ArcSwapOption::new(tls),
                options,
                stopping: CancellationToken::new(),
                connections: TaskTracker::new(),
                busy_connections: Headcount::default(),
            }),
        })
    }

    /// The gRPC address.
    pub fn address(&self) -> SocketAddr {
        self.grpc.local_addr().expect("a bound socket has an address")
    }

    /// The HTTP address, if there is one.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref()?.local_addr().ok()
    }

    /// A function that reads the tokens and certificates again.
    pub(crate) fn access_reloader(&self) -> impl Fn() -> Result<(), Error> + Clone + use<> {
        let node = self.node.clone();
        move || {
            let (credentials, tls) = node.options.access.load()?;
            node.api.credentials.store(Arc::new(credentials));
            node.tls.store(tls);
            Ok(())
        }
    }

    /// Serves until `stop` gives a delay, and for that long again while reporting "not ready" to
    /// balancers. Then it closes the ports and finishes the calls in flight.
    pub async fn run(self, stop: impl Future<Output = Duration>) {
        let Self { node, grpc, http } = self;
        let drain = async {
            let delay = stop.await;
            tracing::info!(?delay, "draining");
            node.api.drain();
            tokio::time::sleep(delay).await;
        };
        tokio::select! {
            () = node.accept(Some(grpc), Port::Grpc) => {}
            () = node.accept(http, Port::Http) => {}
            () = drain => {}
        }
        node.stopping.cancel();
        node.connections.close();
        if tokio::time::timeout(node.options.drain_timeout, node.connections.wait()).await.is_err()
        {
            tracing::warn!(
                connections = node.connections.len(),
                "cutting calls that outlasted the drain"
            );
        }
        if let Some(tracer) = &node.api.tracer {
            tracer.finish().await;
        }
    }
}

fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener, Error> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let listener = socket.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    });
    listener.map_err(|error| {
        Error::Invalid(format!("cannot listen on {address}: {error}; change {flag}"))
    })
}

//! Follows the primary that the sentinels name. A demoted primary goes on taking writes for
//! seconds and then loses them, so waiting for its errors would over-admit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, cmd};
use std::collections::HashMap;

use super::endpoint::{Endpoint, Fault};
use super::primary::Health;
use super::routes::Routes;

const ASK_EVERY: Duration = Duration::from_millis(50);

/// A failover raises the epoch, so the highest one is the newest news.
struct Named {
    epoch: u64,
    address: String,
}

pub async fn follow(routes: Arc<Routes>, sentinels: Vec<Endpoint>, data: Endpoint, master: String) {
    let current = Mutex::new(None::<Named>);
    let faults = Mutex::new(HashMap::<String, Fault>::new());
    let adopt = |epoch, endpoint: Endpoint| {
        let mut current = current.lock();
        let address = endpoint.address();
        // Sentinels that were rebuilt count from 0 again, so a dead primary yields to any other.
        let is_down = routes.healths().iter().all(|health| matches!(health, Health::Down(_)));
        match &mut *current {
            Some(named) if named.address == address => named.epoch = named.epoch.max(epoch),
            Some(named) if epoch <= named.epoch && !is_down => {}
            _ => {
                tracing::info!(address, epoch, "following the primary that Sentinel names");
                routes.assign(0, routes.primary_at(endpoint));
                routes.prune();
                *current = Some(Named { epoch, address });
            }
        }
    };
    // Each is asked on its own, so that a frozen one delays no news from the others.
    let watch = async |sentinel: &Endpoint| {
        let mut connection = None;
        loop {
            match ask(sentinel, &mut connection, &master).await {
                Ok((epoch, host, port)) => {
                    faults.lock().remove(&sentinel.address());
                    adopt(epoch, data.at(&host, port));
                }
                Err(error) => {
                    connection = None;
                    let fault = match error.code() {
                        Some("ERR") => sentinel.fault(
                            format_args!("it is not a sentinel of {master:?}: {error}"),
                            true,
                        ),
                        _ => sentinel.fault_of(&error),
                    };
                    let mut faults = faults.lock();
                    faults.insert(sentinel.address(), fault.clone());
                    if faults.len() == sentinels.len() {
                        routes.report_lost(fault);
                    }
                }
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    };
    join_all(sentinels.iter().map(watch)).await;
}

async fn ask(
    sentinel: &Endpoint,
    connection: &mut Option<MultiplexedConnection>,
    master: &str,
) -> RedisResult<(u64, String, u16)> {
    let connection = match connection {
        Some(connection) => connection,
        None => connection.insert(sentinel.connect().await?),
    };
    let state: HashMap<String, String> =
        cmd("SENTINEL").arg("MASTER").arg(master).query_async(connection).await?;
    // This names the new primary as soon as it is promoted; the state above does so only later.
    let (host, port) =
        cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(connection).await?;
    Ok((state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0), host, port))
}

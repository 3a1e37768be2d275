//! One Redis primary: its queue, its breaker, and the workers that keep its connections.

use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::time::Duration;

use deadpool_redis::{Connection, Hook, HookError, Manager, Pool, PoolError};
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, PushInfo, PushKind};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::checks::NOT_PRIMARY;
use super::endpoint::{ATTEMPT, Endpoint, Fault};
use super::exchange;
use super::routes::Routes;
use crate::headcount::Headcount;
use crate::seldom::Seldom;
use crate::store::StoreError;
use crate::store::queue::{Job, Queue};

/// Redis runs one batch while the node reads the last reply and packs the next.
const CONNECTIONS: usize = 2;
/// Few, so that Redis and the node are busy at the same time.
const USUAL_LOAD: usize = 24;
/// An idle connection is tested this often, so that an outage is known before a call meets it.
const HEARTBEAT: Duration = Duration::from_millis(500);
const RECONNECT_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Health {
    Connecting,
    Up,
    Down(Fault),
}

pub struct Primary {
    pub endpoint: Endpoint,
    pub queue: Queue,
    health: Mutex<Health>,
    pool: Pool,
    /// The workers whose connection was good when it was last used.
    connected: Headcount,
    connection_warning: Seldom,
    disconnected: Arc<Notify>,
    retired: CancellationToken,
    timeout: Duration,
    routes: Weak<Routes>,
}

impl Primary {
    pub fn start(endpoint: Endpoint, routes: &Arc<Routes>) -> Arc<Self> {
        let disconnected = Arc::new(Notify::new());
        let primary = Arc::new(Self {
            pool: pool(&endpoint, routes, disconnected.clone()),
            endpoint,
            queue: Queue::new(routes.timeout, routes.metrics.clone()),
            health: Mutex::new(Health::Connecting),
            connected: Headcount::default(),
            connection_warning: Seldom::default(),
            disconnected,
            retired: CancellationToken::new(),
            timeout: routes.timeout,
            routes: Arc::downgrade(routes),
        });
        for _ in 0..CONNECTIONS {
            tokio::spawn(primary.clone().work());
        }
        primary
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Stops the workers once their batches are answered, and hands back the calls not yet sent.
    pub fn retire(&self) -> impl Iterator<Item = Job> + use<> {
        self.retired.cancel();
        self.set_health(None);
        self.queue.trip("the Redis primary has just changed; retry".into()).into_iter()
    }

    async fn work(self: Arc<Self>) {
        let (started, mut connected) = (Instant::now(), None);
        while !self.retired.is_cancelled() {
            match self.check_out(&mut connected).await {
                Ok(mut connection) => {
                    connected = Some(self.connected.clone());
                    self.set_health(Some(Health::Up));
                    if self.serve(&mut connection).await.is_err() {
                        connected = None;
                        drop(Connection::take(connection));
                    }
                }
                // Calls wait for a replica that is about to be promoted.
                Err(fault)
                    if fault.reason.ends_with(NOT_PRIMARY)
                        && started.elapsed() < self.timeout / 2 =>
                {
                    sleep(RECONNECT_AFTER / 20).await;
                }
                Err(fault) => {
                    self.cannot_connect(&mut connected, fault);
                    sleep(RECONNECT_AFTER).await;
                }
            }
        }
    }

    /// A checkout costs a round trip that tests the connection, so a busy worker keeps its own.
    async fn check_out(&self, connected: &mut Option<Headcount>) -> Result<Connection, Fault> {
        let mut attempt = pin!(timeout(ATTEMPT.max(self.timeout), self.pool.get()));
        let result = match within(self.timeout, attempt.as_mut()).await {
            Some(result) => result,
            None => {
                self.cannot_connect(connected, self.silence());
                attempt.await
            }
        };
        result.map_err(|_| self.silence())?.map_err(|error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                self.endpoint.fault_of(&error)
            }
            PoolError::PostCreateHook(HookError::Message(objection)) => {
                self.endpoint.fault(&objection, objection != NOT_PRIMARY)
            }
            error => self.endpoint.fault(error, false),
        })
    }

    /// Sends batches until the connection is due a test (`Ok`) or is of no more use (`Err`).
    async fn serve(&self, connection: &mut Connection) -> Result<(), ()> {
        let mut disconnected = pin!(self.disconnected.notified());
        let mut retired = pin!(self.retired.cancelled());
        let mut heartbeat = pin!(sleep(HEARTBEAT));
        loop {
            let mut jobs = tokio::select! {
                biased;
                () = &mut retired => return Err(()),
                () = &mut disconnected => return Ok(()),
                jobs = self.queue.take(USUAL_LOAD) => jobs,
                () = &mut heartbeat => return Ok(()),
            };
            let now = Instant::now();
            let waited = jobs.first().map_or(Duration::ZERO, |oldest| now - oldest.since);
            let patience = self.timeout - waited.min(self.timeout / 2);
            let (pipeline, groups) = exchange::pack(&mut jobs);
            let sent = connection.send_packed_commands(&pipeline, 0, pipeline.len());
            // After a timeout or a broken link the script may have run, so it is never sent again.
            let fault = match within(patience, pin!(sent)).await {
                Some(Ok(replies)) => {
                    let Some(routes) = self.routes.upgrade() else { return Err(()) };
                    if exchange::unpack(jobs, &groups, replies, self, &routes) {
                        heartbeat.as_mut().reset(now + HEARTBEAT);
                        continue;
                    }
                    return Err(());
                }
                Some(Err(error)) => self.endpoint.fault_of(&error),
                None => {
                    self.fail(self.silence());
                    self.silence()
                }
            };
            jobs.into_iter().for_each(|job| job.lose(fault.reason.clone()));
            return Err(());
        }
    }

    fn silence(&self) -> Fault {
        self.endpoint.fault(format_args!("no answer within {:?}", self.timeout), false)
    }

    /// It is no outage while another worker's connection is good, as at Redis's `maxclients`.
    fn cannot_connect(&self, connected: &mut Option<Headcount>, fault: Fault) {
        *connected = None;
        if self.connected.count() == 0 {
            self.fail(fault);
        } else if self.connection_warning.is_due() {
            tracing::warn!(reason = &*fault.reason, "one connection to Redis cannot be made");
        }
    }

    /// Opens the breaker.
    fn fail(&self, fault: Fault) {
        for job in self.queue.trip(fault.reason.clone()) {
            job.finish(Err(StoreError::Unavailable(fault.reason.clone())));
        }
        self.set_health(Some(Health::Down(fault)));
    }

    /// `None` when it is retired, after which nothing changes.
    fn set_health(&self, new: Option<Health>) {
        let mut health = self.health.lock();
        let new = new.filter(|_| !self.retired.is_cancelled()).unwrap_or(Health::Connecting);
        let Some(routes) = self.routes.upgrade() else { return };
        match (&*health, &new) {
            (Health::Up, Health::Up) => {}
            (_, Health::Up) => {
                tracing::info!(address = self.endpoint.address(), "connected to Redis");
                self.queue.restore();
                routes.mark_reached();
            }
            (Health::Down(old), Health::Down(fault)) if old.reason == fault.reason => {}
            (_, Health::Down(fault)) => {
                tracing::warn!(reason = &*fault.reason, "Redis is unavailable")
            }
            (_, Health::Connecting) => {}
        }
        let is_down = |health: &Health| i64::from(matches!(health, Health::Down(_)));
        routes.metrics.primaries_down.add(is_down(&new) - is_down(&health));
        *health = new;
    }
}

fn pool(endpoint: &Endpoint, routes: &Routes, disconnected: Arc<Notify>) -> Pool {
    let on_push = move |push: PushInfo| {
        if push.kind == PushKind::Disconnection {
            disconnected.notify_waiters();
        }
        Ok::<(), ()>(())
    };
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_push_sender(on_push);
    let checks = routes.checks.clone();
    let vet = Hook::async_fn(move |connection, _| {
        let checks = checks.clone();
        Box::pin(async move {
            let objection = checks.objection(connection).await.map_err(HookError::Backend)?;
            objection.map_or(Ok(()), |objection| Err(HookError::message(objection)))
        })
    });
    let manager = Manager::new_with_config(endpoint.0.clone(), config).expect("a parsed address");
    Pool::builder(manager)
        .max_size(CONNECTIONS)
        .post_create(vet)
        .build()
        .expect("no timeouts are set")
}

/// A timeout that an overloaded node cannot mistake for an outage. It is counted in ticks, and a
/// tick passes only when every other task has had its turn, the one that reads Redis among them.
async fn within<F: Future>(patience: Duration, mut future: Pin<&mut F>) -> Option<F::Output> {
    const TICKS: u32 = 8;
    let period = (patience / TICKS).max(Duration::from_micros(1));
    let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..TICKS {
        tokio::select! {
            biased;
            output = &mut future => return Some(output),
            _ = ticks.tick() => {}
        }
    }
    None
}

//! Runs calls atomically, in batches, on Redis or in this process. The algorithms are in `lua/`.

mod call;
mod embedded;
pub(crate) mod key;
mod queue;
mod redis;
mod script;
mod wire;

use std::time::Duration;

use tokio::time::Instant;

pub use self::redis::{RedisMode, RedisOptions, RedisTls};
pub(crate) use call::{Call, Charge, Kind, OnDrop, Outcome, StoreError, Ticket, Usage, Verdict};
pub(crate) use embedded::{Embedded, Engine};

use crate::metrics::Metrics;
use crate::{Error, ManualClock};
use queue::Job;

/// Which store to use, and how.
#[derive(Clone)]
pub struct StoreOptions {
    /// `None` keeps the quotas in this process, where no other node shares them.
    pub redis: Option<RedisOptions>,
    /// What every key begins with.
    pub key_prefix: String,
    /// The longest that a call waits for the store.
    pub timeout: Duration,
    /// Past this size the embedded store refuses new keys.
    pub embedded_max_bytes: usize,
    /// Whether a denial may be repeated, for up to 100 ms, without asking the store again.
    pub repeat_denials: bool,
    /// Replaces the store's clock.
    pub clock: Option<ManualClock>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            redis: None,
            key_prefix: "weir:".into(),
            timeout: Duration::from_millis(250),
            embedded_max_bytes: 256 << 20,
            repeat_denials: true,
            clock: None,
        }
    }
}

pub(crate) struct Store {
    pub keys: key::KeyFormat,
    redis: Option<redis::Redis>,
    /// The store itself without Redis, and the `local` fallback with it.
    embedded: Embedded,
    clock: Option<ManualClock>,
}

impl Store {
    /// Fails on wrong settings. A Redis that is merely out of reach is retried in the background.
    pub async fn open(options: &StoreOptions, metrics: &Metrics) -> Result<Self, Error> {
        if options.key_prefix.contains(['{', '}']) {
            return Err(Error::Invalid("the key prefix cannot hold { or }; remove them".into()));
        }
        let redis = match &options.redis {
            Some(redis) => Some(redis::Redis::open(redis, options, metrics).await?),
            None => None,
        };
        let cluster = options.redis.as_ref().is_some_and(|redis| redis.mode == RedisMode::Cluster);
        Ok(Self {
            keys: key::KeyFormat::new(&options.key_prefix, cluster),
            redis,
            embedded: Embedded::start(options, metrics),
            clock: options.clock.clone(),
        })
    }

    pub fn is_shared(&self) -> bool {
        self.redis.is_some()
    }

    /// Whether any primary answers.
    pub fn is_up(&self) -> bool {
        self.redis.as_ref().is_none_or(redis::Redis::is_up)
    }

    pub fn has_been_up(&self) -> bool {
        self.redis.as_ref().is_none_or(redis::Redis::has_been_up)
    }

    /// Runs a call that arrived at `since`. A `patient` one is never shed.
    pub async fn run(&self, call: &mut Call, since: Instant, patient: bool) -> Outcome {
        self.dispatch(self.redis.as_ref(), call, since, patient).await
    }

    /// Runs a call in this process, whatever the store.
    pub async fn run_locally(&self, call: &mut Call, patient: bool) -> Outcome {
        self.dispatch(None, call, Instant::now(), patient).await
    }

    async fn dispatch(
        &self,
        redis: Option<&redis::Redis>,
        call: &mut Call,
        since: Instant,
        patient: bool,
    ) -> Outcome {
        call.at_us = self.clock.as_ref().map(ManualClock::now);
        let (job, reply) = Job::new(std::mem::take(call), since, patient);
        match redis {
            Some(redis) => redis.submit(job),
            None => self.embedded.submit(job),
        }
        let stopped = |_| StoreError::Overloaded("this node is stopping; retry on another");
        let outcome;
        (*call, outcome) = reply.await.map_err(stopped)?;
        outcome
    }
}

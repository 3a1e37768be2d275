//! What every new connection to a primary must pass, and the scripts that it loads.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisResult, Script};

use super::options::RedisMode;
use crate::store::script;

/// With a `#!lua` line, a server that is full or is no longer a primary refuses the script before
/// it runs. Without one it would serve stale denials, or stop halfway.
static SOURCES: LazyLock<[String; 2]> = LazyLock::new(|| {
    ["#!lua", "#!lua flags=allow-oom"].map(|line| format!("{line}\n{}", script::BATCH))
});
static HASHES: LazyLock<[String; 2]> =
    LazyLock::new(|| SOURCES.each_ref().map(|source| Script::new(source).get_hash().into()));

pub fn script_hash(despite_full_memory: bool) -> &'static str {
    &HASHES[usize::from(despite_full_memory)]
}

pub async fn load_scripts(connection: &mut MultiplexedConnection) -> RedisResult<()> {
    let mut loads = redis::pipe();
    for source in SOURCES.iter() {
        loads.cmd("SCRIPT").arg("LOAD").arg(source);
    }
    loads.exec_async(connection).await
}

/// What a primary has to be.
pub struct Checks {
    pub mode: RedisMode,
    pub allow_eviction: bool,
    pub key_prefix: String,
}

impl Checks {
    /// Readies a connection, or says why its server will not do.
    pub async fn objection(
        &self,
        connection: &mut MultiplexedConnection,
    ) -> RedisResult<Option<String>> {
        let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
        if let Some(objection) = self.objection_to(&info) {
            return Ok(Some(objection));
        }
        let key = format!("{}1:check", self.key_prefix);
        let denied: Option<String> =
            Script::new(script::PERMISSIONS).arg(&key).invoke_async(connection).await?;
        if let Some(command) = denied {
            let keys = &self.key_prefix;
            return Ok(Some(format!(
                "this user may not run {command} on {keys}*; allow it in the ACL"
            )));
        }
        load_scripts(connection).await.map(|()| None)
    }

    fn objection_to(&self, info: &InfoDict) -> Option<String> {
        let field = |name: &str| info.get::<String>(name).unwrap_or_default();
        let version = field("redis_version");
        // Valkey has renamed the field.
        let mode = field("redis_mode") + &field("server_mode");
        let expected = if self.mode == RedisMode::Cluster { "cluster" } else { "standalone" };
        let eviction = field("maxmemory_policy");
        if version
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .is_some_and(|major: u32| major < 7)
        {
            Some(format!("it is version {version}; use Redis 7.0 or later, or Valkey"))
        } else if !mode.is_empty() && !mode.starts_with(expected) {
            Some(format!("it runs in {mode} mode; pass --redis-mode {mode}"))
        } else if eviction != "noeviction" && !self.allow_eviction {
            Some(format!(
                "its maxmemory-policy is {eviction:?}, and an evicted key is a quota reset; \
                 set it to noeviction, or pass --allow-eviction"
            ))
        } else if field("role") != "master" {
            Some(NOT_PRIMARY.into())
        } else {
            None
        }
    }
}

/// The one objection that can pass by itself, in a failover.
pub const NOT_PRIMARY: &str = "it is a replica, not a primary";

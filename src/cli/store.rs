//! The flags that choose a store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::builder::BoolishValueParser;

use crate::server::read_secrets;
use crate::{RedisMode, RedisOptions, RedisTls, StoreOptions, text};

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// Share quotas through this redis:// or rediss:// server. Repeat it for sentinels or Cluster nodes.
    #[arg(
        long,
        env = "WEIR_REDIS",
        value_name = "URL",
        value_delimiter = ',',
        hide_env_values = true
    )]
    redis: Vec<String>,
    /// Keep quotas in this process. No other node shares them, and a restart forgets them.
    #[arg(long, env = "WEIR_EMBEDDED", value_parser = BoolishValueParser::new())]
    embedded: bool,
    /// What --redis points at.
    #[arg(
        long,
        env = "WEIR_REDIS_MODE",
        value_name = "MODE",
        default_value = "standalone",
        ignore_case = true
    )]
    redis_mode: RedisMode,
    /// The name under which the sentinels know the primary.
    #[arg(long, env = "WEIR_REDIS_SENTINEL_MASTER", value_name = "NAME")]
    redis_sentinel_master: Option<String>,
    /// The ACL user, in place of the URL's.
    #[arg(long, env = "WEIR_REDIS_USERNAME", value_name = "NAME")]
    redis_username: Option<String>,
    /// A file with the password, in place of the URL's.
    #[arg(long, env = "WEIR_REDIS_PASSWORD_FILE", value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// A file with the sentinels' own password.
    #[arg(long, env = "WEIR_REDIS_SENTINEL_PASSWORD_FILE", value_name = "FILE")]
    redis_sentinel_password_file: Option<PathBuf>,
    /// Trust this PEM authority for rediss://, in place of the system's.
    #[arg(long, env = "WEIR_REDIS_CA", value_name = "FILE")]
    redis_ca: Option<PathBuf>,
    /// Show Redis this PEM client certificate.
    #[arg(long, env = "WEIR_REDIS_CERT", value_name = "FILE", requires = "redis_key")]
    redis_cert: Option<PathBuf>,
    /// The client certificate's private key.
    #[arg(long, env = "WEIR_REDIS_KEY", value_name = "FILE", requires = "redis_cert")]
    redis_key: Option<PathBuf>,
    /// Accept a Redis that may evict keys, which silently resets quotas.
    #[arg(long, env = "WEIR_ALLOW_EVICTION", value_parser = BoolishValueParser::new())]
    allow_eviction: bool,
    /// What every key begins with.
    #[arg(long, env = "WEIR_KEY_PREFIX", value_name = "TEXT", default_value_t = StoreOptions::default().key_prefix)]
    key_prefix: String,
    /// How long a call waits for the store before its policy's on_store_error answers.
    #[arg(long, env = "WEIR_STORE_TIMEOUT", value_name = "TIME", default_value = "250ms", value_parser = text::positive_duration)]
    store_timeout: Duration,
    /// Past this size the embedded store refuses new keys.
    #[arg(long, env = "WEIR_EMBEDDED_MAX_MEMORY", value_name = "SIZE", default_value = "256MiB")]
    embedded_max_memory: ByteSize,
}

impl StoreFlags {
    pub fn is_chosen(&self) -> bool {
        self.embedded || !self.redis.is_empty()
    }

    pub fn is_cluster(&self) -> bool {
        self.redis_mode == RedisMode::Cluster
    }

    pub fn options(&self) -> anyhow::Result<StoreOptions> {
        let password = |file: &Option<PathBuf>| {
            file.as_deref()
                .map(|path| read_secrets(path).map(|mut lines| lines.swap_remove(0)))
                .transpose()
        };
        let redis = match (self.redis.is_empty(), self.embedded) {
            _ if self.redis == [""] => {
                bail!("--redis or WEIR_REDIS is empty; give a URL, or unset it")
            }
            (false, true) => bail!("--redis and --embedded are two different stores; keep one"),
            (true, _) if self.redis_mode != RedisMode::Standalone => {
                bail!("--redis-mode needs --redis URL")
            }
            (true, _) => None,
            (false, false) => Some(RedisOptions {
                urls: self.redis.clone(),
                mode: self.redis_mode,
                sentinel_master: self.redis_sentinel_master.clone(),
                username: self.redis_username.clone(),
                password: password(&self.redis_password_file)?,
                sentinel_password: password(&self.redis_sentinel_password_file)?,
                tls: RedisTls {
                    ca: read_pem(self.redis_ca.as_deref())?,
                    identity: read_pem(self.redis_cert.as_deref())?
                        .zip(read_pem(self.redis_key.as_deref())?),
                },
                allow_eviction: self.allow_eviction,
            }),
        };
        Ok(StoreOptions {
            redis,
            key_prefix: self.key_prefix.clone(),
            timeout: self.store_timeout,
            embedded_max_bytes: self.embedded_max_memory.as_u64().try_into()?,
            ..StoreOptions::default()
        })
    }
}

pub fn read_pem(path: Option<&Path>) -> anyhow::Result<Option<Vec<u8>>> {
    path.map(|path| {
        std::fs::read(path).with_context(|| format!("{}: cannot be read", path.display()))
    })
    .transpose()
}

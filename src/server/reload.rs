//! Loads files again when they change, and on SIGHUP.
//!
//! It polls, because that follows links: Kubernetes swaps a link, which file watchers miss.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::metrics::Metrics;

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// For each file: its inode, size and time of change.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

pub struct Watch {
    paths: Vec<PathBuf>,
    loaded: Stamps,
    hangups: Signal,
}

impl Watch {
    /// Make it before the first load, so that no change can fall in between.
    pub fn new(paths: Vec<PathBuf>) -> std::io::Result<Self> {
        Ok(Self { loaded: stamps(&paths), paths, hangups: signal(SignalKind::hangup())? })
    }

    pub async fn follow<E: Display + Send + 'static>(
        mut self,
        what: &'static str,
        metrics: Metrics,
        load: impl Fn() -> Result<(), E> + Clone + Send + 'static,
    ) {
        let (mut seen, mut was_failing) = (self.loaded.clone(), false);
        while !self.paths.is_empty() {
            let is_asked = tokio::time::timeout(LOOK_EVERY, self.hangups.recv()).await.is_ok();
            let before = std::mem::replace(&mut seen, stamps(&self.paths));
            // A file that is still changing may be half written.
            if !is_asked && (seen == self.loaded || seen != before) {
                continue;
            }
            self.loaded = seen.clone();
            let Ok(result) = tokio::task::spawn_blocking(load.clone()).await else { return };
            match &result {
                Ok(()) => tracing::info!("reloaded the {what}"),
                Err(error) => tracing::error!(error = error.to_string(), "kept the old {what}"),
            }
            metrics.reload_failing.add(i64::from(result.is_err()) - i64::from(was_failing));
            metrics
                .reloads
                .with_label_values(&[if result.is_ok() { "ok" } else { "failed" }])
                .inc();
            was_failing = result.is_err();
        }
    }
}

fn stamps(paths: &[PathBuf]) -> Stamps {
    let stamp =
        |file: std::fs::Metadata| (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
    paths.iter().map(|path| path.metadata().ok().map(stamp)).collect()
}

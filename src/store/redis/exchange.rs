//! One round trip to a primary: a script call for each shard, and what to do with each reply.
//!
//! A call is sent again only after a reply that proves its script did not run.

use std::sync::Arc;

use redis::{Pipeline, ServerError, Value};

use super::checks::script_hash;
use super::primary::Primary;
use super::routes::Routes;
use crate::store::StoreError;
use crate::store::queue::{Detour, Job};
use crate::store::wire::{self, Batch, Reply};

/// Neighbouring jobs that share a script call.
pub struct Group {
    size: usize,
    asking: bool,
}

pub fn pack(jobs: &mut [Job]) -> (Pipeline, Vec<Group>) {
    let together = |job: &Job| (job.call.shard, job.detour);
    if !jobs.is_sorted_by_key(together) {
        jobs.sort_by_cached_key(together);
    }
    let (mut pipeline, mut groups) = (Pipeline::new(), Vec::new());
    let mut rest = &*jobs;
    while let Some(first) = rest.first() {
        let alike = rest.iter().take_while(|job| together(job) == together(first));
        let size = if first.detour.alone { 1 } else { wire::fitting(alike.map(|job| &job.call)) };
        let group;
        (group, rest) = rest.split_at(size);
        let Detour { asking, despite_full_memory, .. } = first.detour;
        if asking {
            pipeline.cmd("ASKING");
        }
        let batch = Batch::new(&group.iter().map(|job| &job.call).collect::<Vec<_>>());
        let mut command = redis::Cmd::with_capacity(batch.keys().len() + 6, group.len() * 128);
        command.arg("EVALSHA").arg(script_hash(despite_full_memory)).arg(batch.keys().len());
        for word in batch.keys().chain(batch.arguments()) {
            command.arg(word);
        }
        pipeline.add_command(command);
        groups.push(Group { size, asking });
    }
    (pipeline, groups)
}

/// Finishes or reroutes every job. Returns whether the connection is still good.
pub fn unpack(
    jobs: Vec<Job>,
    groups: &[Group],
    replies: Vec<Value>,
    primary: &Primary,
    routes: &Arc<Routes>,
) -> bool {
    let (mut jobs, mut replies, mut is_good) = (jobs.into_iter(), replies.into_iter(), true);
    for group in groups {
        let jobs = jobs.by_ref().take(group.size);
        match replies.nth(usize::from(group.asking)) {
            Some(Value::ServerError(error)) => {
                // A new connection loads the scripts, and finds out who the primary is.
                is_good &= !matches!(error.code(), "NOSCRIPT" | "READONLY");
                jobs.for_each(|job| refused(job, &error, primary, routes));
            }
            reply => {
                let parts: Vec<Vec<u8>> =
                    reply.and_then(|reply| redis::from_redis_value(reply).ok()).unwrap_or_default();
                let mut reply = Reply::new(&parts);
                for mut job in jobs {
                    let outcome = reply.read(&mut job.call);
                    job.finish(outcome);
                }
            }
        }
    }
    is_good
}

fn refused(mut job: Job, error: &ServerError, primary: &Primary, routes: &Arc<Routes>) {
    let details = error.details().unwrap_or_default();
    // "SLOT HOST:PORT"
    let target = || {
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        Some(routes.primary_at(primary.endpoint.at(host, port.parse().ok()?)))
    };
    let failure = || {
        let reason = format_args!("{} {details}", error.code());
        StoreError::Unavailable(primary.endpoint.fault(reason, false).reason)
    };
    let was = job.detour;
    job.detour.asking = false;
    // An error from inside the script names its line, and may have come after a write.
    if job.since.elapsed() > routes.timeout || details.contains("user_script") {
        return job.finish(Err(failure()));
    }
    match error.code() {
        "MOVED" if let Some(owner) = target() => {
            routes.assign(job.call.shard.into(), owner);
            routes.submit(job);
        }
        "ASK" if let Some(importer) = target() => {
            job.detour = Detour { alone: true, asking: true, ..was };
            importer.queue.push(job);
        }
        "TRYAGAIN" if !was.alone => {
            job.detour.alone = true;
            routes.submit(job);
        }
        "TRYAGAIN" | "READONLY" => routes.submit_soon(job, failure()),
        "NOSCRIPT" => routes.submit(job),
        "OOM" if !job.call.kind.admits() && !was.despite_full_memory => {
            job.detour.despite_full_memory = true;
            routes.submit(job);
        }
        _ => job.finish(Err(failure())),
    }
}

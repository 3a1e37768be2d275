//! The layout: the limiter has one core, and Redis shares the other with the load.

use crate::support::process::Process;

const LIMITER: usize = 0;
const OTHERS: usize = 1;

/// Moves this thread, and so whatever it starts from now on.
fn move_to(core: usize) {
    // SAFETY: an all-zero set is an empty one, and the size is the set's own.
    let result = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    assert_eq!(result, 0, "the benchmarks need cores 0 and 1");
}

pub fn pin() {
    move_to(OTHERS);
}

pub fn on_limiter_core<T>(start: impl FnOnce() -> T) -> T {
    move_to(LIMITER);
    let started = start();
    move_to(OTHERS);
    started
}

/// User and system time so far.
pub fn cpu_us(process: &Process) -> f64 {
    let stat =
        std::fs::read_to_string(format!("/proc/{}/stat", process.id())).expect("a running process");
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().expect("a count of ticks") * 1e4).sum()
}

//! Replays calls through the real Lua on a virtual clock.

mod axis;
pub mod chart;
mod order;
mod replay;
mod spans;
mod summary;
mod tally;
mod timeline;
pub mod trace;
pub mod traffic;

use std::collections::BTreeMap;

pub use replay::{Replay, Stop};
pub use tally::Tally;

use crate::proto::AcquireRequest;

/// Early in 2150. Later times, with the longest wait added, would not be exact in Lua.
const MAX_TIME_US: u64 = 5_680_300_000_000_000;
const MAX_DURATION_US: u64 = 86_400_000_000;

/// One call of a trace or a described load.
#[derive(Clone, Default)]
pub struct Event {
    /// Its place among the calls, from 0.
    pub index: u64,
    /// Its line in the trace, or 0.
    pub line: u64,
    pub at_us: u64,
    pub request: AcquireRequest,
    /// How long its work lasts. With neither this nor `used`, its grant is abandoned.
    pub duration_us: Option<u64>,
    /// What its units are settled at.
    pub used: BTreeMap<String, u64>,
}

/// What is wrong, and on which line.
#[derive(Debug)]
pub struct BadLine(pub u64, pub String);

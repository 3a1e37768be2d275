//! A limit's numbers, and the bounds that keep the Lua arithmetic exact.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::proto::MAX_AMOUNT;
use crate::text::show_micros;

/// The longest that a leaky bucket may hold a call.
pub const MAX_HOLD_US: u64 = 5 * 60 * SECOND;
pub(super) const DAY: u64 = 86_400 * SECOND;
const SECOND: u64 = 1_000_000;
const MAX_WINDOW_US: u64 = 366 * DAY;
/// For the algorithms that store each admission.
pub const MAX_ENTRIES: u64 = 100_000;

/// Numbered as in the proto file and `lua/batch.lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    SlidingLog = 1,
    SlidingWindow,
    FixedWindow,
    TokenBucket,
    LeakyBucket,
    Concurrency,
}

impl Algorithm {
    pub const NAMED: [(&str, Self); 6] = [
        ("sliding_log", Self::SlidingLog),
        ("sliding_window", Self::SlidingWindow),
        ("fixed_window", Self::FixedWindow),
        ("token_bucket", Self::TokenBucket),
        ("leaky_bucket", Self::LeakyBucket),
        ("concurrency", Self::Concurrency),
    ];

    pub fn from_number(number: i32) -> Option<Self> {
        Self::NAMED.iter().map(|named| named.1).find(|algorithm| *algorithm as i32 == number)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize - 1].0
    }

    /// `Concurrency` has a lease in its place.
    pub fn has_window(self) -> bool {
        self != Self::Concurrency
    }

    /// Whether its state is a sorted set of admissions, rather than one string.
    pub fn keeps_entries(self) -> bool {
        matches!(self, Self::SlidingLog | Self::Concurrency)
    }
}

/// All that an algorithm needs to know of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub algorithm: Algorithm,
    pub limit: u64,
    /// The most usage that it can hold: the limit, the burst or `queue + 1`. 0 blocks.
    pub capacity: u64,
    /// The lease, for `Concurrency`.
    pub window_us: u64,
    pub cells: u8,
}

/// A limit's settings as written, in a file or a request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings {
    pub algorithm: Option<Algorithm>,
    pub limit: Option<u64>,
    pub window: Option<Duration>,
    pub burst: Option<u64>,
    pub queue: Option<u64>,
    pub cells: Option<u64>,
    pub lease: Option<Duration>,
    pub has_unit: bool,
}

/// The setting at fault, and what to do about it.
pub(super) struct BadSetting(pub &'static str, pub String);

impl Settings {
    pub fn rule(&self) -> Result<Rule, BadSetting> {
        use Algorithm::*;
        let algorithm = self.algorithm.unwrap_or(SlidingLog);
        self.check_placement(algorithm)?;
        let limit = required("limit", self.limit, "limit = 30")?;
        let most = if algorithm.keeps_entries() { MAX_ENTRIES } else { MAX_AMOUNT };
        within("limit", limit, 0..=most).map_err(|mut bad| {
            if algorithm == SlidingLog && limit <= MAX_AMOUNT {
                bad.1 += "; for a larger one use algorithm = \"sliding_window\"";
            }
            bad
        })?;
        let window_us = match algorithm {
            Concurrency => {
                lasting("lease", self.lease.unwrap_or(Duration::from_secs(60)), 100_000..=DAY)?
            }
            _ => {
                let window = required("window", self.window, "window = \"60s\"")?;
                lasting("window", window, 1_000..=MAX_WINDOW_US)?
            }
        };
        let drains_within = |name, amount: u64, most_us: u64, what| {
            if u128::from(amount) * u128::from(window_us) <= u128::from(most_us) * u128::from(limit)
            {
                return Ok(amount);
            }
            let most = show_micros(most_us);
            let advice = format!("lower `{name}` or raise `limit`");
            Err(BadSetting(name, format!("`{name}` {amount} {what} more than {most}; {advice}")))
        };
        let capacity = match algorithm {
            TokenBucket if limit > 0 => {
                let burst = within("burst", self.burst.unwrap_or(limit), 1..=MAX_AMOUNT)?;
                drains_within("burst", burst, MAX_WINDOW_US, "would refill in")?
            }
            LeakyBucket if limit > 0 => {
                let queue = required("queue", self.queue, "queue = 5")?;
                let queue = within("queue", queue, 0..=MAX_AMOUNT)?;
                drains_within("queue", queue, MAX_HOLD_US, "would hold a call for")? + 1
            }
            _ => limit,
        };
        let cells = within("cells", self.cells.unwrap_or(10), 2..=100)? as u8;
        Ok(Rule { algorithm, limit, capacity, window_us, cells })
    }

    fn check_placement(&self, algorithm: Algorithm) -> Result<(), BadSetting> {
        let name = algorithm.name();
        for (setting, given, owner) in [
            ("burst", self.burst.is_some(), Algorithm::TokenBucket),
            ("queue", self.queue.is_some(), Algorithm::LeakyBucket),
            ("cells", self.cells.is_some(), Algorithm::SlidingWindow),
            ("lease", self.lease.is_some(), Algorithm::Concurrency),
        ] {
            if given && algorithm != owner {
                let advice = format!("remove it, or set algorithm = \"{}\"", owner.name());
                return Err(BadSetting(setting, format!("{name} has no `{setting}`; {advice}")));
            }
        }
        for (setting, given, advice) in [
            ("window", self.window.is_some(), "use `lease` for how long a slot lasts"),
            ("unit", self.has_unit, "remove it, since a call takes one slot"),
        ] {
            if given && algorithm == Algorithm::Concurrency {
                return Err(BadSetting(setting, format!("{name} has no `{setting}`; {advice}")));
            }
        }
        Ok(())
    }
}

fn required<T>(name: &'static str, value: Option<T>, example: &str) -> Result<T, BadSetting> {
    value
        .ok_or_else(|| BadSetting(name, format!("`{name}` is missing; add one, such as {example}")))
}

fn within(name: &'static str, value: u64, range: RangeInclusive<u64>) -> Result<u64, BadSetting> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (least, most) = range.into_inner();
    Err(BadSetting(name, format!("`{name}` must be {least} to {most}, not {value}")))
}

fn lasting(
    name: &'static str,
    value: Duration,
    range: RangeInclusive<u64>,
) -> Result<u64, BadSetting> {
    // Rounded up: a longer window never admits more.
    let micros = u64::try_from(value.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX);
    if range.contains(&micros) {
        return Ok(micros);
    }
    let [least, most, value] = [*range.start(), *range.end(), micros].map(show_micros);
    Err(BadSetting(name, format!("`{name}` must be {least} to {most}, not {value}")))
}

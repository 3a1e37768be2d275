//! Decides calls in time order, with the renewals and settlements that their callers would make.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use indexmap::IndexMap;

use super::order::InTraceOrder;
use super::{BadLine, Event, Tally};
use crate::limiter::answer;
use crate::limiter::catalog::{Catalog, Served};
use crate::limiter::grant::{Grant, Spent};
use crate::limiter::plan::{self, Plan};
use crate::metrics::Metrics;
use crate::store::key::KeyFormat;
use crate::store::{Call, Engine, Kind};
use crate::{Error, Policies};

const BATCH_STEPS: usize = 128;

pub struct Replay<'a> {
    catalog: Catalog,
    keys: KeyFormat,
    engine: Engine,
    /// What a call goes through if it names no policy, or if `is_chosen`.
    policies: Vec<Arc<Served>>,
    is_chosen: bool,
    batch: Batch,
    /// By when they are due, then by arrival.
    sequels: BTreeMap<(u64, u64), Sequel>,
    sequel_count: u64,
    tallies: IndexMap<String, Tally>,
    json: Option<InTraceOrder<'a>>,
}

/// Why a replay stopped.
pub enum Stop {
    Line(BadLine),
    Output(io::Error),
}

#[derive(Default)]
struct Batch {
    steps: Vec<Step>,
    /// Each with the number of its steps.
    events: Vec<(Event, usize)>,
    /// The earliest that one of its calls could need a sequel.
    first_sequel_us: Option<u64>,
}

enum Step {
    Acquire(Arc<Served>, Plan),
    Sequel(Call),
}

/// What is left to do for an admitted call.
struct Sequel {
    grant: String,
    renew_every_us: u64,
    ends_us: u64,
    used: BTreeMap<String, u64>,
}

impl<'a> Replay<'a> {
    /// With `json`, every answer is written there.
    pub fn new(
        policies: Policies,
        chosen: &[String],
        json: Option<&'a mut dyn Write>,
    ) -> Result<Self, Error> {
        let all: Vec<_> = policies.0.iter().map(|policy| policy.name.clone()).collect();
        let catalog = Catalog::new(policies, &Metrics::default());
        let names = if chosen.is_empty() { &all } else { chosen };
        let names: indexmap::IndexSet<_> = names.iter().collect();
        Ok(Self {
            policies: names
                .into_iter()
                .map(|name| catalog.find(name, &[]))
                .collect::<Result<_, _>>()?,
            is_chosen: !chosen.is_empty(),
            catalog,
            keys: KeyFormat::new("", false),
            engine: Engine::new(usize::MAX),
            batch: Batch::default(),
            sequels: BTreeMap::new(),
            sequel_count: 0,
            tallies: IndexMap::new(),
            json: json.map(InTraceOrder::new),
        })
    }

    /// A tally for each policy that was called.
    pub fn run(
        mut self,
        events: impl Iterator<Item = Result<Event, BadLine>>,
    ) -> Result<Vec<Tally>, Stop> {
        for event in events {
            let event = event.map_err(Stop::Line)?;
            self.catch_up(event.at_us)?;
            self.offer(event)?;
        }
        self.decide()?;
        Ok(self.tallies.into_values().collect())
    }

    /// Adds the sequels that are due by `now_us`.
    fn catch_up(&mut self, now_us: u64) -> Result<(), Stop> {
        if self.batch.first_sequel_us.is_some_and(|first_us| first_us <= now_us) {
            self.decide()?;
        }
        while let Some(due) = self.sequels.first_entry().filter(|due| due.key().0 <= now_us) {
            let ((at_us, _), sequel) = due.remove_entry();
            let kind = if at_us < sequel.ends_us { Kind::Renew } else { Kind::Settle };
            let call = Grant::call(
                kind,
                &sequel.grant,
                Spent::These(&sequel.used),
                &self.catalog,
                &self.keys,
            );
            self.push(Step::Sequel(call.expect("its units were checked")), at_us);
            if kind == Kind::Renew {
                self.schedule(at_us, sequel);
            }
            self.decide_if_full()?;
        }
        Ok(())
    }

    fn offer(&mut self, event: Event) -> Result<(), Stop> {
        let bad = |why: String| Stop::Line(BadLine(event.line, why));
        let request = &event.request;
        plan::check_units(&event.used).map_err(bad)?;
        if let Some(unit) = event.used.keys().find(|unit| !request.units.contains_key(*unit)) {
            return Err(bad(format!(
                "`used` has {}, which `units` does not; add its estimate",
                crate::text::quoted(unit)
            )));
        }
        let own = match self.is_chosen || (request.policy.is_empty() && request.limits.is_empty()) {
            true => None,
            false => Some(
                self.catalog
                    .find(&request.policy, &request.limits)
                    .map_err(|error| bad(error.to_string()))?,
            ),
        };
        let count = if own.is_some() { 1 } else { self.policies.len() };
        for index in 0..count {
            let served = own.as_ref().unwrap_or_else(|| &self.policies[index]).clone();
            let plan = plan::acquire(&served, &self.keys, request).map_err(bad)?;
            if let Some((ticket, lasts_us)) = plan.call.ticket.as_ref().zip(event.lasts_us()) {
                let first_us = event.at_us + lasts_us.min(renew_every(ticket.lease_us));
                self.batch.first_sequel_us =
                    Some(self.batch.first_sequel_us.map_or(first_us, |us| us.min(first_us)));
            }
            self.push(Step::Acquire(served, plan), event.at_us);
        }
        self.batch.events.push((event, count));
        self.decide_if_full()
    }

    fn push(&mut self, mut step: Step, at_us: u64) {
        step.call().at_us = Some(at_us);
        self.batch.steps.push(step);
    }

    fn schedule(&mut self, now_us: u64, sequel: Sequel) {
        self.sequel_count += 1;
        let due_us = sequel.ends_us.min(now_us.saturating_add(sequel.renew_every_us));
        self.sequels.insert((due_us, self.sequel_count), sequel);
    }

    fn decide_if_full(&mut self) -> Result<(), Stop> {
        if self.batch.steps.len() >= BATCH_STEPS { self.decide() } else { Ok(()) }
    }

    fn decide(&mut self) -> Result<(), Stop> {
        let Batch { mut steps, events, .. } = std::mem::take(&mut self.batch);
        let mut calls: Vec<_> = steps.iter_mut().map(Step::call).collect();
        let first_us = calls.first().and_then(|call| call.at_us).unwrap_or(0);
        let outcomes = self.engine.run(&mut calls, first_us);
        let mut decided =
            steps.into_iter().zip(outcomes).filter_map(|(step, outcome)| match step {
                Step::Acquire(served, plan) => Some((served, plan, outcome)),
                Step::Sequel(_) => None,
            });
        for (event, count) in events {
            let bad = |why: String| Stop::Line(BadLine(event.line, why));
            let mut text = Vec::with_capacity(if self.json.is_some() { 320 } else { 0 });
            for (served, mut plan, outcome) in decided.by_ref().take(count) {
                let verdict = outcome.map_err(|error| bad(error.to_string()))?;
                let hold_us = verdict.hold_us();
                let response = answer::response(&served.policy, &mut plan, verdict).map_err(bad)?;
                let name = &served.policy.name;
                if !self.tallies.contains_key(name) {
                    self.tallies.insert(name.clone(), Tally::new(name));
                }
                self.tallies[name].add(&event, &served.policy, &plan.call.charges, &response);
                if self.json.is_some() {
                    serde_json::to_writer(&mut text, &response)
                        .map_err(|error| Stop::Output(error.into()))?;
                    text.push(b'\n');
                }
                if let Some(lasts_us) = event.lasts_us().filter(|_| !response.grant.is_empty()) {
                    let (start_us, used) = (event.at_us + hold_us, event.used.clone());
                    let renew_every_us =
                        renew_every(plan.call.ticket.map_or(0, |ticket| ticket.lease_us));
                    self.schedule(
                        start_us,
                        Sequel {
                            grant: response.grant,
                            renew_every_us,
                            ends_us: start_us + lasts_us,
                            used,
                        },
                    );
                }
            }
            if let Some(json) = &mut self.json {
                json.write(event.index, text).map_err(Stop::Output)?;
            }
        }
        Ok(())
    }
}

impl Event {
    fn lasts_us(&self) -> Option<u64> {
        self.duration_us.or((!self.used.is_empty()).then_some(0))
    }
}

impl Step {
    fn call(&mut self) -> &mut Call {
        match self {
            Self::Acquire(_, Plan { call, .. }) | Self::Sequel(call) => call,
        }
    }
}

/// As the clients do.
fn renew_every(lease_us: u64) -> u64 {
    if lease_us == 0 { u64::MAX } else { lease_us / 3 }
}

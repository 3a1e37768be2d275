//! Runs the batch script in Lua 5.1, as Redis would.

use mlua::{BString, Function, Lua, LuaOptions, LuaString, StdLib};

use super::commands::{self, Command};
use super::keyspace::Keyspace;
use super::packing::{Pack, Unpack};
use super::stack::function;
use crate::store::wire::{self, Batch, Reply};
use crate::store::{Call, Outcome, StoreError, script};

const FULL: StoreError =
    StoreError::Overloaded("the embedded store is full; raise --embedded-max-memory or use Redis");

pub struct Engine {
    lua: Lua,
    script: Function,
    pub(super) keyspace: Keyspace,
    max_bytes: usize,
}

impl Engine {
    pub fn new(max_bytes: usize) -> Self {
        let (lua, script) = load().expect("the script is valid Lua");
        Self { lua, script, keyspace: Keyspace::default(), max_bytes }
    }

    /// Every call must have its time; keys expire by `now_us`.
    pub fn run(&mut self, mut calls: &mut [&mut Call], now_us: u64) -> Vec<Outcome> {
        let mut outcomes = Vec::with_capacity(calls.len());
        while !calls.is_empty() {
            let batch;
            (batch, calls) = calls.split_at_mut(wire::fitting(calls.iter().map(|call| &**call)));
            outcomes.extend(self.run_batch(batch, now_us));
        }
        outcomes
    }

    fn run_batch(&mut self, calls: &mut [&mut Call], now_us: u64) -> Vec<Outcome> {
        let has_room = self.keyspace.bytes() < self.max_bytes;
        let is_known = |call: &Call| {
            call.ticket.is_none()
                && call.charges.iter().all(|charge| self.keyspace.contains(&charge.key))
        };
        let fits: Vec<_> =
            calls.iter().map(|call| has_room || !call.kind.admits() || is_known(call)).collect();
        let fitting: Vec<&Call> =
            calls.iter().zip(&fits).filter(|(_, fits)| **fits).map(|(call, _)| &**call).collect();
        let keys = self.keyspace.len();
        let parts = match fitting[..] {
            [] => Ok(Vec::new()),
            _ => self.evaluate(&Batch::new(&fitting)),
        };
        // Sweeping faster than keys are made keeps the dead a fraction of the live.
        self.keyspace.sweep(now_us, 4 * self.keyspace.len().saturating_sub(keys));
        let mut reply = parts.as_deref().map(Reply::new);
        let outcome = |(call, fits): (&mut &mut Call, bool)| match &mut reply {
            _ if !fits => Err(FULL),
            Ok(reply) => reply.read(call),
            Err(error) => Err(StoreError::Unavailable(error.to_string().into())),
        };
        calls.iter_mut().zip(fits).map(outcome).collect()
    }

    fn evaluate(&mut self, batch: &Batch) -> mlua::Result<Vec<Vec<u8>>> {
        let keys = self.lua.create_sequence_from(batch.keys().map(LuaString::wrap))?;
        let arguments = self.lua.create_sequence_from(batch.arguments().map(LuaString::wrap))?;
        let parts: Vec<BString> =
            commands::lend(&mut self.keyspace, || self.script.call((keys, arguments)))?;
        Ok(parts.into_iter().map(Vec::from).collect())
    }
}

fn load() -> mlua::Result<(Lua, Function)> {
    let lua = Lua::new_with(StdLib::MATH | StdLib::STRING, LuaOptions::new())?;
    let packing = [("pack", function::<Pack>(&lua)?), ("unpack", function::<Unpack>(&lua)?)];
    lua.globals().set("redis", lua.create_table_from([("call", function::<Command>(&lua)?)])?)?;
    lua.globals().set("struct", lua.create_table_from(packing)?)?;
    let source = format!("local KEYS, ARGV = ... {}", script::BATCH);
    let script = lua.load(source).set_name("=batch").into_function()?;
    Ok((lua, script))
}

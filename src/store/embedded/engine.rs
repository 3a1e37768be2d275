//! Runs the batch script in Lua 5.1, as Redis would.

use std::sync::Arc;

use mlua::{BString, Function, Lua, LuaOptions, LuaString, StdLib};
use parking_lot::Mutex;

use super::keyspace::Keyspace;
use super::{commands, packing};
use crate::store::wire::{Batch, Reply};
use crate::store::{Call, Outcome, StoreError, script};

const FULL: StoreError =
    StoreError::Overloaded("the embedded store is full; raise --embedded-max-memory or use Redis");
/// Fewer keys than this are not worth sweeping between batches.
const FEW_KEYS: usize = 1024;

pub struct Engine {
    lua: Lua,
    script: Function,
    keyspace: Arc<Mutex<Keyspace>>,
    max_bytes: usize,
}

impl Engine {
    pub fn new(max_bytes: usize) -> Self {
        let keyspace = Arc::default();
        let (lua, script) = load(Arc::clone(&keyspace)).expect("the script is valid Lua");
        Self { lua, script, keyspace, max_bytes }
    }

    /// Decides one batch. Every call must have its time; keys expire by `now_us`.
    pub fn run(&mut self, calls: &mut [&mut Call], now_us: u64) -> Vec<Outcome> {
        let fits: Vec<bool> = {
            let mut keyspace = self.keyspace.lock();
            // Sweeping faster than keys can be made keeps the dead a fraction of the live.
            if keyspace.len() > FEW_KEYS {
                let keys: usize = calls.iter().map(|call| call.charges.len() + 1).sum();
                keyspace.sweep(now_us / 1000, 2 * keys);
            }
            let has_room = keyspace.bytes() < self.max_bytes;
            let known = |call: &Call| {
                call.ticket.is_none()
                    && call.charges.iter().all(|charge| keyspace.contains(&charge.key))
            };
            calls.iter().map(|call| has_room || !call.kind.admits() || known(call)).collect()
        };
        let fitting: Vec<&Call> =
            calls.iter().zip(&fits).filter(|(_, fits)| **fits).map(|(call, _)| &**call).collect();
        let parts = match fitting[..] {
            [] => Ok(Vec::new()),
            _ => self.evaluate(&Batch::new(fitting.iter().copied())),
        };
        let mut reply = parts.as_deref().map(Reply::new);
        let outcome = |(call, fits): (&mut &mut Call, bool)| match &mut reply {
            _ if !fits => Err(FULL),
            Ok(reply) => reply.read(call),
            Err(error) => Err(StoreError::Unavailable(error.to_string().into())),
        };
        calls.iter_mut().zip(fits).map(outcome).collect()
    }

    fn evaluate(&self, batch: &Batch) -> mlua::Result<Vec<Vec<u8>>> {
        let keys = self.lua.create_sequence_from(batch.keys().map(LuaString::wrap))?;
        let arguments = self.lua.create_sequence_from(batch.arguments().map(LuaString::wrap))?;
        let parts: Vec<BString> = self.script.call((keys, arguments))?;
        Ok(parts.into_iter().map(Vec::from).collect())
    }

    pub fn sweep(&mut self, now_us: u64, count: usize) {
        self.keyspace.lock().sweep(now_us / 1000, count);
    }

    pub fn keys(&self) -> usize {
        self.keyspace.lock().len()
    }
}

fn load(keyspace: Arc<Mutex<Keyspace>>) -> mlua::Result<(Lua, Function)> {
    let lua =
        Lua::new_with(StdLib::MATH | StdLib::STRING, LuaOptions::new().catch_rust_panics(true))?;
    let call = move |lua: &Lua, arguments| commands::call(lua, &mut keyspace.lock(), arguments);
    let redis = [("call", lua.create_function(call)?)];
    let packing = [
        ("pack", lua.create_function(packing::pack)?),
        ("unpack", lua.create_function(packing::unpack)?),
    ];
    lua.globals().set("redis", lua.create_table_from(redis)?)?;
    lua.globals().set("struct", lua.create_table_from(packing)?)?;
    let source = format!("local KEYS, ARGV = ... {}", script::BATCH);
    let script = lua.load(source).set_name("=batch").into_function()?;
    Ok((lua, script))
}

//! `redis.call`, for just the commands and the forms of them that `lua/` uses.

use std::ops::Range;

use mlua::{BorrowedBytes, Error, Lua, MultiValue, Result, Value};
use smallvec::SmallVec;

use super::keyspace::{Keyspace, Set};

pub fn call(lua: &Lua, keyspace: &mut Keyspace, arguments: MultiValue) -> Result<Value> {
    let words = arguments.into_iter().map(|value| lua.unpack::<BorrowedBytes>(value));
    let words = words.collect::<Result<SmallVec<[_; 5]>>>()?;
    let words: SmallVec<[&[u8]; 5]> = words.iter().map(|word| &**word).collect();
    match words[..] {
        [b"ZRANGE", key, first, last] => {
            let set = keyspace.set(key);
            let ranks = ranks(set, first, last)?;
            let members = lua.create_table_with_capacity(ranks.len(), 0)?;
            for member in set.range(ranks) {
                members.raw_push(mlua::LuaString::wrap(member))?;
            }
            return Ok(Value::Table(members));
        }
        [b"MGET", ref keys @ ..] => {
            let texts = lua.create_table_with_capacity(keys.len(), 0)?;
            for key in keys {
                match keyspace.text(key) {
                    Some(text) => texts.raw_push(mlua::LuaString::wrap(text))?,
                    None => texts.raw_push(false)?,
                }
            }
            return Ok(Value::Table(texts));
        }
        [b"ZCARD", key] => return lua.pack(keyspace.set(key).len()),
        [b"ZLEXCOUNT", key, min, max] => {
            return lua.pack(between(keyspace.set(key), min, max).len());
        }
        [b"ZADD", key, b"0", member] => keyspace.add_member(key, member),
        [b"PEXPIREAT", key, moment] => keyspace.expire(key, number(moment)?),
        [b"SET", key, text, b"PXAT", moment] => keyspace.put_text(key, text, number(moment)?),
        [b"UNLINK", key] => keyspace.remove(key),
        [b"ZREM", key, member] => {
            if let Ok(rank) = keyspace.set(key).binary_search_by(|other| other[..].cmp(member)) {
                keyspace.remove_members(key, rank..rank + 1);
            }
        }
        [b"ZREMRANGEBYRANK", key, first, last] => {
            keyspace.remove_members(key, ranks(keyspace.set(key), first, last)?);
        }
        _ => return Err(Error::runtime("the embedded store has no such command")),
    }
    // The scripts ignore what writes return.
    Ok(Value::Nil)
}

fn number<T: std::str::FromStr>(word: &[u8]) -> Result<T> {
    let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
    number.ok_or_else(|| Error::runtime("not a whole number"))
}

/// Both ends are included, and negative ones count from the back.
fn ranks(set: &Set, first: &[u8], last: &[u8]) -> Result<Range<usize>> {
    let size = set.len() as i64;
    let from_front = |rank: i64| if rank < 0 { rank + size } else { rank };
    let first = from_front(number(first)?).clamp(0, size);
    let end = (from_front(number(last)?) + 1).clamp(first, size);
    Ok(first as usize..end as usize)
}

fn between(set: &Set, min: &[u8], max: &[u8]) -> Range<usize> {
    let rank = |bound: &[u8], is_max: bool| match bound {
        [kind @ (b'[' | b'('), bound @ ..] if (*kind == b'[') == is_max => {
            set.partition_point(|member| member[..] <= *bound)
        }
        [b'[' | b'(', bound @ ..] => set.partition_point(|member| member[..] < *bound),
        b"+" => set.len(),
        _ => 0,
    };
    rank(min, false)..rank(max, true)
}

//! Redis's `struct.pack` and `struct.unpack`, for the fields that `lua/` uses: little-endian
//! `B`, `H` and `d` on the wire, and big-endian `In` in stored values.

use mlua::{BorrowedBytes, Error, Lua, LuaString, MultiValue, Result, Value, Variadic};
use smallvec::SmallVec;

#[derive(Clone, Copy)]
enum Field {
    Double,
    Little(usize),
    Big(usize),
}

fn fields(format: &[u8]) -> impl Iterator<Item = Field> {
    format.iter().filter_map(|letter| match letter {
        b'd' => Some(Field::Double),
        b'B' => Some(Field::Little(1)),
        b'H' => Some(Field::Little(2)),
        b'1'..=b'8' => Some(Field::Big(usize::from(letter - b'0'))),
        _ => None,
    })
}

pub fn pack(lua: &Lua, (format, numbers): (BorrowedBytes, Variadic<f64>)) -> Result<LuaString> {
    let mut bytes = SmallVec::<[u8; 64]>::new();
    for (field, number) in fields(&format).zip(numbers) {
        match field {
            Field::Double => bytes.extend_from_slice(&number.to_le_bytes()),
            Field::Little(size) => bytes.extend_from_slice(&(number as u64).to_le_bytes()[..size]),
            Field::Big(size) => bytes.extend_from_slice(&(number as u64).to_be_bytes()[8 - size..]),
        }
    }
    lua.create_string(bytes)
}

/// The fields, then the position after them.
pub fn unpack(
    _: &Lua,
    (format, data, position): (BorrowedBytes, BorrowedBytes, Option<usize>),
) -> Result<MultiValue> {
    let mut offset = position.unwrap_or(1).saturating_sub(1);
    let mut numbers = MultiValue::with_capacity(format.len());
    for field in fields(&format) {
        let size = if let Field::Little(size) | Field::Big(size) = field { size } else { 8 };
        let bytes =
            data.get(offset..offset + size).ok_or_else(|| Error::runtime("data too short"))?;
        let shift_in = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        numbers.push_back(Value::Number(match field {
            Field::Double => f64::from_bits(bytes.iter().rev().fold(0, shift_in)),
            Field::Little(_) => bytes.iter().rev().fold(0, shift_in) as f64,
            Field::Big(_) => bytes.iter().fold(0, shift_in) as f64,
        }));
        offset += size;
    }
    numbers.push_back(Value::Number(offset as f64 + 1.0));
    Ok(numbers)
}

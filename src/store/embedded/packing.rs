//! Redis's `struct.pack` and `struct.unpack`, for the fields that `lua/` uses: little-endian `d`
//! on the wire, and big-endian `In` in stored values.

use smallvec::SmallVec;

use super::stack::{Callback, Pushed, Stack};

pub struct Pack;
/// Gives the fields, then the position after them.
pub struct Unpack;

/// The size of each whole number, and `None` for each double.
fn fields(format: &[u8]) -> impl Iterator<Item = Option<usize>> {
    format.iter().filter_map(|letter| match letter {
        b'd' => Some(None),
        b'1'..=b'8' => Some(Some(usize::from(letter - b'0'))),
        _ => None,
    })
}

impl Callback for Pack {
    fn run(stack: &Stack) -> Pushed {
        let mut bytes = SmallVec::<[u8; 64]>::new();
        for (argument, field) in (2..).zip(fields(stack.bytes(1)?)) {
            let number = stack.number(argument).ok_or("too few values to pack")?;
            match field {
                None => bytes.extend_from_slice(&number.to_le_bytes()),
                Some(size) => bytes.extend_from_slice(&(number as i64).to_be_bytes()[8 - size..]),
            }
        }
        stack.push_bytes(&bytes)
    }
}

impl Callback for Unpack {
    fn run(stack: &Stack) -> Pushed {
        let data = stack.bytes(2)?;
        let mut rest = data
            .get(stack.number(3).map_or(0, |position| position as usize - 1)..)
            .unwrap_or_default();
        let mut numbers = SmallVec::<[f64; 8]>::new();
        for field in fields(stack.bytes(1)?) {
            let bytes = rest.split_off(..field.unwrap_or(8)).ok_or("data too short")?;
            numbers.push(match (field, bytes.as_array()) {
                (None, Some(double)) => f64::from_le_bytes(*double),
                _ => bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte)) as f64,
            });
        }
        numbers.push((data.len() - rest.len() + 1) as f64);
        stack.push_numbers(&numbers)
    }
}

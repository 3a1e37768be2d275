//! Key names. They are the stored format: a change here needs a new version and a migration.
//!
//! ```text
//! weir:1:{tag}:POLICY:LIMIT:DIGEST    a limit's usage (inline: ~POLICY)
//! weir:1:{tag}:grant:DIGEST           a grant
//! weir:1:{tag}:request:DIGEST         an admitted request id
//! ```
//!
//! `{tag}:` is there on Redis Cluster only.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use smallvec::SmallVec;

const VERSION: u8 = 1;
/// One script call reaches one slot, so few shards mean large batches; each can have its own primary.
pub const SHARDS: usize = 64;
const SLOTS_PER_SHARD: usize = 16_384 / SHARDS;

pub type Key = SmallVec<[u8; 64]>;
pub type Digest = [u8; 16];

/// For each shard, the least number whose Cluster slot is in that shard's stretch, and the slot.
pub(super) static TAGS: LazyLock<[(u32, u16); SHARDS]> = LazyLock::new(|| {
    let slot =
        |tag: u32| crc16::State::<crc16::XMODEM>::calculate(tag.to_string().as_bytes()) % 16_384;
    std::array::from_fn(|shard| {
        let mut tags = (0..u32::MAX).map(|tag| (tag, slot(tag)));
        tags.find(|(_, slot)| shard_of_slot(*slot) == shard).expect("CRC-16 reaches every slot")
    })
});

fn shard_of_slot(slot: u16) -> usize {
    usize::from(slot) / SLOTS_PER_SHARD % SHARDS
}

/// Gathers length-prefixed fields, so that no two lists of them hash alike.
#[derive(Default)]
pub struct Identity(SmallVec<[u8; 128]>);

impl Identity {
    pub fn field(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(&(field.as_ref().len() as u32).to_le_bytes());
        self.0.extend_from_slice(field.as_ref());
        self
    }

    pub fn digest(&self) -> Digest {
        *blake3::hash(&self.0).as_bytes().first_chunk().expect("a hash is 32 bytes")
    }
}

/// A name as plain ASCII that can be neither a separator, a hash tag nor the end of a quote.
pub fn escaped(name: &str) -> Cow<'_, str> {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
    utf8_percent_encode(name, UNSAFE).into()
}

/// The readable middle of a limit's keys.
pub fn stem(policy: &str, inline: bool, limit: &str) -> String {
    [if inline { "~" } else { "" }, &escaped(policy), ":", &escaped(limit)].concat()
}

/// How one store's keys begin.
#[derive(Clone, Debug)]
pub struct KeyFormat {
    /// One for each shard on Cluster; elsewhere just one.
    beginnings: Vec<String>,
}

impl KeyFormat {
    pub fn new(prefix: &str, cluster: bool) -> Self {
        let beginnings = match cluster {
            true => TAGS.iter().map(|(tag, _)| format!("{prefix}{VERSION}:{{{tag}}}:")).collect(),
            false => vec![format!("{prefix}{VERSION}:")],
        };
        Self { beginnings }
    }

    pub fn is_sharded(&self) -> bool {
        self.beginnings.len() > 1
    }

    /// `shard` is any byte of a digest; the result is the shard that this store uses for it.
    pub fn shard(&self, shard: u8) -> u8 {
        (usize::from(shard) % self.beginnings.len()) as u8
    }

    pub fn grant_key(&self, shard: u8, digest: &Digest) -> Key {
        self.key(shard, "grant", digest)
    }

    pub fn request_key(&self, shard: u8, digest: &Digest) -> Key {
        self.key(shard, "request", digest)
    }

    pub fn key(&self, shard: u8, stem: &str, digest: &Digest) -> Key {
        let mut ending = [b':'; 23];
        URL_SAFE_NO_PAD.encode_slice(digest, &mut ending[1..]).expect("16 bytes are 22 digits");
        let mut key = Key::from_slice(self.beginnings[usize::from(shard)].as_bytes());
        key.extend_from_slice(stem.as_bytes());
        key.extend_from_slice(&ending);
        key
    }
}

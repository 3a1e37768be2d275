//! Counts things for as long as they live.

use std::sync::Arc;

/// Give a clone to each thing.
#[derive(Clone, Default)]
pub struct Headcount(Arc<()>);

impl Headcount {
    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

//! The policies in force, with what is worked out once for each rather than on every call.

use std::sync::Arc;

use foldhash::HashMap;

use crate::metrics::{Counters, Metrics};
use crate::policy::{OnStoreError, Policies, Policy, check_text};
use crate::store::key;
use crate::{Error, proto, text};

/// Past this many policies, an unknown name is not compared with each of them.
const MAX_SUGGESTIONS: usize = 32;

pub struct Catalog {
    policies: HashMap<String, Arc<Served>>,
    inline_counters: Arc<Counters>,
}

pub struct Served {
    pub policy: Policy,
    /// For each limit, the middle of its keys.
    pub stems: Vec<String>,
    pub counters: Arc<Counters>,
}

impl Served {
    fn new(policy: Policy, counters: Arc<Counters>) -> Arc<Self> {
        let stem =
            |limit: &crate::policy::Limit| key::stem(&policy.name, policy.inline, &limit.name);
        Arc::new(Self { stems: policy.limits.iter().map(stem).collect(), policy, counters })
    }
}

impl Catalog {
    pub fn new(Policies(policies): Policies, metrics: &Metrics) -> Self {
        let entry = |policy: Policy| {
            let counters = Arc::new(metrics.counters(&policy));
            (policy.name.clone(), Served::new(policy, counters))
        };
        Self {
            policies: policies.into_iter().map(entry).collect(),
            inline_counters: Arc::new(metrics.inline_counters()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Served>> {
        self.policies.get(name)
    }

    /// The policy that a request names, or the one that it states as `inline` limits.
    pub fn find(&self, name: &str, inline: &[proto::Limit]) -> Result<Arc<Served>, Error> {
        check_text("`policy`", name).map_err(Error::Invalid)?;
        match (self.get(name), inline) {
            (Some(served), []) => Ok(served.clone()),
            (Some(_), _) => Err(Error::Invalid(format!(
                "policy {} is configured, so it takes no `limits`; leave them out or use another name",
                text::quoted(name)
            ))),
            (None, []) => Err(Error::NotFound(format!(
                "no policy {}; {}",
                text::quoted(name),
                self.advice(name)
            ))),
            (None, _) => {
                let policy = Policy::inline(name, inline).map_err(Error::Invalid)?;
                Ok(Served::new(policy, self.inline_counters.clone()))
            }
        }
    }

    fn advice(&self, name: &str) -> String {
        if self.policies.len() > MAX_SUGGESTIONS {
            return "use a name from the policy file".into();
        }
        let mut names: Vec<_> = self.policies.keys().map(String::as_str).collect();
        names.sort_unstable();
        text::suggest(name, &names)
    }

    /// Whether some policy still gives answers while the store is out of reach.
    pub fn rides_out_outages(&self) -> bool {
        self.policies.values().any(|served| served.policy.on_store_error != OnStoreError::Error)
    }
}

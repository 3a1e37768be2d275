//! `Retry-After`, and the `RateLimit` fields of draft-ietf-httpapi-ratelimit-headers-10.

use std::fmt::Write;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::proto::{AcquireResponse, whole_seconds};
use crate::store::key::escaped;

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const STATE: HeaderName = HeaderName::from_static("ratelimit");

pub fn add(answer: &AcquireResponse, headers: &mut HeaderMap) {
    let (mut policies, mut states) = (String::with_capacity(64), String::with_capacity(64));
    for limit in answer.limits.iter().filter(|limit| !limit.shadow) {
        let (comma, name) = (if states.is_empty() { "" } else { ", " }, escaped(&limit.name));
        _ = write!(policies, "{comma}\"{name}\";q={}", limit.limit);
        _ = match limit.window {
            Some(window) => write!(policies, ";w={}", whole_seconds(window)),
            None => write!(policies, ";qu=\"concurrent-requests\""),
        };
        if !limit.unit.is_empty() {
            // The draft's own `qu` takes only registered units.
            _ = write!(policies, ";weir-unit=\"{}\"", escaped(&limit.unit));
        }
        let wait =
            answer.retry_after.filter(|_| limit.name == answer.denied_by).or(limit.reset_after);
        _ = write!(
            states,
            "{comma}\"{name}\";r={};t={}",
            limit.remaining,
            wait.map_or(0, whole_seconds)
        );
    }
    for (name, value) in [(POLICY, policies), (STATE, states)] {
        if !value.is_empty() {
            headers.insert(name, HeaderValue::try_from(value).expect("names are escaped"));
        }
    }
    if let Some(seconds) = answer.retry_after_seconds() {
        headers.insert(RETRY_AFTER, seconds.into());
    }
}

//! Envoy's `RateLimitService`. Envoy can be set to let traffic through on an error, so nothing that
//! an end user can cause is an error here: it is `OVER_LIMIT`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use http_body_util::Full;
use tokio::time::Instant;
use tonic::Status;
use tower_service::Service;

use super::grpc::{Reply, deadline, failing};
use super::{Answering, Api, trace};
use crate::Error;
use crate::limiter::Checked;
use crate::policy::{KEY, Limit, MAX_ENTRIES, check_length};
use crate::proto::envoy::rate_limit_descriptor::{Entry, RateLimitOverride};
use crate::proto::envoy::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use crate::proto::envoy::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use crate::proto::envoy::{
    HeaderValue, RateLimitDescriptor, RateLimitRequest, RateLimitResponse, Unit,
};
use crate::proto::{self, AcquireRequest, AcquireResponse, whole_seconds};
use crate::store::key::Identity;
use crate::text::quoted;

const MAX_DESCRIPTORS: usize = 64;
const UNITS: [(Unit, i64); 7] = [
    (Unit::Second, 1),
    (Unit::Minute, 60),
    (Unit::Hour, 3600),
    (Unit::Day, 86_400),
    (Unit::Week, 7 * 86_400),
    (Unit::Month, 30 * 86_400),
    (Unit::Year, 365 * 86_400),
];

/// Why a request was refused before it could be read.
#[derive(Clone)]
struct Unread(Status);

pub fn guarded(api: Arc<Api>, answering: Answering) -> Answering {
    Box::pin(async move {
        let Ok(response) = answering.await;
        match response.extensions().get::<Status>().cloned() {
            Some(status) => refuse(api, status).await,
            None => Ok(response),
        }
    })
}

/// Answers a request that failed outside the service: too large, unreadable or one too many.
pub fn refuse(api: Arc<Api>, status: Status) -> Answering {
    use tonic::Code::{Internal, OutOfRange, ResourceExhausted};
    if !matches!(status.code(), Internal | OutOfRange | ResourceExhausted) {
        return failing(status);
    }
    let empty_message = Full::new(&[0_u8; 5][..]);
    let path = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
    let request = http::Request::post(path).extension(Unread(status)).body(empty_message);
    RateLimitServiceServer::from_arc(api).call(request.expect("a valid path"))
}

#[tonic::async_trait]
impl RateLimitService for Api {
    async fn should_rate_limit(
        &self,
        request: tonic::Request<RateLimitRequest>,
    ) -> Reply<RateLimitResponse> {
        if let Some(Unread(status)) = request.extensions().get() {
            return Ok(self.over_limit(0, status.message()).into());
        }
        let (deadline, count) = (deadline(request.metadata()), request.get_ref().descriptors.len());
        // All are checked before any is charged.
        let calls = match self.check_descriptors(request.into_inner(), deadline) {
            Ok(calls) => calls,
            Err(error) => {
                return Ok(self.over_limit(count.min(MAX_DESCRIPTORS), &error.to_string()).into());
            }
        };
        let answers = join_all(calls.into_iter().map(async |checked| {
            let served = checked.served.clone();
            let answer = self.limiter.answer(checked).await;
            trace::note(&served.policy.name, &answer);
            answer
        }));
        let (mut response, mut wait, mut outage) = (RateLimitResponse::default(), None, None);
        response.set_overall_code(Code::Ok);
        for answer in answers.await {
            match answer {
                Ok(answer) => {
                    wait = wait.max(answer.retry_after_seconds());
                    if !answer.allowed {
                        response.set_overall_code(Code::OverLimit);
                    }
                    response.statuses.push(status(answer));
                }
                Err(error @ Error::Unavailable(_)) => {
                    outage = Some(error);
                    response.statuses.push(DescriptorStatus::default());
                }
                Err(error) => return Ok(self.over_limit(count, &error.to_string()).into()),
            }
        }
        let header =
            |seconds: u64| HeaderValue { key: "retry-after".into(), value: seconds.to_string() };
        response.response_headers_to_add.extend(wait.map(header));
        match outage {
            Some(outage) if response.overall_code() == Code::Ok => Err(outage.into()),
            _ => Ok(response.into()),
        }
    }
}

impl Api {
    fn check_descriptors(
        &self,
        request: RateLimitRequest,
        deadline: Option<Instant>,
    ) -> Result<Vec<Checked>, Error> {
        let RateLimitRequest { domain, descriptors, hits_addend } = request;
        if !(1..=MAX_DESCRIPTORS).contains(&descriptors.len()) {
            return Err(Error::Invalid(format!("send 1 to {MAX_DESCRIPTORS} descriptors")));
        }
        let check = |descriptor| {
            let request =
                acquire_request(&domain, descriptor, hits_addend).map_err(Error::Invalid)?;
            let checked = self.limiter.check(&request, deadline)?;
            let holds_slots = |limit: &Limit| !limit.shadow && !limit.rule.algorithm.has_window();
            match checked.served.policy.limits.iter().any(holds_slots) {
                true => Err(Error::Invalid(format!(
                    "policy {} has slots, which Envoy never frees",
                    quoted(&request.policy)
                ))),
                false => Ok(checked),
            }
        };
        descriptors.into_iter().map(check).collect()
    }

    fn over_limit(&self, descriptors: usize, reason: &str) -> RateLimitResponse {
        self.limiter.metrics.envoy_refusals.inc();
        if self.envoy_warning.is_due() {
            tracing::warn!(reason, "answered Envoy OVER_LIMIT without a decision");
        }
        let status = DescriptorStatus { code: Code::OverLimit.into(), ..Default::default() };
        RateLimitResponse {
            overall_code: status.code,
            statuses: vec![status; descriptors],
            ..Default::default()
        }
    }
}

fn acquire_request(
    domain: &str,
    descriptor: RateLimitDescriptor,
    hits: u32,
) -> Result<AcquireRequest, String> {
    if descriptor.is_negative_hits {
        return Err("negative hits would refund a cost, and a cost is never refunded".into());
    }
    if descriptor.entries.is_empty() {
        return Err("a descriptor has no entries".into());
    }
    let cost = descriptor.hits_addend.map_or(hits.max(1).into(), |hits| hits.value);
    if let Some(limit) = descriptor.limit {
        return Ok(inline(domain, &descriptor.entries, limit)?.with_cost(cost));
    }
    let mut request = AcquireRequest::default().with_cost(cost);
    let (mut policy, mut key, mut attributes) = (None, None, BTreeMap::new());
    for Entry { key: name, value } in descriptor.entries {
        let earlier = match name.as_str() {
            "policy" => policy.replace(value),
            KEY => key.replace(value),
            _ => attributes.insert(name.clone(), value),
        };
        if earlier.is_some() {
            return Err(format!("a descriptor has two entries named {}; keep one", quoted(&name)));
        }
    }
    request.policy = policy.unwrap_or_else(|| domain.into());
    (request.key, request.attributes) = (key.unwrap_or_default(), attributes);
    Ok(request)
}

fn inline(
    domain: &str,
    entries: &[Entry],
    limit: RateLimitOverride,
) -> Result<AcquireRequest, String> {
    let mut identity = Identity::default();
    for Entry { key, value } in entries {
        check_length(format_args!("entry {}", quoted(key)), value)?;
        identity.field(key).field(value);
    }
    let (_, seconds) =
        UNITS.into_iter().find(|unit| unit.0 == limit.unit()).ok_or("a `limit` has no unit")?;
    let amount = limit.requests_per_unit.into();
    let algorithm = if amount > MAX_ENTRIES {
        proto::Algorithm::SlidingWindow
    } else {
        proto::Algorithm::SlidingLog
    };
    let limit = proto::Limit {
        algorithm: algorithm.into(),
        limit: amount,
        window: Some(proto::ProtoDuration { seconds, nanos: 0 }),
        ..Default::default()
    };
    let key = format!("{:x}", u128::from_be_bytes(identity.digest()));
    Ok(AcquireRequest {
        limits: vec![limit],
        ..AcquireRequest::new(format!("envoy/{domain}"), key)
    })
}

/// Reports the limit that denied the call or else has the least left.
fn status(answer: AcquireResponse) -> DescriptorStatus {
    let code = if answer.allowed { Code::Ok } else { Code::OverLimit }.into();
    let enforced = answer.limits.into_iter().filter(|limit| !limit.shadow);
    let Some(tightest) =
        enforced.min_by_key(|limit| (limit.name != answer.denied_by, limit.remaining))
    else {
        return DescriptorStatus { code, ..Default::default() };
    };
    let saturated = |amount| u32::try_from(amount).unwrap_or(u32::MAX);
    let lasts = |seconds| tightest.window == Some(proto::ProtoDuration { seconds, nanos: 0 });
    let unit = UNITS.into_iter().find(|unit| lasts(unit.1)).map_or(Unit::Unknown, |unit| unit.0);
    let reset = answer.retry_after.or(tightest.reset_after).map(whole_seconds);
    DescriptorStatus {
        code,
        limit_remaining: saturated(tightest.remaining),
        duration_until_reset: reset
            .map(|seconds| proto::ProtoDuration { seconds: seconds as i64, nanos: 0 }),
        current_limit: Some(RateLimit {
            requests_per_unit: saturated(tightest.limit),
            unit: unit.into(),
            name: tightest.name,
        }),
    }
}

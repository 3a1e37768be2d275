//! More than a node can take.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tonic::Code;
use weir::proto::{AcquireRequest, AcquireStreamRequest, SettleRequest};

use crate::rig::{assert_fails, call};
use crate::support::eventually;
use crate::support::node::{Node, connection};
use crate::support::redis::Redis;
use crate::traffic::*;

#[tokio::test]
async fn a_flood_is_shed_and_never_looks_like_an_outage() {
    let redis = Redis::start();
    // A unit keeps denials from being repeated, so that every call wants Redis.
    let policies = "[policies.p]\non_store_error = 'allow'\nlimits.a = { limit = 30, window = '1h', unit = 'calls' }";
    let node = Node::start(policies, &format!("--redis {}", redis.url()));
    let stubs: Vec<_> = (0..10).map(|_| node.stub()).collect();
    let request = call().with_unit("calls", 1);
    let calls = stubs.iter().cycle().take(20_000).map(|stub| {
        let (stub, request) = (stub.clone(), request.clone());
        tokio::spawn(async move { acquire(&stub, request).await })
    });
    let mut answers: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    assert!(answers.iter().all(|answer| answer.as_ref().map_or_else(
        |status| status.code() == Code::ResourceExhausted,
        |answer| !answer.degraded
    )));
    eventually("a denial", async || {
        answers.push(acquire(&stubs[0], request.clone()).await);
        matches!(answers.last(), Some(Ok(answer)) if !answer.allowed)
    })
    .await;
    assert_eq!(answers.iter().flatten().filter(|answer| answer.allowed).count(), 30);
    assert!(node.process.peak_megabytes() < 200.0);
}

#[tokio::test]
async fn a_stream_that_is_never_read_is_slowed_and_not_cut() {
    let node = Node::start(HOURLY, "--embedded");
    let sent = Arc::new(AtomicU64::new(0));
    let counter = sent.clone();
    let calls = stream::repeat_with(move || AcquireStreamRequest {
        id: counter.fetch_add(1, SeqCst),
        request: Some(call()),
    });
    let answers = node.stub().acquire_stream(calls).await.unwrap().into_inner();
    eventually("back-pressure", async || {
        let before = sent.load(SeqCst);
        tokio::time::sleep(Duration::from_millis(500)).await;
        before > 0 && sent.load(SeqCst) == before
    })
    .await;
    assert!(node.process.peak_megabytes() < 200.0);
    assert!(acquire(&node.stub(), AcquireRequest::new("p", "other")).await.unwrap().allowed);
    let more = sent.load(SeqCst) as usize + 1000;
    assert_eq!(answers.take(more).map(Result::unwrap).count().await, more);
}

#[tokio::test]
async fn oversized_and_malformed_messages_are_refused() {
    let node = Node::start(HOURLY, "--embedded");
    assert_fails(
        acquire(&node.stub(), AcquireRequest::new("p", "x".repeat(70_000))).await,
        Code::OutOfRange,
        "65536",
    );
    // A map entry where the key's text should be.
    let wrong = SettleRequest { grant: "p".into(), units: [("\u{7f}".into(), u64::MAX)].into() };
    let mut raw = tonic::client::Grpc::new(connection(node.port));
    raw.ready().await.unwrap();
    let codec = weir::proto::Codec::<SettleRequest, weir::proto::AcquireResponse>::default();
    let answer = raw
        .unary(tonic::Request::new(wrong), "/weir.v1.Limiter/Acquire".parse().unwrap(), codec)
        .await;
    assert_fails(answer, Code::Internal, "AcquireRequest.key");
    assert_eq!(passing(&[node.stub()], 31, call()).await, 30);
}

//! Counts and times the calls of the Allocator service, refused ones included.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use berth_proto::SERVICE;
use berth_runtime::metrics::{Label, Metrics};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::time::Instant;
use tonic::Code;

/// Any other name is not counted, since a caller could make up any number of them.
const METHODS: [&str; 10] = [
    "AssignAddress",
    "CleanUpNode",
    "FreeAddress",
    "GetNodeTags",
    "GetPool",
    "ListPools",
    "RegisterNode",
    "RemoveNode",
    "SyncPods",
    "WatchPools",
];

pub struct Calls {
    ended: Family<[(&'static str, String); 2], Counter>,
    seconds: Family<Label, Histogram>,
}

impl Calls {
    pub fn register(metrics: &Metrics) -> Arc<Self> {
        let seconds = Family::<Label, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 4.0, 8))
        });
        Arc::new(Self {
            ended: metrics.add("berth_grpc_calls", "Calls of the API, by `method` and `code`"),
            seconds: metrics.register(
                "berth_grpc_call_seconds",
                "Time to answer each `method`, a pod's wait included",
                seconds,
            ),
        })
    }
}

/// The method of the Allocator service that a request is for.
pub fn method(request: &Request) -> Option<&str> {
    request.uri().path().strip_prefix('/')?.strip_prefix(SERVICE)?.strip_prefix('/')
}

/// A stream counts as answered once it has begun.
pub async fn measure(State(calls): State<Arc<Calls>>, request: Request, next: Next) -> Response {
    let known = METHODS.into_iter().find(|name| method(&request) == Some(name));
    let Some(method) = known else { return next.run(request).await };
    let mut call = Call { calls, method, began: Instant::now(), code: Code::Cancelled };
    let response = next.run(request).await;
    // A failure is in the headers. A success is in the trailers, which come later.
    let status = response.headers().get("grpc-status");
    call.code = status.map_or(Code::Ok, |status| Code::from_bytes(status.as_bytes()));
    drop(call);
    response
}

/// Counted when it is dropped, which also happens when its client leaves.
struct Call {
    calls: Arc<Calls>,
    method: &'static str,
    began: Instant,
    code: Code,
}

impl Drop for Call {
    fn drop(&mut self) {
        let labels = [("method", self.method.to_owned()), ("code", format!("{:?}", self.code))];
        self.calls.ended.get_or_create(&labels).inc();
        let seconds = self.began.elapsed().as_secs_f64();
        self.calls.seconds.get_or_create(&[("method", self.method)]).observe(seconds);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_method_of_the_service_is_counted() {
        let service = include_str!("../../../proto/berth/v1/allocator.proto");
        let mut methods: Vec<_> =
            service.lines().filter_map(|line| line.strip_prefix("  rpc ")?.split('(').next()).collect();
        methods.sort_unstable();
        assert_eq!(methods, super::METHODS);
    }
}

//! What every call passes before its service sees it: who makes it, whether they may, and whether
//! there is room for it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use berth_proto::MAX_REQUEST_BYTES;
use futures::StreamExt;
use http::HeaderMap;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::auth::access::{self, Access};
use super::auth::question::Question;
use super::auth::reviews::Reviews;
use super::limits::caller::Caller;
use super::limits::connections::{Connection, MOST_CONNECTIONS};
use super::limits::intake::{BODY_DEADLINE, Intake};
use super::limits::replies;
use super::limits::shares::{KIB, Limit, MIB, Shares};
use super::limits::tally::Tallies;

const ASSIGN_ADDRESS: &str = "/berth.v1.Allocator/AssignAddress";
const SYNC_PODS: &str = "/berth.v1.Allocator/SyncPods";
const WATCH_POOLS: &str = "/berth.v1.Allocator/WatchPools";

/// Of every method but `SyncPods`. The largest that is valid has under 1 KiB.
pub const LARGEST_REQUEST: usize = 4 * KIB;
/// A call's task and its HTTP/2 stream.
const CALL_COST: usize = 4 * KIB;
/// What HTTP/2 adds for each header when it limits their size.
const HEADER_COST: usize = 32;
/// A backlog of pools. With its call, 64 fit in a user's share.
const WATCH_COST: usize = 752 * KIB;

/// In a burst a client sends all its headers before any message, so thousands of calls must fit.
const BY_USER: Limit = Limit {
    name: "calls",
    unit: "bytes of calls in progress",
    each: 48 * MIB,
    total: 160 * MIB,
    reserve: 32 * MIB,
    modest: 8 * MIB,
};

/// For calls that name no user yet. The reserve has a part for every connection.
const BY_CONNECTION: Limit = Limit {
    name: "unreviewed_calls",
    unit: "bytes of calls that name no user yet",
    each: 16 * MIB,
    total: 48 * MIB,
    reserve: 16 * MIB,
    modest: 16 * MIB / MOST_CONNECTIONS,
};

/// Also by connection, and apart: anyone may check health, and a reconciler whose check was refused would take its
/// leader for lost.
const SIDE_CALLS: Limit = Limit {
    name: "health_and_reflection",
    unit: "calls of health and reflection",
    each: 16,
    total: usize::MAX,
    reserve: 0,
    modest: 0,
};

/// When a call's headers came, in the extensions of its request. Its client's deadline has been running since then.
#[derive(Clone)]
pub struct Arrived(pub Instant);

pub struct Gate {
    /// `None` under `--insecure-loopback`.
    reviews: Option<Arc<Reviews>>,
    by_user: Arc<Shares>,
    by_connection: Arc<Shares>,
    side_calls: Arc<Shares>,
    intake: Intake,
}

pub async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    gate.run(request, next).await.unwrap_or_else(Status::into_http)
}

fn cost_of_call(headers: &HeaderMap) -> usize {
    let sizes = headers.iter().map(|(name, value)| HEADER_COST + name.as_str().len() + value.len());
    CALL_COST + sizes.sum::<usize>()
}

impl Gate {
    pub fn new(reviews: Option<Arc<Reviews>>, tallies: &Tallies) -> Arc<Self> {
        Arc::new(Self {
            reviews,
            by_user: Shares::new(BY_USER, tallies),
            by_connection: Shares::new(BY_CONNECTION, tallies),
            side_calls: Shares::new(SIDE_CALLS, tallies),
            intake: Intake::new(tallies),
        })
    }

    async fn run(&self, mut request: Request, next: Next) -> Result<Response, Status> {
        request.extensions_mut().insert(Arrived(Instant::now()));
        let connection: Arc<Connection> = request.extensions_mut().remove().expect("the listener adds it");
        connection.note_call();
        let (head, body) = request.into_parts();
        let access = access::needed_for(head.uri.path());
        let is_for_allocator = matches!(access, Access::Right(_));
        let caller = self.identify(access, &head.headers, &connection).await?;
        let request = Request::from_parts(head, body);
        if !is_for_allocator {
            return self.run_side_call(&connection, request, next).await;
        }
        connection.note_user(&caller);
        self.run_method(&caller, request, next).await
    }

    async fn run_method(&self, caller: &Caller, request: Request, next: Next) -> Result<Response, Status> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let is_watch = path == WATCH_POOLS;
        let cost = cost_of_call(&head.headers);
        let mut share = self.by_user.take(caller, if is_watch { cost + WATCH_COST } else { cost })?;
        let largest = if path == SYNC_PODS { MAX_REQUEST_BYTES } else { LARGEST_REQUEST };
        let body = self.intake.receive(body, largest, &mut share).await?;
        // Waiting pods are limited for each node. If they were counted here as well, those of starved
        // nodes could use up the pod-reconciler's share, and no other node would be served.
        if path == ASSIGN_ADDRESS {
            share.give_back();
        }
        let reply = next.run(Request::from_parts(head, body.into())).await;
        if is_watch {
            return Ok(replies::hold(reply, share));
        }
        share.give_back();
        share.grow(CALL_COST)?;
        replies::charge(reply, share).await
    }

    /// The caller, if it has the access that the call needs.
    async fn identify(
        &self,
        access: Access,
        headers: &HeaderMap,
        connection: &Connection,
    ) -> Result<Caller, Status> {
        let Some(reviews) = &self.reviews else { return Ok(Caller::anonymous()) };
        let Some(question) = Question::about(access, headers.get("authorization"))? else {
            return Ok(connection.client.clone());
        };
        if let Some(verdict) = reviews.known(&question) {
            return verdict;
        }
        // The question holds a copy of the token.
        let _share =
            self.by_connection.take(&connection.client, cost_of_call(headers) + question.token.len())?;
        reviews.verdict(question, &connection.review_turns).await
    }

    /// Runs a call of health or reflection.
    async fn run_side_call(
        &self,
        connection: &Connection,
        request: Request,
        next: Next,
    ) -> Result<Response, Status> {
        let share = self.side_calls.take(&connection.client, 1)?;
        // At the deadline the request ends as if its client had ended it. grpcurl keeps its reflection
        // stream open while it calls, and opens another if that one has ended.
        let request =
            request.map(|body| Body::from_stream(body.into_data_stream().take_until(sleep(BODY_DEADLINE))));
        Ok(replies::hold(next.run(request).await, share))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::{pending, ready};
    use std::net::SocketAddr;
    use std::time::Duration;

    use axum::body::Bytes;
    use axum::routing::post;
    use axum::{Router, middleware};
    use futures::{FutureExt, stream};
    use tokio::time::timeout;
    use tonic::Code;
    use tonic::codegen::Service;
    use tonic::service::Routes;

    use super::*;
    use crate::api::auth::reviews::Ask;

    const CHECK_HEALTH: &str = "/grpc.health.v1.Health/Check";
    const WATCH_HEALTH: &str = "/grpc.health.v1.Health/Watch";
    const LIST_POOLS: &str = "/berth.v1.Allocator/ListPools";
    const EMPTY_MESSAGE: &[u8] = &[0; 5];

    /// The real health service, and two methods that never answer.
    fn server(reviews: Option<Arc<Reviews>>) -> Router {
        let (_, health) = tonic_health::server::health_reporter();
        let gate = Gate::new(reviews, &Tallies::default());
        Routes::new(health)
            .into_axum_router()
            .route(ASSIGN_ADDRESS, post(pending::<()>))
            .route(LIST_POOLS, post(pending::<()>))
            .layer(middleware::from_fn_with_state(gate, pass))
    }

    fn connection(port: u16) -> Arc<Connection> {
        Arc::new(Connection::new(SocketAddr::from(([127, 0, 0, 1], port))))
    }

    async fn call(mut server: Router, connection: Arc<Connection>, path: &str, body: Body) -> Response {
        let request = http::Request::post(path).header("authorization", "Bearer abc").extension(connection);
        server.call(request.body(body).unwrap()).await.unwrap()
    }

    fn failure(response: &Response) -> Option<Code> {
        Status::from_header_map(response.headers()).map(|status| status.code())
    }

    /// Makes more calls than any share has room for, and says whether the last was refused.
    async fn refuses_a_flood(server: &Router, connection: &Arc<Connection>, path: &'static str) -> bool {
        for _ in 0..BY_USER.each / CALL_COST {
            tokio::spawn(call(server.clone(), connection.clone(), path, EMPTY_MESSAGE.into()));
        }
        sleep(Duration::from_secs(1)).await;
        let last = call(server.clone(), connection.clone(), path, EMPTY_MESSAGE.into());
        let response = timeout(Duration::from_secs(1), last).await;
        response.is_ok_and(|response| failure(&response) == Some(Code::ResourceExhausted))
    }

    #[tokio::test(start_paused = true)]
    async fn health_watches_use_up_only_their_own_connection_and_only_while_they_last() {
        let server = server(None);
        let greedy = connection(1);
        let mut watches = Vec::new();
        for _ in 0..SIDE_CALLS.each {
            watches.push(call(server.clone(), greedy.clone(), WATCH_HEALTH, EMPTY_MESSAGE.into()).await);
        }
        let check = |connection| call(server.clone(), connection, CHECK_HEALTH, EMPTY_MESSAGE.into());
        assert_eq!(failure(&check(greedy.clone()).await), Some(Code::ResourceExhausted));
        assert_eq!(failure(&check(connection(2)).await), None);
        watches.clear();
        assert_eq!(failure(&check(greedy).await), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_health_check_that_sends_nothing_ends_at_the_deadline() {
        let silence = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
        let check = call(server(None), connection(1), CHECK_HEALTH, silence);
        let response = timeout(2 * BODY_DEADLINE, check).await.unwrap();
        assert_eq!(failure(&response), Some(Code::Internal));
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_wait_for_a_review_are_bounded_and_leave_health_checks_alone() {
        let never: Ask = Box::new(|_| pending().boxed());
        let server = server(Some(Reviews::new(never, &Tallies::default())));
        let connection = connection(1);
        assert!(refuses_a_flood(&server, &connection, LIST_POOLS).await);
        assert_eq!(failure(&call(server, connection, CHECK_HEALTH, EMPTY_MESSAGE.into()).await), None);
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_send_nothing_take_only_their_users_share_and_only_until_the_deadline() {
        let by_token: Ask = Box::new(|question| ready(Ok(Ok(Caller::user(&question.token)))).boxed());
        let server = server(Some(Reviews::new(by_token, &Tallies::default())));
        let send = |user: &str, body| {
            let request = http::Request::post(LIST_POOLS).header("authorization", format!("Bearer {user}"));
            server.clone().call(request.extension(connection(1)).body(body).unwrap())
        };
        let is_refused =
            async |user| timeout(Duration::from_secs(1), send(user, Body::from(EMPTY_MESSAGE))).await.is_ok();
        assert!(!is_refused("viewer").await);
        for _ in 0..BY_USER.each / CALL_COST {
            tokio::spawn(send("viewer", Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())));
        }
        sleep(Duration::from_secs(1)).await;
        assert!(is_refused("viewer").await && !is_refused("reconciler").await);
        sleep(BODY_DEADLINE).await;
        assert!(!is_refused("viewer").await);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_pods_do_not_use_up_their_callers_share_but_other_calls_do() {
        let server = server(None);
        assert!(!refuses_a_flood(&server, &connection(1), ASSIGN_ADDRESS).await);
        assert!(refuses_a_flood(&server, &connection(1), LIST_POOLS).await);
    }
}

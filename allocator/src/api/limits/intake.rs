//! Receives the request of a call, within a deadline and its caller's share.
//!
//! tonic would buffer each message for as long as its client takes to send it. Here a message is
//! charged for the length that it announces, before the rest of it is read.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use futures::TryStreamExt;
use tokio::time::timeout;
use tonic::Status;

use super::shares::Share;
use super::tally::{Tallies, Tally};

/// How long a client may take to send its request.
pub const BODY_DEADLINE: Duration = Duration::from_secs(10);

/// Before each gRPC message: one byte that says whether it is compressed, and four with its length.
const PREFIX: usize = 5;

pub struct Intake {
    oversized: Tally,
    stalled: Tally,
}

impl Intake {
    pub fn new(tallies: &Tallies) -> Self {
        Self { oversized: tallies.of("request_size"), stalled: tallies.of("request_time") }
    }

    pub async fn receive(&self, body: Body, largest: usize, share: &mut Share) -> Result<Vec<u8>, Status> {
        let Ok(received) = timeout(BODY_DEADLINE, self.read(body.into_data_stream(), largest, share)).await
        else {
            let message = format!("A request of {} did not arrive within {BODY_DEADLINE:?}.", share.caller());
            self.stalled.record(&message);
            return Err(Status::deadline_exceeded(message));
        };
        received
    }

    async fn read(
        &self,
        mut chunks: BodyDataStream,
        largest: usize,
        share: &mut Share,
    ) -> Result<Vec<u8>, Status> {
        let mut body = Vec::new();
        while body.len() < PREFIX {
            let chunk =
                next(&mut chunks).await?.ok_or_else(|| Status::internal("The request has no message."))?;
            body.extend_from_slice(&chunk);
        }
        let length = u32::from_be_bytes([body[1], body[2], body[3], body[4]]) as usize;
        if length > largest {
            let message = format!("A request of {} is larger than {largest} bytes.", share.caller());
            return Err(self.oversized.refuse(message).into());
        }
        share.grow(length)?;
        let whole = PREFIX + length;
        body.reserve_exact(whole.saturating_sub(body.len()));
        while body.len() <= whole {
            let Some(chunk) = next(&mut chunks).await? else { return Ok(body) };
            body.extend_from_slice(&chunk);
        }
        Err(Status::internal("The request has more than one message."))
    }
}

async fn next(chunks: &mut BodyDataStream) -> Result<Option<Bytes>, Status> {
    chunks.try_next().await.map_err(|error| Status::from_error(error.into_inner()))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Arc;

    use futures::future::join_all;
    use futures::{StreamExt, stream};
    use tokio::time::Instant;
    use tonic::Code;

    use super::*;
    use crate::api::limits::caller::Caller;
    use crate::api::limits::shares::{Limit, Shares};

    const LARGEST: usize = 1000;

    /// Each user has room for eight of the largest requests, and a little more.
    fn shares() -> Arc<Shares> {
        let limit =
            Limit { name: "", unit: "", each: 8 * LARGEST + 10, total: usize::MAX, reserve: 0, modest: 0 };
        Shares::new(limit, &Tallies::default())
    }

    fn prefix(length: usize) -> Vec<u8> {
        let mut prefix = vec![0];
        prefix.extend((length as u32).to_be_bytes());
        prefix
    }

    fn message(length: usize) -> Vec<u8> {
        [prefix(length), vec![7; length]].concat()
    }

    /// Sends `sent`, and then nothing more, without ending.
    fn stalling(sent: Vec<u8>) -> Body {
        Body::from_stream(stream::iter([Ok::<_, Infallible>(sent)]).chain(stream::pending()))
    }

    async fn receive(shares: &Arc<Shares>, user: &str, body: Body) -> Result<Vec<u8>, Code> {
        let mut share = shares.take(&Caller::user(user), 0).unwrap();
        Intake::new(&Tallies::default())
            .receive(body, LARGEST, &mut share)
            .await
            .map_err(|status| status.code())
    }

    fn count(outcomes: &[Result<Vec<u8>, Code>], code: Code) -> usize {
        outcomes.iter().filter(|outcome| **outcome == Err(code)).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_arrives_whole_however_it_is_cut() {
        let shares = shares();
        for length in [0, 3, LARGEST] {
            let sent = message(length);
            let chunks: Vec<_> = sent.chunks(2).map(|chunk| Ok::<_, Infallible>(chunk.to_vec())).collect();
            assert_eq!(receive(&shares, "viewer", Body::from_stream(stream::iter(chunks))).await, Ok(sent));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_large_requests_take_only_their_callers_share_and_only_until_the_deadline() {
        let shares = shares();
        let began = Instant::now();
        let stalled = (0..20).map(|_| receive(&shares, "viewer", stalling(prefix(LARGEST))));
        let meanwhile = async {
            tokio::time::sleep(BODY_DEADLINE / 2).await;
            assert!(receive(&shares, "reconciler", message(LARGEST).into()).await.is_ok());
            assert!(receive(&shares, "viewer", message(10).into()).await.is_ok());
        };
        let (outcomes, ()) = tokio::join!(join_all(stalled), meanwhile);
        assert_eq!(count(&outcomes, Code::DeadlineExceeded), 8);
        assert_eq!(count(&outcomes, Code::ResourceExhausted), 12);
        assert_eq!(began.elapsed().as_secs(), BODY_DEADLINE.as_secs());
        assert!(receive(&shares, "viewer", message(LARGEST).into()).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn an_oversized_request_is_refused_on_its_prefix() {
        let shares = shares();
        let body = stalling(prefix(LARGEST + 1));
        assert_eq!(receive(&shares, "viewer", body).await, Err(Code::ResourceExhausted));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_may_not_send_more_than_it_announced() {
        let shares = shares();
        let body = stalling([message(3), vec![0]].concat());
        assert_eq!(receive(&shares, "viewer", body).await, Err(Code::Internal));
    }
}

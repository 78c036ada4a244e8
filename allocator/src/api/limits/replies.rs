//! Keeps a call's share until its reply has been sent, since a client need not read what it asked for.

use std::future::ready;

use axum::body::{Body, Bytes};
use axum::response::Response;
use http_body_util::{BodyExt, Full};
use tonic::Status;

use super::shares::Share;

/// HTTP/2 keeps these bytes until the client has made room for them, and the share goes with them.
struct Charged {
    message: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.message
    }
}

/// For a reply of one message. Its call has taken effect even if this refuses, but may be repeated.
pub async fn charge(reply: Response, mut share: Share) -> Result<Response, Status> {
    if is_refusal(&reply) {
        return Ok(reply);
    }
    let (head, body) = reply.into_parts();
    let whole = body.collect().await.map_err(|error| Status::internal(error.to_string()))?;
    let trailers = whole.trailers().cloned();
    let message = whole.to_bytes();
    share.grow(message.len())?;
    let body = Full::new(Bytes::from_owner(Charged { message, _share: share }));
    Ok(Response::from_parts(head, Body::new(body.with_trailers(ready(trailers.map(Ok))))))
}

/// For a stream, which holds one message at a time.
pub fn hold(reply: Response, share: Share) -> Response {
    if is_refusal(&reply) {
        return reply;
    }
    let keep_share = move |frame| {
        let _held = &share;
        frame
    };
    reply.map(|body| Body::new(body.map_frame(keep_share)))
}

/// It must stay a reply of headers alone.
fn is_refusal(reply: &Response) -> bool {
    reply.headers().contains_key("grpc-status")
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::api::limits::caller::Caller;
    use crate::api::limits::shares::{Limit, MIB, Shares};
    use crate::api::limits::tally::Tallies;

    #[tokio::test]
    async fn a_caller_that_reads_no_reply_runs_out_and_others_do_not() {
        let limit = Limit { name: "", unit: "", each: 31 * MIB, total: usize::MAX, reserve: 0, modest: 0 };
        let shares = Shares::new(limit, &Tallies::default());
        let charge =
            |user| charge(Response::new(vec![0; MIB].into()), shares.take(&Caller::user(user), 0).unwrap());
        let mut unread = Vec::new();
        for _ in 0..31 {
            // HTTP/2 takes the bytes out of the body, and holds them for the client.
            unread.push(charge("greedy").await.unwrap().into_body().frame().await);
        }
        assert_eq!(charge("greedy").await.unwrap_err().code(), Code::ResourceExhausted);
        assert!(charge("reconciler").await.is_ok());
        unread.pop();
        assert!(charge("greedy").await.is_ok());
    }
}

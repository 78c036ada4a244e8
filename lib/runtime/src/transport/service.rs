//! Puts the pauses and the connections under a kube client.

use std::sync::Arc;

use axum::body::Body;
use http::{Request, Response};
use kube::Client;

use crate::transport::connections::Connections;
use crate::transport::pauses::{Kind, Pauses};

/// A client that sends through one made by `open`, and through a new one whenever connections have died.
pub fn client(open: impl Fn() -> kube::Result<Client> + Send + Sync + 'static) -> kube::Result<Client> {
    let first = open()?;
    let namespace = first.default_namespace().to_owned();
    let connections = Connections::new(first, Box::new(open));
    let transport = Arc::new(Transport { connections, pauses: Pauses::default() });
    let service =
        tower::service_fn(move |request: Request<kube::client::Body>| transport.clone().send(request));
    Ok(Client::new(service, namespace))
}

struct Transport {
    connections: Connections,
    pauses: Pauses,
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<kube::client::Body>) -> kube::Result<Response<Body>> {
        let kind = Kind::of(&request);
        // The pause comes first, so that its time does not count as a connection's silence.
        self.pauses.wait_out(&kind).await?;
        let response = self.connections.send(request).await?;
        self.pauses.obey(kind, response).await
    }
}

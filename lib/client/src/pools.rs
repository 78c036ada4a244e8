//! A mirror of the leading allocator's pools, by instance id, and the stream that fills it.

use berth_proto::v1::allocator_client::AllocatorClient;
use berth_proto::v1::watch_pools_response::Event;
use berth_proto::v1::{Pool, WatchPoolsRequest};
use berth_runtime::mirror::{Change, Mirror};
use tonic::transport::Channel;
use tonic::{Request, Status};

pub type Pools = Mirror<String, Pool>;

/// Reports every pool as one list, and then each change, until the stream ends.
pub async fn watch_pools(
    channel: Channel,
    request: Request<WatchPoolsRequest>,
    mut report: impl FnMut(Change<(String, Pool)>),
) -> Result<(), Status> {
    let mut stream = AllocatorClient::new(channel).watch_pools(request).await?.into_inner();
    // Holds the pools back until the allocator says that the list is whole. `None` from then on.
    let mut listing = Some(Vec::new());
    while let Some(message) = stream.message().await? {
        let Some(event) = message.event else { continue };
        match event {
            Event::Pool(pool) => {
                let entry = (pool.instance_id.clone(), pool);
                match &mut listing {
                    Some(listed) => listed.push(entry),
                    None => report(Change::Applied(entry)),
                }
            }
            Event::RemovedInstanceId(id) => report(Change::Deleted((id, Pool::default()))),
            Event::Listed(_) => {
                let listed = listing.take().unwrap_or_default();
                report(Change::Listed(listed));
            }
        }
    }
    Ok(())
}

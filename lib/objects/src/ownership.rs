//! Whether another controller does Berth's job in this cluster. Two allocators must never share
//! a node, so Berth yields.

use std::fmt;

use berth_runtime::live::{self, ExistenceCheck, Followed, GRACE, Live, derive};
use berth_runtime::mirror::watch_one;
use berth_runtime::process::Process;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::core::PartialObjectMeta;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;

use crate::fingerprint::{NAMESPACE, OwnershipFingerprint, REFERENCE_LEASE};
use crate::settings::{self, Config, SHARED_CONFIG_MAP};
use crate::{announcement, notes};

/// A controller that Berth stands by for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rival {
    AddressesOfReference,
    CniNodesOfReference,
    OlderController,
}

/// What shows whether another controller manages addresses, at one moment.
pub struct Evidence {
    pub is_older_controller_present: bool,
    pub is_reference_present: bool,
    /// Whether the shared ConfigMap turns address management on, as the VPC resource controller reads it.
    pub is_shared_switch_on: bool,
    pub berth_reads_shared_config: bool,
}

impl Evidence {
    pub fn rival(&self) -> Option<Rival> {
        if self.is_older_controller_present {
            return Some(Rival::OlderController);
        }
        // The switch is meant for Berth only if Berth reads it and the VPC resource controller is absent.
        let is_meant_for_berth = self.berth_reads_shared_config && !self.is_reference_present;
        (self.is_shared_switch_on && !is_meant_for_berth).then_some(Rival::AddressesOfReference)
    }
}

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AddressesOfReference => {
                "Berth stands by: the VPC resource controller owns Windows addresses while \
                 kube-system/amazon-vpc-cni has enable-windows-ipam true. Set it to false to hand over."
            }
            Self::CniNodesOfReference => {
                "Berth stands by: the VPC resource controller owns CNINodes and leaked network \
                 interfaces while the Lease kube-system/cp-vpc-resource-controller exists."
            }
            Self::OlderController => {
                "Berth stands by: address management is off while the older controller's Deployment \
                 kube-system/vpc-resource-controller exists. Delete it to hand over."
            }
        })
    }
}

/// What is known of other controllers, from one watch of each object.
pub struct Ownership {
    pub fingerprint: OwnershipFingerprint,
    /// As [`reference_present`].
    pub reference_present: Live<bool>,
    /// Who else manages addresses.
    pub rival: Live<Option<Rival>>,
}

impl Ownership {
    /// `own_config_map` is the one that Berth reads. If Berth stood by for the shared ConfigMap and that is absent
    /// now, this first waits up to 30 s for it to come back.
    pub async fn follow(process: &Process, own_config_map: Live<String>) -> Self {
        let fingerprint = OwnershipFingerprint::follow(process).await;
        let reference_present = exists(fingerprint.reference_lease.object.clone()).await;
        let existence_check = fingerprint.shared_config_map.existence_check();
        let signs = Signs {
            older_present: exists(fingerprint.older_deployment.object.clone()).await,
            reference_present: reference_present.clone(),
            shared_config: shared_config(fingerprint.shared_config_map.object.clone(), existence_check).await,
            own_config_map,
        };
        let rival = signs.follow(notes::was_standing_by(process)).await;
        Self { fingerprint, reference_present, rival }
    }
}

/// Whether the VPC resource controller's Lease exists, renewed or not. For a process that may read nothing else.
pub async fn reference_present(process: &Process) -> Live<bool> {
    let leases = Api::<PartialObjectMeta<Lease>>::namespaced(process.client.clone(), NAMESPACE);
    exists(watch_one(leases, REFERENCE_LEASE)).await
}

/// There is no grace here: deleting a rival's Lease or Deployment is how an operator hands over to Berth.
async fn exists<K: Send + Sync + 'static>(source: Followed<K>) -> Live<bool> {
    derive(source, |object| object.is_some()).await
}

async fn shared_config(source: Followed<ConfigMap>, existence_check: ExistenceCheck) -> Live<Config> {
    settings::follow_source(source, existence_check, SHARED_CONFIG_MAP.to_owned(), |_, _| ()).await
}

/// What shows whether another controller manages addresses.
struct Signs {
    older_present: Live<bool>,
    reference_present: Live<bool>,
    shared_config: Live<Config>,
    /// Empty while it is not known.
    own_config_map: Live<String>,
}

impl Signs {
    /// Returns once the signs give an answer. `was_standing_by` is run only if that depends on it.
    async fn follow(mut self, was_standing_by: impl Future<Output = bool>) -> Live<Option<Rival>> {
        let is_shared_config_unknown = self.shared_config.borrow().is_unknown();
        if is_shared_config_unknown && was_standing_by.await {
            tracing::warn!(
                "The ConfigMap {SHARED_CONFIG_MAP} made Berth stand by, and is gone. Berth takes over \
                 unless it is back within {GRACE:?}."
            );
            _ = self.shared_config.wait_for(|config| !config.is_unknown()).await;
        }
        if self.depends_on_own_config_map() {
            _ = self.own_config_map.wait_for(|path| !path.is_empty()).await;
        }
        let (sender, receiver) = watch::channel(self.rival());
        tokio::spawn(async move {
            while self.changed().await {
                live::set(&sender, self.rival());
            }
        });
        receiver
    }

    fn depends_on_own_config_map(&self) -> bool {
        self.shared_config.borrow().enabled_for_reference && !*self.reference_present.borrow()
    }

    fn rival(&self) -> Option<Rival> {
        let evidence = Evidence {
            is_older_controller_present: *self.older_present.borrow(),
            is_reference_present: *self.reference_present.borrow(),
            is_shared_switch_on: self.shared_config.borrow().enabled_for_reference,
            berth_reads_shared_config: *self.own_config_map.borrow() == SHARED_CONFIG_MAP,
        };
        evidence.rival()
    }

    /// Waits for one of the signs to change. Returns false if none can any more.
    async fn changed(&mut self) -> bool {
        tokio::select! {
            Ok(()) = self.older_present.changed() => true,
            Ok(()) = self.shared_config.changed() => true,
            Ok(()) = self.reference_present.changed() => true,
            Ok(()) = self.own_config_map.changed() => true,
            else => false,
        }
    }
}

/// Says in the log, an event and a metric when this process stands by.
pub fn announce<T>(process: &Process, source: Live<T>, rival: fn(&T) -> Option<Rival>)
where
    T: Send + Sync + 'static,
{
    let gauge: Gauge = process.metrics.add("berth_standing_by", "Whether another controller does this job");
    let explain = move |value: &T| rival(value).as_ref().map(Rival::to_string);
    announcement::start(process, gauge, source, explain);
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const STANDS_BY: Option<Rival> = Some(Rival::AddressesOfReference);

    fn switched_on() -> Option<ConfigMap> {
        let data = [("enable-windows-ipam".to_owned(), "true".to_owned())];
        Some(ConfigMap { data: Some(data.into()), ..ConfigMap::default() })
    }

    /// A cluster with no rival's Lease or Deployment, where Berth reads a ConfigMap of its own.
    struct Cluster {
        shared_config_map: watch::Sender<Option<Option<ConfigMap>>>,
        own_config_map: watch::Sender<String>,
    }

    impl Cluster {
        fn with(shared_config_map: Option<ConfigMap>) -> Self {
            Self {
                shared_config_map: watch::Sender::new(Some(shared_config_map)),
                own_config_map: watch::Sender::new("berth/berth".to_owned()),
            }
        }

        async fn start_process(&self, was_standing_by: bool) -> Live<Option<Rival>> {
            let (_, absent) = watch::channel(false);
            let existence_check = ExistenceCheck::new(|| ready(Ok(false)));
            let signs = Signs {
                older_present: absent.clone(),
                reference_present: absent,
                shared_config: shared_config(self.shared_config_map.subscribe(), existence_check).await,
                own_config_map: self.own_config_map.subscribe(),
            };
            signs.follow(ready(was_standing_by)).await
        }

        async fn first_answer(&self, was_standing_by: bool) -> Option<Rival> {
            let rival = self.start_process(was_standing_by).await;
            *rival.borrow()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn standing_by_ends_only_when_the_shared_config_map_has_been_gone_for_the_grace() {
        let cluster = Cluster::with(switched_on());
        let rival = cluster.start_process(false).await;
        cluster.shared_config_map.send_replace(Some(None));
        sleep(GRACE - SECOND).await;
        assert_eq!(*rival.borrow(), STANDS_BY);
        sleep(SECOND * 2).await;
        assert_eq!(*rival.borrow(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_process_that_starts_while_the_shared_config_map_is_replaced_still_stands_by() {
        let cluster = Cluster::with(None);
        let starting = cluster.first_answer(true);
        let replacing = async {
            sleep(SECOND * 3).await;
            cluster.shared_config_map.send_replace(Some(switched_on()));
        };
        let (first_answer, ()) = tokio::join!(starting, replacing);
        assert_eq!(first_answer, STANDS_BY);
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_shared_config_map_a_start_waits_only_if_berth_was_standing_by() {
        let cluster = Cluster::with(None);
        let began = Instant::now();
        assert_eq!(cluster.first_answer(false).await, None);
        assert_eq!(began.elapsed(), Duration::ZERO);

        assert_eq!(cluster.first_answer(true).await, None);
        assert_eq!(began.elapsed().as_secs(), GRACE.as_secs());
    }

    #[tokio::test(start_paused = true)]
    async fn a_start_waits_to_learn_whether_the_shared_config_map_is_meant_for_berth() {
        let cluster = Cluster::with(switched_on());
        cluster.own_config_map.send_replace(String::new());
        let starting = cluster.first_answer(false);
        let noting = async {
            sleep(SECOND).await;
            cluster.own_config_map.send_replace(SHARED_CONFIG_MAP.to_owned());
        };
        let (first_answer, ()) = tokio::join!(starting, noting);
        assert_eq!(first_answer, None);
    }
}
